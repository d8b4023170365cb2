//! Integrated Gradients of a decoder's next-token logit, summed over the embedding axis.
//!
//! That is Captum's `IntegratedGradients` on `inputs_embeds`, with `gausslegendre` nodes.

use std::time::Instant;

use ndarray::{Array1, Array2, s};
use serde_json::json;
use trimtab_core::Float;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::host::Matrix;
use trimtab_core::output::Destination;
use trimtab_core::progress::{Progress, Silent, Step};
use trimtab_models::{
    Baseline, CausalLm, Job as Passes, LoadOptions, Outline, Placement, Precision, Sequence, Tokenizer,
};

use super::Job;
use super::path::{Path, gauss_legendre};
use super::sentences::{Sentence, Sentences};
use crate::maps::{Head, NewRows, Task, dot, stacked};
use crate::verify::{Observed, audit_maps};
use crate::{Error, Fit, Map, MapConfig, Report, Status};

/// Model-written prose of several kinds.
const KEEP: &str = include_str!("../../data/keep.txt");
/// Attributions that miss the logit's change by more than this share have not converged.
const CONVERGED: f64 = 0.05;
/// How far the check moves each node: two steps of f32.
const NUDGE: f64 = 2.0 * f32::EPSILON as f64;
/// The nodes that are tried without a setting. The first is Captum's default, and the last only checks the one before.
const LADDER: [usize; 5] = [50, 100, 200, 400, 800];

struct Work<'a> {
    data: &'a Sentences,
    sentences: Vec<Sentence>,
    /// The nodes and weights of each integral that a map must hold for, from the coarsest.
    rules: Vec<Vec<(f64, f64)>>,
    config: &'a MapConfig,
}

/// Reports progress within line `index` of `lines`.
fn ticker<'a>(
    progress: &'a mut dyn Progress,
    stage: &'a str,
    index: usize,
    lines: usize,
) -> impl FnMut(f64) -> Result<(), Error> + 'a {
    move |share| Ok(progress.update(Step::new(stage, 1000 * index + (1000.0 * share) as usize, 1000 * lines))?)
}

/// What the head multiplies at each position of each sequence.
fn final_states(
    model: &CausalLm,
    sequences: &[&[u32]],
    progress: &mut dyn Progress,
) -> Result<Vec<Array2<f32>>, Error> {
    let (mut all, job) = (Vec::new(), Passes::new("Reading the texts", sequences.len()));
    model.body().run(
        sequences.iter().enumerate().map(|(index, &ids)| Sequence::new(index, ids)),
        job,
        progress,
        |states| {
            let hidden = Matrix::new(&model.head().inputs(states.in_order()));
            all.extend(states.items.into_iter().map(|item| hidden.view().slice(s![item.places, ..]).to_owned()));
            Ok::<_, Error>(())
        },
    )?;
    Ok(all)
}

/// The verifier checks every class of the head exactly, so it takes the whole matrix.
fn head_values(model: &CausalLm) -> Result<Matrix, Error> {
    Ok(model.head().weight().values()?)
}

/// `options` for [`ig`]: the model is resident, with the memory set aside for gradients and for its copy in f32.
/// [`Outline::require_memory`] says beforehand whether they can be met.
///
/// # Errors
/// The certificate is for products in f32, so no other precision will do. Mixtures and soft caps are refused.
pub fn load_options(options: LoadOptions, model: &Outline) -> Result<LoadOptions, Error> {
    require_smooth(model)?;
    let options = if options.precision == Precision::Auto { options.precision(Precision::F32) } else { options };
    require_f32(options.operands(model)?)?;
    let heads = 2 * 4 * (model.vocabulary * model.width) as u64;
    let reserve = options.reserve + model.gradient_bytes() + model.widening_bytes() + heads;
    Ok(options.placement(Placement::Resident).reserve(reserve))
}

fn require_smooth(model: &Outline) -> Result<(), Error> {
    let cause = match model {
        Outline { is_mixture: true, .. } => {
            "this is a mixture of experts, whose routing jumps along the path of the integral"
        }
        Outline { has_soft_caps: true, .. } => {
            "this model has soft caps, and attributions through those are not supported"
        }
        _ => return Ok(()),
    };
    Err(Error::data(&model.name, cause))
}

fn require_f32(operands: Float) -> Result<(), Error> {
    match operands {
        Float::F32 => Ok(()),
        _ => Err(Error::setting("precision", "auto or f32, which the certificate is for", operands)),
    }
}

