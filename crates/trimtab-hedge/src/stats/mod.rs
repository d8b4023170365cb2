//! Statistics of any number of prompts, in a size that does not grow with that number.

mod seen;
mod shape;
mod stored;
mod sums;

use std::time::Instant;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::InputFile;

use crate::curves::Curves;
use crate::grid::Grid;
use crate::table::{Prompt, Sources};
use crate::{Config, Error, RepeatedIds, Table};
use seen::Seen;
pub(crate) use shape::Shape;
pub(crate) use sums::Sums;

pub use stored::Shard;

/// Roughly the operations that each thread does between two reports of progress.
const BATCH_COST: usize = 100_000_000;

/// All that a [`Report`](crate::Report) needs. Shards that are merged, in any order, equal the whole up to rounding.
///
/// Shard by prompt. Statistics keep a sample of their ids, and refuse one that comes again. The JSON form has the `format` `trimtab.hedge.stats/1`.
///
/// ```
/// use trimtab_hedge::{Config, Stats};
///
/// let config = Config::default().n(2);
/// let (mut here, mut there) = (Stats::new(&config)?, Stats::new(&config)?);
/// here.update("a", &[0.1, 0.9], &[0.0, 1.0])?;
/// there.update("b", &[0.7, 0.2], &[1.0, 1.0])?;
/// here.merge(&there)?;
/// assert_eq!(here.report(0)?.curve[0].truth, 0.75);
/// # Ok::<(), trimtab_hedge::Error>(())
/// ```
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "stored::Stored", into = "stored::Stored")]
pub struct Stats {
    pub(crate) curves: Curves,
    pub(crate) test_points: Vec<usize>,
    pub(crate) sums: Sums,
    pub(crate) sources: Sources,
    seen: Seen,
    /// The settings that these were gathered with. They are not stored.
    pub(crate) settings: Config,
    pub(crate) started: Instant,
}

impl Stats {
    /// Statistics of no prompts. With no data to go by, `config` must give `n`, and for Soft Best-of-n `grid`.
    ///
    /// # Errors
    /// A setting is missing or out of range.
    pub fn new(config: &Config) -> Result<Self, Error> {
        Ok(Self::empty(Grid::new(config)?, config))
    }

    fn empty(grid: Grid, config: &Config) -> Self {
        let test_points = grid.test_points();
        Self {
            sums: Sums::new(grid.points(), test_points.len()),
            curves: Curves::new(grid),
            test_points,
            sources: Sources::default(),
            seen: Seen::default(),
            settings: config.clone(),
            started: Instant::now(),
        }
    }

    /// The statistics of a table, from which any setting that `config` leaves open is derived.
    ///
    /// Prompts run in parallel and are summed in a fixed order, so the thread count changes no digit.
    ///
    /// # Errors
    /// A setting is out of range, or no prompt has enough candidates.
    pub fn gather(table: &Table, config: &Config, progress: &mut dyn Progress) -> Result<Self, Error> {
        config.check()?;
        let table = table.settled(config)?;
        let mut prompts = table.sorted();
        let mut stats = Self::empty(Grid::fitted(config, &prompts, &table.sources.origin())?, config);
        stats.sources = table.sources.clone();
        stats.seen.input_hashes = stats.sources.inputs.iter().map(|input| input.sha256.clone()).collect();
        for prompt in prompts.iter().filter(|prompt| prompt.named) {
            stats.seen.add_id(&prompt.id);
        }
        let all = prompts.len();
        prompts.retain(|prompt| prompt.proxy.len() >= stats.curves.grid.n);
        (stats.sums.prompts_dropped, stats.sums.rows_skipped) = (all - prompts.len(), table.rows_skipped);
        let largest = prompts.iter().map(|prompt| prompt.proxy.len()).max().unwrap_or(1);
        let size = (BATCH_COST / stats.curves.cost() / largest).clamp(1, 64) * rayon::current_num_threads();
        for batch in prompts.chunks(size) {
            progress.update(Step::new("Computing curves", stats.sums.prompts, prompts.len()))?;
            let curves: Vec<_> = batch.par_iter().map(|prompt| stats.curves.of(prompt)).collect();
            for (prompt, curve) in batch.iter().zip(curves) {
                stats.sums.add(prompt, &curve, &stats.test_points);
            }
        }
        Ok(stats)
    }

    /// Adds one prompt with all its candidates. With fewer than N, it is only counted as dropped.
    ///
    /// # Errors
    /// The id is repeated, the proxy scores and the true rewards are not as many, or one is out of range.
    pub fn update(&mut self, id: &str, proxy: &[f64], truth: &[f64]) -> Result<(), Error> {
        let prompt = Prompt::new(id.into(), proxy.into(), truth.into())?;
        if !self.seen.add_id(id) && !self.keeps_ids_apart() {
            return Err(Error::RepeatedIds);
        }
        if proxy.len() < self.curves.grid.n {
            self.sums.prompts_dropped += 1;
        } else {
            self.sums.add(&prompt, &self.curves.of(&prompt), &self.test_points);
        }
        Ok(())
    }

    fn keeps_ids_apart(&self) -> bool {
        self.settings.repeated_ids == Some(RepeatedIds::Apart)
    }

    /// Sets what it means that a shard which is merged into this one has some of its ids.
    #[must_use]
    pub fn repeated_ids(mut self, meaning: RepeatedIds) -> Self {
        self.settings.repeated_ids = Some(meaning);
        self
    }

    /// Adds another shard, which must have the same method, N and grid, and other files and prompts. On an error
    /// nothing changes.
    ///
    /// # Errors
    /// The shards differ in a setting, or overlap.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        self.check_mergeable(other)?;
        let mut theirs = other.sums.clone();
        // Statistics that were stored without the smaller sizes of Soft Best-of-n leave the whole without them.
        if self.curves.grid.points() != other.curves.grid.points() {
            let grid = Grid { smaller: Vec::new(), ..self.curves.grid.clone() };
            self.sums.keep_last(grid.points());
            theirs.keep_last(grid.points());
            self.test_points = grid.test_points();
            self.curves = Curves::new(grid);
        }
        self.sums.merge(&theirs, &self.test_points);
        self.sources.extend(&other.sources);
        self.seen.extend(&other.seen);
        self.settings.missing_true = self.settings.missing_true.or(other.settings.missing_true);
        self.started = self.started.min(other.started);
        Ok(())
    }

    fn check_mergeable(&self, other: &Self) -> Result<(), Error> {
        let (ours, theirs) = (&self.curves.grid, &other.curves.grid);
        if !ours.matches(theirs) {
            let (what, show): (_, fn(&Grid) -> String) = match () {
                () if ours.method != theirs.method => ("method", |grid| grid.method.to_string()),
                () if ours.n != theirs.n => ("N", |grid| grid.n.to_string()),
                () => ("grid", |grid| grid.values.iter().map(f64::to_string).collect::<Vec<_>>().join(",")),
            };
            return Err(Error::Mismatch { what, ours: show(ours), theirs: show(theirs) });
        }
        let is_ours = |theirs: &InputFile| self.sources.inputs.iter().any(|ours| ours.sha256 == theirs.sha256);
        if other.sources.inputs.iter().any(is_ours) || !self.seen.input_hashes.is_disjoint(&other.seen.input_hashes) {
            return Err(Error::CountedTwice);
        }
        if self.seen.shares_ids(&other.seen) && !self.keeps_ids_apart() {
            return Err(Error::RepeatedIds);
        }
        Ok(())
    }

    /// The method, N and grid, with which any other shard can be gathered for merging into this one.
    pub fn config(&self) -> Config {
        self.curves.grid.config()
    }
}
