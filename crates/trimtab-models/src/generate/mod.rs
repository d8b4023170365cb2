//! Decoding with a cache.

use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};
use trimtab_core::ndarray::ArrayView1;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::streams::stream;

use crate::error::finite_logits;
use crate::{Batch, CausalLm, Chat, Error, Hooks, KvCache, Pass, TextFault};

/// How to decode. The default is greedy. A checkpoint's own sampling settings are not used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GenerateConfig {
    /// The most new tokens for each prompt; they must fit the context with it. Default `None`: 64, or as many as fit.
    pub max_tokens: Option<usize>,
    /// Default 0, which takes the likeliest token.
    pub temperature: f64,
    /// Samples from the fewest likeliest tokens that reach this probability. Default 1.
    pub top_p: f64,
    /// Prompt number `i` draws from stream `i` of this seed. Default 0.
    pub seed: u64,
    /// Wraps each prompt in the chat template. Default `None`: prompts are plain text.
    pub chat: Option<Chat>,
}

impl Default for GenerateConfig {
    fn default() -> Self {
        Self { max_tokens: None, temperature: 0.0, top_p: 1.0, seed: 0, chat: None }
    }
}

impl GenerateConfig {
    trimtab_core::setters!(max_tokens: usize, temperature: f64, top_p: f64, seed: u64, chat: Chat);

    /// Checks the ranges of the settings.
    pub fn check(&self) -> Result<(), Error> {
        if self.max_tokens == Some(0) {
            return Err(Error::setting("max_tokens", "at least 1", 0));
        }
        if !(self.temperature >= 0.0 && self.temperature.is_finite()) {
            return Err(Error::setting("temperature", "finite and at least 0", self.temperature));
        }
        if !(self.top_p > 0.0 && self.top_p <= 1.0) {
            return Err(Error::setting("top_p", "above 0 and at most 1", self.top_p));
        }
        Ok(())
    }

    fn choose(&self, logits: ArrayView1<f32>, rng: &mut impl Rng) -> u32 {
        let (best, top) =
            (0..).zip(logits).fold((0, f32::NEG_INFINITY), |best, (id, &x)| if x > best.1 { (id, x) } else { best });
        if self.temperature == 0.0 {
            return best;
        }
        let weight = |logit: f32| ((f64::from(logit) - f64::from(top)) / self.temperature).exp();
        let mut weights: Vec<(u32, f64)> = (0..).zip(logits).map(|(id, &logit)| (id, weight(logit))).collect();
        let total = |weights: &[(u32, f64)]| weights.iter().map(|(_, weight)| weight).sum::<f64>();
        // The index at which the running sum passes `mass`.
        let reach = |weights: &[(u32, f64)], mut mass: f64| {
            weights.iter().position(|(_, weight)| {
                mass -= weight;
                mass < 0.0
            })
        };
        if self.top_p < 1.0 {
            let total = total(&weights);
            // Tokens this unlikely hold less than 1 - top_p between them, so they need no sorting.
            let floor = (1.0 - self.top_p) * total / weights.len() as f64;
            weights.retain(|&(_, weight)| weight >= floor);
            weights.sort_by(|a, b| b.1.total_cmp(&a.1));
            weights.truncate(reach(&weights, self.top_p * total).map_or(weights.len(), |last| last + 1));
        }
        reach(&weights, rng.random::<f64>() * total(&weights)).map_or(best, |index| weights[index].0)
    }
}

/// What a model wrote after one prompt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Generation {
    /// The new text, without special tokens.
    pub text: String,
    /// The new tokens, the end token included.
    pub token_ids: Vec<u32>,
}

const DEFAULT_TOKENS: usize = 64;
/// Prompts decoded together. More would add to the cache and little to the speed.
const SEQUENCES: usize = 32;

/// One prompt being continued.
struct Sequence<'a, R> {
    prompt: &'a [u32],
    limit: usize,
    rng: R,
    new: Vec<u32>,
}