impl<'a> Work<'a> {
    /// Encodes the lines, and asks the teacher for the targets that they lack.
    fn new(
        data: &'a Sentences,
        tokenizer: &Tokenizer,
        config: &'a MapConfig,
        options: &LoadOptions,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let rules = vec![gauss_legendre(config.steps.unwrap_or(LADDER[0]))?];
        let mut work = Work { data, sentences: data.encode(tokenizer)?, rules, config };
        if let Some(teacher) =
            data.teacher.as_ref().filter(|_| work.sentences.iter().any(|sentence| sentence.target.is_none()))
        {
            work.teach(teacher, options, progress)?;
        }
        Ok(work)
    }

    fn check_fits(&self, model: &CausalLm) -> Result<(), Error> {
        for sentence in &self.sentences {
            for ids in [&sentence.ids[..], &[sentence.answer]] {
                if let Err(trimtab_models::Error::Text { fault, .. }) = model.body().check(0, ids) {
                    return Err(self.data.fault(sentence.line, format!("the line {fault}")));
                }
            }
        }
        Ok(())
    }

    /// Gives each line without a target the teacher's attributions.
    fn teach(&mut self, teacher: &Checkpoint, options: &LoadOptions, progress: &mut dyn Progress) -> Result<(), Error> {
        let differs =
            |line| self.data.fault(line, format!("the teacher `{}` has other token ids for this line", teacher.name()));
        let theirs = self.data.encode(&Tokenizer::from_checkpoint(teacher)?);
        let theirs = theirs
            .map_err(|error| Error::data(format!("the teacher `{}` has other token ids", teacher.name()), error))?;
        if let Some((ours, _)) = self.sentences.iter().zip(theirs).find(|(ours, theirs)| *ours != theirs) {
            return Err(differs(ours.line));
        }
        let options = options.clone().placement(Placement::Resident).reserve(Outline::of(teacher)?.gradient_bytes());
        let (model, lines) = (CausalLm::from_checkpoint(teacher, options, progress)?, self.sentences.len());
        self.check_fits(&model)?;
        for (index, sentence) in self.sentences.iter_mut().enumerate().filter(|(_, sentence)| sentence.target.is_none())
        {
            let tick = &mut ticker(progress, "Asking the teacher", index, lines);
            let all = Path::new(&model, &sentence.ids, &self.rules[0])?.attributions(sentence.answer, tick)?;
            sentence.target = Some(all[sentence.text.clone()].into());
        }
        Ok(())
    }

    /// Each line's last final hidden state, and the states on which logits must not drift.
    fn states(&self, model: &CausalLm, progress: &mut dyn Progress) -> Result<(Vec<Array1<f32>>, Array2<f32>), Error> {
        let texts = self.data.keep.as_ref().map_or_else(|| KEEP.lines().collect(), |file| file.texts());
        let texts =
            texts.iter().filter(|_| self.config.max_drift.is_some()).map(|text| model.tokenizer().encode_bare(text));
        let texts = texts.collect::<Result<Vec<_>, _>>()?;
        let parts = texts.iter().flat_map(|ids| ids.chunks(model.body().context().min(1024)));
        let sequences: Vec<_> = self.sentences.iter().map(|sentence| &sentence.ids[..]).chain(parts).collect();
        let (mut last, mut keep) = (Vec::new(), Array2::zeros((0, model.body().width())));
        for (index, states) in final_states(model, &sequences, progress)?.into_iter().enumerate() {
            let is_line = index < self.sentences.len();
            last.extend(is_line.then(|| states.row(states.nrows() - 1).to_owned()));
            // A prediction has to move the logit at a line's last position.
            let kept = states.nrows() - usize::from(is_line && self.config.predict);
            keep.append(ndarray::Axis(0), states.slice(s![..kept, ..])).expect("states of one width");
        }
        if !keep.iter().chain(last.iter().flatten()).all(|value| value.is_finite()) {
            return Err(Error::data(model.checkpoint().name(), "the model's hidden states are not finite"));
        }
        Ok((last, keep))
    }

