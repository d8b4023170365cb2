//! Grad-CAM of a ResNet's last stage, with no ReLU on the map.
//!
//! Only average pooling and the classifier follow that stage, so the map is its activations times the class's row.
//! That is Captum's `LayerGradCam(net, net.layer4)`, up to a constant factor.

use std::path::{Path, PathBuf};
use std::time::Instant;

use burn::tensor::{Device, Tensor};
use ndarray::{Array1, Array2, Axis};
use serde::Deserialize;
use serde_json::Value;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::data::read_records;
use trimtab_core::host::Matrix;
use trimtab_core::output::Destination;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::InputFile;
use trimtab_models::{Picture, ResNet};

use super::{Job, unknown_key};
use crate::constraints::Index;
use crate::maps::{Head, NewRows, Task, stacked, target_fault};
use crate::verify::{Observed, audit_maps};
use crate::{Error, Layer, Map, MapConfig, Report};

#[derive(Debug, Clone, Deserialize)]
struct Line {
    image: PathBuf,
    class: Index,
    like: Option<PathBuf>,
    target: Option<Vec<Vec<f64>>>,
    #[serde(flatten)]
    rest: serde_json::Map<String, Value>,
}

/// Images, each with a class and the Grad-CAM map that it should get.
#[derive(Debug, Clone)]
pub struct Images {
    lines: Vec<(usize, Line)>,
    folder: PathBuf,
    input: InputFile,
}

impl Images {
    /// Reads JSON Lines of `image`, `class`, and either `like`, an image whose original map is the target, or
    /// `target`, its rows. Paths are relative to the file.
    ///
    /// # Errors
    /// The file cannot be read or is not of that form; the error names it, and any line.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (lines, input) = read_records(path.as_ref())?;
        let images = Self { lines, folder: path.as_ref().parent().unwrap_or(Path::new("")).into(), input };
        for (number, Line { image, like, target, .. }) in &images.lines {
            let absent =
                [image].into_iter().chain(like).map(|name| images.folder.join(name)).find(|path| !path.is_file());
            let cause = match (like, target) {
                (Some(_), Some(_)) | (None, None) => Some("give either `like` or `target`".into()),
                _ => absent.map(|path| format!("cannot read the image {}: there is no such file", path.display())),
            };
            if let Some(cause) = cause.or_else(|| target_fault(&target.as_ref()?.concat())) {
                return Err(images.fault(*number, cause));
            }
        }
        Ok(images)
    }

    fn fault(&self, line: usize, cause: impl ToString) -> Error {
        Error::data(format!("{}:{line}", self.input.name), cause)
    }

    fn picture(&self, model: &ResNet, line: usize, name: &Path) -> Result<Picture, Error> {
        model.read_image(&self.folder.join(name)).map_err(|error| self.fault(line, error))
    }
}

/// The last stage's output as `[positions, channels]`, and the classifier's input.
fn flattened(features: Tensor<4>) -> (Array2<f32>, Array1<f32>) {
    let [_, channels, height, width] = features.dims();
    let features =
        Matrix::new(&features.reshape([channels, height * width])).view().t().as_standard_layout().into_owned();
    let pooled = features.mean_axis(Axis(0)).expect("a position");
    (features, pooled)
}

fn head(model: &ResNet) -> Layer {
    let (weight, bias) = model.head();
    Layer::new(Matrix::new(&weight).view().to_owned(), Some(Matrix::new(&bias.unsqueeze()).view().row(0).to_owned()))
}

/// Each line's map under the original model. `seen` hears of every image.
fn collect(
    model: &ResNet,
    head: &Layer,
    data: &Images,
    mut seen: impl FnMut(&Picture),
    progress: &mut dyn Progress,
) -> Result<Vec<Map>, Error> {
    let mut maps = Vec::new();
    for (number, line) in &data.lines {
        progress.update(Step::new("Reading images", maps.len(), data.lines.len()))?;
        let (class, classes) = (line.class.0, head.weight.nrows());
        if class >= classes {
            return Err(data
                .fault(*number, format!("`class` {class} is out of range; the model has {classes}, counted from 0")));
        }
        let mut map_of = |name: &Path| {
            let picture = data.picture(model, *number, name)?;
            seen(&picture);
            let features = model.features(picture.pixels);
            let (columns, (features, hidden)) = (features.dims()[3], flattened(features));
            let top = Some(Head::of(head).top(hidden.view()));
            Ok::<_, Error>(Map { line: *number, columns, top, ..Map::new(class, features, hidden, Vec::new()) })
        };
        let mut map = map_of(&line.image)?;
        if let Some(name) = &line.like {
            map.target = map_of(name)?.under(head.weight.row(class));
        }
        if let Some(rows) = &line.target {
            let (height, width) = (map.features.nrows() / map.columns, map.columns);
            if rows.len() != height || rows.iter().any(|row| row.len() != width) {
                return Err(data.fault(
                    *number,
                    format!("`target` must be {height} rows of {width} numbers, the size of the model's map"),
                ));
            }
            map.target = rows.concat();
        }
        maps.push(map);
    }
    Ok(maps)
}

