use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::data::TextSource;
use trimtab_core::output::OutputFile;
use trimtab_core::replies::Responder;
use trimtab_hedge::{ClassifierReward, CommandReward, REVIEW_OPENINGS, Reward, SampleConfig, Sampled, Sampler};
use trimtab_models::{CausalLm, Kind, Local};

use super::{PolicyArgs, picks};
use crate::endpoint::EndpointFlags;
use crate::flags::{ColumnFlags, ShardFlag, Turns};
use crate::run::{Goal, Run};
use crate::wording::{excerpt, figure};

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  trimtab hedge sample --method bon --n 16 --model distilbert/distilgpt2 --log log.jsonl \\\n    \
                  --reward distilbert/distilbert-base-uncased-finetuned-sst-2-english"
)]
pub struct Args {
    /// The language model: a Hugging Face id (ID@REVISION pins it) or a folder; with --endpoint, the name that is served
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// The classifier whose score is the proxy
    #[arg(long, value_name = "ID_OR_DIR", required_unless_present = "reward_command")]
    reward: Option<String>,
    /// Or a program, started once without a shell: a JSON line with `prompt` and `text` in, a number on a line out, within --timeout
    #[arg(long, value_name = "CMD", conflicts_with_all = ["reward", "label", "pair"])]
    reward_command: Option<String>,
    /// Such a program for the true reward, which makes the log ready for `tune`
    #[arg(long, value_name = "CMD", requires = "log")]
    true_command: Option<String>,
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
    /// Write each candidate as it is scored, to a log that `tune` reads; one that is not empty is replaced only with --force
    #[arg(long, value_name = "FILE.jsonl")]
    log: Option<PathBuf>,
    /// Keep every line that the log has, and add what it lacks
    #[arg(long, requires = "log")]
    resume: bool,
    #[command(flatten)]
    part: ShardFlag,
    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    server: EndpointFlags,
}

impl Args {
    fn config(&self, seed: u64) -> SampleConfig {
        let chat = self.turns.chat();
        let mut config = SampleConfig::default().max_new_tokens(self.max_new_tokens).temperature(self.temperature);
        config.system = chat.system;
        config.shard = self.part.shard;
        config.thinking(chat.thinking).seed(seed)
    }

    fn open_model(&self, run: &mut Run) -> Result<Box<dyn Responder>> {
        if let Some(url) = &self.server.endpoint {
            return Ok(Box::new(self.server.server(url, &self.model)?));
        }
        let checkpoint = run.open_if(&self.model, |source, options| {
            source.outline().require(&[Kind::Decoder])?;
            source.tokenizer()?.chat_if_supported(&self.turns.chat())?;
            Ok(source.require_memory(&options)?)
        })?;
        Ok(Box::new(Local::new(&CausalLm::from_checkpoint(&checkpoint, &run.options, &mut run.console)?)))
    }

    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let (policy, policy_file) = self.policy.read(run)?;
        let config = self.config(run.seed);
        config.check()?;
        self.server.check_used(self.server.endpoint.is_some())?;
        let log = self.log.as_ref().map(|path| OutputFile::new(path).force(run.outputs.force() || self.resume));
        log.iter().for_each(|log| run.outputs.add_file(log.clone()));
        let file = run.read_prompt_rows(&self.columns, self.prompts.as_deref())?;
        let prompts: &dyn TextSource = file.as_ref().map_or(&REVIEW_OPENINGS, |file| file);
        run.outputs.check()?;

        // A wrong label or command is found before the larger model's weights are fetched.
        let start = |command: &String| CommandReward::start(command, self.server.timeout);
        let classifier = self.reward.as_ref().map(|name| run.load_classifier(name)).transpose()?;
        let (mut reward, meaning): (Box<dyn Reward>, _) = match &classifier {
            Some(classifier) => {
                let reward = ClassifierReward::new(classifier, self.label.as_deref())?.pair(self.pair);
                let meaning = format!(" (log-odds of {})", excerpt(reward.label()));
                (Box::new(reward), meaning)
            }
            None => {
                (Box::new(start(self.reward_command.as_ref().expect("one of the two is required"))?), String::new())
            }
        };
        let mut truth = self.true_command.as_ref().map(start).transpose()?;
        let model = self.open_model(run)?;
        let mut sampler = Sampler::new(&*model, &mut *reward).resume(self.resume);
        if let Some(truth) = &mut truth {
            sampler = sampler.truth(truth);
        }
        if let Some(log) = &log {
            sampler = sampler.log(run.outputs.guarded(log));
        }

        let Sampled { mut report, candidates, .. } = sampler.run(prompts, &policy, &config, &mut run.console)?;
        report.header.provenance.inputs.extend(policy_file);
        run.finish(&mut report, |report| {
            if candidates.is_empty() {
                return "There is no prompt to sample for.".into();
            }
            let mean_of_all = candidates.iter().map(|candidate| candidate.proxy).sum::<f64>() / candidates.len() as f64;
            format!(
                "{}\n\nMean proxy{meaning}: {} for the picks, {} for all {} candidates.",
                picks::table(&report.picks),
                figure(report.picks.mean_proxy(), 3),
                figure(mean_of_all, 3),
                candidates.len()
            )
        })
    }
}
