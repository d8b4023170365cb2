//! An adapter and its base as one checkpoint. Every tensor of the adapter is used, or else refused.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use trimtab_core::checkpoint::{Adapted, Checkpoint, files};
use trimtab_core::ndarray::Array2;

use super::{AdapterConfig, Form, PREFIX};
use crate::Error;
use crate::arch::heads::{HEAD, untied_keys};
use crate::plan::{Plan, standard};
use crate::weights::Role;

/// The tensors that give the logits of a sequence head, in any architecture.
const LABEL_TENSORS: [&str; 3] = ["score.weight", "classifier.weight", "classifier.out_proj.weight"];

/// A tensor that an adapter may change.
#[derive(Clone)]
struct Target {
    stored: String,
    form: Form,
}

/// The tensors of a model by each name that an adapter may have for them: that in the memory of `transformers`, that on
/// the disk, which older versions had in memory too, and that within the bare body.
fn targets(base: &Checkpoint, plan: &Plan) -> HashMap<String, Target> {
    let plain = |name: &str| Target { stored: name.into(), form: Form::of(Role::Other, None) };
    let mut targets = HashMap::new();
    for name in base.names() {
        targets.extend([name.into(), format!("model.{name}")].map(|key| (key, plain(name))));
    }
    for origin in &plan.origins {
        let target = Target { stored: origin.name.clone(), form: Form::of(origin.role, origin.layout) };
        let bare = origin.name.strip_prefix(plan.prefix.stored).unwrap_or(&origin.name);
        targets.extend(
            [origin.name.clone(), bare.into(), plan.name_in_memory(&origin.name)].map(|key| (key, target.clone())),
        );
    }
    if plan.is_tied() {
        targets.extend([HEAD, plan.head_name()].map(|key| (key.into(), plain(plan.head_name()))));
    }
    targets
}

struct Merge<'a> {
    base: &'a Checkpoint,
    plan: &'a Plan,
    config: &'a AdapterConfig,
    weights: &'a Checkpoint,
    targets: HashMap<String, Target>,
    changed: BTreeMap<String, Adapted>,
}

