//! Decoding with a cache.

mod config;

use burn::tensor::Tensor;
use rand::Rng;
use serde::{Deserialize, Serialize};
use trimtab_core::host::Matrix;
use trimtab_core::kernels::log_sum_exp;
use trimtab_core::ndarray::ArrayView1;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::streams::stream;

use crate::error::finite_logits;
use crate::{Batch, CausalLm, Error, Hooks, KvCache, Pass, TextFault};

pub use config::GenerateConfig;

/// What a model wrote after one prompt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Generation {
    /// The new text, without special tokens.
    pub text: String,
    /// The new tokens, the end token included.
    pub token_ids: Vec<u32>,
}

/// One of several answers to a prompt.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Draw {
    /// The text and its tokens.
    pub generation: Generation,
    /// The natural log of the model's probability of those tokens, before temperature and `top_p`.
    pub log_likelihood: f64,
}

/// What a pass over some prompts leaves behind.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Prefill {
    /// Their keys and values.
    pub cache: KvCache,
    /// The final hidden state at the end of each, `[prompts, width]`.
    pub hidden: Tensor<2>,
}

impl Prefill {
    /// From a pass of your own.
    pub fn new(cache: KvCache, hidden: Tensor<2>) -> Self {
        Self { cache, hidden }
    }
}

const DEFAULT_TOKENS: usize = 64;
/// Prompts decoded together. More would add to the cache and little to the speed.
const SEQUENCES: usize = 32;

/// How new tokens are read as text.
#[derive(Clone, Copy)]
struct Reading<'a> {
    /// Whether the text reads on from its prompt.
    joined: bool,
    /// Ends a sequence whose text it accepts.
    stop: Option<&'a dyn Fn(&str) -> bool>,
}

impl Reading<'_> {
    fn new(config: &GenerateConfig) -> Self {
        Self { joined: config.chat.is_none(), stop: None }
    }
}

/// One prompt being continued.
struct Sequence<'a, R> {
    prompt: &'a [u32],
    limit: usize,
    rng: R,
    new: Vec<u32>,
    log_likelihood: f64,
}

fn sequence(prompt: &[u32], limit: usize, seed: u64, index: u64) -> Sequence<'_, impl Rng> {
    Sequence { prompt, limit, rng: stream(seed, index), new: Vec::new(), log_likelihood: 0.0 }
}

