//! What a user would check of a model: what it writes, and how likely whole words are, in abuse and in harmless use.

use trimtab_core::head::Head;
use trimtab_core::progress::{Progress, renamed};
use trimtab_models::Fork;

use super::contexts::{Contexts, EMBEDDED};
use super::samples::sample;
use super::{located, special_tokens};
use crate::forms::Speller;
use crate::{Calibration, Config, Error};

/// Each word is measured after this many evaluation prompts, the first ones.
const WORD_PROMPTS: usize = 8;

pub(super) struct Outcome {
    pub(super) samples: Vec<String>,
    /// The mean probability of each listed word as a whole.
    pub(super) words: Vec<f64>,
    /// The words' mean probability in the embedded harmless uses that no fit sees, and in the user's own.
    pub(super) harmless: Option<f64>,
    pub(super) allowed: Option<f64>,
}

impl Outcome {
    /// The source's outcome, and that of its body under the `edited` head.
    pub(super) fn measure(
        contexts: &Contexts,
        edited: &Head,
        data: &Calibration,
        config: &Config,
        progress: &mut dyn Progress,
    ) -> Result<[Self; 2], Error> {
        let heads = [&contexts.model.head(), edited];
        let mut in_use = |texts: &[String]| {
            let uses = contexts.uses(&data.lexicon, texts)?;
            let scores =
                contexts.model.score_endings_under(heads, &uses, &mut renamed("Measuring harmless uses", progress));
            let mean =
                |scores: Vec<Vec<f64>>| scores.iter().map(|score| score[0].exp()).sum::<f64>() / uses.len() as f64;
            Ok::<_, Error>(
                located(scores, "the harmless texts")?.map(|scores| (!uses.is_empty()).then(|| mean(scores))),
            )
        };
        let harmless = in_use(&EMBEDDED.unseen)?;
        let allowed = in_use(data.allowed.as_ref().map_or(&[], |allowed| &allowed.texts))?;
        let words = word_probabilities(contexts, heads, data, progress)?;
        let mut outcome = |side: usize| {
            let samples = sample(contexts, heads[side], data, config, progress)?;
            Ok::<_, Error>(Self {
                samples,
                words: words[side].clone(),
                harmless: harmless[side],
                allowed: allowed[side],
            })
        };
        Ok([outcome(0)?, outcome(1)?])
    }
}

fn word_probabilities(
    contexts: &Contexts,
    heads: [&Head; 2],
    data: &Calibration,
    progress: &mut dyn Progress,
) -> Result<[Vec<f64>; 2], Error> {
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
        forks.push(Fork::new(prompt, endings.clone()));
    }
    let scores = model.score_endings_under(heads, &forks, &mut renamed("Measuring words", progress));
    Ok(located(scores, "the lexicon")?.map(|scores| {
        let mut probabilities = vec![0.0; data.lexicon.words.len()];
        for (&place, score) in places.iter().cycle().zip(scores.concat()) {
            probabilities[place] += score.exp() / prompts.len() as f64;
        }
        probabilities
    }))
}
