//! The loop of decoding. Many prompts share each step, and finished ones give way to new ones.

use burn::tensor::Tensor;
use rand::{Rng, RngExt};
use trimtab_core::host::select_rows;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::streams::stream;

use super::choice::Choice;
use super::{Finished, GenerateConfig, Generation, Prefill, Stop};
use crate::driver::DecodingRoom;
use crate::{Batch, CausalLm, Error, Hooks, Job, KvCache, Pass, Sequence};

/// A sequence has rows of the cache set aside for this many new tokens at most. Most end far short of a large limit.
const RESERVED_TOKENS: usize = 1024;

/// Enough finished sequences for a judge to have a batch.
const FINISHED_AT_ONCE: usize = 48;

pub(super) struct Request<'a> {
    pub(super) prompt: &'a [u32],
    /// The most new tokens.
    pub(super) limit: usize,
    /// Its stream of the config's seed.
    pub(super) stream: u64,
}

pub(super) struct Decoding<'a> {
    pub(super) model: &'a CausalLm,
    pub(super) requests: &'a [Request<'a>],
    pub(super) config: &'a GenerateConfig,
    /// Whether a text reads on from its prompt.
    pub(super) is_joined: bool,
    pub(super) stop: Stop<'a>,
    /// Finished sequences are handed over when there are this many.
    pub(super) finished_at_once: usize,
}

/// One prompt being continued.
struct Active {
    index: usize,
    rng: Box<dyn Rng>,
    new: Vec<u32>,
    log_likelihood: f64,
    /// The state at the end of its prompt.
    hidden: Tensor<2>,
}

/// The sequences under way.
#[derive(Default)]
struct Running {
    active: Vec<Active>,
    cache: KvCache,
    /// The states from which their next tokens come, in parts.
    hidden: Vec<Tensor<2>>,
    /// The requests that have been started.
    started: usize,
}

