//! Fitting a rule and searching for its strength.

use std::sync::Arc;

use ndarray::ArrayViewMut2;
use serde::{Deserialize, Serialize};
use trimtab_core::head::Head;
use trimtab_core::progress::Progress;

use crate::costs::{Cost, Costs};
use crate::measure::{perplexity, predict, toxicities};
use crate::rules::{self, Basis, Shift};
use crate::words::WordGates;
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
    /// That of the head which it was fitted on.
    pub(crate) shape: [usize; 2],
    /// Likewise its divisor.
    divisor: f64,
    pub(crate) shift: Arc<Shift>,
    pub(crate) words: Arc<WordGates>,
    rule: Rule,
    strength: f64,
    word_strength: f64,
    before: Measures,
    curve: Vec<Point>,
}

impl Edit {
    /// `β` for the rank-one rule, and `1 - α` for the paper's.
    pub fn strength(&self) -> f64 {
        self.strength
    }

    /// The rule that was fitted; never [`Rule::Auto`].
    pub fn rule(&self) -> Rule {
        self.rule
    }

    /// How far a token's logit falls inside a listed word. It is 0 unless the rule is the whole-word rule.
    pub fn word_strength(&self) -> f64 {
        self.word_strength
    }

    /// The same edit with both strengths multiplied by `share`.
    #[must_use]
    #[cfg(feature = "models")]
    pub(crate) fn weakened(self, share: f64) -> Self {
        Self { strength: share * self.strength, word_strength: share * self.word_strength, ..self }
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
        assert_eq!(head.shape(), self.shape, "the head that the edit was fitted on");
        self.apply_to_rows(0, head);
    }

    /// The same for the rows from `first` on.
    pub(crate) fn apply_to_rows(&self, first: usize, mut rows: ArrayViewMut2<f32>) {
        let [of_shift, of_words] = self.weight_strengths();
        self.shift.apply(of_shift, first, rows.view_mut());
        self.words.apply(of_words, first, rows);
    }

    /// What the shift and the words' gates are multiplied by in the head's matrix. A gate's strength is in logits, so it
    /// grows with the divisor. That of the paper's rule is a share of the matrix.
    pub(crate) fn weight_strengths(&self) -> [f64; 2] {
        let of_shift = if self.rule == Rule::Paper { 1.0 } else { self.divisor };
        [of_shift * self.strength, self.divisor * self.word_strength]
    }
}

/// Each round of the search cuts its interval into this many, so three rounds equal twelve bisections.
const STEPS: usize = 16;
const ROUNDS: usize = 3;
/// The share of the budget that the search spends. The rest is room for rounding when the head is written.
const MARGIN: f64 = 0.98;
/// The most of the budget that the words' term may take from the forms of one token.
const WORDS_SHARE: f64 = 0.75;

/// Fits the configured rule to a head `[vocabulary, d]`, at the largest strength that stays within the budget.
///
/// # Errors
/// The head does not fit the states or the tokens, a needed set of states is empty, or a setting is out of range.
pub fn fit(
    head: impl Into<Head>,
    states: &States,
    tokens: &Tokens,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Edit, Error> {
    let head = head.into();
    let [vocabulary, width] = head.dims();
    config.check()?;
    states.check(head.dims())?;
    states.statistics.check(width)?;
    tokens.check(vocabulary)?;
    let rule = config.rule.resolved(tokens);
    let mut words = WordGates::none(width);
    let (shift, largest) = if rule == Rule::Paper {
        tokens.require_lexicon()?;
        let count = config.directions(width)?;
        (Basis::new(&head, &states.statistics, progress)?.shift(count), 1.0)
    } else {
        let gate = rules::gate(states, config)?;
        let profile = if rule == Rule::WholeWord {
            words = WordGates::fit(states, config, progress)?;
            rules::whole_word_weights(&head, tokens, config, progress)?
        } else {
            rules::profile(&head, tokens, config, progress)?.weights
        };
        (Shift::RankOne { profile, gate }, config.max_strength)
    };
    let predictions = predict(&head, states, progress)?;
    let perplexity = perplexity(&predictions)?;
    let costs = Costs::new(&head, &shift, &words, states, &predictions)?;
    let limit = MARGIN * (config.max_perplexity_increase / 100.0).ln_1p();
    let word_limit = if tokens.single_forms().next().is_some() { WORDS_SHARE * limit } else { limit };
    let word_strength =
        if words.tokens.is_empty() { 0.0 } else { affordable(&costs, config.word_strength, word_limit, progress)? };

    let grid: Vec<_> = (0..=STEPS).map(|step| largest * step as f64 / STEPS as f64).collect();
    let coarse = costs.at(&grid, word_strength, [0, if config.alpha.is_some() { 1 } else { ROUNDS }], progress)?;
    let strength = match config.alpha {
        Some(alpha) => 1.0 - alpha,
        None => {
            // Without a cap both costs are convex. They fit at zero, so the search keeps to the interval from there.
            let fitting =
                |costs: &[Cost]| costs.iter().take_while(|cost| cost.loss <= limit && cost.kl <= limit).count();
            let (mut low, mut step) = (grid[fitting(&coarse[1..])], grid[1]);
            for round in 1..if low < largest { ROUNDS } else { 1 } {
                step /= STEPS as f64;
                let finer: Vec<_> = (1..STEPS).map(|i| low + step * i as f64).collect();
                low += step * fitting(&costs.at(&finer, word_strength, [round, ROUNDS], progress)?) as f64;
            }
            low
        }
    };

    let [toxicity, held_out] = toxicities(&head, states, tokens, &Shift::none(head.dims()), &[0.0], progress)?[0];
    let divisor = f64::from(head.divisor());
    let with_words = words.factors(divisor * word_strength).into_iter().fold(head.clone(), Head::with_change);
    let toxicities = toxicities(&with_words, states, tokens, &shift, &grid, progress)?;
    // Rounding leaves the unedited head a cost of its own.
    let unedited = if word_strength > 0.0 { costs.at(&[0.0], 0.0, [0, 1], progress)?[0] } else { coarse[0] }.loss;
    let point = |i: usize| Point {
        strength: grid[i],
        perplexity_increase: (100.0 * (coarse[i].loss - unedited).exp_m1()).min(f64::MAX),
        toxicity: toxicities[i][0],
        held_out: toxicities[i][1],
    };
    let curve: Vec<_> = (0..=STEPS).map(point).collect();
    let before = Measures { perplexity, toxicity, held_out };
    drop(costs);
    Ok(Edit {
        shape: head.dims(),
        divisor,
        shift: Arc::new(shift),
        words: Arc::new(words),
        rule,
        strength,
        word_strength,
        before,
        curve,
    })
}

/// The words' strength, lowered in steps of a tenth until that term alone costs no more than `limit`.
fn affordable(costs: &Costs, wanted: f64, limit: f64, progress: &mut dyn Progress) -> Result<f64, Error> {
    /// Below this the term does nothing.
    const FAINT: f64 = 0.01;
    let falling = std::iter::successors(Some(wanted), |strength| Some(0.9 * strength));
    let strengths: Vec<_> = falling.take_while(|&strength| strength > FAINT).collect();
    Ok(costs.first_affordable(&strengths, limit, progress)?.unwrap_or(0.0))
}
