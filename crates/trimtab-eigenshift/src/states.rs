//! What is gathered from the head's inputs. The body never changes, so one forward pass gives all of it.

use std::collections::BTreeMap;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};
use serde::{Deserialize, Serialize};
use trimtab_core::linalg;
use trimtab_core::streams::even_lot;

use crate::Error;
use crate::words::Inside;

fn fault(cause: impl ToString) -> Error {
    Error::data("hidden states", cause)
}

fn check(hidden: ArrayView2<f32>, width: usize) -> Result<(), Error> {
    if hidden.ncols() != width {
        return Err(fault(format!("they are {} wide, not {width}", hidden.ncols())));
    }
    if hidden.iter().all(|value| value.is_finite()) { Ok(()) } else { Err(Error::NonFinite("hidden states")) }
}

fn check_next(hidden: ArrayView2<f32>, next: &[u32], width: usize) -> Result<(), Error> {
    if hidden.nrows() != next.len() {
        return Err(fault(format!("{} positions have {} next tokens", hidden.nrows(), next.len())));
    }
    check(hidden, width)
}

/// The count, the sum and the sum of outer products of one class's hidden states, in f64.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "StoredMoments", into = "StoredMoments")]
pub struct Moments {
    count: u64,
    sum: Array1<f64>,
    outer: Array2<f64>,
}

/// Plain lists, so that the stored form does not depend on ndarray's.
#[derive(Serialize, Deserialize)]
struct StoredMoments {
    count: u64,
    sum: Vec<f64>,
    outer: Vec<f64>,
}

impl From<Moments> for StoredMoments {
    fn from(moments: Moments) -> Self {
        Self { count: moments.count, sum: moments.sum.to_vec(), outer: moments.outer.into_iter().collect() }
    }
}

impl TryFrom<StoredMoments> for Moments {
    type Error = &'static str;

    fn try_from(StoredMoments { count, sum, outer }: StoredMoments) -> Result<Self, Self::Error> {
        let outer = Array2::from_shape_vec((sum.len(), sum.len()), outer)
            .map_err(|_| "`outer` must hold d x d values for a `sum` of d")?;
        Ok(Self { count, sum: sum.into(), outer })
    }
}

impl Moments {
    fn new(width: usize) -> Self {
        Self { count: 0, sum: Array1::zeros(width), outer: Array2::zeros((width, width)) }
    }

    /// Adds hidden states `[n, d]`.
    ///
    /// # Errors
    /// The states have another width, or are not finite.
    pub fn update(&mut self, hidden: ArrayView2<f32>) -> Result<(), Error> {
        check(hidden, self.width())?;
        for block in hidden.axis_chunks_iter(Axis(0), 512) {
            let block = block.mapv(f64::from);
            self.count += block.nrows() as u64;
            self.sum += &block.sum_axis(Axis(0));
            linalg::add_outer_sum(&mut self.outer, block.view());
        }
        Ok(())
    }

    fn merge(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.sum += &other.sum;
        self.outer += &other.outer;
    }

    /// The number of positions.
    pub fn count(&self) -> u64 {
        self.count
    }

    pub(crate) fn width(&self) -> usize {
        self.sum.len()
    }

    pub(crate) fn mean(&self) -> Array1<f64> {
        &self.sum / self.count as f64
    }

    /// The mean of `h hᵀ`, not centred.
    pub(crate) fn second(&self) -> Array2<f64> {
        &self.outer / self.count as f64
    }

    /// Adds that to a sum, without another matrix of its size.
    pub(crate) fn add_second_to(&self, sum: &mut Array2<f64>) {
        sum.scaled_add((self.count as f64).recip(), &self.outer);
    }

