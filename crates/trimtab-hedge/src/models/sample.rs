//! Draw, score, pick.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use trimtab_core::data::{TextSource, excerpt, tidy};
use trimtab_core::output::OutputFile;
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;
use trimtab_core::streams::stream;
use trimtab_models::{CausalLm, Classifier, Draw};

use super::config::SampleConfig;
use super::scorer::Scorer;
use crate::picks::{PICKED_KEYS, SAMPLE_FORMAT, passed_on};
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
    /// Why the text ended. Logs of 0.1.0 do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<Finish>,
    /// The other columns of its prompt's row, as in [`Picked::columns`].
    #[serde(flatten)]
    pub columns: Map<String, Value>,
}

/// The keys of a [`Candidate`].
const CANDIDATE_KEYS: [&str; 7] = ["prompt", "text", "proxy", "picked", "logprob", "true", "finish_reason"];

/// Why a text ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// The model ended it.
    Stop,
    /// It was cut at `max_new_tokens`.
    Length,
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

/// Draws candidates from `model` for each prompt, scores them with `reward`, and applies a policy. Prompts from
/// [`TextFile::read_whole`](trimtab_core::data::TextFile::read_whole) pass on their other columns.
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

    let texts = prompts
        .iter()
        .zip(&pools)
        .flat_map(|(&prompt, pool)| pool.iter().map(move |draw| (prompt, draw.generation.text.as_str())));
    let scorer = Scorer::new(reward, label, config, generation.chat.is_some());
    let (proxies, cut) = scorer.score(texts, progress)?;

    let mut picks = Vec::new();
    let mut candidates = Vec::new();
    for (place, ((prompt, pool), rng)) in prompts.iter().zip(pools).zip(&mut rngs).enumerate() {
        let row = source.file().map(|file| file.items[place].row.clone()).unwrap_or_default();
        let is_prompt = |name: &str, value: &Value| {
            ["prompt", "text"].contains(&name.to_lowercase().as_str())
                && value.as_str().is_some_and(|text| tidy(text) == tidy(prompt))
        };
        let scores = &proxies[candidates.len()..][..pool.len()];
        let index = policy.choose(scores, rng)?;
        picks.push(Picked {
            prompt: prompt.to_string(),
            index,
            drawn: pool.len(),
            proxy: scores[index],
            text: Some(pool[index].generation.text.clone()),
            columns: passed_on(&row, &PICKED_KEYS, is_prompt),
        });
        for (at, Draw { generation, log_likelihood, .. }) in pool.into_iter().enumerate() {
            let has_ended = generation.token_ids.last().is_some_and(|token| model.end_tokens().contains(token));
            candidates.push(Candidate {
                prompt: prompt.to_string(),
                logprob: log_likelihood / generation.token_ids.len() as f64,
                text: generation.text,
                proxy: scores[at],
                picked: at == index,
                truth: None,
                finish_reason: Some(if has_ended { Finish::Stop } else { Finish::Length }),
                columns: passed_on(&row, &CANDIDATE_KEYS, is_prompt),
            });
        }
    }

    let label = reward.labels()[label].clone();
    let (pair, scorer) = (scorer.takes_pairs(), reward.checkpoint());
    let scorer_settings = json!({ "model": scorer.name(), "commit": scorer.commit(), "label": label, "pair": pair });
    let settings = json!({ "policy": policy, "generation": generation, "reward": scorer_settings });
    let provenance = model.checkpoint().provenance(&source.inputs(), &settings);
    let mut header = Header::new(SAMPLE_FORMAT, config.seed, started, provenance).with_warnings(scorer.warnings());
    header.warn(model.decoding_warning());
    if cut > 0 {
        let context = reward.body().context();
        header
            .warn([format!("candidates whose prompt lost its start, to fit the classifier's {context} tokens: {cut}")]);
    }
    if let count @ 1.. = candidates.iter().filter(|candidate| candidate.finish_reason == Some(Finish::Length)).count() {
        let total = candidates.len();
        header.warn([format!("candidates that were cut by the setting `max_new_tokens`: {count} of {total}")]);
    }
    if config.temperature == 0.0 {
        header.warn(["with the setting `temperature` at 0, all candidates of a prompt are the same"]);
    }
    Ok(Sampled { report: SampleReport { header, picks: Picks { policy: *policy, picks } }, candidates, label })
}
