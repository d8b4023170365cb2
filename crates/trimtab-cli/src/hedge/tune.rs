use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use trimtab_hedge::rand::RngExt;
use trimtab_hedge::{Columns, Config, Method, Shard, Stats, Table, stream};

use super::{EXAMPLE, check_output, findings, methods};
use crate::plot;
use crate::run::Run;

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true, after_help = EXAMPLE)]
pub struct Args {
    /// Logs (CSV, TSV or JSON Lines) or saved statistics; several are shards, each with its own prompts
    #[arg(value_name = "FILE", required_unless_present = "demo")]
    files: Vec<PathBuf>,
    /// Tune a toy table of 1,000 prompts with 64 candidates, in place of a file
    #[arg(long, conflicts_with = "files")]
    demo: bool,
    /// The kind of policy [default: bon]
    #[arg(long, value_parser = methods())]
    method: Option<Method>,
    /// The most candidates drawn; prompts with fewer are left out [default: what 90% have; for sbon at most 16]
    #[arg(long, value_name = "N")]
    n: Option<usize>,
    /// From 2 to 64 increasing values of mu or lambda to try
    #[arg(long, value_name = "V,V,...", value_delimiter = ',', allow_hyphen_values = true)]
    grid: Option<Vec<f64>>,
    /// The column of a candidate's prompt
    #[arg(long, value_name = "NAME", default_value_t = Columns::default().prompt)]
    prompt_col: String,
    /// The column of the reward model's score
    #[arg(long, value_name = "NAME", default_value_t = Columns::default().proxy)]
    proxy_col: String,
    /// The column of the true reward
    #[arg(long, value_name = "NAME", default_value_t = Columns::default().truth)]
    true_col: String,
    /// Save statistics that a later run can merge with other shards
    #[arg(long, value_name = "FILE")]
    save_stats: Option<PathBuf>,
    /// Plot the true reward, its band and the proxy
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<()> {
        if let Some(path) = &self.plot {
            plot::check_name(path)?;
            check_output("--plot", path, &self.files)?;
        }
        if let Some(path) = &self.save_stats {
            check_output("--save-stats", path, [])?;
            // A forgotten value would make the first log the output.
            let is_log =
                |end: &std::ffi::OsStr| ["csv", "tsv", "jsonl"].iter().any(|log| end.eq_ignore_ascii_case(log));
            ensure!(
                !(path.exists() && path.extension().is_some_and(is_log)),
                "--save-stats would overwrite {}, which looks like a log; name a .json file",
                path.display()
            );
        }
        if self.method.is_some() || (self.n.is_some() && self.grid.is_none()) {
            self.config().check()?;
        }
        let columns = Columns::default().prompt(&self.prompt_col).proxy(&self.proxy_col).truth(&self.true_col);
        let stats = self.gather(&columns, run)?;
        let mut report = stats.report(run.seed)?;
        report.header = run.header(&report.header.format, report.header.provenance);
        report.header.provenance.settings["columns"] = json!(columns);
        report.header.provenance.settings["demo"] = json!(self.demo);

        if let Some(path) = &self.save_stats {
            stats.write(path)?;
        }
        if let Some(path) = &self.plot {
            findings::chart(&report).write(path)?;
        }
        report.warnings.iter().for_each(|warning| run.console.warn(warning));
        run.print(&report, || findings::summary(&report))
    }

    fn config(&self) -> Config {
        let mut config = Config::default().method(self.method.unwrap_or_default());
        (config.n, config.grid) = (self.n, self.grid.clone());
        config
    }

    /// Logs are joined before N and the grid are derived, so that their split changes nothing. Saved statistics
    /// bring theirs.
    fn gather(&self, columns: &Columns, run: &mut Run) -> Result<Stats> {
        let (mut table, mut saved) = (self.demo.then(|| demo(run.seed)).transpose()?, None::<Stats>);
        for path in &self.files {
            match Shard::read(path, columns, &mut run.console)? {
                Shard::Table(shard) => {
                    self.save_stats.iter().try_for_each(|out| check_output("--save-stats", out, [path]))?;
                    table.get_or_insert_default().append(shard);
                }
                Shard::Stats(shard) => {
                    self.check_agreement(path, &shard.config())?;
                    match &mut saved {
                        Some(saved) => saved.merge(&shard).with_context(|| path.display().to_string())?,
                        None => saved = Some(*shard),
                    }
                }
                _ => unreachable!("the command and the library are built together"),
            }
        }
        let Some(mut saved) = saved else {
            return Ok(Stats::gather(&table.unwrap_or_default(), &self.config(), &mut run.console)?);
        };
        if let Some(table) = table {
            saved.merge(&Stats::gather(&table, &saved.config(), &mut run.console)?)?;
        }
        Ok(saved)
    }

    fn check_agreement(&self, path: &Path, saved: &Config) -> Result<()> {
        for (flag, agrees) in [
            ("--method", self.method.is_none_or(|method| method == saved.method)),
            ("--n", self.n.is_none() || self.n == saved.n),
            ("--grid", self.grid.is_none() || self.grid == saved.grid),
        ] {
            ensure!(
                agrees,
                "{}: these statistics are for {} up to N = {}, and keep their grid; leave out {flag}, or tune the logs again",
                path.display(),
                saved.method,
                saved.n.unwrap_or_default()
            );
        }
        Ok(())
    }
}

/// The paper's toy: a uniform proxy `u`, and a true reward that peaks at 1 where `u` is 12/13.
fn demo(seed: u64) -> Result<Table> {
    let reward = |u: &f64| 13.0 * (13.0 / 12.0 * u).powi(12) * (1.0 - u);
    // Stream 0 is the test's.
    let mut rng = stream(seed, 1);
    Ok(Table::from_prompts((0..1000).map(|id| {
        let proxy: Vec<f64> = (0..64).map(|_| rng.random()).collect();
        let truth: Vec<_> = proxy.iter().map(reward).collect();
        (id, proxy, truth)
    }))?)
}