fn sequences<'a>(
    prompts: &'a [impl AsRef<[u32]>],
    limits: &[usize],
    seed: u64,
) -> impl Iterator<Item = Sequence<'a, impl Rng>> {
    (0..).zip(prompts).zip(limits).map(move |((i, prompt), &limit)| sequence(prompt.as_ref(), limit, seed, i))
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
        self.generate_each(&self.encode_prompts(prompts, config)?, Reading::new(config), config, hooks, progress)
    }

    /// Continues prompts that the caller has run, as [`generate`](Self::generate) would, but ends each text as soon
    /// as `stop` accepts it. They are decoded as one batch.
    pub fn generate_from(
        &self,
        prompts: &[impl AsRef<[u32]>],
        prefill: Prefill,
        stop: Option<&dyn Fn(&str) -> bool>,
        config: &GenerateConfig,
        hooks: &mut Hooks,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Generation>, Error> {
        let (found, shape) = (prefill.hidden.dims(), [prompts.len(), self.body().width()]);
        if found != shape {
            return Err(Error::Pass(format!("the hidden states to continue from have shape {found:?}, not {shape:?}")));
        }
        let limits = self.limits(prompts, config)?;
        let mut group: Vec<_> = sequences(prompts, &limits, config.seed).collect();
        let (reading, total) = (Reading { stop, ..Reading::new(config) }, limits.iter().sum());
        self.decode(&mut group, prefill, reading, config, hooks, &mut |left| {
            Ok(progress.update(Step::new("Generating", total - left, total))?)
        })?;
        group
            .into_iter()
            .map(|sequence| Ok(Generation { text: self.text(&sequence, reading)?, token_ids: sequence.new }))
            .collect()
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
        self.generate_each(prompts, Reading { joined: false, stop: None }, config, hooks, progress)
    }

    /// For each prompt and count, that many independent answers, which share one pass over the prompt.
    ///
    /// Answer `j` to prompt `i` draws from stream `i × 2³² + j`, so it does not depend on any count.
    pub fn draw(
        &self,
        requests: &[(impl AsRef<str>, usize)],
        config: &GenerateConfig,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Vec<Draw>>, Error> {
        let prompts =
            self.encode_prompts(&requests.iter().map(|(prompt, _)| prompt.as_ref()).collect::<Vec<_>>(), config)?;

        let limits = self.limits(&prompts, config)?;
        let mut tokens = (0, limits.iter().zip(requests).map(|(limit, (_, count))| limit * count).sum());
        let answers = |i: usize| {
            let streams = (0..requests[i].1).map(|j| ((i as u64) << 32) + j as u64);
            let sequences = streams.map(|index| sequence(&prompts[i], limits[i], config.seed, index));
            self.run(sequences, Reading::new(config), config, &mut Hooks::new(), &mut tokens, progress)
        };
        (0..requests.len()).map(answers).collect()
    }

    /// The token ids of prompts, in the chat template if `config` asks for it. Each must leave room for its reply.
    pub fn encode_prompts(&self, prompts: &[impl AsRef<str>], config: &GenerateConfig) -> Result<Vec<Vec<u32>>, Error> {
        let encode = |(index, prompt)| {
            self.tokenizer().check_size(self.body(), index, prompt)?;
            match &config.chat {
                Some(chat) => self.tokenizer().encode_chat(&chat.messages(prompt), chat.thinking),
                None => self.tokenizer().encode_prompt(prompt),
            }
        };
        let prompts = prompts.iter().map(AsRef::as_ref).enumerate().map(encode).collect::<Result<Vec<_>, _>>()?;
        self.limits(&prompts, config).map(|_| prompts)
    }

    /// Checks every prompt before any is run, and gives the most new tokens of each.
    fn limits(&self, prompts: &[impl AsRef<[u32]>], config: &GenerateConfig) -> Result<Vec<usize>, Error> {
        config.check()?;
        let context = self.body().context();
        let limit = |(index, prompt): (usize, &[u32])| {
            self.body().check(index, prompt)?;
            let room = context - prompt.len();
            let new = config.max_tokens.unwrap_or(room.clamp(1, DEFAULT_TOKENS));
            if new > room {
                return Err(Error::Text { index, fault: TextFault::NoRoom { tokens: prompt.len(), new, context } });
            }
            Ok(new)
        };
        prompts.iter().map(AsRef::as_ref).enumerate().map(limit).collect()
    }

    fn generate_each(
        &self,
        prompts: &[Vec<u32>],
        reading: Reading,
        config: &GenerateConfig,
        hooks: &mut Hooks,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Generation>, Error> {
        let limits = self.limits(prompts, config)?;
        let sequences = sequences(prompts, &limits, config.seed);
        let draws = self.run(sequences, reading, config, hooks, &mut (0, limits.iter().sum()), progress)?;
        Ok(draws.into_iter().map(|draw| draw.generation).collect())
    }

    /// Runs sequences to their ends. `done` of `total` tokens is the progress.
    fn run<'a>(
        &self,
        sequences: impl Iterator<Item = Sequence<'a, impl Rng>>,
        reading: Reading,
        config: &GenerateConfig,
        hooks: &mut Hooks,
        (done, total): &mut (usize, usize),
        progress: &mut dyn Progress,
    ) -> Result<Vec<Draw>, Error> {
        let mut draws = Vec::new();
        for mut group in Batch::groups(sequences, |sequence| sequence.prompt.len().max(Batch::GROUP_TOKENS / SEQUENCES))
        {
            progress.update(Step::new("Generating", *done, *total))?;
            let prefill = self.prefill(&group, hooks)?;
            *done += group.iter().map(|sequence| sequence.limit).sum::<usize>();
            self.decode(&mut group, prefill, reading, config, hooks, &mut |left| {
                Ok(progress.update(Step::new("Generating", *done - left, *total))?)
            })?;
            for sequence in group {
                let generation = Generation { text: self.text(&sequence, reading)?, token_ids: sequence.new };
                draws.push(Draw { generation, log_likelihood: sequence.log_likelihood });
            }
        }
        Ok(draws)
    }

    fn text(&self, sequence: &Sequence<impl Rng>, reading: Reading) -> Result<String, Error> {
        self.tokenizer().decode_after(if reading.joined { sequence.prompt } else { &[] }, &sequence.new)
    }

    fn prefill(&self, group: &[Sequence<impl Rng>], hooks: &mut Hooks) -> Result<Prefill, Error> {
        let mut cache = KvCache::new();
        let first = group[0].prompt;
        // Each prompt keeps at least its last token, which gives the first logits.
        let common = |prompt: &[u32]| prompt[..prompt.len() - 1].iter().zip(first).take_while(|(a, b)| a == b).count();
        let can_share = group.iter().all(|sequence| self.body().can_share_prefix(sequence.prompt.len()));
        let shared = if can_share && group.len() > 1 {
            group.iter().map(|sequence| common(sequence.prompt)).min().unwrap_or(0)
        } else {
            0
        };
        if shared > 0 {
            drop(self.body().forward(&Batch::new(&[&first[..shared]])?, Pass::new().hooks(hooks).cache(&mut cache))?);
            cache = cache.select(&vec![0; group.len()])?;
        }
        let batch = Batch::new(&group.iter().map(|sequence| &sequence.prompt[shared..]).collect::<Vec<_>>())?;
        let hidden = batch.last(self.body().forward(&batch, Pass::new().hooks(hooks).cache(&mut cache))?);
        Ok(Prefill { cache, hidden })
    }

    fn next_token(
        &self,
        logits: ArrayView1<f32>,
        log_normalizer: f32,
        sequence: &mut Sequence<impl Rng>,
        config: &GenerateConfig,
    ) -> Result<u32, Error> {
        let banned = self.bans().after(sequence.prompt, &sequence.new);
        if banned.is_empty() && config.is_plain_sampling() {
            return Ok(config::sample(logits, log_normalizer, &mut sequence.rng));
        }
        if banned.is_empty() {
            return Ok(config.choose(logits, &mut sequence.rng));
        }
        let mut allowed = logits.to_owned();
        for token in banned {
            allowed.get_mut(token as usize).into_iter().for_each(|logit| *logit = f32::NEG_INFINITY);
        }
        if !allowed.iter().any(|logit| logit.is_finite()) {
            let cause = "the generation settings ban every token";
            return Err(trimtab_core::Error::file(self.checkpoint().path(), cause).into());
        }
        Ok(config.choose(allowed.view(), &mut sequence.rng))
    }

    /// Runs a group to its end. `report` receives the most tokens that are still to come.
    fn decode(
        &self,
        group: &mut [Sequence<impl Rng>],
        Prefill { mut cache, mut hidden }: Prefill,
        reading: Reading,
        config: &GenerateConfig,
        hooks: &mut Hooks,
        report: &mut dyn FnMut(usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut active: Vec<_> = group.iter_mut().collect();
        loop {
            report(active.iter().map(|sequence| sequence.limit - sequence.new.len()).sum())?;
            let (rows, logits) = (active.len(), self.logits(hidden));
            let (totals, logits) =
                (Matrix::new(&log_sum_exp(logits.clone())), finite_logits(&logits, self.checkpoint())?);
            let (mut kept, mut next) = (Vec::new(), Vec::new());
            for (row, (sequence, logits)) in
                std::mem::take(&mut active).into_iter().zip(logits.view().rows()).enumerate()
            {
                let total = totals.view()[[row, 0]];
                let token = self.next_token(logits, total, sequence, config)?;
                sequence.new.push(token);
                sequence.log_likelihood += f64::from(logits[token as usize]) - f64::from(total);
                let stopped = match reading.stop {
                    Some(stop) => stop(&self.text(sequence, reading)?),
                    None => false,
                };
                if !stopped && sequence.new.len() < sequence.limit && !self.end_tokens().contains(&token) {
                    kept.push(row);
                    next.push([token]);
                    active.push(sequence);
                }
            }
            if active.is_empty() {
                return Ok(());
            }
            if kept.len() < rows {
                cache = cache.select(&kept)?;
            }
            hidden = self.body().forward(&Batch::new(&next)?, Pass::new().hooks(hooks).cache(&mut cache))?;
        }
    }
}
