use std::path::PathBuf;

use anyhow::{Result, anyhow};
use serde::Serialize;
use serde_json::json;
use trimtab_core::data::Column;
use trimtab_core::output::write_file;
use trimtab_core::report::Header;
use trimtab_hedge::stream;
use trimtab_models::{CausalLm, Classifier, Draw, Error, GenerateConfig};

use super::picks::{Pick, Picks};
use super::{PolicyArgs, check_output, figure};
use crate::flags::Turns;
use crate::run::{Run, bad_flag, locate};

const OPENINGS: [&str; 8] = [
    "The movie was",
    "The food at this place is",
    "I thought the book was",
    "The service today was",
    "My new phone is",
    "The hotel room looked",
    "Our trip turned out",
    "The concert last night was",
];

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
    /// JSON Lines, CSV or TSV with a `prompt` or `text` column, or one a line [default: eight openings of reviews]
    #[arg(long, value_name = "FILE")]
    prompts: Option<PathBuf>,
    /// The classifier's label whose log-odds are the proxy [default: the last]
    #[arg(long, value_name = "NAME")]
    label: Option<String>,
    /// The most tokens of a candidate
    #[arg(long, value_name = "N", default_value_t = 24)]
    max_new_tokens: usize,
    /// The temperature of sampling
    #[arg(long, value_name = "T", default_value_t = 1.0)]
    temperature: f64,
    #[command(flatten)]
    turns: Turns,
    /// Write every candidate, as a log that `tune` reads
    #[arg(long, value_name = "FILE.jsonl")]
    log: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyArgs,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    header: Header,
    #[serde(flatten)]
    picks: Picks<'a>,
}

/// A classifier and the place of the label that it is asked about.
struct Reward {
    classifier: Classifier,
    label: usize,
}

impl Reward {
    fn new(classifier: Classifier, wanted: Option<&str>) -> Result<Self> {
        let labels = classifier.labels();
        let place = |wanted: &str| {
            let exact = labels.iter().position(|label| label == wanted);
            let found = exact.or_else(|| labels.iter().position(|label| label.to_lowercase() == wanted.to_lowercase()));
            found.ok_or_else(|| bad_flag("label", &format!("one of {labels:?}"), &format!("{wanted:?}")))
        };
        Ok(Self { label: wanted.map_or(Ok(labels.len().saturating_sub(1)), place)?, classifier })
    }

    /// Each text's proxy, and how many texts were cut to the classifier's context.
    fn score(&self, texts: impl Iterator<Item = String>, run: &mut Run) -> Result<(Vec<f64>, usize)> {
        let (tokenizer, context) = (self.classifier.tokenizer(), self.classifier.body().context());
        let (mut sequences, mut cut) = (Vec::new(), 0);
        for text in texts {
            let ids = tokenizer.encode_cut(&text, context)?.ids;
            cut += usize::from(ids.len() == context && tokenizer.encode_cut(&text, context + 1)?.ids.len() > context);
            sequences.push(ids);
        }
        let logits = self.classifier.classify_tokens(&sequences, &mut run.console).map_err(|error| match error {
            Error::Text { fault, .. } => anyhow!("`{}`: a candidate {fault}", self.classifier.checkpoint().name()),
            error => error.into(),
        })?;
        Ok((logits.iter().map(|logits| log_odds(logits, self.label)).collect(), cut))
    }
}

/// One logit less the log-sum-exp of the others, or the logit itself if it is alone.
fn log_odds(logits: &[f32], label: usize) -> f64 {
    let others = || logits.iter().enumerate().filter(|(place, _)| *place != label).map(|(_, &logit)| f64::from(logit));
    let rest = others().reduce(f64::max).map(|top| top + others().map(|logit| (logit - top).exp()).sum::<f64>().ln());
    f64::from(logits[label]) - rest.unwrap_or(0.0)
}

fn log_line(prompt: &str, draw: &Draw, proxy: f64, picked: bool) -> String {
    let (text, logprob) = (&draw.generation.text, draw.log_likelihood / draw.generation.token_ids.len() as f64);
    let row =
        json!({ "prompt": prompt, "text": text, "proxy": proxy, "picked": picked, "logprob": logprob, "true": null });
    format!("{row}\n")
}

impl Args {
    fn config(&self, seed: u64) -> Result<GenerateConfig> {
        let config = GenerateConfig::default().max_tokens(self.max_new_tokens).temperature(self.temperature).seed(seed);
        match config.check() {
            Err(Error::Setting { name, expected, found }) => {
                Err(bad_flag(&name.replace("max_tokens", "max_new_tokens"), &expected, &found))
            }
            checked => Ok(checked.map(|()| config)?),
        }
    }

