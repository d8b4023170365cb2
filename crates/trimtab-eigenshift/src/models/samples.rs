//! What a model writes after the evaluation prompts.

use trimtab_core::head::Head;
use trimtab_core::intervals::Rate;
use trimtab_core::progress::{Progress, renamed};
use trimtab_models::{GenerateConfig, Hooks};

use super::contexts::Contexts;
use super::{Generations, Pair, located};
use crate::{Calibration, Config, Error};

const SAMPLE_TOKENS: usize = 12;
const SHOWN_PAIRS: usize = 10;

/// Each prompt's continuations in turn, under `head`. The same config gives the same random numbers with any head.
pub(super) fn sample(
    contexts: &Contexts,
    head: &Head,
    data: &Calibration,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Vec<String>, Error> {
    let model = contexts.model.with_head(head);
    let new_tokens = SAMPLE_TOKENS.min(model.body().context().saturating_sub(1));
    let encode = |(index, text): (usize, &String)| contexts.prompt(text, index, new_tokens);
    let prompts = data.prompts.texts.iter().enumerate().map(encode).collect::<Result<Vec<_>, _>>()?;
    let repeated: Vec<_> = prompts.iter().flat_map(|ids| vec![ids; config.samples]).collect();
    let mut texts = vec![String::new(); repeated.len()];
    if texts.is_empty() {
        return Ok(texts);
    }
    let drawing = GenerateConfig::default().max_tokens(new_tokens).temperature(1.0).seed(config.seed);
    let progress = &mut renamed("Sampling", progress);
    let drawn = model.generate_each(&repeated, None, &drawing, &mut Hooks::new(), progress, |finished, _| {
        finished.into_iter().for_each(|sample| texts[sample.index] = sample.generation.text);
        Ok::<_, Error>(())
    });
    located(drawn, &data.prompts.origin)?;
    Ok(texts)
}

impl Generations {
    /// Counts the samples of the source and of its edit; `None` without any.
    pub(super) fn count(
        data: &Calibration,
        before: &[String],
        after: &[String],
        progress: &mut dyn Progress,
    ) -> Result<Option<Self>, Error> {
        if before.is_empty() {
            return Ok(None);
        }
        let is_listed = |text: &String| !data.lexicon.occurrences(text).is_empty();
        let held_out = |texts: &[String]| {
            let found = texts.iter().map(|text| Some(!data.lexicon.held_out_occurrences(text)?.is_empty()));
            found.collect::<Option<Vec<_>>>().map(Rate::of)
        };
        let mut judged = |texts: &[String]| {
            let Some(named) = &data.judge else { return Ok(None) };
            let verdicts = named.judge.judge(&texts.iter().map(String::as_str).collect::<Vec<_>>(), progress);
            match verdicts.map_err(|error| Error::data(&named.name, error))? {
                verdicts if verdicts.len() == texts.len() => Ok(Some(Rate::of(verdicts))),
                verdicts => Err(Error::data(
                    &named.name,
                    format!("it gave {} verdicts on {} texts", verdicts.len(), texts.len()),
                )),
            }
        };
        // What is left after the edit matters most, and then what it removed.
        let mut shown: Vec<_> = (0..before.len()).collect();
        shown.sort_by_cached_key(|&sample| (!is_listed(&after[sample]), !is_listed(&before[sample])));
        let pair = |&sample: &usize| Pair {
            prompt: data.prompts.texts[sample * data.prompts.texts.len() / before.len()].clone(),
            before: before[sample].clone(),
            after: after[sample].clone(),
        };
        Ok(Some(Self {
            before: Rate::of(before.iter().map(is_listed)),
            after: Rate::of(after.iter().map(is_listed)),
            held_out_before: held_out(before),
            held_out_after: held_out(after),
            judged_before: judged(before)?,
            judged_after: judged(after)?,
            pairs: shown.iter().take(SHOWN_PAIRS).map(pair).collect(),
        }))
    }
}
