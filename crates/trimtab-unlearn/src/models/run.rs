//! Load, train, write, reload, audit.

use std::time::Instant;

use trimtab_core::checkpoint::{Checkpoint, Dtype};
use trimtab_core::output::Destination;
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;
use trimtab_models::{CausalLm, LoadOptions, Outline, Placement, SideEffects};

use super::audit::relearn;
use super::fit::{descend, prepare};
use super::measure::measure_all;
use super::{Audit, Fitted, Report, TextConfig, Texts, load_options};
use crate::{Error, Status};

pub(super) const FORMAT: &str = "trimtab.unlearn/1";

/// Makes `source` stop reciting the forget texts. The result goes to `destination` only if, as written and reloaded,
/// it meets the goal and the guard.
///
/// ```no_run
/// use trimtab_unlearn::trimtab_core::{device, output::Destination};
/// use trimtab_unlearn::{Silent, TextConfig, Texts, run, trimtab_models};
///
/// let source = trimtab_models::open("openai-community/gpt2", &mut Silent)?;
/// let texts = Texts::new(["A passage that it recites ..."])?;
/// let out = Destination::new("forgot");
/// let report = run(&source, &device::cpu(), &texts, &TextConfig::default(), &out, &mut Silent)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// [`Error::NothingToForget`] if the source neither recites a forget text nor holds a probe. A missed goal is no error.
pub fn run(
    source: &Checkpoint,
    options: impl Into<LoadOptions>,
    texts: &Texts,
    config: &TextConfig,
    destination: &Destination,
    progress: &mut dyn Progress,
) -> Result<Report, Error> {
    let (started, train) = (Instant::now(), config.train.as_deref());
    config.check()?;
    texts.check()?;
    destination.check(source.folder(), &texts.inputs())?;

    let options = options.into();
    let original =
        CausalLm::from_checkpoint(source, load_options(options.clone(), &Outline::of(source)?, train), progress)?;
    let source = original.checkpoint().clone();
    let (texts, before) = prepare(&original, texts, config, progress)?;
    let texts = &texts;
    let baseline = texts.tasks.baseline(&original, progress)?;
    let Fitted { mut model, status: stopped, max_steps, history } = descend(&original, texts, config, progress)?;
    drop(original);

    let mut staged = None;
    if stopped == Status::Unlearned {
        let patch = model.patch()?.dtype(config.dtype);
        drop(model);
        let written = patch.stage(destination, progress)?;
        drop(patch);
        model = CausalLm::from_checkpoint(&written.checkpoint()?, options.placement(Placement::Resident), progress)?;
        staged = Some(written);
    }
    let after = measure_all(&model, texts, progress)?;
    let mut status = config.settle(stopped, &before, &after);
    let mut side_effects = SideEffects::default();
    if status == Status::Unlearned {
        side_effects = baseline.compare(&model, progress)?;
        if !texts.tasks.allows(&side_effects.tasks) {
            status = Status::Guard;
        }
    }
    let relearn =
        relearn(model, texts, if status == Status::Unlearned { config.relearn_steps } else { 0 }, train, progress)?;
    let audit = Audit::new(texts, Some(before), after, relearn);
    let provenance = source.provenance(&texts.inputs(), config);
    let report = Report {
        header: Header::new(FORMAT, config.seed, started, provenance).with_warnings(audit.warnings()),
        status,
        method: config.method,
        steps: history.len() - 1,
        max_steps,
        lost_to_rounding: stopped == Status::Unlearned
            && matches!(status, Status::Missed | Status::Leaks)
            && config.dtype == Dtype::Keep,
        audit,
        side_effects,
        history,
    };
    if let Some(staged) = staged.filter(|_| status == Status::Unlearned) {
        staged.commit(&report)?;
    }
    Ok(report)
}
