//! `trimtab merge`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::Deserialize;
use trimtab_core::data::{Document, excerpt};
use trimtab_core::shard::{Merge, merge};
use trimtab_hedge::SampleReport;
use trimtab_models::{EvalReport, ScoreReport};

use crate::page::PageFlag;
use crate::run::{Goal, Run};
use crate::{contrast, hedge, score, tasks};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example, from the repository's root:\n  \
    for i in 0 1; do\n    \
      trimtab eval --model distilbert/distilgpt2 --tasks examples/data/everyday.jsonl --shard $i/2 --report part$i.json\n  \
    done\n  trimtab merge part0.json part1.json")]
pub struct Args {
    /// The --report or --json of every shard of one `score`, `eval`, `contrast run` or `hedge sample`, in any order
    #[arg(value_name = "REPORT", required = true)]
    reports: Vec<PathBuf>,
    #[command(flatten)]
    page: PageFlag,
}

#[derive(Deserialize)]
struct Kind {
    format: String,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        run.outputs.add_inputs(&self.reports);
        self.page.declare(run);
        run.outputs.check()?;
        let documents = self.reports.iter().map(|path| Document::read(path)).collect::<Result<Vec<_>, _>>()?;
        let format = self.format(&documents)?;
        let is_contrast = ["trimtab.contrast-run/1", "trimtab.contrast-retrieval/1"].contains(&format.as_str());
        if self.page.is_wanted() && !is_contrast {
            bail!("--html is for the shards of `contrast run`, but these are {}", excerpt(&format));
        }
        match format.as_str() {
            "trimtab.score/1" => {
                let mut report: ScoreReport = self.merged(documents, run)?;
                run.finish(&mut report, |report| score::summary(&report.scores, "", &[]))
            }
            "trimtab.eval/1" => tasks::finish(self.merged::<EvalReport>(documents, run)?, run),
            "trimtab.hedge-sample/1" => {
                let mut report: SampleReport = self.merged(documents, run)?;
                run.finish(&mut report, |report| hedge::picks::table(&report.picks))
            }
            _ if is_contrast => contrast::finish(self.merged(documents, run)?, &self.page, run),
            _ => bail!("{}: a report of the kind {} has no shards", self.reports[0].display(), excerpt(&format)),
        }
    }

    /// The format that all the reports have.
    fn format(&self, documents: &[Document]) -> Result<String> {
        let first = &self.reports[0];
        let format = documents[0].parse::<Kind>()?.format;
        for (path, document) in self.reports.iter().zip(documents).skip(1) {
            let other = document.parse::<Kind>()?.format;
            if other != format {
                bail!(
                    "{}: this is {}, but {} is {}",
                    path.display(),
                    excerpt(&other),
                    first.display(),
                    excerpt(&format)
                );
            }
        }
        Ok(format)
    }

    fn merged<R: Merge>(&self, documents: Vec<Document>, run: &mut Run) -> Result<R> {
        let reports = self.reports.iter().zip(documents).map(|(path, document)| Ok((path.clone(), document.parse()?)));
        let report: R = merge(reports.collect::<Result<_>>()?)?;
        run.continue_from(report.header());
        Ok(report)
    }
}
