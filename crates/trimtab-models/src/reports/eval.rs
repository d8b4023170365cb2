use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;
use trimtab_core::shard::Merge;

use crate::{CausalLm, Error, LoadOptions, TaskResult, Tasks};

/// A model on multiple-choice tasks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EvalReport {
    /// The format is `trimtab.eval/1`.
    #[serde(flatten)]
    pub header: Header,
    /// Whether no task lost more than `max_drop`. A shard always passes.
    pub passed: bool,
    /// Each task.
    pub tasks: Vec<TaskResult>,
}

trimtab_core::impl_report!(EvalReport, goal_met: |report| report.passed);

impl Merge for EvalReport {
    fn join(header: Header, shards: Vec<Self>) -> Result<Self, String> {
        let count = shards[0].tasks.len();
        let mut shards: Vec<_> = shards.into_iter().map(|shard| shard.tasks.into_iter()).collect();
        let mut next_task = || {
            let parts: Option<_> = shards.iter_mut().map(Iterator::next).collect();
            TaskResult::join(parts.ok_or("a shard lacks a task")?)
        };
        let tasks: Vec<_> = (0..count).map(|_| next_task()).collect::<Result<_, _>>()?;
        let limit = Tasks { max_drop: header.provenance.settings["max_drop"].as_f64(), ..Tasks::default() };
        Ok(Self { header, passed: limit.allows(&tasks), tasks })
    }
}

/// Measures a decoder's accuracy, and how that differs from another's. Only one model is in memory at a time.
///
/// # Errors
/// A question does not fit a model, or a model cannot be loaded or run.
pub fn eval(
    model: &Checkpoint,
    against: Option<&Checkpoint>,
    tasks: &Tasks,
    options: impl Into<LoadOptions>,
    progress: &mut dyn Progress,
) -> Result<EvalReport, Error> {
    let started = Instant::now();
    tasks.check()?;
    if let Some(points) = tasks.max_drop.filter(|_| against.is_none()) {
        return Err(Error::setting("max_drop", "given with a model to compare against", points));
    }
    let options = options.into();
    let mut score = |checkpoint| tasks.score(&CausalLm::from_checkpoint(checkpoint, &options, progress)?, progress);
    let mut results = score(model)?;
    for (result, other) in results.iter_mut().zip(against.map(score).transpose()?.unwrap_or_default()) {
        result.compare_with(&other);
    }
    let settings = json!({
        "chat": tasks.chat,
        "max_drop": tasks.max_drop,
        "against": against.map(Checkpoint::name),
        "against_commit": against.and_then(Checkpoint::commit),
    });
    let provenance = model
        .clone()
        .with_precision(options.operands(&crate::Outline::of(model)?)?)
        .provenance(&tasks.inputs(), &settings);
    let header = Header::new("trimtab.eval/1", 0, started, provenance);
    let header = header.with_warnings(against.into_iter().flat_map(Checkpoint::warnings));
    let fingerprints = || [model].into_iter().chain(against).map(Checkpoint::fingerprint).collect();
    let header = header.of_shard(tasks.shard, fingerprints)?;
    Ok(EvalReport { header, passed: tasks.shard.is_some() || tasks.allows(&results), tasks: results })
}
