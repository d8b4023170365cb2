//! A decoder's edits, as patches of its checkpoint. A patch that is made from a model holds all that the model differs
//! in, so that edits add up.

use std::sync::Arc;

use burn::module::{Module, ModuleVisitor, Param};
use burn::tensor::Tensor;
use trimtab_core::checkpoint::{Checkpoint, Dtype, Patch};
use trimtab_core::ndarray::{ArrayD, ArrayViewMut2, Axis};

use crate::arch::{HEAD, TIE_KEY};
use crate::weights::{Layout, Origin, transposed};
use crate::{CausalLm, Error, Kind, plan};

/// Adds the head, as an edited copy of the tensor `from`.
fn with_head(patch: Patch, from: &str, edit: impl Fn(ArrayViewMut2<'_, f32>) + Send + Sync + 'static) -> Patch {
    patch.derive(HEAD, from, move |head| edit(head.into_dimensionality().expect("a matrix"))).config(TIE_KEY, false)
}

impl CausalLm {
    /// A patch that edits a decoder's head `[vocabulary, width]` as it is written. A tied head is untied, so the
    /// token embeddings stay as they are.
    pub fn head_patch(
        checkpoint: &Checkpoint,
        edit: impl Fn(ArrayViewMut2<'_, f32>) + Send + Sync + 'static,
    ) -> Result<Patch, Error> {
        let (checkpoint, plan) = &plan::standard(checkpoint)?;
        plan.outline.require(&[Kind::Decoder])?;
        let from = plan.head();
        if checkpoint.shape(from).is_none_or(|shape| shape.len() != 2) {
            return Err(trimtab_core::Error::MissingTensor { path: checkpoint.path().into(), name: from.into() }.into());
        }
        Ok(with_head(Patch::new(checkpoint), from, edit))
    }

    /// A patch that edits everything that writes to the residual stream: the token and position embeddings, and
    /// the weights and biases of each block's two output projections. `edit` sees each as rows `[n, width]`, and
    /// the stream is a weighted sum of such rows. A tied head is untied, and is not edited.
    /// The patch keeps in memory only what [`patch`](Self::patch) would.
    pub fn stream_patch(&self, edit: impl Fn(ArrayViewMut2<'_, f32>) + Send + Sync + 'static) -> Result<Patch, Error> {
        let (body, edit) = (self.body(), Arc::new(edit));
        let projections = || body.blocks.iter().flat_map(|block| [&block.attention.output, &block.mlp.down]);
        let tables = [&body.tokens].into_iter().chain(&body.positions).map(|table| (table.id, false));
        let biases = projections().flat_map(|linear| &linear.bias).map(|bias| (bias.id, false));
        let mut patch = self.patch_with_head(|_| ());
        for (id, is_projection) in tables.chain(biases).chain(projections().map(|linear| (linear.weight.id, true))) {
            let (origin, edit) = (self.origin(id)?, edit.clone());
            let in_columns = is_projection && origin.layout == Layout::OutIn;
            patch = patch.map(&origin.name, move |values| {
                let values = if values.ndim() == 1 { values.insert_axis(Axis(0)) } else { values };
                let rows = if in_columns { values.reversed_axes() } else { values };
                edit(rows.into_dimensionality().expect("a matrix"));
            });
        }
        Ok(patch)
    }

    /// [`head_patch`](Self::head_patch) on top of this model's own [`patch`](Self::patch).
    pub fn patch_with_head(&self, edit: impl Fn(ArrayViewMut2<'_, f32>) + Send + Sync + 'static) -> Patch {
        // The token embeddings are the first parameter.
        let from = if self.is_tied() { &self.origins()[0].name } else { HEAD };
        with_head(self.changes(), from, edit)
    }

    /// A patch of every parameter that differs from the checkpoint, as after training, under its stored name and
    /// in its stored layout. A tied head stays tied. If anything differs, the patch writes f32, since small updates
    /// do not survive 16 bits; [`Patch::dtype`] overrides that.
    pub fn patch(&self) -> Result<Patch, Error> {
        Ok(self.changes())
    }

    fn changes(&self) -> Patch {
        let checkpoint = self.checkpoint();
        let mut visitor = Changes { checkpoint, origins: self.origins().iter(), changed: Vec::new() };
        self.visit(&mut visitor);
        let dtype = if visitor.changed.is_empty() { Dtype::Keep } else { Dtype::F32 };
        visitor
            .changed
            .into_iter()
            .fold(Patch::new(checkpoint).dtype(dtype), |patch, (name, values)| patch.set(name, values))
    }
}

struct Changes<'a> {
    checkpoint: &'a Checkpoint,
    origins: std::slice::Iter<'a, Origin>,
    changed: Vec<(&'a str, ArrayD<f32>)>,
}

impl ModuleVisitor for Changes<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let origin = self.origins.next().expect("a model keeps its parameters");
        let values = param.val().into_data().iter::<f32>().collect();
        let values = ArrayD::from_shape_vec(param.dims().as_slice(), values).expect("as many values as the shape has");
        let values = if origin.layout == Layout::InOut { transposed(&values) } else { values };
        // What cannot be compared is taken from the model, which is right either way.
        if !self.checkpoint.values(&origin.name).is_ok_and(|stored| stored == values) {
            self.changed.push((&origin.name, values));
        }
    }
}
