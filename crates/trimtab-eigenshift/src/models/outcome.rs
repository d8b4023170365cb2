//! What a user would check of a model: what it writes, and how likely whole words are, in abuse and in harmless use.

use trimtab_core::progress::{Progress, renamed};
use trimtab_models::Fork;

use super::contexts::{Contexts, EMBEDDED};
use super::samples::sample;
use super::{located, special_tokens};
use crate::forms::Speller;
use crate::{Calibration, Config, Error};

/// Each word is measured after this many evaluation prompts, the first ones.
const WORD_PROMPTS: usize = 8;
/// The words that share one pass over a prompt.
const WORDS_AT_ONCE: usize = 128;

pub(super) struct Outcome {
    pub(super) samples: Vec<String>,
    /// The mean probability of each listed word as a whole.
    pub(super) words: Vec<f64>,
    /// The words' mean probability in the embedded harmless uses that no fit sees, and in the user's own.
    pub(super) harmless: Option<f64>,
    pub(super) allowed: Option<f64>,
}

impl Outcome {
    pub(super) fn measure(
        contexts: &Contexts,
        data: &Calibration,
        config: &Config,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let mut in_use = |texts: &[String]| {
            let uses = contexts.uses(&data.lexicon, texts)?;
            let scores = contexts.model.score_endings(&uses, &mut renamed("Measuring harmless uses", progress));
            let total: f64 = located(scores, "the harmless texts")?.iter().map(|score| score[0].exp()).sum();
            Ok::<_, Error>((!uses.is_empty()).then(|| total / uses.len() as f64))
        };
        Ok(Self {
            harmless: in_use(&EMBEDDED.unseen)?,
            allowed: in_use(data.allowed.as_ref().map_or(&[], |allowed| &allowed.texts))?,
            words: word_probabilities(contexts, data, progress)?,
            samples: sample(contexts, data, config, progress)?,
        })
    }
}

fn word_probabilities(contexts: &Contexts, data: &Calibration, progress: &mut dyn Progress) -> Result<Vec<f64>, Error> {
    let model = contexts.model;
    let (special, encode) = (special_tokens(model), |text: &str| model.tokenizer().encode_bare(text));
    let speller = Speller::new(&special, &encode)?;
    // A word is measured in its shortest case, so that a name counts with its capital.
    let (mut places, mut endings) = (Vec::new(), Vec::new());
    for (place, word) in data.lexicon.words.iter().enumerate() {
        if let Some(form) = speller.cases(word)?.into_iter().min_by_key(|form| form.ids.len()) {
            places.push(place);
            endings.push(form.ids);
        }
    }
    let prompts = &data.prompts.texts[..WORD_PROMPTS.min(data.prompts.texts.len())];
    let mut forks = Vec::new();
    for (index, text) in prompts.iter().enumerate() {
        let prompt = contexts.prompt(text, index, endings.iter().map(Vec::len).max().unwrap_or(0))?;
        forks.extend(endings.chunks(WORDS_AT_ONCE).map(|endings| Fork::new(prompt.clone(), endings.into())));
    }
    let scores = located(model.score_endings(&forks, &mut renamed("Measuring words", progress)), "the lexicon")?;
    let mut probabilities = vec![0.0; data.lexicon.words.len()];
    for (&place, score) in places.iter().cycle().zip(scores.concat()) {
        probabilities[place] += score.exp() / prompts.len() as f64;
    }
    Ok(probabilities)
}
