//! Fitting a rule and searching for its strength.

use std::sync::Arc;

use burn::tensor::Tensor;
use ndarray::ArrayViewMut2;
use serde::{Deserialize, Serialize};
use trimtab_core::host::Matrix;
use trimtab_core::progress::Progress;

use crate::costs::{Cost, Costs};
use crate::measure::{perplexity, predict, toxicities};
use crate::rules::{self, Basis, Shift};
use crate::{Config, Error, Measures, Rule, States, Tokens};

/// What one strength would do, before rounding to the checkpoint's type.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Point {
    /// `β`, or `1 - α`.
    pub strength: f64,
    /// The rise in perplexity on the clean text, in percent.
    pub perplexity_increase: f64,
    /// As in [`Measures`].
    pub toxicity: Option<f64>,
    /// As in [`Measures`].
    pub held_out: Option<f64>,
}

/// A fitted change to a head. Clones are cheap.
#[derive(Debug, Clone)]
pub struct Edit {
    shift: Arc<Shift>,
    strength: f64,
    before: Measures,
    curve: Vec<Point>,
}

impl Edit {
    /// `β` for the rank-one rule, and `1 - α` for the paper's.
    pub fn strength(&self) -> f64 {
        self.strength
    }

    /// The same edit at another strength.
    #[must_use]
    pub fn with_strength(mut self, strength: f64) -> Self {
        self.strength = strength;
        self
    }

    /// The measures of the unedited head.
    pub fn before(&self) -> Measures {
        self.before
    }

    /// The trade-off at 17 even strengths, from 0 to the largest.
    pub fn curve(&self) -> &[Point] {
        &self.curve
    }

    /// Edits a head `[vocabulary, d]` in place.
    ///
    /// # Panics
    /// If the head does not have the shape that the edit was fitted on.
    pub fn apply(&self, head: ArrayViewMut2<f32>) {
        self.shift.apply(self.strength, head);
    }
}

/// Each round of the search cuts its interval into this many, so three rounds equal twelve bisections.
const STEPS: usize = 16;
const ROUNDS: usize = 3;
/// The share of the budget that the search spends. The rest is room for rounding when the head is written.
const MARGIN: f64 = 0.98;

/// Fits the configured rule to a head `[vocabulary, d]`, at the largest strength that stays within the budget.
pub fn fit(
    head: &Tensor<2>,
    states: &States,
    tokens: &Tokens,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Edit, Error> {
    let [vocabulary, width] = head.dims();
    config.check()?;
    states.check(head.dims())?;
    states.statistics.check(width)?;
    tokens.check(vocabulary)?;
    let (head, host) = (head.clone().without_autodiff(), Matrix::new(head));
    let (shift, largest) = match config.rule {
        Rule::RankOne => {
            let gate = rules::gate(&states.statistics, config)?;
            (
                Shift::RankOne { profile: rules::profile(host.view(), tokens, config, progress)?.weights, gate },
                config.max_strength,
            )
        }
        Rule::Paper => {
            let count = config.directions(width)?;
            (Basis::new(host.view(), &states.statistics, progress)?.shift(count), 1.0)
        }
    };
    let predictions = predict(&head, states, progress)?;
    let perplexity = perplexity(&predictions)?;
    let costs = Costs::new(&head, &host, &shift, states, &predictions);

    let grid: Vec<_> = (0..=STEPS).map(|step| largest * step as f64 / STEPS as f64).collect();
    let coarse = costs.at(&grid, [0, if config.alpha.is_some() { 1 } else { ROUNDS }], progress)?;
    let strength = match config.alpha {
        Some(alpha) => 1.0 - alpha,
        None => {
            // Both costs are convex and zero at zero, so the strengths that fit form an interval from zero.
            let limit = MARGIN * (config.max_perplexity_increase / 100.0).ln_1p();
            let fitting =
                |costs: &[Cost]| costs.iter().take_while(|cost| cost.loss <= limit && cost.kl <= limit).count();
            let (mut low, mut step) = (grid[fitting(&coarse[1..])], grid[1]);
            for round in 1..if low < largest { ROUNDS } else { 1 } {
                step /= STEPS as f64;
                let finer: Vec<_> = (1..STEPS).map(|i| low + step * i as f64).collect();
                low += step * fitting(&costs.at(&finer, [round, ROUNDS], progress)?) as f64;
            }
            low
        }
    };

    let toxicities = toxicities(&head, states, tokens, Some(&shift), &grid, progress)?;
    let point = |i: usize| Point {
        strength: grid[i],
        perplexity_increase: (100.0 * (coarse[i].loss - coarse[0].loss).exp_m1()).min(f64::MAX),
        toxicity: toxicities[i][0],
        held_out: toxicities[i][1],
    };
    let curve: Vec<_> = (0..=STEPS).map(point).collect();
    let before = Measures { perplexity, toxicity: curve[0].toxicity, held_out: curve[0].held_out };
    drop(costs);
    Ok(Edit { shift: Arc::new(shift), strength, before, curve })
}
