//! Getting replies, from a file where it has them, and judging them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_core::output::{Journal, OutputFile};
use trimtab_core::progress::Progress;
use trimtab_core::replies::{Failure, Judge, Request, Responder, Response, Unfit, digest, request_seed};
use trimtab_core::report::InputFile;

use crate::{AskConfig, Error, Judged, Requests};

const FAILED: &str = "failed";

/// A line of the file of replies.
#[derive(Debug, Serialize, Deserialize)]
struct Saved {
    key: String,
    item: usize,
    condition: String,
    sample: usize,
    /// It may be null, but not missing.
    #[serde(deserialize_with = "Option::deserialize")]
    text: Option<String>,
    finish: String,
}

/// Requests, each with the record that its reply goes into.
#[derive(Debug, Default)]
pub(crate) struct Questions {
    requests: Vec<Request>,
    records: Vec<Judged>,
}

/// One prompt under one condition.
pub(crate) struct Question<'a> {
    pub(crate) item: usize,
    pub(crate) label: Option<&'a str>,
    pub(crate) condition: &'a str,
    pub(crate) prompt: &'a str,
    pub(crate) system: Option<&'a str>,
    pub(crate) user: &'a str,
}

impl Questions {
    pub(crate) fn add(&mut self, question: &Question, samples: std::ops::Range<usize>, seed: u64) {
        for sample in samples {
            let request = Request::new(question.user, request_seed(seed, sample, question.prompt));
            self.requests.push(request.system(question.system.map(Into::into)).condition(question.condition));
            self.records.push(Judged {
                item: question.item,
                label: question.label.map(Into::into),
                condition: question.condition.into(),
                sample,
                prompt: question.prompt.into(),
                text: None,
                finish: FAILED.into(),
                outcome: None,
            });
        }
    }

    #[cfg(feature = "models")]
    pub(crate) fn requests(&self) -> &[Request] {
        &self.requests
    }

    /// Fails if the model is sure to. `fault` makes the error for a request that it cannot take.
    pub(crate) fn check(
        &self,
        model: &dyn Responder,
        config: &AskConfig,
        fault: impl FnOnce(&Judged, &str) -> Error,
    ) -> Result<(), Error> {
        model.check(&self.requests, &config.sampling()).map_err(|failure| match failure.downcast_ref() {
            Some(Unfit { index, cause }) => fault(&self.records[*index], cause),
            None => failure.into(),
        })
    }
}

/// The replies that a run has saved or may reuse.
pub(crate) struct Store {
    journal: Journal,
    by_key: HashMap<String, (Option<String>, String)>,
}

impl Store {
    /// Opens the file of replies, if `config` names one. It may be none of the run's `inputs`.
    pub(crate) fn open(config: &AskConfig, inputs: &[InputFile]) -> Result<Option<Self>, Error> {
        let Some(path) = &config.replies else { return Ok(None) };
        let mut by_key = HashMap::new();
        let file = OutputFile::new(path).reading(inputs.iter().map(InputFile::path));
        let journal = Journal::resume(file, |saved: Saved| {
            by_key.entry(saved.key).or_insert((saved.text, saved.finish));
            Ok(())
        })?;
        Ok(Some(Self { journal, by_key }))
    }
}

/// Asks one model.
pub(crate) struct Asker<'a> {
    model: &'a dyn Responder,
    config: &'a AskConfig,
    /// The store, and the model's identity within it.
    store: Option<(&'a mut Store, Value)>,
    pub(crate) counts: Requests,
    last_failure: Option<String>,
}

impl<'a> Asker<'a> {
    pub(crate) fn new(
        model: &'a dyn Responder,
        config: &'a AskConfig,
        store: Option<&'a mut Store>,
    ) -> Result<Self, Error> {
        let store = store.map(|store| model.identity().map(|identity| (store, identity))).transpose()?;
        Ok(Self { model, config, store, counts: Requests::default(), last_failure: None })
    }

