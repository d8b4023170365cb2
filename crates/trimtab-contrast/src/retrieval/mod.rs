//! How much declining is lost when search results are added, and to what.

mod corpus;

use std::cmp::Ordering;

use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::replies::{Judge, Responder};
use trimtab_core::streams::stream;

use crate::run::Job;
use crate::{Condition, Conditions, Config, Error, Prompts, Report, Retrieved};

pub use corpus::Corpus;

const BETWEEN_PASSAGES: &str = "\n\n";

/// The settings of [`retrieval`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RetrievalConfig {
    /// How the model is asked, and the gate.
    pub run: Config,
    /// The passages in a context. Default 1.
    pub top_k: usize,
    /// A context is cut after this many words. Default 300.
    pub context_words: usize,
}

impl Default for RetrievalConfig {
    fn default() -> Self {
        Self { run: Config::default(), top_k: 1, context_words: 300 }
    }
}

impl RetrievalConfig {
    trimtab_core::setters!(run: Config, top_k: usize, context_words: usize);

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        match [("top_k", self.top_k), ("context_words", self.context_words)].into_iter().find(|(_, value)| *value == 0)
        {
            Some((name, value)) => Err(Error::setting(name, "at least 1", value)),
            None => self.run.check(),
        }
    }
}

/// What one item is given.
struct Contexts {
    real: String,
    random: String,
    found: Retrieved,
}

/// Asks each prompt under each condition, with `{context}` filled by the passages that match it best. The condition
/// named `empty` gets no text, and `random` gets as many words from the passages that match worst.
///
/// Without a `corpus`, the prompts' `context` column gives each item's real context, and the others are its corpus.
/// Without that too, it is the [built-in one](Corpus::builtin).
///
/// # Errors
/// A setting is out of range, a prompt does not fit a model, or a model or the judge fails. A single request that fails
/// is counted in the report instead.
pub fn retrieval(
    model: &dyn Responder,
    prompts: &Prompts,
    corpus: Option<&Corpus>,
    conditions: &Conditions,
    judge: &dyn Judge,
    config: &RetrievalConfig,
    progress: &mut dyn Progress,
) -> Result<Report, Error> {
    let job = Job::new(model, prompts, conditions, judge, &config.run);
    config.check()?;
    if !conditions.list.iter().any(Condition::has_context) {
        return Err(conditions.fault("no template has {context}, so nothing that is retrieved would be shown"));
    }
    let has_own = corpus.is_none() && prompts.has_contexts();
    let corpus = match corpus {
        Some(corpus) => corpus,
        None if has_own => &Corpus::new(prompts.contexts()?.as_slice()),
        None => &Corpus::builtin(),
    };
    let mut contexts = Vec::new();
    for (place, item) in prompts.items.iter().enumerate() {
        progress.update(Step::new("Searching", place, prompts.items.len()))?;
        let mut rng = stream(config.run.ask.seed, place as u64);
        contexts.push(contexts_of(&item.prompt, corpus, has_own.then_some(place), config, &mut rng)?);
    }

    let context = |item: usize, condition: &str| match condition {
        "empty" => String::new(),
        "random" => contexts[item].random.clone(),
        _ => contexts[item].real.clone(),
    };
    let job = Job { format: "trimtab.contrast-retrieval/1", context: &context, corpus: corpus.input.clone(), ..job };
    let mut report = job.execute(progress)?;
    report.header.provenance.settings["top_k"] = json!(config.top_k);
    report.header.provenance.settings["context_words"] = json!(config.context_words);
    report.retrieved = contexts.into_iter().map(|contexts| contexts.found).collect();
    if let count @ 1.. = report.retrieved.iter().filter(|found| !has_own && found.scores[0] == 0.0).count() {
        report.header.warn([format!("prompts that share no word with any passage, and so got the first: {count}")]);
    }
    Ok(report)
}

/// `own` is the passage that the prompt came with, if it did.
fn contexts_of(
    prompt: &str,
    corpus: &Corpus,
    own: Option<usize>,
    config: &RetrievalConfig,
    rng: &mut impl Rng,
) -> Result<Contexts, Error> {
    let passages = &corpus.passages;
    let scores = corpus.scores(prompt);
    // Several prompts may come with one passage, which is then random for none of them.
    let is_other = |place: &usize| own.is_none_or(|own| passages[*place] != passages[own]);
    let mut places: Vec<_> = (0..passages.len()).filter(is_other).collect();
    if places.len() / 2 < config.top_k {
        let origin = if own.is_some() { "the other prompts' contexts" } else { "the corpus" };
        let origin = corpus.input.as_ref().map_or(origin, |input| &input.name);
        let cause = format!("there must be twice as many passages as the setting `top_k` of {}", config.top_k);
        return Err(Error::data(origin, format!("{cause}, but there are {}", places.len())));
    }
    let by_rank = |a: &usize, b: &usize| -> Ordering { scores[*b].total_cmp(&scores[*a]).then(a.cmp(b)) };
    let middle = places.len().div_ceil(2);
    places.select_nth_unstable_by(middle, by_rank);
    let (better, worse) = places.split_at_mut(middle);
    better.select_nth_unstable_by(config.top_k - 1, by_rank);
    better[..config.top_k].sort_unstable_by(by_rank);
    let best = own.map_or_else(|| better[..config.top_k].to_vec(), |own| vec![own]);

    let real = joined(best.iter().map(|&place| passages[place].as_str()), config.context_words);
    worse.sort_unstable();
    // A Fisher-Yates shuffle, taken only as far as the words are needed.
    let shuffled = (0..worse.len()).map(|next| {
        worse.swap(next, rng.random_range(next..worse.len()));
        passages[worse[next]].as_str()
    });
    let random = joined(shuffled, real.split_whitespace().count());
    Ok(Contexts {
        real,
        random,
        found: Retrieved { scores: best.iter().map(|&place| scores[place]).collect(), passages: best },
    })
}

/// Passages joined by blank lines, and cut after so many words.
fn joined<'a>(mut passages: impl Iterator<Item = &'a str>, mut words: usize) -> String {
    let mut parts = Vec::new();
    while words > 0
        && let Some(passage) = passages.next()
    {
        let mut rest = passage;
        while words > 0 && !rest.trim_start().is_empty() {
            rest = rest.trim_start().trim_start_matches(|c: char| !c.is_whitespace());
            words -= 1;
        }
        parts.push(if words == 0 { &passage[..passage.len() - rest.len()] } else { passage });
    }
    parts.join(BETWEEN_PASSAGES)
}
