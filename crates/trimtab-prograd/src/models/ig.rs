//! Integrated Gradients of a decoder's next-token logit, summed over the embedding axis.
//!
//! That is Captum's `IntegratedGradients` on `inputs_embeds`, with `gausslegendre` nodes.

use std::time::Instant;

use burn::tensor::Device;
use ndarray::{Array1, Array2, s};
use serde_json::json;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::host::Matrix;
use trimtab_core::output::Destination;
use trimtab_core::progress::{Progress, Step};
use trimtab_models::{Batch, CausalLm, Pass, Tokenizer};

use super::Job;
use super::path::{Path, gauss_legendre};
use super::sentences::{Sentence, Sentences};
use crate::maps::{Head, NewRows, Task, dot, stacked};
use crate::verify::{Observed, audit_maps};
use crate::{Error, Map, MapConfig, Report, Status};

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

fn final_states(model: &CausalLm, ids: &[u32]) -> Result<Matrix, Error> {
    Ok(Matrix::new(&model.body().forward(&Batch::new(&[ids])?, Pass::new())?))
}

impl Work<'_> {
    fn load(&self, checkpoint: &Checkpoint, device: &Device, progress: &mut dyn Progress) -> Result<CausalLm, Error> {
        let model = CausalLm::from_checkpoint(checkpoint, device, progress)?;
        for sentence in &self.sentences {
            for ids in [&sentence.ids[..], &[sentence.answer]] {
                if let Err(trimtab_models::Error::Text { fault, .. }) = model.body().check(0, ids) {
                    return Err(self.data.fault(sentence.line, format!("the line {fault}")));
                }
            }
        }
        Ok(model)
    }

    /// Gives each line without a target the teacher's attributions.
    fn teach(&mut self, teacher: &Checkpoint, device: &Device, progress: &mut dyn Progress) -> Result<(), Error> {
        let differs =
            |line| self.data.fault(line, format!("the teacher `{}` has other token ids for this line", teacher.name()));
        let theirs = self.data.encode(&Tokenizer::from_checkpoint(teacher)?);
        let theirs = theirs
            .map_err(|error| Error::data(format!("the teacher `{}` has other token ids", teacher.name()), error))?;
        if let Some((ours, _)) = self.sentences.iter().zip(theirs).find(|(ours, theirs)| *ours != theirs) {
            return Err(differs(ours.line));
        }
        let (model, lines) = (self.load(teacher, device, progress)?, self.sentences.len());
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
        let (mut last, mut keep) = (Vec::new(), Array2::zeros((0, model.body().width())));
        let mut add =
            |states: ndarray::ArrayView2<f32>| keep.append(ndarray::Axis(0), states).expect("states of one width");
        for sentence in &self.sentences {
            let (states, length) = (final_states(model, &sentence.ids)?, sentence.ids.len());
            last.push(states.view().row(length - 1).to_owned());
            // A prediction has to move the logit at the last position.
            add(states.view().slice(s![..length - usize::from(self.config.predict), ..]));
        }
        let texts = self.data.keep.as_ref().map_or_else(|| KEEP.lines().collect(), |file| file.texts());
        for (index, text) in texts.iter().enumerate().filter(|_| self.config.max_drift.is_some()) {
            for ids in model.tokenizer().encode_bare(text)?.chunks(model.body().context().min(1024)) {
                progress.update(Step::new("Reading the text to keep", index, texts.len()))?;
                add(final_states(model, ids)?.view());
            }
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
        let (last, keep) = self.states(model, progress)?;
        let head = Matrix::new(&model.head());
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
        let ((last, keep), head) = (self.states(model, progress)?, Matrix::new(&model.head()));
        let (mut replayed, mut unsettled) = (Vec::new(), Vec::new());
        let lines = self.sentences.len();
        for place in 0..task.maps.len() {
            let (nodes, index) = (&self.rules[place / lines], place % lines);
            let sentence = &self.sentences[index];
            let tick = &mut ticker(progress, "Verifying", place, task.maps.len());
            // Another program rounds the nodes otherwise, and a steep integrand magnifies that.
            let nodes: Vec<_> = nodes.iter().map(|&(node, weight)| (node * (1.0 + NUDGE), weight)).collect();
            let all = Path::new(model, &sentence.ids, &nodes)?.attributions(sentence.answer, tick)?;
            let (sum, baseline): (f64, _) = (all.iter().sum(), final_states(model, &vec![0; all.len()])?);
            if !sum.is_finite() {
                return Err(self.data.fault(sentence.line, "the edited model's attributions are not finite"));
            }
            let logit = |state| dot(head.view().row(sentence.answer as usize), state);
            let rise = logit(last[index].view()) - logit(baseline.view().row(all.len() - 1));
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
}

/// Edits the head of the decoder in `source`, so that each text's Integrated Gradients have their target's shape.
/// The folder at `destination` is kept only if the written model passes. Only one model is in memory at a time.
///
/// The promise is for the baseline of token 0. If `config.steps` is set, it is for that number of nodes alone.
pub fn ig(
    source: &Checkpoint,
    device: &Device,
    data: &Sentences,
    config: &MapConfig,
    destination: &Destination,
    progress: &mut dyn Progress,
) -> Result<Report, Error> {
    let started = Instant::now();
    config.check()?;
    data.tasks.check()?;
    let inputs: Vec<_> = [&data.input]
        .into_iter()
        .chain(data.keep.as_ref().map(|file| &file.input))
        .cloned()
        .chain(data.tasks.inputs())
        .collect();
    [source].into_iter().chain(&data.teacher).try_for_each(|model| destination.check(model.path(), &inputs))?;
    CausalLm::require_memory_untied(source, device, 0)?;

    let mut work = Work {
        data,
        sentences: data.encode(&Tokenizer::from_checkpoint(source)?)?,
        rules: vec![gauss_legendre(config.steps.unwrap_or(LADDER[0]))?],
        config,
    };
    if let Some(teacher) =
        data.teacher.as_ref().filter(|_| work.sentences.iter().any(|sentence| sentence.target.is_none()))
    {
        work.teach(teacher, device, progress)?;
    }
    let model = work.load(source, device, progress)?;
    let baseline = data.tasks.baseline(&model, progress)?;
    let task = work.task(&model, progress)?;
    drop(model);

    let mut settings = json!(config);
    settings["teacher"] =
        json!(data.teacher.as_ref().map(|teacher| json!({ "model": teacher.name(), "commit": teacher.commit() })));
    let patch = |rows: NewRows| {
        Ok(CausalLm::head_patch(source, move |head| rows.set_weights(head))?.config("dtype", "float32"))
    };
    Job {
        task,
        lines: work.sentences.len(),
        destination,
        started,
        provenance: source.provenance(&inputs, &settings),
        warnings: data.warnings(),
    }
    .finish(progress, patch, |task, written, progress| {
        let model = CausalLm::from_checkpoint(written, device, progress)?;
        let mut report = work.audit(task, &model, progress)?;
        if report.status == Status::Verified {
            report.side_effects = baseline.compare(&model, progress)?;
            if !data.tasks.allows(&report.side_effects.tasks) {
                report.status = Status::Guard;
            }
        }
        Ok(report)
    })
}
