use std::path::PathBuf;

use anyhow::Result;
use trimtab_hedge::Columns;

use super::{PolicyArgs, picks};
use crate::run::{Goal, Run};
use crate::wording::figure;

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  printf 'prompt,proxy,text\\nq1,0.2,no\\nq1,0.9,yes\\n' > scores.csv\n  trimtab hedge select scores.csv --method bon --n 2"
)]
pub struct Args {
    /// Scored candidates: CSV, TSV, JSON or Parquet; a `text` column is passed on
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// The column of a candidate's prompt
    #[arg(long, value_name = "NAME", default_value_t = Columns::default().prompt)]
    prompt_col: String,
    /// The column or dotted path of the reward model's score
    #[arg(long, value_name = "NAME", default_value_t = Columns::default().proxy)]
    proxy_col: String,
    #[command(flatten)]
    policy: PolicyArgs,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let (policy, policy_file) = self.policy.read(run)?;
        run.outputs.add_inputs([&self.file]);
        run.outputs.check()?;
        let columns = Columns::default().prompt(&self.prompt_col).proxy(&self.proxy_col);
        let mut report = trimtab_hedge::select(&self.file, &columns, &policy, run.seed, &mut run.console)?;
        report.header.provenance.inputs.extend(policy_file);
        run.finish(&mut report, |report| {
            let mean = figure(report.picks.mean_proxy(), 4);
            format!("{}\n\nMean proxy of the picks: {mean}.", picks::table(&report.picks))
        })
    }
}
