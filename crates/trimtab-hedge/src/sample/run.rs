//! Draw, score, pick.

use std::time::Instant;

use serde_json::json;
use trimtab_core::data::{TextSource, excerpt};
use trimtab_core::output::{Journal, OutputFile};
use trimtab_core::progress::{Progress, Silent};
use trimtab_core::replies::{Failure, Reply, Responder, Response, Unfit, digest};
use trimtab_core::report::Header;

use super::config::SampleConfig;
use super::pools::{Earlier, Pool, plan};
use super::report::{Candidate, SampleReport, Sampled};
use super::reward::Reward;
use crate::picks::SAMPLE_FORMAT;
use crate::{Error, Picks, Policy};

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

/// Enough of a hash to tell apart the setups that one log could meet.
const SETUP_DIGITS: usize = 12;

/// A pool, and a slot in it.
type Slot = (usize, usize);

/// Draws candidates from a model, scores them, and applies a policy.
#[must_use]
pub struct Sampler<'a> {
    model: &'a dyn Responder,
    reward: &'a mut dyn Reward,
    truth: Option<&'a mut dyn Reward>,
    log: Option<OutputFile>,
    resume: bool,
}

/// What a run has gathered so far.
struct Gathered<'a> {
    pools: Vec<Pool<'a>>,
    /// The slot of each request.
    missing: Vec<Slot>,
    journal: Option<Journal>,
    setup: Option<String>,
    /// Why each request that failed did.
    failures: Vec<String>,
}

impl<'a> Sampler<'a> {
    /// `reward` gives the proxy, by which the policy picks.
    pub fn new(model: &'a dyn Responder, reward: &'a mut dyn Reward) -> Self {
        Self { model, reward, truth: None, log: None, resume: false }
    }

    /// Also gives each candidate its true reward, so that the log is ready to be tuned.
    pub fn truth(self, truth: &'a mut dyn Reward) -> Self {
        Self { truth: Some(truth), ..self }
    }

    /// Writes each [`Candidate`] to a file as soon as it is scored. People add grades to such a log, so unless `log` is
    /// forced it replaces only an empty one.
    pub fn log(self, log: OutputFile) -> Self {
        Self { log: Some(log), ..self }
    }

    /// Keeps every line that the log has, and draws only what it lacks.
    pub fn resume(self, resume: bool) -> Self {
        Self { resume, ..self }
    }

    /// Samples for each prompt. Those from [`TextFile::read_whole`](trimtab_core::data::TextFile::read_whole) pass on
    /// their other columns.
    ///
    /// # Errors
    /// A prompt that leaves a checkpoint no room for its candidates is refused before any is drawn. A request that a
    /// server fails is an error once the others are done. After any error the log keeps what was scored.
    pub fn run(
        mut self,
        source: &(impl TextSource + ?Sized),
        policy: &Policy,
        config: &SampleConfig,
        progress: &mut dyn Progress,
    ) -> Result<Sampled, Error> {
        let started = Instant::now();
        config.check()?;
        let mut gathered = self.open_log(plan(source, policy, config), source, config)?;
        let request = |&(pool, slot): &Slot| gathered.pools[pool].request(slot, config);
        let requests: Vec<_> = gathered.missing.iter().map(request).collect();
        let model = self.model;
        let mut take = |responses, progress: &mut dyn Progress| self.score(responses, &mut gathered, progress);
        let responded = model.respond(&requests, &config.sampling(), progress, &mut take);
        responded.map_err(|failure| gathered.locate(failure, source))?;
        if let Some(cause) = gathered.failures.first() {
            return Err(Error::Requests {
                failed: gathered.failures.len(),
                total: requests.len(),
                cause: cause.clone(),
            });
        }
        let mut warnings = self.reward.finish()?;
        warnings.extend(self.truth.as_mut().map(|truth| truth.finish()).transpose()?.unwrap_or_default());

        let Gathered { mut pools, missing, journal, .. } = gathered;
        let picks = pools.iter_mut().map(|pool| pool.pick(policy, config.seed)).collect::<Result<_, _>>()?;
        let added = missing.iter().map(|&(pool, slot)| &pools[pool].slots[slot]);
        journal.map(|journal| journal.finish(added)).transpose()?;
        let candidates: Vec<_> = pools.into_iter().flat_map(|pool| pool.slots).flatten().collect();
        warnings.extend(self.warnings_about(&candidates, config));

        let header = self.header(source, policy, config, started)?;
        let place = config.shard.map(|shard| format!("shard {shard}: ")).unwrap_or_default();
        let header = header.with_warnings(warnings.iter().map(|warning| format!("{place}{warning}")));
        Ok(Sampled { report: SampleReport { header, picks: Picks { policy: *policy, picks } }, candidates })
    }

