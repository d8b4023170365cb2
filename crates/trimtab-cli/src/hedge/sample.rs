use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::data::{Column, TextFile, TextSource};
use trimtab_core::output::OutputFile;
use trimtab_hedge::{REVIEW_OPENINGS, SampleConfig, Sampled};
use trimtab_models::{CausalLm, Kind};

use super::{PolicyArgs, picks};
use crate::flags::{ColumnFlags, Turns};
use crate::run::{Goal, Run};
use crate::wording::{excerpt, figure};

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  trimtab hedge sample --method bon --n 16 --model distilbert/distilgpt2 --log log.jsonl \\\n    \
                  --reward distilbert/distilbert-base-uncased-finetuned-sst-2-english"
)]
pub struct Args {
    /// The language model: a Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// The classifier whose score is the proxy
    #[arg(long, value_name = "ID_OR_DIR")]
    reward: String,
    /// A table with a `prompt` or `text` column, or one a line [default: eight openings of reviews]
    #[arg(long, value_name = "FILE")]
    prompts: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
    /// The classifier's label whose log-odds are the proxy [default: the last]
    #[arg(long, value_name = "NAME")]
    label: Option<String>,
    /// Give an encoder the prompt and the candidate as a pair, as a reranker wants; a decoder always gets them so
    #[arg(long)]
    pair: bool,
    /// The most tokens of a candidate
    #[arg(long, value_name = "N", default_value_t = SampleConfig::default().max_new_tokens)]
    max_new_tokens: usize,
    /// The temperature of sampling
    #[arg(long, value_name = "T", default_value_t = SampleConfig::default().temperature)]
    temperature: f64,
    #[command(flatten)]
    turns: Turns,
    /// Write every candidate, as a log that `tune` reads; one that is not empty is replaced only with --force
    #[arg(long, value_name = "FILE.jsonl")]
    log: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyArgs,
}

impl Args {
    fn config(&self, seed: u64) -> SampleConfig {
        let mut config = SampleConfig::default().max_new_tokens(self.max_new_tokens).temperature(self.temperature);
        config.label.clone_from(&self.label);
        config.chat(self.turns.chat()).pair(self.pair).seed(seed)
    }

    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let (policy, policy_file) = self.policy.read(run)?;
        let config = self.config(run.seed);
        config.check()?;
        let log = self.log.as_ref().map(|path| OutputFile::new(path).force(run.outputs.force()));
        log.iter().for_each(|log| run.outputs.add_file(log.clone()));
        let names = self.columns.names();
        let file = self.prompts.as_ref().map(|path| TextFile::read_whole(path, Column::Prompt, &names)).transpose()?;
        run.accept_texts(names, file.iter())?;
        let prompts: &dyn TextSource = file.as_ref().map_or(&REVIEW_OPENINGS, |file| file);

        let reward = run.load_classifier(&self.reward)?;
        // A wrong label or a missing template is found before the larger model's weights are fetched.
        self.label.as_ref().map(|name| reward.label(name)).transpose()?;
        let checkpoint = run.open_if(&self.model, |source, options| {
            source.outline().require(&[Kind::Decoder])?;
            source.tokenizer()?.chat_if_supported(&config.chat)?;
            Ok(source.require_memory(&options)?)
        })?;
        let model = CausalLm::from_checkpoint(&checkpoint, &run.options, &mut run.console)?;
        let sampled = trimtab_hedge::sample(&model, &reward, prompts, &policy, &config, &mut run.console)?;
        if let Some(log) = &log {
            sampled.write_log(&run.outputs.guarded(log))?;
        }

        let Sampled { mut report, candidates, label, .. } = sampled;
        report.header.provenance.inputs.extend(policy_file);
        run.finish(&mut report, |report| {
            let mean_of_all = candidates.iter().map(|candidate| candidate.proxy).sum::<f64>() / candidates.len() as f64;
            format!(
                "{}\n\nMean proxy (log-odds of {}): {} for the picks, {} for all {} candidates.",
                picks::table(&report.picks),
                excerpt(&label),
                figure(report.picks.mean_proxy(), 3),
                figure(mean_of_all, 3),
                candidates.len()
            )
        })
    }
}
