//! The candidates that each prompt needs, and which of them are there.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};
use trimtab_core::data::{TextSource, tidy};
use trimtab_core::replies::{Request, request_seed};
use trimtab_core::streams::stream;

use super::config::SampleConfig;
use super::report::{CANDIDATE_KEYS, Candidate};
use crate::picks::{PICKED_KEYS, passed_on};
use crate::{Error, Picked, Policy};

/// One prompt's candidates.
pub(super) struct Pool<'a> {
    /// The prompt's place among all of them, in every shard.
    pub(super) place: usize,
    pub(super) prompt: &'a str,
    row: Option<&'a Map<String, Value>>,
    /// The number of its first candidate. That is 0, unless an earlier prompt has the same text.
    first_draw: usize,
    pub(super) slots: Vec<Option<Candidate>>,
}

/// The stream that says how many candidates a prompt gets, and then which is kept. Those of the candidates count up
/// from 0, so these count down.
fn policy_stream(seed: u64, place: usize) -> impl rand::Rng {
    stream(seed, u64::MAX - place as u64)
}

/// An empty pool for each prompt of the shard.
pub(super) fn plan<'a>(
    source: &'a (impl TextSource + ?Sized),
    policy: &Policy,
    config: &SampleConfig,
) -> Vec<Pool<'a>> {
    let mut draws = HashMap::new();
    let counted = source.texts().into_iter().enumerate().map(|(place, prompt)| {
        let count = policy.count(&mut policy_stream(config.seed, place));
        let so_far = draws.entry(prompt).or_insert(0);
        *so_far += count;
        (place, prompt, *so_far - count, count)
    });
    let pool = |(place, prompt, first_draw, count): (usize, _, _, _)| {
        let row = source.file().map(|file| &file.items[place].row);
        Pool { place, prompt, row, first_draw, slots: vec![None; count] }
    };
    config.shard.unwrap_or_default().of(counted).map(pool).collect()
}

/// The lines of a log that is resumed, by their prompt and their number.
#[derive(Default)]
pub(super) struct Earlier(HashMap<String, BTreeMap<usize, Candidate>>);

impl Earlier {
    /// The error is a cause.
    pub(super) fn add(&mut self, line: Candidate, setup: &str) -> Result<(), String> {
        if line.setup.as_deref().is_some_and(|own| own != setup) {
            return Err(
                "this candidate came from another model, sampling or reward than this run has; choose another log"
                    .into(),
            );
        }
        let lines = self.0.entry(line.prompt.clone()).or_default();
        let next = lines.last_key_value().map_or(0, |(draw, _)| draw.saturating_add(1));
        lines.entry(line.draw.unwrap_or(next)).or_insert(line);
        Ok(())
    }

    pub(super) fn fill(mut self, pools: &mut [Pool]) {
        for pool in pools {
            let Some(lines) = self.0.get_mut(pool.prompt) else { continue };
            (pool.first_draw..).zip(&mut pool.slots).for_each(|(draw, slot)| *slot = lines.remove(&draw));
        }
    }
}

impl Pool<'_> {
    pub(super) fn request(&self, slot: usize, config: &SampleConfig) -> Request {
        Request::new(self.prompt, request_seed(config.seed, self.first_draw + slot, self.prompt))
            .system(config.system.clone())
            .stream(((self.place as u64) << 32) + slot as u64)
    }

    /// A candidate for `slot`, with nothing said of its text or its truth.
    pub(super) fn candidate(&self, slot: usize, text: &str, proxy: f64) -> Candidate {
        Candidate {
            prompt: self.prompt.into(),
            text: text.into(),
            proxy,
            picked: None,
            logprob: None,
            truth: Value::Null,
            finish_reason: None,
            draw: Some(self.first_draw + slot),
            setup: None,
            columns: self.columns(&CANDIDATE_KEYS),
        }
    }

    fn columns(&self, own_keys: &[&str]) -> Map<String, Value> {
        let is_prompt = |name: &str, value: &Value| {
            ["prompt", "text"].contains(&name.to_lowercase().as_str())
                && value.as_str().is_some_and(|text| tidy(text) == tidy(self.prompt))
        };
        self.row.map(|row| passed_on(row, own_keys, is_prompt)).unwrap_or_default()
    }

    /// Applies the policy to a full pool, and marks each candidate as picked or not.
    pub(super) fn pick(&mut self, policy: &Policy, seed: u64) -> Result<Picked, Error> {
        let columns = self.columns(&PICKED_KEYS);
        let mut candidates: Vec<_> = self.slots.iter_mut().flatten().collect();
        let scores: Vec<_> = candidates.iter().map(|candidate| candidate.proxy).collect();
        let mut rng = policy_stream(seed, self.place);
        let drawn = policy.count(&mut rng);
        let index = policy.choose(&scores, &mut rng)?;
        candidates.iter_mut().enumerate().for_each(|(slot, candidate)| candidate.picked = Some(slot == index));
        let text = Some(candidates[index].text.clone());
        Ok(Picked { prompt: self.prompt.into(), index, drawn, proxy: scores[index], text, columns })
    }
}
