use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::data::Column;
use trimtab_models::{Kind, ResNet};
use trimtab_prograd::{Images, MapConfig, Report, Sentences};

use super::summary::summary;
use super::{EXAMPLE, Editing, set_limit};
use crate::flags::ColumnFlags;
use crate::plot;
use crate::run::{Goal, Run};
use crate::tasks::TaskFlags;

#[derive(Debug, clap::Args)]
struct Shared {
    #[command(flatten)]
    editing: Editing,
    /// How far a map may be from its target, with both scaled from 0 to 1 [default: 0.01 for gradcam, 0.05 for ig]
    #[arg(long, value_name = "E")]
    epsilon: Option<f64>,
    /// Also make each line's class or answer the model's prediction
    #[arg(long)]
    predict: bool,
    /// Plot the maps before, as wanted, and after
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

impl Shared {
    /// Checks the settings, and declares the outputs.
    fn prepare(&self, defaults: MapConfig, model: &str, run: &mut Run) -> Result<MapConfig> {
        let mut config = defaults.predict(self.predict).seed(run.seed);
        config.epsilon = self.epsilon.unwrap_or(config.epsilon);
        self.editing.apply(&mut config.objective, &mut config.max_change);
        config.check()?;
        run.outputs.add_folder(&self.editing.out.out, model);
        run.outputs.add_plot(self.plot.as_deref());
        run.outputs.check()?;
        Ok(config)
    }

    fn conclude(&self, mut report: Report, run: &mut Run) -> Result<Goal> {
        let goal = run.finish(&mut report, |report| summary(report, Some(&self.editing.out.out)))?;
        run.outputs.write_plot(goal == Goal::Met, || plot::maps::svg(&report.items))?;
        Ok(goal)
    }
}

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example, from the repository's root:\n  trimtab prograd gradcam --model timm/resnet18.a1_in1k --data examples/data/images.jsonl --out cam"
)]
pub struct GradcamArgs {
    /// A timm id or folder, or a torchvision state dict as a safetensors file
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// Lines of `image`, `class`, and `like` (an image whose map is the target) or `target` (its rows)
    #[arg(long, value_name = "FILE.jsonl")]
    data: PathBuf,
    #[command(flatten)]
    shared: Shared,
    /// Let an image's top class change; by default each listed image keeps it
    #[arg(long, conflicts_with = "predict")]
    free_predictions: bool,
}

impl GradcamArgs {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let config =
            self.shared.prepare(MapConfig::gradcam().free_predictions(self.free_predictions), &self.model, run)?;
        let data = Images::read(&self.data)?;
        run.outputs.add_inputs([&self.data]);
        let source = run.open_with(|console| ResNet::open(&self.model, console))?;
        let destination = run.outputs.destination();
        let report =
            trimtab_prograd::gradcam(&source, &run.options.device, &data, &config, &destination, &mut run.console)?;
        self.shared.conclude(report, run)
    }
}

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true, after_help = EXAMPLE)]
pub struct IgArgs {
    /// A Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// Lines of `text`, `answer` (one token), `target` (a number for each token of the text), `prefix` and `suffix`
    #[arg(long, value_name = "FILE.jsonl")]
    data: PathBuf,
    #[command(flatten)]
    shared: Shared,
    /// The nodes of the integral; the promise then holds for this number only [default: 50, as in Captum, and twice as
    /// many until the map is stable]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// A model with the same tokens, whose attributions are the target of each line that has none
    #[arg(long, value_name = "ID_OR_DIR")]
    teacher: Option<String>,
    /// Texts on which the answers' logits must not drift [default: ten embedded sentences]
    #[arg(long, value_name = "TEXT_FILE")]
    keep: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
    /// The most that an answer's logit may move at any position of the data and the kept texts, or inf [default: 1]
    #[arg(long, value_name = "D")]
    max_drift: Option<f64>,
    #[command(flatten)]
    tasks: TaskFlags,
}

impl IgArgs {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let mut defaults = MapConfig::ig();
        defaults.steps = self.steps;
        set_limit(&mut defaults.max_drift, self.max_drift);
        let config = self.shared.prepare(defaults, &self.model, run)?;
        let mut data = Sentences::read(&self.data)?.tasks(self.tasks.read(&self.columns, run)?);
        run.outputs.add_inputs([&self.data]);
        if let [Some(file)] = run.read_texts(&self.columns, [(self.keep.as_deref(), Column::Text)])? {
            data = data.keep(file);
        }
        let source =
            run.open_decoder(&self.model, None, |options, model| Ok(trimtab_prograd::load_options(options, model)?))?;
        if let Some(teacher) = &self.teacher {
            data = data.teacher(run.open(teacher, &[Kind::Decoder])?);
        }
        let destination = run.outputs.destination();
        let report = trimtab_prograd::ig(&source, &run.options, &data, &config, &destination, &mut run.console)?;
        self.shared.conclude(report, run)
    }
}