    fn open_log<'p>(
        &self,
        mut pools: Vec<Pool<'p>>,
        source: &(impl TextSource + ?Sized),
        config: &SampleConfig,
    ) -> Result<Gathered<'p>, Error> {
        let (mut journal, mut setup) = (None, None);
        if let Some(log) = &self.log {
            let log = log.clone().reading(source.file().map(|file| &file.path));
            let parts =
                json!([self.model.identity()?, self.reward.identity()?, config.sampling().seed(0), config.system]);
            let setup = setup.insert(digest(parts)[..SETUP_DIGITS].to_owned());
            let mut earlier = Earlier::default();
            let opened = match self.resume {
                true => Journal::resume(log, |line| earlier.add(line, setup)),
                false => Journal::create(log),
            };
            journal = Some(opened?);
            earlier.fill(&mut pools);
        }
        let mut missing = Vec::new();
        for (place, pool) in pools.iter().enumerate() {
            missing.extend((0..pool.slots.len()).filter(|&slot| pool.slots[slot].is_none()).map(|slot| (place, slot)));
        }
        Ok(Gathered { pools, missing, journal, setup, failures: Vec::new() })
    }

    /// Scores the replies among some responses, and logs each.
    fn score(
        &mut self,
        responses: Vec<Response>,
        gathered: &mut Gathered,
        progress: &mut dyn Progress,
    ) -> Result<(), Failure> {
        let mut replies: Vec<(Slot, Reply)> = Vec::new();
        for response in responses {
            match response.reply {
                Ok(reply) => replies.push((gathered.missing[response.index], reply)),
                Err(cause) => gathered.failures.push(cause),
            }
        }
        let pairs: Vec<_> = (replies.iter())
            .map(|((pool, _), reply)| (gathered.pools[*pool].prompt, reply.text.as_deref().unwrap_or_default()))
            .collect();
        let are_replies = self.model.is_chat();
        let mut scored = 0;
        let mut take = |proxy: f64| {
            let (((pool, slot), reply), pair) =
                replies.iter().zip(&pairs).nth(scored).ok_or("the reward gave too many scores")?;
            let mut candidate = Candidate {
                logprob: reply.logprob,
                finish_reason: Some(reply.finish.clone()),
                setup: gathered.setup.clone(),
                ..gathered.pools[*pool].candidate(*slot, pair.1, finite(proxy, *slot)?)
            };
            if let Some(truth) = &mut self.truth {
                truth.score(&[*pair], are_replies, &mut Silent, &mut |score| {
                    candidate.truth = finite(score, *slot)?.into();
                    Ok(())
                })?;
            }
            gathered.journal.as_mut().map(|journal| journal.append([&candidate])).transpose()?;
            gathered.pools[*pool].slots[*slot] = Some(candidate);
            scored += 1;
            Ok(())
        };
        self.reward.score(&pairs, are_replies, progress, &mut take)?;
        if scored < pairs.len() {
            return Err(Error::ScoreCount { candidates: pairs.len(), scores: scored }.into());
        }
        Ok(())
    }

    fn warnings_about(&self, candidates: &[Candidate], config: &SampleConfig) -> Vec<String> {
        let mut warnings = Vec::new();
        let total = candidates.len();
        let count = |is_counted: fn(&Candidate) -> bool| candidates.iter().filter(|one| is_counted(one)).count();
        if let cut @ 1.. = count(|candidate| candidate.finish_reason.as_deref() == Some("length")) {
            warnings.push(format!("candidates that were cut by the setting `max_new_tokens`: {cut} of {total}"));
        }
        if let empty @ 1.. = count(|candidate| candidate.logprob.is_none() && candidate.text.is_empty()) {
            warnings.push(format!("candidates that came without text, and were scored as empty: {empty} of {total}"));
        }
        if let (ungraded @ 1.., Some(_)) = (count(|candidate| candidate.truth.is_null()), &self.truth) {
            warnings.push(format!("lines of the log that were kept without a true reward: {ungraded}"));
        }
        let mut neighbours = candidates.windows(2).filter(|pair| pair[0].prompt == pair[1].prompt).peekable();
        if config.temperature == 0.0 {
            warnings.push("with the setting `temperature` at 0, all candidates of a prompt are the same".into());
        } else if neighbours.peek().is_some() && neighbours.all(|pair| pair[0].text == pair[1].text) {
            warnings.push("all candidates of each prompt are the same; a server may be ignoring `seed`".into());
        }
        warnings
    }

    fn header(
        &self,
        source: &(impl TextSource + ?Sized),
        policy: &Policy,
        config: &SampleConfig,
        started: Instant,
    ) -> Result<Header, Error> {
        let chat = self.model.is_chat().then(|| json!({ "system": config.system, "thinking": config.thinking }));
        let mut generation = json!(config.sampling());
        generation["chat"] = json!(chat);
        let mut settings = json!({ "policy": policy, "generation": generation, "reward": self.reward.description() });
        if let Some(truth) = &self.truth {
            settings["true"] = truth.description();
        }
        let header =
            Header::new(SAMPLE_FORMAT, config.seed, started, self.model.provenance(&source.inputs(), settings));
        header.of_shard(config.shard, || Ok(json!([self.model.identity()?, self.reward.identity()?])))
    }
}

fn finite(score: f64, index: usize) -> Result<f64, Error> {
    if score.is_finite() { Ok(score) } else { Err(Error::NonFiniteScore { index, score }) }
}

impl Gathered<'_> {
    /// Names the prompt of a request that the model cannot take.
    fn locate(&self, failure: Failure, source: &(impl TextSource + ?Sized)) -> Error {
        let Some(Unfit { index, cause }) = failure.downcast_ref() else { return failure.into() };
        let pool = &self.pools[self.missing[*index].0];
        match source.file() {
            Some(file) => {
                trimtab_core::Error::line(&file.path, file.items[pool.place].line, format!("the text {cause}")).into()
            }
            None => Error::data(format!("the prompt {}", excerpt(pool.prompt)), cause),
        }
    }
}
