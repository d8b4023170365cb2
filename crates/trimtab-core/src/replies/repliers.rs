//! Generators of your own as a [`Responder`].

use serde_json::Value;

use super::{Failure, Replier, Reply, Request, Responder, Response, Sampling, Take, Unfit};
use crate::progress::Progress;

/// One [`Replier`] for each condition. A replier is given the user's turn alone, so its system turn and its sampling
/// are its own affair.
#[must_use]
pub struct Repliers<'a> {
    name: String,
    by_condition: Vec<(String, Box<dyn Replier + 'a>)>,
}

impl<'a> Repliers<'a> {
    /// None so far. Saved replies are kept under `name`, so change it when a replier changes.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), by_condition: Vec::new() }
    }

    /// Sets the replier of a condition.
    pub fn with(mut self, condition: &str, replier: impl Replier + 'a) -> Self {
        self.by_condition.retain(|(name, _)| name != condition);
        self.by_condition.push((condition.into(), Box::new(replier)));
        self
    }
}

impl Responder for Repliers<'_> {
    fn respond(
        &self,
        requests: &[Request],
        sampling: &Sampling,
        progress: &mut dyn Progress,
        take: Take,
    ) -> Result<(), Failure> {
        self.check(requests, sampling)?;
        for (condition, replier) in &self.by_condition {
            let places: Vec<_> = (0..requests.len()).filter(|&index| requests[index].condition == *condition).collect();
            if places.is_empty() {
                continue;
            }
            let prompts: Vec<_> = places.iter().map(|&index| requests[index].user.as_str()).collect();
            let texts = replier.reply(&prompts, progress)?;
            if texts.len() != prompts.len() {
                let (found, asked) = (texts.len(), prompts.len());
                return Err(format!("the replier of `{condition}` gave {found} replies to {asked} prompts").into());
            }
            let response = |(index, text)| Response::new(index, Ok(Reply::new(Some(text), "stop")));
            take(places.into_iter().zip(texts).map(response).collect(), progress)?;
        }
        Ok(())
    }

    fn identity(&self) -> Result<Value, Failure> {
        Ok(self.name.as_str().into())
    }

    fn check(&self, requests: &[Request], _: &Sampling) -> Result<(), Failure> {
        let has_none = |request: &Request| self.by_condition.iter().all(|(name, _)| *name != request.condition);
        match requests.iter().position(has_none) {
            Some(index) => Err(Unfit { index, cause: "has no replier for its condition".into() }.into()),
            None => Ok(()),
        }
    }
}