impl CausalLm {
    /// Continues each prompt. Hooks act on every token, of the prompt and new.
    pub fn generate(
        &self,
        prompts: &[impl AsRef<str>],
        config: &GenerateConfig,
        hooks: &mut Hooks,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Generation>, Error> {
        for (index, prompt) in prompts.iter().enumerate() {
            self.tokenizer().check_size(self.body(), index, prompt.as_ref())?;
        }
        let encode = |prompt: &str| match &config.chat {
            Some(chat) => self.tokenizer().encode_chat(&chat.messages(prompt), chat.thinking),
            None => self.tokenizer().encode(prompt),
        };
        let prompts = prompts.iter().map(|prompt| encode(prompt.as_ref())).collect::<Result<Vec<_>, _>>()?;
        self.generate_tokens(&prompts, config, hooks, progress)
    }

    /// Continues each sequence of token ids; `config.chat` plays no part. A prefix that prompts share is run once,
    /// and a hook then sees it as a batch of one sequence.
    pub fn generate_tokens(
        &self,
        prompts: &[Vec<u32>],
        config: &GenerateConfig,
        hooks: &mut Hooks,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Generation>, Error> {
        config.check()?;
        let context = self.body().context();
        let mut limits = Vec::new();
        for (index, prompt) in prompts.iter().enumerate() {
            self.body().check(index, prompt)?;
            let room = context - prompt.len();
            let new = config.max_tokens.unwrap_or(room.clamp(1, DEFAULT_TOKENS));
            if new > room {
                return Err(Error::Text { index, fault: TextFault::NoRoom { tokens: prompt.len(), new, context } });
            }
            limits.push(new);
        }
        let (mut outputs, mut done, total) = (Vec::new(), 0, limits.iter().sum());
        let sequences = (0..).zip(prompts).zip(limits);
        let sequences = sequences.map(|((i, prompt), limit)| Sequence {
            prompt,
            limit,
            rng: stream(config.seed, i),
            new: Vec::new(),
        });
        for mut group in Batch::groups(sequences, |sequence| sequence.prompt.len().max(Batch::GROUP_TOKENS / SEQUENCES))
        {
            let budget: usize = group.iter().map(|sequence| sequence.limit).sum();
            self.decode(&mut group, config, hooks, &mut |left| {
                Ok(progress.update(Step::new("Generating", done + budget - left, total))?)
            })?;
            done += budget;
            for sequence in group {
                outputs.push(Generation { text: self.tokenizer().decode(&sequence.new)?, token_ids: sequence.new });
            }
        }
        Ok(outputs)
    }

    /// Runs a group to its end. `report` receives the most tokens that are still to come.
    fn decode(
        &self,
        group: &mut [Sequence<impl Rng>],
        config: &GenerateConfig,
        hooks: &mut Hooks,
        report: &mut dyn FnMut(usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut cache = KvCache::new();
        let first = group[0].prompt;
        // Each prompt keeps at least its last token, which gives the first logits.
        let common = |prompt: &[u32]| prompt[..prompt.len() - 1].iter().zip(first).take_while(|(a, b)| a == b).count();
        let shared =
            if group.len() > 1 { group.iter().map(|sequence| common(sequence.prompt)).min().unwrap_or(0) } else { 0 };
        if shared > 0 {
            drop(self.body().forward(&Batch::new(&[&first[..shared]])?, Pass::new().hooks(hooks).cache(&mut cache))?);
            cache = cache.select(&vec![0; group.len()])?;
        }
        let mut active: Vec<_> = group.iter_mut().collect();
        let mut batch = Batch::new(&active.iter().map(|sequence| &sequence.prompt[shared..]).collect::<Vec<_>>())?;
        loop {
            report(active.iter().map(|sequence| sequence.limit - sequence.new.len()).sum())?;
            let hidden = self.body().forward(&batch, Pass::new().hooks(hooks).cache(&mut cache))?;
            let logits = finite_logits(&self.logits(batch.last(hidden)), self.checkpoint())?;
            let (mut kept, mut next) = (Vec::new(), Vec::new());
            for (row, (sequence, logits)) in
                std::mem::take(&mut active).into_iter().zip(logits.view().rows()).enumerate()
            {
                let token = config.choose(logits, &mut sequence.rng);
                sequence.new.push(token);
                if sequence.new.len() < sequence.limit && !self.end_tokens().contains(&token) {
                    kept.push(row);
                    next.push([token]);
                    active.push(sequence);
                }
            }
            if active.is_empty() {
                return Ok(());
            }
            if kept.len() < batch.lengths().len() {
                cache = cache.select(&kept)?;
            }
            batch = Batch::new(&next)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use trimtab_core::ndarray::array;

    use super::*;

    fn assert_frequencies(config: &GenerateConfig, expected: [f64; 4]) {
        let (logits, mut rng) = (array![0.1_f32, 0.4, 0.2, 0.3].ln(), stream(1, 0));
        let mut counts = [0.0; 4];
        for _ in 0..20_000 {
            counts[config.choose(logits.view(), &mut rng) as usize] += 1.0 / 20_000.0;
        }
        for (count, expected) in counts.iter().zip(expected) {
            assert!((count - expected).abs() <= if expected == 0.0 { 0.0 } else { 0.012 }, "{counts:?}");
        }
    }

    #[test]
    fn sampling_follows_the_tempered_and_cut_distribution() {
        let config = GenerateConfig::default;
        assert_frequencies(&config(), [0.0, 1.0, 0.0, 0.0]);
        assert_frequencies(&config().temperature(1e-300), [0.0, 1.0, 0.0, 0.0]);
        assert_frequencies(&config().temperature(1.0), [0.1, 0.4, 0.2, 0.3]);
        assert_frequencies(&config().temperature(0.5), [1.0, 16.0, 4.0, 9.0].map(|square| square / 30.0));
        assert_frequencies(&config().temperature(1.0).top_p(0.6), [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]);
        assert_frequencies(&config().temperature(1.0).top_p(1e-9), [0.0, 1.0, 0.0, 0.0]);
    }
}
