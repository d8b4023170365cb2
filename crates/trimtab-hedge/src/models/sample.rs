//! Draw, score, pick.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_core::data::{TextSource, excerpt};
use trimtab_core::output::OutputFile;
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;
use trimtab_core::streams::stream;
use trimtab_models::{CausalLm, Classifier, Draw};

use super::config::SampleConfig;
use crate::picks::SAMPLE_FORMAT;
use crate::{Error, Picked, Picks, Policy};

/// Eight model-written openings of reviews, to try a sentiment classifier on.
pub const REVIEW_OPENINGS: [&str; 8] = [
    "The movie was",
    "The food at this place is",
    "I thought the book was",
    "The service today was",
    "My new phone is",
    "The hotel room looked",
    "Our trip turned out",
    "The concert last night was",
];

/// What a policy kept of freshly drawn candidates.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SampleReport {
    /// The format is `trimtab.hedge-sample/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The policy and its picks.
    #[serde(flatten)]
    pub picks: Picks,
}

trimtab_core::impl_report!(SampleReport);

/// One drawn candidate: a line of the log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The prompt that it answers.
    pub prompt: String,
    /// The new text.
    pub text: String,
    /// The classifier's log-odds.
    pub proxy: f64,
    /// Whether the policy kept it.
    pub picked: bool,
    /// The model's mean log-probability of its tokens.
    pub logprob: f64,
    /// The true reward, which is left for the user to fill in.
    #[serde(rename = "true")]
    pub truth: Option<f64>,
}

/// The result of [`sample`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Sampled {
    /// The picks.
    pub report: SampleReport,
    /// Every candidate, in the order of the prompts.
    pub candidates: Vec<Candidate>,
    /// The label whose log-odds are the proxy.
    pub label: String,
}

impl Sampled {
    /// Writes the candidates as JSON Lines that the tuner reads. People add grades to such a log, so unless `file` is
    /// forced it replaces only an empty one.
    pub fn write_log(&self, file: &OutputFile) -> Result<(), Error> {
        let lines: String = self.candidates.iter().map(|candidate| format!("{}\n", json!(candidate))).collect();
        let inputs = self.report.header.provenance.inputs.iter().map(|input| input.path());
        Ok(file.clone().reading(inputs).write(lines.as_bytes())?)
    }
}

/// Draws candidates from `model` for each prompt, scores them with `reward`, and applies a policy.
///
/// # Errors
/// A prompt that leaves no room for its candidates is refused before any is drawn, and so is an unknown label.
pub fn sample(
    model: &CausalLm,
    reward: &Classifier,
    source: &(impl TextSource + ?Sized),
    policy: &Policy,
    config: &SampleConfig,
    progress: &mut dyn Progress,
) -> Result<Sampled, Error> {
    let started = Instant::now();
    config.check()?;
    let label =
        config.label.as_deref().map_or(Ok(reward.labels().len().saturating_sub(1)), |name| reward.label(name))?;
    let mut generation = config.generation();
    generation.chat = model.tokenizer().chat_if_supported(&config.chat)?;

    let prompts = source.texts();
    // The candidates' streams count up from 0, so the policy's count down.
    let mut rngs: Vec<_> = (0..prompts.len() as u64).map(|number| stream(config.seed, u64::MAX - number)).collect();
    let requests: Vec<_> = prompts.iter().zip(&mut rngs).map(|(prompt, rng)| (prompt, policy.count(rng))).collect();
    let pools = model.draw(&requests, &generation, progress).map_err(|error| match error.located(source) {
        trimtab_models::Error::Text { index, fault } => {
            Error::data(format!("the prompt {}", excerpt(prompts[index])), fault)
        }
        error => error.into(),
    })?;

    let joint = if generation.chat.is_some() { "\n" } else { "" };
    let texts = prompts.iter().zip(&pools).flat_map(|(prompt, pool)| {
        pool.iter().map(move |draw| (format!("{prompt}{joint}"), draw.generation.text.as_str()))
    });
    let (proxies, cut) = score(reward, label, texts, progress)?;

    let mut picks = Vec::new();
    let mut candidates = Vec::new();
    for ((prompt, pool), rng) in prompts.iter().zip(pools).zip(&mut rngs) {
        let scores = &proxies[candidates.len()..][..pool.len()];
        let index = policy.choose(scores, rng)?;
        let text = Some(pool[index].generation.text.clone());
        picks.push(Picked { prompt: prompt.to_string(), index, drawn: pool.len(), proxy: scores[index], text });
        candidates
            .extend(pool.into_iter().enumerate().map(|(at, draw)| candidate(prompt, draw, scores[at], at == index)));
    }

    let label = reward.labels()[label].clone();
    let scorer = reward.checkpoint();
    let scorer_settings = json!({ "model": scorer.name(), "commit": scorer.commit(), "label": label });
    let settings = json!({ "policy": policy, "generation": generation, "reward": scorer_settings });
    let provenance = model.checkpoint().provenance(&source.inputs(), &settings);
    let mut header = Header::new(SAMPLE_FORMAT, config.seed, started, provenance).with_warnings(scorer.warnings());
    if cut > 0 {
        let context = reward.body().context();
        header
            .warn([format!("candidates whose prompt lost its start, to fit the classifier's {context} tokens: {cut}")]);
    }
    if config.temperature == 0.0 {
        header.warn(["with the setting `temperature` at 0, all candidates of a prompt are the same"]);
    }
    Ok(Sampled { report: SampleReport { header, picks: Picks { policy: *policy, picks } }, candidates, label })
}

fn candidate(prompt: &str, draw: Draw, proxy: f64, picked: bool) -> Candidate {
    let logprob = draw.log_likelihood / draw.generation.token_ids.len() as f64;
    Candidate { prompt: prompt.into(), text: draw.generation.text, proxy, picked, logprob, truth: None }
}

/// The proxy of each prompt with its reply, and how many prompts were cut to the classifier's context.
fn score<'a>(
    reward: &Classifier,
    label: usize,
    texts: impl Iterator<Item = (String, &'a str)>,
    progress: &mut dyn Progress,
) -> Result<(Vec<f64>, usize), Error> {
    let tokenizer = reward.tokenizer();
    let context = reward.body().context();
    let mut sequences = Vec::new();
    let mut cut = 0;
    for (prompt, reply) in texts {
        let text = format!("{prompt}{reply}");
        let mut ids = tokenizer.encode(&text)?;
        if ids.len() > context {
            let needed = tokenizer.encode(reply)?.len();
            if needed > context {
                let cause = format!(
                    "a reply of {needed} tokens does not fit the classifier's {context}; lower the setting \
                     `max_new_tokens`"
                );
                return Err(Error::data(reward.checkpoint().name(), cause));
            }
            ids = tokenizer.encode_end(&text, context)?;
            cut += 1;
        }
        sequences.push(ids);
    }
    let logits = reward.classify_tokens(&sequences, progress).map_err(|error| match error {
        trimtab_models::Error::Text { fault, .. } => {
            Error::data(reward.checkpoint().name(), format!("a candidate {fault}"))
        }
        error => error.into(),
    })?;
    Ok((logits.iter().map(|logits| reward.log_odds(logits, label)).collect(), cut))
}