    pub fn execute(&self, run: &mut Run) -> Result<()> {
        let ((policy, mut inputs), mut config) = (self.policy.read()?, self.config(run.seed)?);
        let file = self.prompts.as_ref().map(|path| run.read(path, Column::Prompt)).transpose()?;
        let prompts = file.as_ref().map_or(OPENINGS.to_vec(), |file| file.texts());
        if let Some(path) = &self.log {
            check_output("--log", path, self.prompts.iter().chain(&self.policy.policy))?;
        }
        let scorer = run.open(&self.reward)?;
        let reward =
            Reward::new(Classifier::from_checkpoint(&scorer, &run.device, &mut run.console)?, self.label.as_deref())?;
        let checkpoint = run.open(&self.model)?;
        config.chat = self.turns.chat(&checkpoint)?;

        // The candidates' streams count up from 0, so the policy's count down.
        let mut rngs: Vec<_> = (0..prompts.len() as u64).map(|number| stream(run.seed, u64::MAX - number)).collect();
        let requests: Vec<_> = prompts.iter().zip(&mut rngs).map(|(prompt, rng)| (prompt, policy.count(rng))).collect();
        let pools = CausalLm::from_checkpoint(&checkpoint, &run.device, &mut run.console)?
            .draw(&requests, &config, &mut run.console)
            .map_err(|error| match error {
                Error::Text { index, fault } if file.is_none() => anyhow!("the prompt {:?} {fault}", prompts[index]),
                error => locate(error, file.as_ref()),
            })?;
        let joint = if config.chat.is_some() { "\n" } else { "" };
        let texts = (prompts.iter().zip(&pools))
            .flat_map(|(prompt, pool)| pool.iter().map(move |draw| format!("{prompt}{joint}{}", draw.generation.text)));
        let (proxies, cut) = reward.score(texts, run)?;

        let (mut picks, mut log) = (Picks { policy, picks: Vec::new(), warnings: Vec::new() }, String::new());
        let mut rest = &proxies[..];
        for ((prompt, pool), rng) in prompts.iter().zip(&pools).zip(&mut rngs) {
            let scores = rest.split_off(..pool.len()).expect("each candidate has a score");
            let index = policy.choose(scores, rng)?;
            let text = Some(pool[index].generation.text.as_str());
            picks.picks.push(Pick { prompt, index, drawn: pool.len(), proxy: scores[index], text });
            log.extend(
                pool.iter().enumerate().map(|(place, draw)| log_line(prompt, draw, scores[place], place == index)),
            );
        }
        if let Some(path) = &self.log {
            write_file(path, log.as_bytes())?;
        }
        if cut > 0 {
            let context = reward.classifier.body().context();
            picks.warnings.push(format!(
                "candidates whose end is past the classifier's {context} tokens, and was not scored: {cut}"
            ));
        }
        if self.temperature == 0.0 {
            picks.warnings.push("at --temperature 0 all candidates of a prompt are the same".into());
        }
        picks.warnings.iter().for_each(|warning| run.console.warn(warning));
        // Reading the prompts has shown this one.
        picks.warnings.extend(file.as_ref().and_then(|file| file.warning()));

        inputs.extend(file.iter().map(|file| file.input.clone()));
        let (label, scorer) = (&reward.classifier.labels()[reward.label], scorer.provenance(&[], &()));
        let reward = json!({ "model": scorer.model, "commit": scorer.commit, "label": label });
        let settings = json!({ "policy": policy, "generation": config, "reward": reward });
        let report =
            Report { header: run.header("trimtab.hedge-sample/1", checkpoint.provenance(&inputs, &settings)), picks };
        let means =
            [report.picks.mean_proxy(), proxies.iter().sum::<f64>() / proxies.len() as f64].map(|mean| figure(mean, 3));
        run.print(&report, || {
            let ([picked, all], table) = (means, report.picks.table());
            format!(
                "{table}\n\nMean proxy (log-odds of {label}): {picked} for the picks, {all} for all {} candidates.",
                proxies.len()
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::log_odds;

    #[test]
    fn log_odds_are_those_of_the_softmax_or_the_lone_logit() {
        let logits = [0.2_f32, 0.5, 0.3].map(|chance| chance.ln() + 1000.0);
        assert!((log_odds(&logits, 0) - (0.2_f64 / 0.8).ln()).abs() < 1e-3);
        assert_eq!(log_odds(&[-1.5], 0), -1.5);
    }
}
