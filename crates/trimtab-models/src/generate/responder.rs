//! A checkpoint as a [`Responder`].

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value, json};
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::progress::Progress;
use trimtab_core::replies::{Failure, Reply, Request, Responder, Response, Sampling, Take, Unfit};
use trimtab_core::report::{InputFile, Provenance};

use super::decoding::{self, Decoding};
use super::{Finished, GenerateConfig};
use crate::{CausalLm, Chat, Error, Hooks, Kind, LoadOptions, Outline, TextFault, Tokenizer};

/// A decoder on this machine, as a [`Responder`]. One without a chat template continues the user's turn as it is.
#[derive(Debug, Clone)]
pub struct Local {
    checkpoint: Checkpoint,
    context: usize,
    weights: Weights,
}

#[derive(Debug, Clone)]
enum Weights {
    Loaded(Box<CausalLm>),
    OnDemand(LoadOptions, Arc<Tokenizer>),
}

impl Local {
    /// A model that is loaded.
    pub fn new(model: &CausalLm) -> Self {
        Self {
            checkpoint: model.checkpoint().clone(),
            context: model.body().context(),
            weights: Weights::Loaded(Box::new(model.clone())),
        }
    }

    /// A model whose weights are in memory only while it responds, so that two can take turns.
    ///
    /// # Errors
    /// The model cannot be found, or is of an unsupported kind.
    pub fn on_demand(checkpoint: &Checkpoint, options: impl Into<LoadOptions>) -> Result<Self, Error> {
        let options = options.into();
        let outline = Outline::of(checkpoint)?;
        outline.require(&[Kind::Decoder])?;
        Ok(Self {
            checkpoint: checkpoint.clone().with_precision(options.operands(&outline)?),
            context: outline.context,
            weights: Weights::OnDemand(options, Arc::new(Tokenizer::from_checkpoint(checkpoint)?)),
        })
    }

    /// The token ids of each request's turns.
    ///
    /// # Errors
    /// The tokenizer or the chat template fails, or a text cannot be used.
    pub fn encode(&self, requests: &[Request], sampling: &Sampling) -> Result<Vec<Vec<u32>>, Error> {
        let mut encoded: Vec<Vec<u32>> = Vec::new();
        for (index, request) in requests.iter().enumerate() {
            let is_as_before = |before: &Request| before.user == request.user && before.system == request.system;
            match requests[..index].last() {
                Some(before) if is_as_before(before) => encoded.push(encoded[index - 1].clone()),
                _ => encoded.push(self.encode_one(index, request, sampling)?),
            }
        }
        Ok(encoded)
    }

    fn encode_one(&self, index: usize, request: &Request, sampling: &Sampling) -> Result<Vec<u32>, Error> {
        let mut turns = request.system.iter().chain([&request.user]);
        turns.try_for_each(|turn| self.tokenizer().check_size(self.context, index, turn))?;
        let chat = chat_of(request, sampling);
        let chat = if self.is_chat() { Some(chat) } else { self.tokenizer().chat_if_supported(&chat)? };
        let ids = self.tokenizer().encode_opening(&request.user, chat.as_ref())?;
        let (tokens, new, context) = (ids.len(), sampling.max_tokens, self.context);
        let fault = match context.checked_sub(tokens) {
            None => TextFault::TooLong { tokens, context },
            Some(room) if room < new => TextFault::NoRoom { tokens, new, context },
            Some(_) => return Ok(ids),
        };
        Err(Error::Text { index, fault })
    }

    /// What the template writes of the reply that its reader must see: some open the reasoning themselves.
    fn opening(&self, request: &Request, sampling: &Sampling) -> Result<&'static str, Error> {
        const THINK: &str = "<think>";
        if !self.is_chat() {
            return Ok("");
        }
        let messages = chat_of(request, sampling).messages("Hello");
        let is_open = self.tokenizer().render_chat(&messages, sampling.thinking)?.trim_end().ends_with(THINK);
        Ok(if is_open { THINK } else { "" })
    }

    fn tokenizer(&self) -> &Tokenizer {
        match &self.weights {
            Weights::Loaded(model) => model.tokenizer(),
            Weights::OnDemand(_, tokenizer) => tokenizer,
        }
    }

    fn model(&self, progress: &mut dyn Progress) -> Result<Cow<'_, CausalLm>, Error> {
        Ok(match &self.weights {
            Weights::Loaded(model) => Cow::Borrowed(model),
            Weights::OnDemand(options, _) => {
                Cow::Owned(CausalLm::from_checkpoint(&self.checkpoint, options, progress)?)
            }
        })
    }
}

fn chat_of(request: &Request, sampling: &Sampling) -> Chat {
    Chat { system: request.system.clone(), thinking: sampling.thinking }
}

fn failure(error: Error) -> Failure {
    match error {
        Error::Text { index, fault } => Unfit { index, cause: fault.to_string() }.into(),
        error => error.into(),
    }
}

impl Responder for Local {
    fn respond(
        &self,
        requests: &[Request],
        sampling: &Sampling,
        progress: &mut dyn Progress,
        take: Take,
    ) -> Result<(), Failure> {
        if requests.is_empty() {
            return Ok(());
        }
        let prompts = self.encode(requests, sampling).map_err(failure)?;
        let model = self.model(progress)?;
        let config = GenerateConfig::default()
            .max_tokens(sampling.max_tokens)
            .temperature(sampling.temperature)
            .top_p(sampling.top_p)
            .seed(sampling.seed);
        let limits = model.limits(&prompts, &config).map_err(failure)?;
        let sequences: Vec<_> = (prompts.iter().zip(limits).zip(requests))
            .map(|((prompt, limit), request)| decoding::Request { prompt, limit, stream: request.stream })
            .collect();
        let response = |Finished { index, generation, log_likelihood, .. }| {
            let tokens = &generation.token_ids;
            let has_ended = tokens.last().is_some_and(|token| model.end_tokens().contains(token));
            let text = format!("{}{}", self.opening(&requests[index], sampling)?, generation.text);
            let reply = Reply::new(Some(text), if has_ended { "stop" } else { "length" });
            Ok(Response::new(index, Ok(reply.logprob(log_likelihood / tokens.len() as f64))))
        };
        let decoding =
            Decoding { is_joined: !self.is_chat(), finished_at_once: 1, ..Decoding::new(&model, &sequences, &config) };
        decoding.run(None, &mut Hooks::new(), progress, |finished, progress| {
            take(finished.into_iter().map(response).collect::<Result<_, Error>>()?, progress)
        })
    }

    fn identity(&self) -> Result<Value, Failure> {
        Ok(json!([self.checkpoint.fingerprint()?, self.checkpoint.precision()]))
    }

    fn check(&self, requests: &[Request], sampling: &Sampling) -> Result<(), Failure> {
        self.encode(requests, sampling).map(drop).map_err(failure)
    }

    fn provenance(&self, inputs: &[InputFile], settings: Value) -> Provenance {
        let warning = match &self.weights {
            Weights::Loaded(model) => model.decoding_warning(),
            Weights::OnDemand(..) => None,
        };
        self.checkpoint.provenance(inputs, &settings).with_warning(warning)
    }

    fn is_chat(&self) -> bool {
        self.tokenizer().has_chat_template()
    }
}
