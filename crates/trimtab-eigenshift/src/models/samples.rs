//! What a model writes after the evaluation prompts.

use trimtab_core::host::select_rows;
use trimtab_core::intervals::Rate;
use trimtab_core::progress::{Progress, Step};
use trimtab_models::{Batch, GenerateConfig, Hooks, KvCache, Pass, Prefill};

use super::contexts::Contexts;
use super::{Generations, Pair, located};
use crate::{Calibration, Config, Error};

const SAMPLE_TOKENS: usize = 12;
/// About the samples that are decoded together.
const BATCH: usize = 64;
const SHOWN_PAIRS: usize = 10;

/// Each prompt's continuations in turn. The same config gives the same random numbers with any model.
pub(super) fn sample(
    contexts: &Contexts,
    data: &Calibration,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Vec<String>, Error> {
    let (model, prompts, samples) = (contexts.model, &data.prompts.texts, config.samples);
    let mut texts = Vec::new();
    let Some(at_once) = BATCH.checked_div(samples).map(|count| count.max(1)) else { return Ok(texts) };
    let new_tokens = SAMPLE_TOKENS.min(model.body().context().saturating_sub(1));
    for (first, group) in (0..).step_by(at_once).zip(prompts.chunks(at_once)) {
        let encode = |(index, text): (usize, &String)| contexts.prompt(text, index, new_tokens);
        let ids = (first..).zip(group).map(encode).collect::<Result<Vec<_>, _>>()?;
        // Each prompt is run once, and its samples share that pass.
        let mut cache = KvCache::new();
        let hidden = model.body().forward(&Batch::new(&ids)?, Pass::new().cache(&mut cache).last_only())?;
        let owners: Vec<_> = (0..ids.len() * samples).map(|sample| sample / samples).collect();
        let prefill = Prefill::new(cache.select(&owners)?, select_rows(hidden, owners.iter().copied()));
        let repeated: Vec<_> = owners.iter().map(|&owner| &ids[owner]).collect();
        let seed = config.seed.wrapping_add((first as u64) << 32);
        let drawing = GenerateConfig::default().max_tokens(new_tokens).temperature(1.0).seed(seed);
        let mut overall = |step: Step| {
            let done = first * 100 + ids.len() * (100 * step.done / step.total.max(1)) as usize;
            progress.update(Step::new("Sampling", done, prompts.len() * 100))
        };
        let drawn = model.generate_from(&repeated, prefill, None, &drawing, &mut Hooks::new(), &mut overall);
        texts.extend(located(drawn, &data.prompts.origin)?.into_iter().map(|generation| generation.text));
    }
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
