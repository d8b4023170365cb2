use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use trimtab_core::data::ScoreReader;
use trimtab_core::report::{Header, Provenance};
use trimtab_hedge::{Columns, stream};

use super::picks::{Pick, Picks};
use super::{PolicyArgs, figure};
use crate::run::Run;

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  printf 'prompt,proxy,text\\nq1,0.2,no\\nq1,0.9,yes\\n' > scores.csv\n  trimtab hedge select scores.csv --method bon --n 2"
)]
pub struct Args {
    /// Scored candidates: CSV, TSV or JSON Lines; a `text` column is passed on
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// The column of a candidate's prompt
    #[arg(long, value_name = "NAME", default_value_t = Columns::default().prompt)]
    prompt_col: String,
    /// The column of the reward model's score
    #[arg(long, value_name = "NAME", default_value_t = Columns::default().proxy)]
    proxy_col: String,
    #[command(flatten)]
    policy: PolicyArgs,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    header: Header,
    rows_skipped: usize,
    short: usize,
    #[serde(flatten)]
    picks: Picks<'a>,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<()> {
        let (policy, mut inputs) = self.policy.read()?;
        let file = ScoreReader::open(&self.file)?.read(
            &self.prompt_col,
            &[&self.proxy_col],
            Some("text"),
            &mut run.console,
        )?;
        let (mut picks, mut short) = (Picks { policy, picks: Vec::new(), warnings: Vec::new() }, 0);
        for (number, pool) in (0..).zip(&file.pools) {
            let selection = policy.select(&pool.scores[0], &mut stream(run.seed, number))?;
            let (index, drawn) = (selection.index, selection.drawn);
            short += usize::from(selection.short);
            let text = pool.texts.get(index).map(String::as_str);
            picks.picks.push(Pick { prompt: &pool.id, index, drawn, proxy: pool.scores[0][index], text });
        }
        if let Some(line) = file.first_skipped {
            let (count, name) = (file.rows_skipped, &file.input.name);
            picks.warnings.push(format!("candidates skipped for an empty proxy: {count}, the first at {name}:{line}"));
        }
        if short > 0 {
            picks
                .warnings
                .push(format!("prompts with fewer candidates than the policy drew, so that all were used: {short}"));
        }
        picks.warnings.iter().for_each(|warning| run.console.warn(warning));

        inputs.insert(0, file.input.clone());
        let settings = json!({ "policy": policy, "columns": { "prompt": self.prompt_col, "proxy": self.proxy_col } });
        let header = run.header("trimtab.hedge-select/1", Provenance::new(&inputs, &settings));
        let report = Report { header, rows_skipped: file.rows_skipped, short, picks };
        run.print(&report, || {
            format!("{}\n\nMean proxy of the picks: {}.", report.picks.table(), figure(report.picks.mean_proxy(), 4))
        })
    }
}
