//! An edited checkpoint as a LoRA adapter of its base.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::ndarray::ArrayD;
use trimtab_core::output::Destination;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::Header;
use trimtab_core::weight::Layout;

use super::changes::{Change, changes};
use super::factor::{Difference, Factored, MAX_SEARCHED_RANK, zero_factors};
use super::{Form, PREFIX};
use crate::plan::{Plan, standard};
use crate::weights::Role;
use crate::{Error, Kind};

/// A larger adapter would be no smaller than the matrices that it changes.
const MAX_RANK: usize = 4096;

/// The settings of [`export_lora`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LoraConfig {
    /// The best adapter of this rank is written, exact or not. Default `None`: the lowest rank up to 512 that is exact.
    pub rank: Option<usize>,
    /// The revision of the base that the adapter asks for. Default `None`.
    pub revision: Option<String>,
    /// The seed of the start of each decomposition. Default 0.
    pub seed: u64,
}

impl LoraConfig {
    trimtab_core::setters!(rank: usize, revision: String, seed: u64);

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        match self.rank {
            Some(rank) if !(1..=MAX_RANK).contains(&rank) => {
                Err(Error::setting("rank", format!("from 1 to {MAX_RANK}"), rank))
            }
            _ => Ok(()),
        }
    }
}

/// Whether an adapter was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LoraStatus {
    /// It was.
    Written,
    /// No rank up to 512 is exact. The figures are those of rank 512.
    NotLowRank,
}

/// How well an adapter holds the change to one matrix.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoraTensor {
    /// Its name in the edited checkpoint.
    pub name: String,
    /// `|D - B A| / |D|` for the change `D`, in the Frobenius norm.
    pub error: f64,
    /// Whether what is left is at most half of the change, and no more than rounding to the stored type explains.
    pub exact: bool,
}

/// What [`export_lora`] did.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoraReport {
    /// The format is `trimtab.export-lora/1`.
    #[serde(flatten)]
    pub header: Header,
    /// Whether the adapter was written.
    pub status: LoraStatus,
    /// The one rank of all its tensors.
    pub rank: usize,
    /// Whether every tensor is exact.
    pub exact: bool,
    /// `sqrt(Σ |D - B A|² / Σ |D|²)` over the changed matrices.
    pub error: f64,
    /// The changed matrices.
    pub tensors: Vec<LoraTensor>,
    /// The changed biases, which the adapter holds whole.
    pub biases: Vec<String>,
    /// The size of `adapter_model.safetensors`; 0 if it was not written.
    pub bytes: u64,
}

trimtab_core::impl_report!(LoraReport, public: ["tensors", "biases"], goal_met: |report| report.status == LoraStatus::Written);

/// Writes what `edited` differs in from `base` as an adapter that `peft` loads. One pair of tensors is read at a time.
///
/// # Errors
/// The two must be decoders of one architecture that differ, and only in embeddings, projections and their biases.
/// Routers and routed experts do not count as those.
pub fn export_lora(
    edited: &Checkpoint,
    base: &Checkpoint,
    config: &LoraConfig,
    destination: &Destination,
    progress: &mut dyn Progress,
) -> Result<LoraReport, Error> {
    let started = Instant::now();
    config.check()?;
    [edited.paths(), base.paths()].concat().into_iter().try_for_each(|source| destination.check(source, &[]))?;
    let ((edited, plan), (base, base_plan)) = (&standard(edited)?, &standard(base)?);
    [plan, base_plan].iter().try_for_each(|plan| plan.outline.require(&[Kind::Decoder]))?;
    let (biases, changes): (Vec<_>, Vec<_>) =
        changes((edited, plan), (base, base_plan), progress)?.into_iter().partition(|change| change.role == Role::Bias);

    let mut matrices = Vec::new();
    for change in &changes {
        progress.update(Step::new("Factoring", matrices.len(), changes.len()))?;
        let difference = Difference::read((edited, &change.edited), (base, &change.base))?;
        matrices.push((change, difference.factor(config.rank, config.seed)?));
    }
    let exact = matrices.iter().all(|(_, factored)| factored.is_exact);
    let needed = matrices.iter().map(|(_, factored)| factored.rank()).max().unwrap_or(1);
    let rank = config.rank.unwrap_or(if exact { needed } else { MAX_SEARCHED_RANK });
    let total = |norm: fn(&Factored) -> f64| matrices.iter().map(|(_, factored)| norm(factored).powi(2)).sum::<f64>();
    let error = if matrices.is_empty() { 0.0 } else { (total(|own| own.distance) / total(|own| own.norm)).sqrt() };

    let settings = json!({ "rank": config.rank, "base": { "model": base.name(), "commit": base.commit() } });
    let warnings = [base.warnings(), &warnings(edited, (base, base_plan), &changes)?].concat();
    let report = |status, bytes| LoraReport {
        header: Header::new("trimtab.export-lora/1", config.seed, started, edited.provenance(&[], &settings))
            .with_warnings(warnings),
        status,
        rank,
        exact,
        error,
        tensors: matrices
            .iter()
            .map(|(change, own)| LoraTensor {
                name: change.shown.clone(),
                error: own.distance / own.norm,
                exact: own.is_exact,
            })
            .collect(),
        biases: biases.iter().map(|change| change.shown.clone()).collect(),
        bytes,
    };
    if !exact && config.rank.is_none() {
        return Ok(report(LoraStatus::NotLowRank, 0));
    }
    let adapter = Adapter::new((edited, plan), &matrices, &biases, rank)?;
    let written = |bytes| report(LoraStatus::Written, bytes);
    Ok(edited.write_adapter(base, &adapter.config(base, config, rank)?, &adapter.tensors, destination, written)?)
}