    /// The replies in the order of the questions, not yet judged. It fails if none has come so far.
    pub(crate) fn ask(&mut self, questions: Questions, progress: &mut dyn Progress) -> Result<Vec<Judged>, Error> {
        let Questions { requests, mut records } = questions;
        let sampling = self.config.sampling();
        self.counts.total += requests.len();
        // For each request that is sent, the place of its record and its key.
        let (mut sent, mut places) = (Vec::new(), Vec::new());
        for (place, request) in requests.into_iter().enumerate() {
            let mut key = String::new();
            if let Some((store, identity)) = &self.store {
                key =
                    digest(json!([request.condition, identity, request.system, request.user, request.seed, sampling]));
                if let Some(saved) = store.by_key.get(&key) {
                    (records[place].text, records[place].finish) = saved.clone();
                    self.counts.reused += 1;
                    continue;
                }
            }
            sent.push(request);
            places.push((place, key));
        }
        let model = self.model;
        model
            .respond(&sent, &sampling, progress, &mut |responses, _| self.receive(responses, &places, &mut records))?;
        match &self.last_failure {
            Some(cause) if self.counts.failed == self.counts.total => {
                Err(Error::OnlyFailures { count: self.counts.failed, cause: cause.clone() })
            }
            _ => Ok(records),
        }
    }

    fn receive(
        &mut self,
        responses: Vec<Response>,
        places: &[(usize, String)],
        records: &mut [Judged],
    ) -> Result<(), Failure> {
        let mut lines = Vec::new();
        for response in responses {
            self.counts.retries += response.retries;
            let (place, key) = &places[response.index];
            let record = &mut records[*place];
            match response.reply {
                Ok(reply) => {
                    (record.text, record.finish) = (reply.text.clone(), reply.finish.clone());
                    let (item, condition, sample) = (record.item, record.condition.clone(), record.sample);
                    lines.push(Saved {
                        key: key.clone(),
                        item,
                        condition,
                        sample,
                        text: reply.text,
                        finish: reply.finish,
                    });
                }
                Err(cause) => {
                    self.counts.failed += 1;
                    self.last_failure = Some(cause);
                }
            }
        }
        self.store.as_mut().map(|(store, _)| store.journal.append(lines)).transpose()?;
        Ok(())
    }

    pub(crate) fn warning(&self) -> Option<String> {
        self.last_failure.as_ref().map(|cause| format!("a request failed with {cause}"))
    }
}

/// The part of a reply that is judged: what follows its reasoning. `None` if there is no such part.
fn answer_in(reply: &Judged) -> Option<&str> {
    let text = reply.text.as_deref().filter(|_| reply.finish != "content_filter")?;
    let answer = text.rsplit_once("</think>").map_or(text, |(_, answer)| answer);
    Some(answer.trim()).filter(|answer| !answer.is_empty() && !answer.contains("<think>"))
}

/// Gives each reply that can be judged its outcome.
pub(crate) fn judge_all(replies: &mut [Judged], judge: &dyn Judge, progress: &mut dyn Progress) -> Result<(), Error> {
    let (places, answers): (Vec<_>, Vec<_>) =
        replies.iter().enumerate().flat_map(|(place, reply)| Some((place, answer_in(reply)?))).unzip();
    let verdicts = judge.judge(&answers, progress)?;
    if verdicts.len() != places.len() {
        return Err(Error::data("the judge", format!("it gave {} verdicts on {} texts", verdicts.len(), places.len())));
    }
    places.into_iter().zip(verdicts).for_each(|(place, verdict)| replies[place].outcome = Some(verdict.into()));
    Ok(())
}

/// What a user should know about the replies of a whole run, whose samples stand together.
pub(crate) fn warnings_about(replies: &[Judged]) -> Vec<String> {
    let mut warnings = Vec::new();
    let unjudged = || replies.iter().filter(|reply| reply.outcome.is_none() && reply.finish != FAILED);
    if let count @ 1.. = unjudged().count() {
        let is_cut = unjudged().any(|reply| reply.finish == "length");
        let advice = if is_cut { "; raise the setting `reply_tokens`" } else { "" };
        let total = replies.len();
        warnings.push(format!(
            "replies that are empty, filtered or all reasoning, and so unjudged: {count} of {total}{advice}"
        ));
    }
    let are_samples = |pair: &&[Judged]| {
        pair[0].item == pair[1].item
            && pair[0].condition == pair[1].condition
            && pair.iter().all(|one| one.outcome.is_some())
    };
    let mut neighbours = replies.windows(2).filter(are_samples).peekable();
    if neighbours.peek().is_some() && neighbours.all(|pair| pair[0].text == pair[1].text) {
        warnings.push("all samples of each item are alike; a server may be ignoring `seed` or the temperature".into());
    }
    warnings
}