impl Merge<'_> {
    fn fault(&self, tensor: &str, cause: &str) -> Error {
        trimtab_core::Error::file(self.weights.path(), format!("tensor `{tensor}` {cause}")).into()
    }

    fn target(&self, tensor: &str, name: &str) -> Result<Target, Error> {
        let found = name.strip_prefix(PREFIX).and_then(|name| self.targets.get(name));
        found.cloned().ok_or_else(|| self.fault(tensor, &format!("fits no module of `{}`", self.base.name())))
    }

    /// A tensor as it is so far. A tied head starts from the base's embeddings.
    fn current(&self, stored: &str) -> Adapted {
        let source = if stored == self.plan.head_name() { self.plan.head() } else { stored };
        self.changed.get(stored).cloned().unwrap_or_else(|| Adapted::new(self.base, source))
    }

    fn replace(&mut self, tensor: &str) -> Result<(), Error> {
        let Target { stored, .. } = self.target(tensor, &tensor.replace(".base_layer", ""))?;
        // A new sequence head may have any number of labels.
        let is_sized_by_labels = stored.starts_with("score.") || stored.starts_with("classifier.");
        if let Some(expected) = self.current(&stored).shape().filter(|_| !is_sized_by_labels) {
            self.weights.require_shape(tensor, expected)?;
        }
        self.changed.insert(stored, Adapted::new(self.weights, tensor));
        Ok(())
    }

    /// Adds the product of `tensor` and the other factor of its module. The second of the two is only checked.
    fn add(&mut self, tensor: &str) -> Result<(), Error> {
        let mut ends = [Form::PROJECTION, Form::EMBEDDING].into_iter().flatten();
        let module = ends
            .find_map(|end| tensor.strip_suffix(end))
            .ok_or_else(|| self.fault(tensor, "is no part of plain LoRA"))?;
        let Target { stored, form } = self.target(tensor, &format!("{module}.weight"))?;
        let names = form.names.map(|end| format!("{module}{end}"));
        if !names.iter().any(|name| name == tensor) {
            return Err(self.fault(tensor, "is for another kind of module"));
        }
        let [a, b] = [self.matrix_shape(&names[0])?, self.matrix_shape(&names[1])?];
        if tensor == names[1] {
            return Ok(());
        }
        let product = if form.is_transposed { [a[1], b[0]] } else { [b[0], a[1]] };
        let current = self.current(&stored);
        if a[0] != b[1] || current.shape() != Some(&product) {
            let own = current.shape().unwrap_or_default();
            let cause = format!("has shape {a:?} and its partner {b:?}, which do not fit `{stored}` of shape {own:?}");
            return Err(self.fault(tensor, &cause));
        }
        if !current.is_plain() {
            return Err(self.fault(tensor, &format!("changes `{stored}` a second time")));
        }
        let scale = self.config.scale(&module[PREFIX.len()..], a[0]) as f32;
        let [left, right] = form.to_stored([self.matrix(&names[0], a)? * scale, self.matrix(&names[1], b)?]);
        self.changed.insert(stored, current.plus(left, right)?);
        Ok(())
    }

    fn matrix_shape(&self, name: &str) -> Result<[usize; 2], Error> {
        match self.weights.shape(name) {
            Some(&[rows, columns]) if rows > 0 && columns > 0 => Ok([rows, columns]),
            Some(_) => Err(self.fault(name, "is no matrix")),
            None => Err(self.fault(name, "is missing")),
        }
    }

    fn matrix(&self, name: &str, shape: [usize; 2]) -> Result<Array2<f32>, Error> {
        Ok(self.weights.weight(name, &shape)?.into_dimensionality().expect("the shape was checked"))
    }

    /// Gives a tied head a tensor of its own if it or the embeddings change, and says whether it did.
    fn untie(&mut self) -> Result<bool, Error> {
        let tied = [self.plan.head_name(), self.plan.head()];
        let changed = tied.iter().filter(|&&name| self.plan.is_tied() && self.changed.contains_key(name)).count();
        if changed == 1 && self.config.keeps_tie {
            let cause = "`ensure_weight_tying` is set, but this has only one of the head and the embeddings";
            return Err(trimtab_core::Error::file(self.weights.path(), cause).into());
        }
        if changed > 0 {
            self.changed.insert(tied[0].into(), self.current(tied[0]));
        }
        Ok(changed > 0)
    }
}

fn open_weights(folder: &Path) -> Result<Checkpoint, Error> {
    let path = folder.join(files::ADAPTER_WEIGHTS);
    if !path.is_file() {
        let hint =
            if folder.join("adapter_model.bin").exists() { "; convert adapter_model.bin to safetensors" } else { "" };
        return Err(trimtab_core::Error::file(&path, format!("the adapter's weights file is absent{hint}")).into());
    }
    let weights = Checkpoint::open_weights(&path)?;
    if weights.names().next().is_none() {
        return Err(trimtab_core::Error::file(&path, "the adapter has no tensors").into());
    }
    Ok(weights)
}

/// `base` with the adapter in `folder`.
pub(crate) fn apply(base: &Checkpoint, folder: &Path, config: &AdapterConfig) -> Result<Checkpoint, Error> {
    let weights = &open_weights(folder)?;
    let mut model_config = config.model_config(base.config().clone());
    if let Some(&[labels, _]) = LABEL_TENSORS.iter().find_map(|name| weights.shape(&format!("{PREFIX}{name}"))) {
        model_config.insert("num_labels".into(), labels.into());
    }
    let (base, plan) = &standard(&base.with_config(model_config.clone()))?;
    let mut merge = Merge { base, plan, config, weights, targets: targets(base, plan), changed: BTreeMap::new() };
    let (factors, whole): (Vec<_>, Vec<_>) = weights.names().partition(|name| name.contains("lora_"));
    whole.into_iter().try_for_each(|tensor| merge.replace(tensor))?;
    factors.into_iter().try_for_each(|tensor| merge.add(tensor))?;
    if merge.untie()? {
        model_config.extend(untied_keys(&model_config));
    }
    let adapted = base.with_adapter(folder, merge.changed)?.with_config(model_config);
    Ok(adapted.with_warnings(config.warning.iter().cloned().collect()))
}
