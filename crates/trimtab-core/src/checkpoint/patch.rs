//! An edit as data.

use std::collections::BTreeMap;
use std::sync::Arc;

use ndarray::{ArrayD, ArrayViewMut2, ArrayViewMutD};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::open::Checkpoint;

/// The float type of a written checkpoint.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Dtype {
    /// Each tensor keeps the source's type. Rounding to 16 bits can erase a small edit.
    #[default]
    Keep,
    /// Every float tensor is written as f32, and `config.json` says so.
    F32,
}

#[derive(Clone)]
pub(super) enum Edit {
    Whole(Arc<WholeEdit>),
    /// Of some rows of a matrix, given the index of the first.
    Rows(Arc<RowsEdit>),
}

type WholeEdit = dyn Fn(ArrayViewMutD<'_, f32>) + Send + Sync;
type RowsEdit = dyn Fn(usize, ArrayViewMut2<'_, f32>) + Send + Sync;

impl Edit {
    pub(super) fn apply(&self, first_row: usize, values: ArrayViewMutD<'_, f32>) {
        match self {
            Self::Whole(edit) => edit(values),
            Self::Rows(edit) => {
                let shape = (values.shape()[0], values.shape()[1..].iter().product::<usize>());
                edit(first_row, values.into_shape_with_order(shape).expect("values in row order"));
            }
        }
    }
}

#[derive(Clone)]
pub(super) enum Change {
    Set(Arc<ArrayD<f32>>),
    Derive { from: String, edits: Vec<Edit> },
}

/// Tensors to replace or add in a checkpoint, and config keys to change. Everything else is copied byte for byte.
/// Changes add up: [`map`](Self::map) and [`derive`](Self::derive) see a tensor as the patch has it so far.
#[derive(Clone)]
#[must_use]
pub struct Patch {
    pub(super) source: Checkpoint,
    pub(super) tensors: BTreeMap<String, Change>,
    pub(super) config: Map<String, Value>,
    pub(super) dtype: Dtype,
    pub(super) notice: Option<String>,
}

impl std::fmt::Debug for Patch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Patch")
            .field("tensors", &self.tensors.keys())
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}

impl Patch {
    /// A patch of `source` that changes nothing yet.
    pub fn new(source: &Checkpoint) -> Self {
        Self { source: source.clone(), tensors: BTreeMap::new(), config: Map::new(), dtype: Dtype::Keep, notice: None }
    }

    /// Replaces a tensor, keeping its stored type, or adds one in f32.
    pub fn set(mut self, name: &str, values: ArrayD<f32>) -> Self {
        self.tensors.insert(name.into(), Change::Set(Arc::new(values)));
        self
    }

    /// Edits a tensor while it is being written, so that only one is in memory at a time.
    pub fn map(self, name: &str, edit: impl Fn(ArrayViewMutD<'_, f32>) + Send + Sync + 'static) -> Self {
        self.derive(name, name, edit)
    }

    /// Writes `name` as an edited copy of the tensor `from`, in that tensor's type.
    pub fn derive(self, name: &str, from: &str, edit: impl Fn(ArrayViewMutD<'_, f32>) + Send + Sync + 'static) -> Self {
        self.with_edit(name, from, Edit::Whole(Arc::new(edit)))
    }

    /// The same for a matrix of any size. `edit` is given some rows at a time, and the index of the first. All axes
    /// after the first make up a row.
    pub fn derive_rows(
        self,
        name: &str,
        from: &str,
        edit: impl Fn(usize, ArrayViewMut2<'_, f32>) + Send + Sync + 'static,
    ) -> Self {
        self.with_edit(name, from, Edit::Rows(Arc::new(edit)))
    }

    fn with_edit(mut self, name: &str, from: &str, edit: Edit) -> Self {
        let change = match self.tensors.get(from).cloned() {
            None => Change::Derive { from: from.into(), edits: vec![edit] },
            Some(Change::Derive { from, edits }) => Change::Derive { from, edits: [edits, vec![edit]].concat() },
            Some(Change::Set(set)) if self.source.shape(from) == Some(set.shape()) => {
                let assign = Edit::Whole(Arc::new(move |mut values: ArrayViewMutD<'_, f32>| values.assign(&set)));
                Change::Derive { from: from.into(), edits: vec![assign, edit] }
            }
            Some(Change::Set(set)) => {
                let mut values = set.as_standard_layout().into_owned();
                edit.apply(0, values.view_mut());
                Change::Set(Arc::new(values))
            }
        };
        self.tensors.insert(name.into(), change);
        self
    }

    pub(crate) fn is_of(&self, checkpoint: &Checkpoint) -> bool {
        Arc::ptr_eq(&self.source.contents, &checkpoint.contents)
    }

    /// The float type that it writes.
    pub fn written_dtype(&self) -> Dtype {
        self.dtype
    }

    /// Whether no tensor is changed.
    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    /// Sets a key of `config.json`.
    pub fn config(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.config.insert(key.into(), value.into());
        self
    }

    /// Chooses the float type to write.
    pub fn dtype(mut self, dtype: Dtype) -> Self {
        self.dtype = dtype;
        self
    }

    /// Writes the source's model card too, with this Markdown at its top, below any front matter. Without a card,
    /// the notice is all of it. Later edits of the result carry the notice on.
    pub fn notice(mut self, markdown: &str) -> Self {
        self.notice = Some(markdown.into());
        self
    }
}
