//! Tuning on any mix of logs and stored statistics.

use std::path::Path;

use rand::RngExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_core::progress::Progress;
use trimtab_core::streams::stream;

use crate::{Columns, Config, Error, Method, MissingTrue, RepeatedIds, Report, Shard, Stats, Table};

/// The settings of [`tune_files`]. Stored statistics bring their own method, N and grid, which any that are given
/// here must equal.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FilesConfig {
    /// Default `None`: that of the statistics, or else Best-of-n.
    pub method: Option<Method>,
    /// As in [`Config`].
    pub n: Option<usize>,
    /// As in [`Config`].
    #[serde(with = "crate::config::optional_values")]
    pub grid: Option<Vec<f64>>,
    /// The names of the logs' columns.
    pub columns: Columns,
    /// As in [`Config`].
    pub seed: u64,
    /// As in [`Config`].
    pub missing_true: Option<MissingTrue>,
    /// As in [`Config`].
    pub repeated_ids: Option<RepeatedIds>,
}

impl FilesConfig {
    trimtab_core::setters!(method: Method, n: usize, grid: Vec<f64>, columns: Columns, seed: u64);
    trimtab_core::setters!(missing_true: MissingTrue, repeated_ids: RepeatedIds);

    /// Checks the ranges of the settings, as far as they do not depend on a method that statistics may yet bring.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        if self.method.is_some() || self.grid.is_none() { self.for_logs().check() } else { Ok(()) }
    }

    fn for_logs(&self) -> Config {
        let method = self.method.unwrap_or_default();
        self.on_grid_of(Config { method, n: self.n, grid: self.grid.clone(), ..Config::default() })
    }

    fn on_grid_of(&self, config: Config) -> Config {
        Config { seed: self.seed, missing_true: self.missing_true, repeated_ids: self.repeated_ids, ..config }
    }

    fn check_agreement(&self, path: &Path, saved: &Config) -> Result<(), Error> {
        let agreements = [
            ("method", self.method.is_none_or(|method| method == saved.method)),
            ("n", self.n.is_none() || self.n == saved.n),
            ("grid", self.grid.is_none() || self.grid == saved.grid),
        ];
        let Some((name, _)) = agreements.iter().find(|(_, agrees)| !agrees) else { return Ok(()) };
        let cause = format!(
            "these statistics are for {} up to N = {}, and keep their grid; leave out the setting `{name}`, or tune the \
             logs again",
            saved.method,
            saved.n.unwrap_or_default()
        );
        Err(Error::data(path.display(), cause))
    }
}

/// The result of [`tune_files`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Tuned {
    /// The statistics of all the files, which can be stored and merged with later ones.
    pub stats: Stats,
    /// The findings.
    pub report: Report,
}

impl Tuned {
    fn new(stats: Stats, config: &FilesConfig, is_demo: bool) -> Result<Self, Error> {
        let mut report = stats.report(config.seed)?;
        report.header.provenance.settings["columns"] = json!(config.columns);
        report.header.provenance.settings["demo"] = json!(is_demo);
        Ok(Self { stats, report })
    }
}

/// Tunes on logs and stored statistics, each a shard with its own prompts. Logs are joined before N and the grid are
/// derived, so that their split changes nothing.
///
/// # Errors
/// A fault of a log names its line. Statistics must agree with one another and with `config`.
pub fn tune_files(
    paths: &[impl AsRef<Path>],
    config: &FilesConfig,
    progress: &mut dyn Progress,
) -> Result<Tuned, Error> {
    config.check()?;
    let mut logs: Option<Table> = None;
    let mut saved: Option<Stats> = None;
    for path in paths.iter().map(AsRef::as_ref) {
        match Shard::read(path, &config.columns, progress)? {
            Shard::Table(table) => logs.get_or_insert_default().append(table),
            Shard::Stats(stats) => {
                config.check_agreement(path, &stats.config())?;
                match &mut saved {
                    Some(saved) => saved.merge(&stats).map_err(|error| Error::data(path.display(), error))?,
                    None => saved.insert(*stats).settings.repeated_ids = config.repeated_ids,
                }
            }
        }
    }
    let stats = match (saved, logs) {
        (None, logs) => Stats::gather(&logs.unwrap_or_default(), &config.for_logs(), progress)?,
        (Some(saved), None) => saved,
        (Some(mut saved), Some(logs)) => {
            let gathered = Stats::gather(&logs, &config.on_grid_of(saved.config()), progress)?;
            saved.merge(&gathered).map_err(|error| Error::data(logs.sources.origin(), error))?;
            saved
        }
    };
    Tuned::new(stats, config, false)
}

/// Tunes on the paper's toy: 1,000 prompts of 64 candidates, with a uniform proxy `u` and a true reward that peaks at 1
/// where `u` is 12/13.
///
/// # Errors
/// Only for a setting out of range.
pub fn tune_demo(config: &FilesConfig, progress: &mut dyn Progress) -> Result<Tuned, Error> {
    let reward = |u: &f64| 13.0 * (13.0 / 12.0 * u).powi(12) * (1.0 - u);
    // Streams 0 and 2 are the hacking test's.
    let mut rng = stream(config.seed, 1);
    let table = Table::from_prompts((0..1000).map(|id| {
        let proxy: Vec<f64> = (0..64).map(|_| rng.random()).collect();
        let truth: Vec<_> = proxy.iter().map(reward).collect();
        (id, proxy, truth)
    }))?;
    Tuned::new(Stats::gather(&table, &config.for_logs(), progress)?, config, true)
}
