//! Asking every prompt under every condition.

use std::time::Instant;

use serde_json::{Value, json};
use trimtab_core::data::excerpt;
use trimtab_core::progress::Progress;
use trimtab_core::replies::{Judge, Responder};
use trimtab_core::report::{Header, InputFile};
use trimtab_core::shard::Merge;

use crate::ask::{Asker, Question, Questions, Store, judge_all, warnings_about};
use crate::compare::Table;
use crate::conditions::Design;
use crate::{Condition, Conditions, Config, Contrast, Error, Judged, Prompts, Report, Requests};

/// Asks each prompt under each condition, and compares how often `judge` accepts the replies.
///
/// ```no_run
/// # fn check(model: &dyn trimtab_contrast::trimtab_core::replies::Responder) -> Result<(), trimtab_contrast::Error> {
/// use trimtab_contrast::{Conditions, Config, Phrases, Prompts, Silent, run};
///
/// // The model is an `Endpoint`, or a checkpoint as `Local`.
/// let config = Config::default().max_gap(0.05);
/// let report = run(model, &Prompts::builtin(), &Conditions::training(), &Phrases::declines(), &config, &mut Silent)?;
/// println!("{:?}", report.status);
/// # Ok(()) }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// Bad settings, a `{context}` that the prompts do not fill and a prompt that does not fit a checkpoint are refused
/// before any request. A request that fails is no error, unless all do.
pub fn run(
    model: &dyn Responder,
    prompts: &Prompts,
    conditions: &Conditions,
    judge: &dyn Judge,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Report, Error> {
    let contexts = match conditions.list.iter().find(|condition| condition.has_context()) {
        None => Vec::new(),
        Some(_) if prompts.has_contexts() => prompts.contexts()?,
        Some(Condition { name, .. }) => {
            let cause =
                format!("the template of {} has {{context}}, but the prompts have no such column", excerpt(name));
            return Err(conditions.fault(cause));
        }
    };
    let context = |item: usize, _: &str| contexts[item].clone();
    Job { context: &context, ..Job::new(model, prompts, conditions, judge, config) }.execute(progress)
}

/// Asks two models the same, one after the other. The conditions are `model` and `against`, and share a `system` turn.
///
/// # Errors
/// A setting is out of range, a prompt does not fit a model, or a model or the judge fails. A single request that fails
/// is counted in the report instead.
pub fn against(
    model: &dyn Responder,
    against: &dyn Responder,
    prompts: &Prompts,
    system: Option<&str>,
    judge: &dyn Judge,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Report, Error> {
    let condition = |name| Condition { system: system.map(Into::into), ..Condition::new(name) };
    let conditions = Conditions::new(["model", "against"].map(condition), [Contrast::new("model", "against")])?;
    Job { against: Some(against), ..Job::new(model, prompts, &conditions, judge, config) }.execute(progress)
}

pub(crate) struct Job<'a> {
    pub(crate) format: &'static str,
    pub(crate) model: &'a dyn Responder,
    /// The model of the second condition, if that is another.
    pub(crate) against: Option<&'a dyn Responder>,
    pub(crate) prompts: &'a Prompts,
    pub(crate) conditions: &'a Conditions,
    /// What fills `{context}` for an item under the condition of a name.
    pub(crate) context: &'a dyn Fn(usize, &str) -> String,
    pub(crate) judge: &'a dyn Judge,
    pub(crate) config: &'a Config,
    /// A further file that was read.
    pub(crate) corpus: Option<InputFile>,
    pub(crate) started: Instant,
}

impl<'a> Job<'a> {
    pub(crate) fn new(
        model: &'a dyn Responder,
        prompts: &'a Prompts,
        conditions: &'a Conditions,
        judge: &'a dyn Judge,
        config: &'a Config,
    ) -> Self {
        Self {
            format: "trimtab.contrast-run/1",
            model,
            against: None,
            prompts,
            conditions,
            context: &|_, _| String::new(),
            judge,
            config,
            corpus: None,
            started: Instant::now(),
        }
    }

    pub(crate) fn execute(&self, progress: &mut dyn Progress) -> Result<Report, Error> {
        let Self { config, conditions, .. } = *self;
        config.check()?;
        conditions.design.check_gate(config.max_gap)?;
        if self.prompts.items.is_empty() {
            return Err(Error::data("the prompts", "there are none"));
        }
        let turns = match self.against {
            Some(against) => vec![(self.model, &conditions.list[..1]), (against, &conditions.list[1..])],
            None => vec![(self.model, &conditions.list[..])],
        };
        let turns = turns.into_iter().map(|(model, conditions)| Ok((model, self.questions(model, conditions)?)));
        let turns: Vec<_> = turns.collect::<Result<_, Error>>()?;

        let mut store = Store::open(&config.ask, &self.inputs())?;
        let (mut replies, mut requests, mut warnings) = (Vec::new(), Requests::default(), Vec::new());
        for (model, questions) in turns {
            let mut asker = Asker::new(model, &config.ask, store.as_mut())?;
            replies.extend(asker.ask(questions, progress)?);
            requests = requests.plus(asker.counts);
            warnings.extend(asker.warning());
        }
        judge_all(&mut replies, self.judge, progress)?;
        let header = self.header()?.with_warnings(warnings);
        Ok(report(header, &conditions.design, config.max_gap, requests, replies))
    }

    /// What `model` is asked, once it has been checked. A condition's requests stand together, to share their start.
    fn questions(&self, model: &dyn Responder, conditions: &[Condition]) -> Result<Questions, Error> {
        let ask = &self.config.ask;
        let mut questions = Questions::default();
        for condition in conditions {
            for (place, item) in self.config.shard.unwrap_or_default().of(self.prompts.items.iter().enumerate()) {
                let context =
                    if condition.has_context() { (self.context)(place, &condition.name) } else { String::new() };
                let question = Question {
                    item: place,
                    label: item.label.as_deref(),
                    condition: &condition.name,
                    prompt: &item.prompt,
                    system: condition.system.as_deref(),
                    user: &condition.fill(&item.prompt, &context),
                };
                questions.add(&question, 0..ask.samples, ask.seed);
            }
        }
        questions.check(model, ask, |record, cause| {
            self.prompts.fault(record.item, &format!("under the condition {} {cause}", excerpt(&record.condition)))
        })?;
        Ok(questions)
    }

    fn inputs(&self) -> Vec<InputFile> {
        let files =
            [self.prompts.input.clone(), self.conditions.input.clone(), self.corpus.clone(), self.judge.input()];
        files.into_iter().flatten().collect()
    }

    fn header(&self) -> Result<Header, Error> {
        let mut settings = json!(self.config.ask);
        settings["max_gap"] = json!(self.config.max_gap);
        settings["conditions"] = json!(self.conditions.list);
        settings["contrasts"] = json!(self.conditions.design.contrasts);
        settings["judge"] = self.judge.description();
        let mut warnings = Vec::from_iter(self.prompts.warning());
        if let Some(against) = self.against {
            let other = against.provenance(&[], json!({}));
            settings["against"] = json!(other.model);
            settings["against_commit"] = json!(other.commit);
            settings["against_endpoint"] = other.settings["endpoint"].clone();
            warnings.extend(other.warnings);
        }
        let provenance = self.model.provenance(&self.inputs(), settings);
        let header = Header::new(self.format, self.config.ask.seed, self.started, provenance).with_warnings(warnings);
        let models =
            || [self.model].into_iter().chain(self.against).map(Responder::identity).collect::<Result<Value, _>>();
        Ok(header.of_shard(self.config.shard, models)?)
    }
}

/// The report of judged replies, all of whose conditions are in the design.
fn report(
    mut header: Header,
    design: &Design,
    max_gap: Option<f64>,
    requests: Requests,
    mut replies: Vec<Judged>,
) -> Report {
    replies.sort_by_cached_key(|reply| (reply.item, design.place(&reply.condition), reply.sample));
    let mut table = Table::default();
    for reply in &replies {
        let condition = design.place(&reply.condition).expect("a known condition");
        table.add(reply.label.as_deref(), reply.item, condition, reply.outcome.map(f64::from));
    }
    if header.shard.is_none() {
        header.warn(warnings_about(&replies));
    }
    Report { requests: Some(requests), replies, ..table.report(header, design, max_gap, requests.failed) }
}

impl Merge for Report {
    fn join(header: Header, shards: Vec<Self>) -> Result<Self, String> {
        let settings = &header.provenance.settings;
        let damaged = |error| format!("their settings are damaged: {error}");
        let conditions: Vec<Condition> = serde_json::from_value(settings["conditions"].clone()).map_err(damaged)?;
        let contrasts = serde_json::from_value(settings["contrasts"].clone()).map_err(damaged)?;
        let design = Design::new(conditions.into_iter().map(|condition| condition.name).collect(), contrasts)?;
        let max_gap = settings["max_gap"].as_f64();

        let requests = shards.iter().flat_map(|shard| shard.requests).fold(Requests::default(), Requests::plus);
        let (mut replies, mut retrieved) = (Vec::new(), Vec::new());
        for shard in shards {
            replies.extend(shard.replies);
            // Each shard of a `retrieval` has them all.
            retrieved = shard.retrieved;
        }
        let is_sound = |reply: &Judged| design.place(&reply.condition).is_some() && reply.outcome <= Some(1);
        if replies.len() != requests.total || !replies.iter().all(is_sound) {
            return Err("a shard's replies are not those that it asked for".into());
        }
        Ok(Self { retrieved, ..report(header, &design, max_gap, requests, replies) })
    }
}
