//! The one way by which values leave a GPU. Each download waits until the device has done all that it was given, so none
//! belongs in a loop over layers, tokens of the vocabulary or strengths.

use std::sync::atomic::{AtomicU64, Ordering};

use burn::backend::flex::FlexTensor;
use burn::tensor::{Tensor, Transaction};

use super::Matrix;
use crate::Error;
use crate::device::rehearsal;

static WAITS: AtomicU64 = AtomicU64::new(0);
static VALUES: AtomicU64 = AtomicU64::new(0);

/// What has been read from devices other than the CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Downloads {
    /// The times that the host has waited for one.
    pub waits: u64,
    /// The numbers that were read.
    pub values: u64,
}

/// The downloads of this process so far.
pub fn downloads() -> Downloads {
    Downloads { waits: WAITS.load(Ordering::Relaxed), values: VALUES.load(Ordering::Relaxed) }
}

/// The values of a tensor on any device, without its gradient. Those of an f32 tensor on the CPU are not copied.
///
/// # Errors
/// The device has failed, as when it ran out of memory.
pub fn download(tensor: &Tensor<2>) -> Result<Matrix, Error> {
    Ok(download_all([tensor])?.remove(0))
}

/// The same for any number of tensors on one device, with one wait.
///
/// # Errors
/// The device has failed, as when it ran out of memory.
pub fn download_all<'a>(tensors: impl IntoIterator<Item = &'a Tensor<2>>) -> Result<Vec<Matrix>, Error> {
    let tensors: Vec<_> = tensors.into_iter().collect();
    let shared: Option<Vec<_>> = tensors.iter().map(|tensor| Matrix::shared(tensor)).collect();
    if let Some(shared) = shared.filter(|shared| shared.is_empty() || !rehearsal::is_on()) {
        return Ok(shared);
    }
    WAITS.fetch_add(1, Ordering::Relaxed);
    VALUES.fetch_add(tensors.iter().map(|tensor| tensor.shape().num_elements() as u64).sum(), Ordering::Relaxed);
    let all =
        tensors.into_iter().fold(Transaction::default(), |all, tensor| all.register(tensor.clone().without_autodiff()));
    let data = all.try_execute().map_err(|error| Error::device_failed(&error.to_string()))?;
    Ok(data.into_iter().map(|data| Matrix(FlexTensor::from_data(data.convert::<f32>()))).collect())
}
