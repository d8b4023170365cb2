use std::path::PathBuf;

use anyhow::Result;
use trimtab_hedge::{Columns, FilesConfig, Method, MissingTrue, RepeatedIds, Stats, Tuned};

use super::{EXAMPLE, findings, methods};
use crate::run::{Goal, Run};

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true, after_help = EXAMPLE)]
pub struct Args {
    /// Logs (CSV, TSV, JSON or Parquet) or saved statistics; several are shards, each with its own prompts
    #[arg(value_name = "FILE", required_unless_present = "demo")]
    files: Vec<PathBuf>,
    /// Tune a toy table of 1,000 prompts with 64 candidates, in place of a file
    #[arg(long, conflicts_with = "files")]
    demo: bool,
    /// The kind of policy [default: bon]
    #[arg(long, value_parser = methods())]
    method: Option<Method>,
    /// The most candidates drawn; prompts with fewer are left out [default: what 90% have, or the median if
    /// that is over twice as many; for sbon at most 16]
    #[arg(long, value_name = "N")]
    n: Option<usize>,
    /// From 2 to 64 increasing values of mu or lambda to try
    #[arg(long, value_name = "V,V,...", value_delimiter = ',', allow_hyphen_values = true)]
    grid: Option<Vec<f64>>,
    /// The column of a candidate's prompt
    #[arg(long, value_name = "NAME", default_value_t = Columns::default().prompt)]
    prompt_col: String,
    /// The column or dotted path of the reward model's score
    #[arg(long, value_name = "NAME", default_value_t = Columns::default().proxy)]
    proxy_col: String,
    /// The column of the true reward
    #[arg(long, value_name = "NAME", default_value_t = Columns::default().truth)]
    true_col: String,
    /// What an empty true reward means: the number that it stands for, or skip [default: gaps at random are skipped,
    /// and gaps that follow the proxy are refused]
    #[arg(long, value_name = "skip|NUMBER", allow_hyphen_values = true)]
    missing_true: Option<MissingTrue>,
    /// What a prompt id in two files means: more candidates for one prompt, or different prompts [default: refused]
    #[arg(long, value_name = "pool|apart")]
    repeated_ids: Option<RepeatedIds>,
    /// Save statistics that a later run can merge with other shards; only earlier statistics are replaced
    #[arg(long, value_name = "FILE")]
    save_stats: Option<PathBuf>,
    /// Plot the true reward, its band and the proxy
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

impl Args {
    fn config(&self, seed: u64) -> FilesConfig {
        let columns = Columns::default().prompt(&self.prompt_col).proxy(&self.proxy_col).truth(&self.true_col);
        let mut config = FilesConfig::default().columns(columns).seed(seed);
        config.method = self.method;
        config.n = self.n;
        config.missing_true = self.missing_true;
        config.repeated_ids = self.repeated_ids;
        config.grid.clone_from(&self.grid);
        config
    }

    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        run.outputs.add_inputs(&self.files);
        run.outputs.add_plot(self.plot.as_deref());
        self.save_stats.iter().for_each(|path| run.outputs.add_updated_file(Stats::output(path)));
        run.outputs.check()?;
        let config = self.config(run.seed);
        let Tuned { stats, mut report, .. } = match self.demo {
            true => trimtab_hedge::tune_demo(&config, &mut run.console)?,
            false => trimtab_hedge::tune_files(&self.files, &config, &mut run.console)?,
        };
        if let Some(path) = &self.save_stats {
            stats.write(path)?;
        }
        run.outputs.write_plot(false, || findings::chart(&report).svg())?;
        run.finish(&mut report, findings::summary)
    }
}
