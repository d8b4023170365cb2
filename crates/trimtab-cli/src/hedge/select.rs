use std::path::PathBuf;

use anyhow::{Result, ensure};
use trimtab_core::output::OutputFile;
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
    /// Scored candidates: CSV, TSV, JSON or Parquet; each pick's other columns are passed on
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// The column of a candidate's prompt
    #[arg(long, value_name = "NAME", default_value_t = Columns::default().prompt)]
    prompt_col: String,
    /// The column or dotted path of the reward model's score
    #[arg(long, value_name = "NAME", default_value_t = Columns::default().proxy)]
    proxy_col: String,
    /// Write the picked rows whole, as JSON Lines; a file that is not empty is replaced only with --force
    #[arg(long, value_name = "FILE.jsonl")]
    picked: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyArgs,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let (policy, policy_file) = self.policy.read(run)?;
        run.outputs.add_inputs([&self.file]);
        let picked = self.picked.as_ref().map(|path| OutputFile::new(path).force(run.outputs.force()));
        if let Some(file) = &picked {
            let is_other_form =
                |end: &str| ["csv", "tsv", "parquet", "gz", "zst"].contains(&end.to_lowercase().as_str());
            let end = file.path().extension().and_then(|end| end.to_str());
            ensure!(!end.is_some_and(is_other_form), "--picked writes JSON Lines, so name a .jsonl file");
            run.outputs.add_file(file.clone());
        }
        run.outputs.check()?;
        let columns = Columns::default().prompt(&self.prompt_col).proxy(&self.proxy_col);
        let mut report = trimtab_hedge::select(&self.file, &columns, &policy, run.seed, &mut run.console)?;
        report.header.provenance.inputs.extend(policy_file);
        if let Some(file) = &picked {
            report.write_picked(&run.outputs.guarded(file))?;
        }
        run.finish(&mut report, |report| {
            let mean = figure(report.picks.mean_proxy(), 4);
            format!("{}\n\nMean proxy of the picks: {mean}.", picks::table(&report.picks))
        })
    }
}