    /// Each line's map at some nodes. `last` has the lines' last hidden states.
    fn maps(
        &self,
        model: &CausalLm,
        nodes: &[(f64, f64)],
        last: &[Array1<f32>],
        progress: &mut dyn Progress,
    ) -> Result<Vec<Map>, Error> {
        let mut maps = Vec::new();
        for (index, (sentence, hidden)) in self.sentences.iter().zip(last).enumerate() {
            let tick = &mut ticker(progress, "Integrating", index, self.sentences.len());
            let features = Path::new(model, &sentence.ids, nodes)?.features(sentence.text.clone(), tick)?;
            if !features.iter().all(|value| value.is_finite()) {
                return Err(self.data.fault(sentence.line, "the model's features are not finite"));
            }
            let target = sentence.target.clone().unwrap_or_default();
            let map = Map::new(sentence.answer as usize, features, hidden.clone(), target);
            maps.push(Map { line: sentence.line, tokens: sentence.tokens.clone(), ..map });
        }
        Ok(maps)
    }

    /// Without a setting of the steps, this adds finer rules until the edit holds at one that it was not fitted to. An
    /// edit can lean on the error of its own nodes, so it is the edited map that must be stable.
    fn task(&mut self, model: &CausalLm, progress: &mut dyn Progress) -> Result<Task, Error> {
        self.check_fits(model)?;
        let (last, keep) = self.states(model, progress)?;
        let head = head_values(model)?;
        let (config, origin) = (self.config, &self.data.input.name);
        let task = |maps: &[Map]| {
            Task::new(Head { weight: head.view(), bias: None }, maps.into(), keep.clone(), config, origin)
        };
        let mut maps = self.maps(model, &self.rules[0], &last, progress)?;
        if config.steps.is_some() {
            return task(&maps);
        }
        for &steps in &LADDER[1..] {
            let (fitted, nodes) = (task(&maps)?.cautious(), gauss_legendre(steps)?);
            let finer = self.maps(model, &nodes, &last, progress)?;
            if fitted.carries_over(&finer, progress)? {
                return Ok(fitted);
            }
            maps.extend(finer);
            self.rules.push(nodes);
        }
        let cause = format!(
            "the edited maps are still not stable at {} steps, as this model's integral does not settle; for a promise \
             at one number of steps alone, give the setting `steps`, whose default in Captum is 50",
            LADDER[LADDER.len() - 1]
        );
        Err(Error::data(origin, cause))
    }

    /// Checks the written model, with each map also taken from ordinary backward passes.
    fn audit(&self, task: &Task, model: &CausalLm, progress: &mut dyn Progress) -> Result<Report, Error> {
        let ((last, keep), head) = (self.states(model, progress)?, head_values(model)?);
        let (mut replayed, mut unsettled) = (Vec::new(), Vec::new());
        let lines = self.sentences.len();
        for place in 0..task.maps.len() {
            let (nodes, index) = (&self.rules[place / lines], place % lines);
            let sentence = &self.sentences[index];
            let tick = &mut ticker(progress, "Verifying", place, task.maps.len());
            // Another program rounds the nodes otherwise, and a steep integrand magnifies that.
            let nodes: Vec<_> = nodes.iter().map(|&(node, weight)| (node * (1.0 + NUDGE), weight)).collect();
            let all = Path::new(model, &sentence.ids, &nodes)?.attributions(sentence.answer, tick)?;
            let (sum, baseline): (f64, _) =
                (all.iter().sum(), final_states(model, &[&vec![0; all.len()]], &mut Silent)?.remove(0));
            if !sum.is_finite() {
                return Err(self.data.fault(sentence.line, "the edited model's attributions are not finite"));
            }
            let logit = |state| dot(head.view().row(sentence.answer as usize), state);
            let rise = logit(last[index].view()) - logit(baseline.row(all.len() - 1));
            unsettled.extend(((sum - rise).abs() > CONVERGED * rise.abs()).then_some((sentence.line, sum, rise)));
            replayed.push(all[sentence.text.clone()].to_vec());
        }
        let (hidden, head) =
            (stacked(last.iter().cycle().take(task.maps.len())), Head { weight: head.view(), bias: None });
        let mut report =
            audit_maps(task, &Observed { head, hidden: hidden.view(), keep: keep.view(), replayed: Some(&replayed) });
        let steps = self.rules[self.rules.len() - 1].len();
        report.certificate.iter_mut().for_each(|certificate| certificate.steps = Some(steps));
        report.header.warnings.extend(unsettled.first().filter(|_| self.config.steps.is_some()).map(|(line, sum, rise)| {
            format!(
                "lines whose integral has not converged at {steps} steps, so that other steps give another map: {}; at {}:{line} \
                 the attributions sum to {sum:.3}, but the logit is {rise:.3} above the baseline's",
                unsettled.len(),
                self.data.input.name
            )
        }));
        Ok(report)
    }

