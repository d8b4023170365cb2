//! How a model is loaded.

use burn::tensor::Device;
use trimtab_core::memory::Budget;
use trimtab_core::{Float, device};

use crate::{Error, Outline};

/// The type of the operands of a model's products. Sums, norms, softmax, attention and the residual stream are always
/// in f32. A GPU rounds each finished sum to the type of its operands, as PyTorch does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// f32 on the CPU. On a GPU, the 16-bit type that the checkpoint is stored in if there are tensor cores for it, and
    /// else f32: only its own type is known to be safe for a model.
    #[default]
    Auto,
    /// On the CPU, weights that are stored in 16 bits stay so in memory, since widening them is exact.
    F32,
    /// Weights and their inputs are rounded to f16, which overflows at 65,504.
    F16,
    /// They are rounded to bf16. On AMD processors with AVX-512 that about doubles the speed of large products.
    Bf16,
}

/// Where a model's matrices are kept.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// In memory if they fit, and else streamed.
    #[default]
    Auto,
    /// In memory, as gradients need them. It is an error if they do not fit.
    Resident,
    /// In their file. Each pass reads them a block at a time, and gives the same results.
    Streamed,
}

/// How to load a model. A `&Device` stands for the defaults on that device.
///
/// ```no_run
/// use trimtab_models::{CausalLm, LoadOptions};
///
/// let model = CausalLm::load("HuggingFaceTB/SmolLM2-360M-Instruct", LoadOptions::default().max_memory(350_000_000))?;
/// assert!(model.body().is_streamed());
/// # Ok::<(), trimtab_models::Error>(())
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Default the CPU.
    pub device: Device,
    /// Default [`Precision::Auto`].
    pub precision: Precision,
    /// The most bytes that the whole process may hold; with a GPU, the most on it. Default `None`: what is available.
    pub max_memory: Option<u64>,
    /// Default [`Placement::Auto`].
    pub placement: Placement,
    /// The bytes that the caller's own work will need beside the model. Default 0.
    pub reserve: u64,
    /// Whether another model will be loaded beside this one, which is then resident only if it takes at most half of the
    /// room. Default false.
    pub shares_memory: bool,
}

impl Default for LoadOptions {
    fn default() -> Self {
        (&device::cpu()).into()
    }
}

impl From<&Device> for LoadOptions {
    fn from(device: &Device) -> Self {
        Self {
            device: device.clone(),
            precision: Precision::Auto,
            max_memory: None,
            placement: Placement::Auto,
            reserve: 0,
            shares_memory: false,
        }
    }
}

impl From<&LoadOptions> for LoadOptions {
    fn from(options: &LoadOptions) -> Self {
        options.clone()
    }
}

impl LoadOptions {
    trimtab_core::setters!(
        device: Device,
        precision: Precision,
        max_memory: u64,
        placement: Placement,
        reserve: u64,
        shares_memory: bool,
    );

    /// The type that [`precision`](Self::precision) stands for with a model.
    ///
    /// # Errors
    /// The device must be able to multiply in it. One with autodiff has only f32.
    pub fn operands(&self, model: &Outline) -> Result<Float, Error> {
        let adapter = device::adapter(&self.device);
        let is_plain = !self.device.is_autodiff();
        let float = match self.precision {
            Precision::Auto => {
                let is_fast = |float: &Float| is_plain && adapter.iter().any(|gpu| gpu.fast_types.contains(float));
                model.footprint.stored.filter(is_fast).unwrap_or(Float::F32)
            }
            Precision::F32 => Float::F32,
            Precision::F16 => Float::F16,
            Precision::Bf16 => Float::Bf16,
        };
        if float == Float::F32 || is_plain && adapter.is_none_or(|gpu| gpu.types.contains(&float)) {
            Ok(float)
        } else {
            Err(Error::setting("precision", "a type that the device can multiply in, such as auto or f32", float))
        }
    }

    pub(crate) fn budget(&self) -> Budget {
        Budget::new(&self.device, self.max_memory)
    }
}