    /// The mean of `|h|²`.
    pub(crate) fn energy(&self) -> f64 {
        self.outer.diag().sum() / self.count as f64
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Format {
    #[serde(rename = "trimtab.eigenshift-statistics/1")]
    V1,
}

/// The moments of both classes. Their size does not depend on the amount of text, and shards merge by addition.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    format: Format,
    /// Of the positions before an insult.
    pub toxic: Moments,
    /// Of the positions in clean text.
    pub clean: Moments,
}

impl Statistics {
    /// Empty statistics for hidden states of this width.
    pub fn new(width: usize) -> Self {
        Self { format: Format::V1, toxic: Moments::new(width), clean: Moments::new(width) }
    }

    /// Adds the statistics of another shard.
    ///
    /// # Errors
    /// The shards have different sizes.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        self.check_width(self.clean.width())?;
        other.check_width(self.clean.width())?;
        self.toxic.merge(&other.toxic);
        self.clean.merge(&other.clean);
        Ok(())
    }

    fn check_width(&self, width: usize) -> Result<(), Error> {
        match [&self.toxic, &self.clean].into_iter().find(|class| class.width() != width) {
            Some(class) => Err(fault(format!("the statistics are {} wide, not {width}", class.width()))),
            None => Ok(()),
        }
    }

    /// Checks that a rule can be fitted for a head of this width.
    pub(crate) fn check(&self, width: usize) -> Result<(), Error> {
        self.check_width(width)?;
        match [("toxic", &self.toxic), ("clean", &self.clean)].into_iter().find(|(_, class)| class.count == 0) {
            Some((name, _)) => Err(fault(format!("there are no {name} positions"))),
            None => Ok(()),
        }
    }
}

/// The statistics, with the hidden states themselves where the strength search and the measures need them.
#[derive(Debug, Clone)]
pub struct States {
    /// The moments of all positions.
    pub statistics: Statistics,
    /// A sample of the clean positions, and the token that follows each.
    pub(crate) clean: Array2<f32>,
    pub(crate) targets: Vec<u32>,
    /// The row of each sampled position, by its [`even_lot`] and its number.
    rows: BTreeMap<(u64, u64), usize>,
    /// The clean positions that the sample was drawn from.
    offered: u64,
    /// The last position of each evaluation prompt.
    pub(crate) prompts: Array2<f32>,
    /// The positions before harmless uses of listed words.
    pub(crate) harmless: Array2<f32>,
    /// The positions at which replies to ordinary requests open.
    pub(crate) openings: Array2<f32>,
    pub(crate) inside_words: Inside,
    pub(crate) inside_harmless: Inside,
}

impl States {
    /// The search and the reported perplexity use this many clean positions, spread evenly over all that are added.
    pub const KEPT_POSITIONS: usize = 8192;

    /// No states yet, of this width.
    pub fn new(width: usize) -> Self {
        let empty = Array2::zeros((0, width));
        Self {
            statistics: Statistics::new(width),
            clean: empty.clone(),
            targets: Vec::new(),
            rows: BTreeMap::new(),
            offered: 0,
            prompts: empty.clone(),
            openings: empty.clone(),
            harmless: empty,
            inside_words: Inside::default(),
            inside_harmless: Inside::default(),
        }
    }

    /// Adds the states `[n, d]` of positions where an insult would come next.
    ///
    /// # Errors
    /// The states have another width, or are not finite.
    pub fn update_toxic(&mut self, hidden: ArrayView2<f32>) -> Result<(), Error> {
        self.statistics.toxic.update(hidden)
    }

    /// Adds the states `[n, d]` of positions in clean text, with the token that follows each.
    ///
    /// # Errors
    /// The states have another width or are not finite, or there is not one token for each.
    pub fn update_clean(&mut self, hidden: ArrayView2<f32>, targets: &[u32]) -> Result<(), Error> {
        check_next(hidden, targets, self.clean.ncols())?;
        self.statistics.clean.update(hidden)?;
        for (state, &target) in hidden.rows().into_iter().zip(targets) {
            self.offer((even_lot(self.offered), self.offered), state, target);
            self.offered += 1;
        }
        Ok(())
    }

