//! The method on the checkpoints that `trimtab-models` loads.

mod compare;
mod losses;
mod show;
mod train;
mod windows;

pub use compare::{CompareReport, Config, Scorecard, compare};
pub use show::{Context, Effect, Feature, Shade, ShowConfig, ShowReport, show};
pub use train::{TrainConfig, TrainReport, TrainStatus, Trained, train};
pub use windows::Reading;

use trimtab_core::device;
use trimtab_core::memory::Budget;
use trimtab_models::{CausalLm, MlpReadout, Transformer};

use crate::{Error, Neurons, Sae};

/// The memory for coding and training, which run on the CPU. A limit that was set for a GPU does not bind them.
fn host_budget(body: &Transformer) -> Budget {
    Budget::new(&device::cpu(), body.max_memory().filter(|_| device::is_cpu(&body.device())))
}

fn neurons_of(readout: &MlpReadout, is_normalized: bool) -> Result<Neurons, Error> {
    let neurons = Neurons::new(readout.rows()?, readout.bias()?).behind(readout.gain()?, readout.post_norm_epsilon());
    Ok(if is_normalized { neurons.normalized() } else { neurons })
}

/// Says so if an autoencoder names another model.
fn other_model_warning(sae: &Sae, model: &CausalLm) -> Option<String> {
    let own = model.checkpoint().name();
    let other = sae.model_name().filter(|name| *name != own)?;
    Some(format!("{} was trained on {}, and this model is `{own}`", sae.name(), trimtab_core::data::excerpt(other)))
}
