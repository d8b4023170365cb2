//! What two checkpoints differ in.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::progress::{Progress, Step};

use crate::Error;
use crate::arch::heads::HEAD;
use crate::plan::{self, Plan};

/// A tensor whose values differ.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Changed {
    /// Its name in the model.
    pub name: String,
    /// `|model - baseline| / |baseline|` in the Frobenius norm. It is 1 where that has no meaning: for a baseline of
    /// zeros, another shape, or a tensor that is not of floats.
    pub relative_change: f64,
}

/// The differences between a model and a baseline.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diff {
    /// Tensors of both whose values differ.
    pub changed: Vec<Changed>,
    /// The number of tensors of both whose values are equal, whatever their float types.
    pub unchanged: usize,
    /// Tensors that only the model has.
    pub added: Vec<String>,
    /// Tensors that only the baseline has.
    pub removed: Vec<String>,
    /// The keys of `config.json` that differ.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub config_keys: Vec<String>,
    /// The tokenizer's, the chat template's and the generation files that differ.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub side_files: Vec<String>,
}

/// Compares two checkpoints, one tensor at a time. A stored head is compared with the other's tied embeddings,
/// and names match with or without the architecture's prefix.
///
/// # Errors
/// A tensor cannot be read.
pub fn diff(model: &Checkpoint, baseline: &Checkpoint, progress: &mut dyn Progress) -> Result<Diff, Error> {
    let (model, plan) = &plan::standard(model)?;
    let (baseline, baseline_plan) = &plan::standard(baseline)?;
    let has_head = model.shape(plan.head_name()).or(baseline.shape(baseline_plan.head_name())).is_some();
    let ours = tensors(model, plan, has_head);
    let mut theirs = tensors(baseline, baseline_plan, has_head);
    let mut diff = Diff {
        config_keys: model.differing_config_keys(baseline),
        side_files: model.differing_side_files(baseline)?,
        ..Diff::default()
    };
    for (index, (key, stored)) in ours.iter().enumerate() {
        progress.update(Step::new("Comparing tensors", index, ours.len()))?;
        let name = if key == HEAD { plan.head_name() } else { stored }.to_owned();
        match theirs.remove(key).map(|other| change(model, stored, baseline, &other)).transpose()? {
            None => diff.added.push(name),
            Some(0.0) => diff.unchanged += 1,
            Some(relative_change) => diff.changed.push(Changed { name, relative_change }),
        }
    }
    diff.removed = theirs.into_values().collect();
    Ok(diff)
}

/// Each tensor's stored name, by the name that it is matched under.
fn tensors(checkpoint: &Checkpoint, plan: &Plan, with_head: bool) -> BTreeMap<String, String> {
    let key = |name: &str| {
        let bare = name.strip_prefix(plan.prefix.stored).filter(|bare| checkpoint.shape(bare).is_none());
        if name == plan.head_name() { HEAD } else { bare.unwrap_or(name) }.into()
    };
    let mut tensors: BTreeMap<_, _> = checkpoint.names().map(|name| (key(name), name.into())).collect();
    if with_head && plan.is_tied() {
        tensors.insert(HEAD.into(), plan.head().into());
    }
    tensors
}

/// Whether two tensors are equal, whatever their float types.
pub(crate) fn has_same_values(
    model: &Checkpoint,
    name: &str,
    baseline: &Checkpoint,
    other: &str,
) -> Result<bool, Error> {
    Ok(change(model, name, baseline, other)? == 0.0)
}

fn change(model: &Checkpoint, name: &str, baseline: &Checkpoint, other: &str) -> Result<f64, Error> {
    if model.has_same_bytes(name, baseline, other)? {
        return Ok(0.0);
    }
    if model.shape(name) != baseline.shape(other) || !(model.is_float(name) && baseline.is_float(other)) {
        return Ok(1.0);
    }
    let (mut gap, mut size, mut is_equal) = (0.0, 0.0, true);
    for (new, old) in model.row_blocks(name)?.zip(baseline.row_blocks(other)?) {
        let (new, old) = (new?.1, old?.1);
        is_equal &= new == old;
        for (&new, &old) in new.iter().zip(&old) {
            gap += (f64::from(new) - f64::from(old)).powi(2);
            size += f64::from(old).powi(2);
        }
    }
    // Buffers such as masks may hold infinities, which matter only where the two differ.
    if is_equal {
        return Ok(0.0);
    }
    if !gap.is_finite() {
        model.require_finite(name)?;
        baseline.require_finite(other)?;
    }
    Ok(if size > 0.0 { f64::sqrt(gap / size) } else { 1.0 })
}