    /// [`audit`](Self::audit), and what the edit costs.
    fn judge(
        &self,
        task: &Task,
        model: &CausalLm,
        baseline: &Baseline,
        progress: &mut dyn Progress,
    ) -> Result<Report, Error> {
        let mut report = self.audit(task, model, progress)?;
        if report.status == Status::Verified {
            report.side_effects = baseline.compare(model, progress)?;
            if !self.data.tasks.allows(&report.side_effects.tasks) {
                report.status = Status::Guard;
            }
        }
        Ok(report)
    }

    /// Measures the source, which can then be dropped.
    fn job(
        &mut self,
        model: &CausalLm,
        started: Instant,
        progress: &mut dyn Progress,
    ) -> Result<(Job, Baseline<'a>), Error> {
        let data = self.data;
        let baseline = data.tasks.baseline(model, progress)?;
        let task = self.task(model, progress)?;
        let mut settings = json!(self.config);
        settings["teacher"] =
            json!(data.teacher.as_ref().map(|teacher| json!({ "model": teacher.name(), "commit": teacher.commit() })));
        let provenance = model.checkpoint().provenance(&data.inputs(), &settings);
        let warnings = data.warnings().into_iter().chain(model.outline().own_head_warning()).collect();
        Ok((Job { task, lines: self.sentences.len(), started, provenance, warnings }, baseline))
    }
}

/// Edits the head of the decoder in `source`, so that each text's Integrated Gradients have their target's shape.
/// The folder at `destination` is kept only if the written model passes. Only one model is in memory at a time.
///
/// The promise is for the baseline of token 0. If `config.steps` is set, it is for that number of nodes alone.
///
/// # Errors
/// A setting or an input is refused, the model cannot be run, or the destination cannot be written. A missed goal is no
/// error, but a status in the report.
pub fn ig(
    source: &Checkpoint,
    options: impl Into<LoadOptions>,
    data: &Sentences,
    config: &MapConfig,
    destination: &Destination,
    progress: &mut dyn Progress,
) -> Result<Report, Error> {
    let started = Instant::now();
    config.check()?;
    data.tasks.check()?;
    [source].into_iter().chain(&data.teacher).try_for_each(|model| destination.check(model.path(), &data.inputs()))?;
    let (options, outline) = (options.into().placement(Placement::Resident), Outline::of(source)?);
    let for_source = load_options(options.clone(), &outline)?;
    outline.require_memory(&for_source)?;

    let mut work = Work::new(data, &Tokenizer::from_checkpoint(source)?, config, &options, progress)?;
    let (job, baseline) = work.job(&CausalLm::from_checkpoint(source, for_source, progress)?, started, progress)?;
    let patch = |rows: NewRows| {
        Ok(CausalLm::head_patch(source, move |head| rows.set_weights(head))?.config("dtype", "float32"))
    };
    job.finish(destination, progress, patch, |task, written, progress| {
        work.judge(task, &CausalLm::from_checkpoint(written, &options, progress)?, &baseline, progress)
    })
}

/// [`ig`] on a model in memory. The result shares its weights, and is checked as [`CausalLm::patch`] would write it.
///
/// # Errors
/// A setting or a map is refused, or the solver fails. Finding no edit is a status in the report.
pub fn fit_ig(
    model: &CausalLm,
    data: &Sentences,
    config: &MapConfig,
    progress: &mut dyn Progress,
) -> Result<Fit<CausalLm>, Error> {
    let started = Instant::now();
    config.check()?;
    data.tasks.check()?;
    require_smooth(model.outline())?;
    require_f32(model.checkpoint().precision().unwrap_or(Float::F32))?;
    let mut options = LoadOptions::from(&model.body().device());
    options.max_memory = model.body().max_memory();
    let mut work = Work::new(data, model.tokenizer(), config, &options, progress)?;
    let (job, baseline) = work.job(model, started, progress)?;
    let Fit { edited, report } = job.run(progress, |task, rows, progress| {
        let edited = model.with_head_change(rows.change_from(&task.original));
        Ok((work.judge(task, &edited, &baseline, progress)?, edited))
    })?;
    let record = json!({ "format": report.header.format, "status": report.status, "objective": report.objective });
    Ok(Fit { edited: edited.map(|model| model.noting(record)), report })
}