fn warnings(edited: &Checkpoint, (base, plan): (&Checkpoint, &Plan), changes: &[Change]) -> Result<Vec<String>, Error> {
    let mut warnings = Vec::new();
    if plan.is_tied() && changes.iter().any(|change| change.base == plan.head()) {
        warnings.push(
            "the base ties its head to its embeddings, and the adapter changes one of them: loading it is right, but \
             `merge_and_unload` changes both, and llama.cpp cannot apply it; for those, take the edited checkpoint"
                .into(),
        );
    }
    let files = edited.differing_side_files(base)?;
    if !files.is_empty() {
        warnings.push(format!("the adapter leaves out files that differ from the base's: {}", files.join(", ")));
    }
    Ok(warnings)
}

/// The contents of an adapter's two files.
#[derive(Default)]
struct Adapter {
    tensors: BTreeMap<String, ArrayD<f32>>,
    modules: Vec<String>,
    has_biases: bool,
    has_transposed: bool,
}

impl Adapter {
    fn new(
        (edited, plan): (&Checkpoint, &Plan),
        matrices: &[(&Change, Factored)],
        biases: &[Change],
        rank: usize,
    ) -> Result<Self, Error> {
        let mut adapter = Self { has_biases: !biases.is_empty(), ..Self::default() };
        for (change, factored) in matrices {
            adapter.add(&change.module, change.role, change.layout, factored.padded(rank));
        }
        for bias in biases {
            let values = edited.weight(&bias.edited, edited.shape(&bias.edited).unwrap_or_default())?;
            adapter.tensors.insert(format!("{PREFIX}{}.base_layer.bias", bias.module), values);
            // `peft` loads a bias only into a module that has factors.
            if !adapter.modules.contains(&bias.module) {
                let name = format!("{}.weight", bias.edited.trim_end_matches(".bias"));
                let layout = plan.origins.iter().find(|origin| origin.name == name).and_then(|origin| origin.layout);
                let Some(&[height, width]) = edited.shape(&name) else {
                    return Err(Error::Pass(format!("`{name}` is no matrix")));
                };
                adapter.add(&bias.module, Role::Projection, layout, zero_factors([height, width], rank));
            }
        }
        Ok(adapter)
    }

    fn add(&mut self, module: &str, role: Role, layout: Option<Layout>, factors: super::Factors) {
        let form = Form::of(role, layout);
        let names = form.names.map(|end| format!("{PREFIX}{module}{end}"));
        self.tensors.extend(names.into_iter().zip(form.to_peft(factors).map(|factor| factor.into_dyn())));
        self.modules.push(module.into());
        self.has_transposed |= layout == Some(Layout::InOut);
    }

    fn config(&self, base: &Checkpoint, config: &LoraConfig, rank: usize) -> Result<Value, Error> {
        let folder =
            || std::path::absolute(base.folder()).map_err(|error| trimtab_core::Error::file(base.folder(), error));
        let name = if base.commit().is_some() { base.name().into() } else { folder()?.display().to_string() };
        Ok(json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": name,
            "revision": config.revision,
            "r": rank,
            "lora_alpha": rank,
            "target_modules": self.modules,
            "fan_in_fan_out": self.has_transposed,
            "bias": if self.has_biases { "lora_only" } else { "none" },
        }))
    }
}
