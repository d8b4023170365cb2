//! What a block's neurons write to the stream, and what the head reads from it.

use burn::tensor::Tensor;
use trimtab_core::host::{download, joined};
use trimtab_core::linalg::transpose;
use trimtab_core::ndarray::{Array1, Array2};

use crate::layers::{Linear, Norm, project_parts, scaled};
use crate::{CausalLm, Error, Transformer};

/// The way from one block's [`MlpActivations`](crate::Site::MlpActivations) `a` to its
/// [`MlpOutput`](crate::Site::MlpOutput): `gain ⊙ (a · rows + bias)`, where behind a post-norm the part in brackets is first
/// divided by its root mean square.
#[derive(Debug, Clone)]
pub struct MlpReadout {
    outputs: Vec<Linear>,
    post_norm: Option<Norm>,
    scale: f32,
}

fn vector(tensor: Tensor<1>) -> Result<Array1<f32>, Error> {
    Ok(download(&tensor.unsqueeze())?.view().row(0).to_owned())
}

impl MlpReadout {
    /// The block's output for some activations, as the model computes it.
    pub fn project(&self, activations: Tensor<2>) -> Tensor<2> {
        let product = project_parts(&self.outputs.iter().collect::<Vec<_>>(), activations);
        scaled(self.post_norm.iter().fold(product, |x, norm| norm.forward(x)), self.scale)
    }

    /// One row for each neuron, `[neurons, width]`.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn rows(&self) -> Result<Array2<f32>, Error> {
        let matrices = self.outputs.iter().map(|output| output.weight.tensor());
        Ok(transpose(download(&joined(matrices.collect::<Result<_, _>>()?, 1))?.view()))
    }

    /// The projection's bias, or zeros.
    ///
    /// # Errors
    /// The device fails.
    pub fn bias(&self) -> Result<Array1<f32>, Error> {
        let mut biases = self.outputs.iter().flat_map(|output| &output.bias);
        biases.try_fold(Array1::zeros(self.width()), |sum, bias| Ok(sum + vector(bias.val())?))
    }

    /// The gain of any post-norm, times any multiplier of the branch. In most models it is all ones.
    ///
    /// # Errors
    /// The device fails.
    pub fn gain(&self) -> Result<Array1<f32>, Error> {
        let gain = self.post_norm.as_ref().map(|norm| vector(norm.gain())).transpose()?;
        Ok(gain.unwrap_or_else(|| Array1::ones(self.width())) * self.scale)
    }

    /// What a post-norm adds to the mean square, if there is one.
    pub fn post_norm_epsilon(&self) -> Option<f64> {
        self.post_norm.as_ref().map(|norm| norm.epsilon)
    }

    fn width(&self) -> usize {
        self.outputs[0].weight.dims()[0]
    }
}

impl Transformer {
    /// The readout of a block. Its matrices are in memory, even if the model is streamed.
    ///
    /// # Errors
    /// There is no such block, or its weights cannot be read.
    pub fn mlp_readout(&self, layer: usize) -> Result<MlpReadout, Error> {
        let block =
            self.blocks.get(layer).ok_or_else(|| Error::setting("layer", format!("below {}", self.layers()), layer))?;
        let loaded = |output: &Linear| Ok(Linear { weight: output.weight.loaded()?, bias: output.bias.clone() });
        Ok(MlpReadout {
            outputs: block.mlps().into_iter().map(|mlp| loaded(&mlp.down)).collect::<Result<_, Error>>()?,
            post_norm: block.mlp_norms.after.clone(),
            scale: block.branch_scale,
        })
    }
}

impl CausalLm {
    /// How each of some directions `[n, width]` in the last stream moves the logits, `[n, vocabulary]`. They pass the final
    /// norm's centring and gain, but neither its division nor any cap.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn direct_logits(&self, directions: Tensor<2>) -> Result<Tensor<2>, Error> {
        let read = self.body.final_norm.iter().fold(directions, |x, norm| {
            let centred = if norm.bias.is_some() { x.clone() - x.mean_dim(1) } else { x };
            centred * norm.gain().unsqueeze()
        });
        Ok(self.head().with_cap(None).logits(read)?)
    }
}