impl<'a> Decoding<'a> {
    pub(super) fn new(model: &'a CausalLm, requests: &'a [Request<'a>], config: &'a GenerateConfig) -> Self {
        Self {
            model,
            requests,
            config,
            is_joined: config.chat.is_none(),
            stop: None,
            finished_at_once: FINISHED_AT_ONCE,
        }
    }

    /// All the results, in the order of the requests.
    pub(super) fn collect(
        &self,
        prefill: Option<Prefill>,
        hooks: &mut Hooks,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Generation>, Error> {
        let mut all = Vec::new();
        self.run(prefill, hooks, progress, |finished, _| {
            all.extend(finished.into_iter().map(|finished| (finished.index, finished.generation)));
            Ok::<_, Error>(())
        })?;
        all.sort_unstable_by_key(|(index, _)| *index);
        Ok(all.into_iter().map(|(_, generation)| generation).collect())
    }

    /// Runs every request to its end. A `prefill` has all of them.
    pub(super) fn run<E: From<Error>>(
        &self,
        prefill: Option<Prefill>,
        hooks: &mut Hooks,
        progress: &mut dyn Progress,
        mut take: impl FnMut(Vec<Finished>, &mut dyn Progress) -> Result<(), E>,
    ) -> Result<(), E> {
        let room = self.model.body().decoding_room();
        let mut running = Running::default();
        if let Some(Prefill { cache, hidden }) = prefill {
            running.cache = cache;
            self.start(&mut running, hidden);
        }
        let total: usize = self.requests.iter().map(|request| request.limit).sum();
        let (mut finished, mut done) = (Vec::new(), 0);
        while running.started < self.requests.len() || !running.active.is_empty() {
            let step =
                Step::new("Generating", done + running.active.iter().map(|one| one.new.len()).sum::<usize>(), total);
            let meanwhile = &mut |_: Step| progress.update(step);
            meanwhile(step).map_err(Error::from)?;
            // New prompts come in a quarter at a time, so that their own pass has rows enough to be efficient.
            if running.started < self.requests.len() && 4 * running.active.len() <= 3 * room.sequences {
                self.admit(&mut running, room, hooks, meanwhile)?;
            }
            let ended = self.advance(&mut running, hooks)?;
            done += ended.iter().map(|ended| self.requests[ended.index].limit).sum::<usize>();
            finished.extend(ended);
            if finished.len() >= self.finished_at_once || (running.active.is_empty() && !finished.is_empty()) {
                take(std::mem::take(&mut finished), meanwhile)?;
            }
        }
        Ok(())
    }

    /// The rows of the cache that the sequences under way have, and are expected to need.
    fn expected_rows(&self, running: &Running) -> usize {
        let to_come = |one: &Active| (self.requests[one.index].limit - one.new.len()).min(RESERVED_TOKENS);
        running.cache.rows()[0] + running.active.iter().map(to_come).sum::<usize>()
    }

    fn reserve(&self, cache: &mut KvCache, rows: usize) -> Result<(), Error> {
        let body = self.model.body();
        let bytes = rows.saturating_sub(cache.rows()[1]) as u64 * body.widths().cache_bytes();
        body.budget().require(bytes, || format!("a cache of {rows} tokens"))?;
        cache.reserve(rows);
        Ok(())
    }

    /// Runs the prompts of as many waiting requests as there is room for, and at least one if none is under way.
    fn admit(
        &self,
        running: &mut Running,
        room: DecodingRoom,
        hooks: &mut Hooks,
        progress: &mut dyn Progress,
    ) -> Result<(), Error> {
        let (mut rows, mut end, mut previous) = (self.expected_rows(running), running.started, &[][..]);
        for Request { prompt, limit, .. } in self.requests[end..].iter().take(room.sequences - running.active.len()) {
            let shared = prompt.iter().zip(previous).take_while(|(a, b)| a == b).count();
            let own = prompt.len() - shared + RESERVED_TOKENS.min(*limit);
            if rows + own > room.cache_rows && (end > running.started || !running.active.is_empty()) {
                break;
            }
            (rows, end, previous) = (rows + own, end + 1, prompt);
        }
        if end == running.started {
            return Ok(());
        }
        self.reserve(&mut running.cache, rows)?;
        let prompts = (running.started..end).map(|index| Sequence::new(index, self.requests[index].prompt).last());
        let narrows = hooks.sites().next().is_none();
        let mut job = Job::new("Generating", self.requests.len()).hooks(hooks).share_prefixes(true);
        (job.keeps_cache, job.narrows) = (true, narrows);
        self.model.body().drive(prompts, job, progress, |states, caches| {
            caches.into_iter().for_each(|cache| running.cache.append(cache));
            self.start(running, states.in_order());
            Ok(())
        })
    }

    /// Sets the next requests under way, given the states at the ends of their prompts.
    fn start(&self, running: &mut Running, hidden: Tensor<2>) {
        for row in 0..hidden.dims()[0] {
            let index = running.started + row;
            let rng = Box::new(stream(self.config.seed, self.requests[index].stream));
            running.active.push(Active {
                index,
                rng,
                new: Vec::new(),
                log_likelihood: 0.0,
                hidden: select_rows(hidden.clone(), [row]),
            });
        }
        running.started += hidden.dims()[0];
        running.hidden.push(hidden);
    }

    /// Gives each sequence its next token, and runs that unless it is the last. The result is those that ended.
    fn advance(&self, running: &mut Running, hooks: &mut Hooks) -> Result<Vec<Finished>, Error> {
        let chosen = self.choose(&mut running.active, &Tensor::cat(std::mem::take(&mut running.hidden), 0))?;
        let (mut finished, mut kept) = (Vec::new(), Vec::new());
        for (row, (mut one, (token, log_probability))) in
            std::mem::take(&mut running.active).into_iter().zip(chosen).enumerate()
        {
            one.new.push(token);
            one.log_likelihood += log_probability;
            let has_ended = one.new.len() == self.requests[one.index].limit || self.model.end_tokens().contains(&token);
            if has_ended || self.stop.map(|stop| self.text(&one).map(|text| stop(&text))).transpose()? == Some(true) {
                let generation = Generation { text: self.text(&one)?, token_ids: one.new };
                finished.push(Finished {
                    index: one.index,
                    generation,
                    log_likelihood: one.log_likelihood,
                    hidden: one.hidden,
                });
            } else {
                kept.push(row);
                running.active.push(one);
            }
        }
        if running.active.is_empty() {
            running.cache.retain(&[]);
            return Ok(finished);
        }
        if !finished.is_empty() {
            running.cache = running.cache.select(&kept)?;
        }
        let [used, size] = running.cache.rows();
        if used + kept.len() > size {
            let rows = self.expected_rows(running);
            self.reserve(&mut running.cache, rows)?;
        }
        let tokens: Vec<_> = running.active.iter().map(|one| &one.new[one.new.len() - 1..]).collect();
        let batch = Batch::new(&tokens)?.with_indices(running.active.iter().map(|one| one.index).collect());
        running.hidden.push(self.model.body().forward(&batch, Pass::new().hooks(hooks).cache(&mut running.cache))?);
        Ok(finished)
    }

    /// Each sequence's next token, and the natural log of its probability.
    fn choose(&self, active: &mut [Active], hidden: &Tensor<2>) -> Result<Vec<(u32, f64)>, Error> {
        let (model, vocabulary) = (self.model, self.model.body().vocabulary());
        let bans = |one: &Active| model.bans().after(self.requests[one.index].prompt, &one.new, vocabulary);
        let bans: Vec<_> = active.iter().map(bans).collect();
        if bans.iter().any(|banned| banned.len() == vocabulary) {
            let cause = "the generation settings ban every token";
            return Err(trimtab_core::Error::file(model.checkpoint().path(), cause).into());
        }
        let choice =
            Choice { config: self.config, lots: active.iter_mut().map(|one| one.rng.random()).collect(), bans };
        let chosen = model.head().map_logits(
            hidden,
            |row, logits| choice.of_row(row, logits),
            |rows, logits| choice.of_block(rows, logits),
        )?;
        if !chosen.iter().flatten().all(|figure| figure.is_finite()) {
            return Err(Error::non_finite(model.checkpoint()));
        }
        Ok(chosen.into_iter().map(|[token, log_probability]| (token as u32, log_probability)).collect())
    }

    fn text(&self, one: &Active) -> Result<String, Error> {
        self.model
            .tokenizer()
            .decode_after(if self.is_joined { self.requests[one.index].prompt } else { &[] }, &one.new)
    }
}
