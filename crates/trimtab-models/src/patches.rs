//! A decoder's edits, as patches of its checkpoint. A patch that is made from a model holds all that the model differs
//! in, so that edits add up.

use std::collections::BTreeMap;
use std::sync::Arc;

use burn::module::{Module, ModuleVisitor, Param};
use burn::tensor::Tensor;
use trimtab_core::checkpoint::{Checkpoint, Dtype, Patch};
use trimtab_core::host::download_all;
use trimtab_core::ndarray::{ArrayViewMut2, Axis};
use trimtab_core::weight::Layout;

use crate::arch::heads::untied_keys;
use crate::layers::Block;
use crate::{CausalLm, Error, Kind, plan};

impl CausalLm {
    /// A patch that edits a decoder's head `[vocabulary, width]` as it is written. A tied head is untied, so the
    /// token embeddings stay as they are.
    ///
    /// # Errors
    /// The checkpoint is no decoder, or its head is missing or cannot be read.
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
        let patch = Patch::new(checkpoint)
            .derive(plan.head_name(), from, move |head| edit(head.into_dimensionality().expect("a matrix")));
        Ok(untied(patch, checkpoint))
    }

    /// A patch that edits everything that writes to the residual stream: the token and position embeddings, and the
    /// weights and biases of the output projections of each block's attention, MLP and experts. `edit` sees each as rows
    /// `[n, width]`, and the stream is a weighted sum of such rows. A tied head is untied, and is not edited.
    /// One tensor is in memory at a time, in f32; [`without_direction`](Self::without_direction) needs far less.
    ///
    /// # Errors
    /// Behind [post-norms](crate::Transformer::has_post_norms) the stream is no such sum, so those models are refused.
    pub fn stream_patch(&self, edit: impl Fn(ArrayViewMut2<'_, f32>) + Send + Sync + 'static) -> Result<Patch, Error> {
        if self.body.has_post_norms() {
            let cause = "has a norm after each branch, so its stream is no sum of rows that could be edited";
            return Err(Error::Pass(format!("`{}` {cause}", self.checkpoint().name())));
        }
        let (mut body, edit) = (self.body.clone(), Arc::new(edit));
        // Each tensor's name, and whether the stream's coordinates lie along its rows.
        let mut tensors = BTreeMap::new();
        for table in [&body.tokens].into_iter().chain(&body.positions) {
            tensors.insert(&self.origin(table.id())?.name, false);
        }
        for writer in body.blocks.iter_mut().flat_map(Block::writers) {
            for id in writer.linear.bias.iter().map(|bias| bias.id).chain([writer.linear.weight.id()]) {
                let origin = self.origin(id)?;
                tensors.insert(&origin.name, origin.layout.is_some_and(|layout| layout != Layout::InOut));
            }
        }
        let mut patch = self.patch_with_head(|_, _| ())?;
        for (name, is_transposed) in tensors {
            let edit = edit.clone();
            patch = patch.map(name, move |mut stack| {
                while stack.ndim() < 3 {
                    stack = stack.insert_axis(Axis(0));
                }
                for matrix in stack.outer_iter_mut() {
                    let rows = if is_transposed { matrix.reversed_axes() } else { matrix };
                    edit(rows.into_dimensionality().expect("a matrix"));
                }
            });
        }
        Ok(patch)
    }

    /// [`head_patch`](Self::head_patch) on top of this model's own [`patch`](Self::patch), for a head of any size. `edit`
    /// is given some rows at a time, and the index of the first.
    ///
    /// # Errors
    /// The checkpoint is no decoder, or its head is missing or cannot be read.
    pub fn patch_with_head(
        &self,
        edit: impl Fn(usize, ArrayViewMut2<'_, f32>) + Send + Sync + 'static,
    ) -> Result<Patch, Error> {
        let name = self.head_name();
        let from = if self.is_tied() { self.body.tokens.name().unwrap_or(name) } else { name };
        Ok(untied(self.patch()?.derive_rows(name, from, edit), self.checkpoint()))
    }

    /// A patch of all that the model differs in from its checkpoint, after training and after edits in memory. A head
    /// stays tied unless an edit untied it. If anything differs, the patch writes f32, so that the checkpoint is the
    /// model that was measured; [`Patch::dtype`] overrides that.
    ///
    /// # Errors
    /// A weight cannot be read from the file or the device.
    pub fn patch(&self) -> Result<Patch, Error> {
        let (mut patch, mut model) = (Patch::new(self.checkpoint()), self.valid());
        // The head comes first, since an untied one starts from the embeddings as they are stored.
        if let Some(head) = &model.head {
            let name = self.head_name();
            let stored =
                if self.checkpoint().shape(name).is_some() { name } else { self.body.tokens.name().unwrap_or(name) };
            patch = head.add_to_patch(patch, name, stored)?;
            if stored != name {
                patch = untied(patch, self.checkpoint());
            }
        }
        for matrix in model.body.matrices() {
            let name = matrix.name().expect("a model's matrices come from its checkpoint");
            patch = matrix.add_to_patch(patch, name, name)?;
        }
        let mut vectors = Vectors(Vec::new());
        model.body.visit(&mut vectors);
        let vectors = download_all(&vectors.0)?;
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
        Ok(if patch.is_empty() { patch } else { patch.dtype(Dtype::F32) })
    }
}

fn untied(patch: Patch, source: &Checkpoint) -> Patch {
    untied_keys(source.config()).into_iter().fold(patch, |patch, (key, value)| patch.config(&key, value))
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
