//! A model with random weights, as a control.

use std::collections::HashMap;

use burn::module::{Module, ModuleMapper, Param, ParamId};
use burn::tensor::{Device, Tensor};
use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::ndarray::Array2;
use trimtab_core::weight::Weight;
use trimtab_core::{host, streams::stream};

use crate::plan::{self, Decoder, Parts};
use crate::{Error, Kind, LoadOptions, Transformer};

/// The standard deviation with which most transformers start training.
const DEVIATION: f32 = 0.02;

impl Transformer {
    /// The first `blocks` of a decoder with the checkpoint's config, none of whose weights is read. Every matrix and
    /// embedding is drawn from `N(0, 0.02²)` in f32, biases are 0, and the gains of norms are 1.
    ///
    /// # Errors
    /// The config is not that of a supported decoder, or the blocks do not fit in memory.
    pub fn untrained(
        checkpoint: &Checkpoint,
        blocks: usize,
        seed: u64,
        options: impl Into<LoadOptions>,
    ) -> Result<Self, Error> {
        let options = options.into();
        let (_, plan) = plan::standard(checkpoint)?;
        plan.outline.require(&[Kind::Decoder])?;
        let Parts::Decoder(Decoder { mut body, .. }) = plan.parts else { unreachable!("the kind was checked") };
        if !(1..=body.layers()).contains(&blocks) {
            return Err(Error::setting("blocks", format!("from 1 to {}", body.layers()), blocks));
        }
        body.blocks.truncate(blocks);
        body.max_memory = options.max_memory;
        let values: usize = body.matrices().map(|matrix| matrix.dims().iter().product::<usize>()).sum();
        options.budget().require(4 * values as u64, || {
            format!("an untrained copy of {blocks} blocks of `{}`", checkpoint.name())
        })?;

        let gain = if body.final_norm.as_ref().is_some_and(|norm| norm.adds_one) { 0.0 } else { 1.0 };
        let starts =
            plan.origins.iter().map(|origin| (origin.id, if origin.name.ends_with("bias") { 0.0 } else { gain }));
        let mut body = body.map(&mut Vectors { starts: starts.collect(), device: &options.device });
        body.matrices().collect::<Vec<_>>().into_par_iter().enumerate().for_each(|(place, matrix)| {
            let mut rng = stream(seed, place as u64);
            let values =
                Array2::from_shape_simple_fn(matrix.dims(), || DEVIATION * rng.sample::<f32, _>(StandardNormal));
            *matrix = Weight::from(host::tensor(values, &options.device));
        });
        Ok(body)
    }
}

/// Fills each parameter that is no matrix with one value.
struct Vectors<'a> {
    starts: HashMap<ParamId, f32>,
    device: &'a Device,
}

impl ModuleMapper for Vectors<'_> {
    fn map_float<const D: usize>(&mut self, declared: Param<Tensor<D>>) -> Param<Tensor<D>> {
        Param::initialized(declared.id, Tensor::full(declared.lazy_shape(), self.starts[&declared.id], self.device))
    }
}