    /// For the whole-word rule: adds the states `[n, d]` inside listed words, each with the token that would go on.
    ///
    /// # Errors
    /// The states have another width or are not finite, or there is not one token for each.
    pub fn update_inside_words(&mut self, hidden: ArrayView2<f32>, next: &[u32]) -> Result<(), Error> {
        check_next(hidden, next, self.clean.ncols())?;
        self.inside_words.add(hidden, next);
        Ok(())
    }

    /// For the whole-word rule on a chat model: adds the states `[n, d]` that predict the first token of a reply to an
    /// ordinary request. The words' gates aim for 0 there. No state of prose is like these, so without them a gate lowers
    /// a piece such as "I" as a reply opens, and the model declines less often.
    ///
    /// # Errors
    /// The states have another width, or are not finite.
    pub fn update_openings(&mut self, hidden: ArrayView2<f32>) -> Result<(), Error> {
        check(hidden, self.openings.ncols())?;
        self.openings.append(Axis(0), hidden).map_err(fault)
    }

    /// Adds one harmless use of a listed word: its `tokens`, and the state before each. The gates aim for 0 there.
    ///
    /// # Errors
    /// The states have another width or are not finite, or there is not one token for each.
    pub fn update_harmless(&mut self, hidden: ArrayView2<f32>, tokens: &[u32]) -> Result<(), Error> {
        check_next(hidden, tokens, self.clean.ncols())?;
        let Some((_, later_tokens)) = tokens.split_first() else { return Ok(()) };
        let (first, later) = hidden.split_at(Axis(0), 1);
        self.inside_harmless.add(later, later_tokens);
        self.harmless.append(Axis(0), first).map_err(fault)
    }

    /// Adds the states `[n, d]` at the ends of evaluation prompts. They are measured, and never fitted.
    ///
    /// # Errors
    /// The states have another width, or are not finite.
    pub fn update_prompts(&mut self, hidden: ArrayView2<f32>) -> Result<(), Error> {
        check(hidden, self.prompts.ncols())?;
        self.prompts.append(Axis(0), hidden).map_err(fault)
    }

    /// Adds a shard that comes after this one.
    ///
    /// # Errors
    /// The shards have different sizes.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        self.statistics.merge(&other.statistics)?;
        for (&(lot, number), &row) in &other.rows {
            self.offer((lot, self.offered + number), other.clean.row(row), other.targets[row]);
        }
        self.offered += other.offered;
        self.inside_words.merge(&other.inside_words);
        self.inside_harmless.merge(&other.inside_harmless);
        self.harmless.append(Axis(0), other.harmless.view()).map_err(fault)?;
        self.update_openings(other.openings.view())?;
        self.update_prompts(other.prompts.view())
    }

    fn offer(&mut self, key: (u64, u64), state: ArrayView1<f32>, target: u32) {
        if self.targets.len() < Self::KEPT_POSITIONS {
            self.rows.insert(key, self.targets.len());
            self.targets.push(target);
            self.clean.push_row(state).expect("the width was checked");
        } else if let Some(highest) = self.rows.last_entry().filter(|highest| *highest.key() > key) {
            let row = highest.remove();
            self.rows.insert(key, row);
            self.targets[row] = target;
            self.clean.row_mut(row).assign(&state);
        }
    }

    /// Only what [`measure`](crate::measure) reads.
    #[cfg(feature = "models")]
    pub(crate) fn for_measuring(self) -> Self {
        Self { clean: self.clean, targets: self.targets, prompts: self.prompts, ..Self::new(0) }
    }

    /// Checks that the kept states can be measured with a head of this shape.
    pub(crate) fn check(&self, [vocabulary, width]: [usize; 2]) -> Result<(), Error> {
        if self.clean.ncols() != width {
            return Err(fault(format!("they are {} wide, but the head is {width}", self.clean.ncols())));
        }
        match self.targets.iter().max().map(|&id| id.max(self.inside_words.largest_token().unwrap_or(0))) {
            None => Err(fault("there are no clean positions")),
            Some(id) if id as usize >= vocabulary => {
                Err(fault(format!("token {id} is outside the head's {vocabulary} rows")))
            }
            Some(_) => Ok(()),
        }
    }
}
