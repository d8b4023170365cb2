//! A decoder's edits, as patches of its checkpoint. A patch that is made from a model holds all that the model differs
//! in, so that edits add up.

use std::sync::Arc;

use burn::module::{Module, ModuleVisitor, Param};
use burn::tensor::Tensor;
use trimtab_core::checkpoint::{Checkpoint, Dtype, Patch};
use trimtab_core::host::download_all;
use trimtab_core::ndarray::{ArrayViewMut2, Axis};
use trimtab_core::weight::Layout;

use crate::arch::{HEAD, TIE_KEY};
use crate::{CausalLm, Error, Kind, plan};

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
        let patch =
            Patch::new(checkpoint).derive(HEAD, from, move |head| edit(head.into_dimensionality().expect("a matrix")));
        Ok(patch.config(TIE_KEY, false))
    }

    /// A patch that edits everything that writes to the residual stream: the token and position embeddings, and
    /// the weights and biases of each block's two output projections. `edit` sees each as rows `[n, width]`, and
    /// the stream is a weighted sum of such rows. A tied head is untied, and is not edited.
    /// One tensor is in memory at a time, in f32; [`without_direction`](Self::without_direction) needs far less.
    pub fn stream_patch(&self, edit: impl Fn(ArrayViewMut2<'_, f32>) + Send + Sync + 'static) -> Result<Patch, Error> {
        let (body, edit) = (self.body(), Arc::new(edit));
        let projections = || body.blocks.iter().flat_map(|block| [&block.attention.output, &block.mlp.down]);
        let tables = [&body.tokens].into_iter().chain(&body.positions).map(|table| (table.id(), false));
        let biases = projections().flat_map(|linear| &linear.bias).map(|bias| (bias.id, false));
        let mut patch = self.patch_with_head(|_, _| ());
        for (id, is_projection) in tables.chain(biases).chain(projections().map(|linear| (linear.weight.id(), true))) {
            let (origin, edit) = (self.origin(id)?, edit.clone());
            let in_columns = is_projection && origin.layout == Some(Layout::OutIn);
            patch = patch.map(&origin.name, move |values| {
                let values = if values.ndim() == 1 { values.insert_axis(Axis(0)) } else { values };
                let rows = if in_columns { values.reversed_axes() } else { values };
                edit(rows.into_dimensionality().expect("a matrix"));
            });
        }
        Ok(patch)
    }

    /// [`head_patch`](Self::head_patch) on top of this model's own [`patch`](Self::patch), for a head of any size. `edit`
    /// is given some rows at a time, and the index of the first.
    pub fn patch_with_head(&self, edit: impl Fn(usize, ArrayViewMut2<'_, f32>) + Send + Sync + 'static) -> Patch {
        let patch = self.changes();
        let from = if self.is_tied() { self.body.tokens.name().unwrap_or(HEAD) } else { HEAD };
        patch.derive_rows(HEAD, from, edit).config(TIE_KEY, false)
    }

    /// A patch of all that the model differs in from its checkpoint, after training and after edits in memory. A head
    /// stays tied unless an edit untied it. If anything differs, the patch writes f32, so that the checkpoint is the
    /// model that was measured; [`Patch::dtype`] overrides that.
    pub fn patch(&self) -> Result<Patch, Error> {
        Ok(self.changes())
    }

    fn changes(&self) -> Patch {
        let (mut patch, mut model) = (Patch::new(self.checkpoint()), self.valid());
        // The head comes first, since an untied one starts from the embeddings as they are stored.
        if let Some(head) = &model.head {
            let stored =
                if self.checkpoint().shape(HEAD).is_some() { HEAD } else { self.body.tokens.name().unwrap_or(HEAD) };
            patch = head.add_to_patch(patch, HEAD, stored);
            if stored != HEAD {
                patch = patch.config(TIE_KEY, false);
            }
        }
        for matrix in model.body.matrices() {
            let name = matrix.name().expect("a model's matrices come from its checkpoint");
            patch = matrix.add_to_patch(patch, name, name);
        }
        let mut vectors = Vectors(Vec::new());
        model.body.visit(&mut vectors);
        let vectors = download_all(&vectors.0).unwrap_or_else(|error| panic!("{error}"));
        for (name, values) in self.vector_names().iter().zip(vectors) {
            let values = values.view().row(0).to_owned().into_dyn();
            // What cannot be compared is taken from the model, which is right either way.
            if !self.checkpoint().values(name).is_ok_and(|stored| stored == values) {
                patch = patch.set(name, values);
            }
        }
        if !self.notices.is_empty() {
            patch = patch.notice(&self.notices.join("\n\n"));
        }
        if patch.is_empty() { patch } else { patch.dtype(Dtype::F32) }
    }
}

/// Gathers the parameters of one dimension, each as a row.
struct Vectors(Vec<Tensor<2>>);

impl ModuleVisitor for Vectors {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        if D == 1 {
            self.0.push(param.val().reshape([1, -1]));
        }
    }
}