/// Checks the written model, with each map also taken as Grad-CAM defines it, from a backward pass.
fn audit(task: &Task, model: &ResNet, data: &Images, progress: &mut dyn Progress) -> Result<Report, Error> {
    let (mut states, mut replayed) = (Vec::new(), Vec::new());
    for (number, line) in &data.lines {
        progress.update(Step::new("Verifying", states.len(), data.lines.len()))?;
        let features = model.features(data.picture(model, *number, &line.image)?.pixels);
        let tracked = features.clone().autodiff().require_grad();
        let gradient = tracked.grad(&model.logits(tracked.clone()).narrow(1, line.class.0, 1).sum().backward());
        let weights = flattened(gradient.expect("a logit depends on the features")).1;
        let (features, hidden) = flattened(features);
        let map = features.dot(&weights);
        if !map.iter().chain(&hidden).all(|value| value.is_finite()) {
            return Err(data.fault(*number, "the edited model's map is not finite"));
        }
        replayed.push(map.iter().copied().map(f64::from).collect());
        states.push(hidden);
    }
    let (head, hidden, keep) = (head(model), stacked(&states), Array2::zeros((0, 0)));
    Ok(audit_maps(
        task,
        &Observed { head: Head::of(&head), hidden: hidden.view(), keep: keep.view(), replayed: Some(&replayed) },
    ))
}

/// Edits the classifier of the ResNet in `source`, so that each image's Grad-CAM map has its target's shape. The
/// folder at `destination` is kept only if the written model passes.
///
/// An edited class's logit moves on every image, and `config.max_drift` plays no part. Each listed image keeps its
/// top class, unless `config.predict` or `config.free_predictions` is set.
///
/// # Errors
/// A setting or an input is refused, the model cannot be run, or the destination cannot be written. A missed goal is no
/// error, but a status in the report.
pub fn gradcam(
    source: &Checkpoint,
    device: &Device,
    data: &Images,
    config: &MapConfig,
    destination: &Destination,
    progress: &mut dyn Progress,
) -> Result<Report, Error> {
    let started = Instant::now();
    config.check()?;
    destination.check(source.path(), std::slice::from_ref(&data.input))?;
    let model = ResNet::from_checkpoint(source, device, progress)?;
    let head = head(&model);
    let mut inputs = vec![data.input.clone()];
    let seen = |picture: &Picture| {
        if !inputs.contains(&picture.input) {
            inputs.push(picture.input.clone());
        }
    };
    let maps = collect(&model, &head, data, seen, progress)?;
    destination.check(source.path(), &inputs)?;
    let task = Task::new(Head::of(&head), maps, Array2::zeros((0, 0)), config, &data.input.name)?;
    let source = model.checkpoint().clone();
    drop((model, head));

    let warnings: Vec<_> = unknown_key(&data.input.name, data.lines.iter().map(|(number, line)| (*number, &line.rest)))
        .into_iter()
        .collect();
    let settings = serde_json::json!({
        "epsilon": config.epsilon,
        "objective": config.objective,
        "max_change": config.max_change,
        "predict": config.predict,
        "free_predictions": config.free_predictions,
    });
    let patch = |rows: NewRows| {
        let biases = rows.clone();
        Ok(ResNet::head_patch(&source, move |weight| rows.set_weights(weight), move |bias| biases.set_biases(bias)))
    };
    Job { task, lines: data.lines.len(), started, provenance: source.provenance(&inputs, &settings), warnings }.finish(
        destination,
        progress,
        patch,
        |task, written, progress| audit(task, &ResNet::from_checkpoint(written, device, progress)?, data, progress),
    )
}
