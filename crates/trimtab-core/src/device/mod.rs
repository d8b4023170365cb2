//! Choosing where tensors live.

#[doc(hidden)]
pub mod rehearsal;
#[cfg(feature = "wgpu")]
mod wgpu;

use std::sync::{Arc, Mutex, PoisonError};

use burn::backend::{Backend, DTypeUsage, Dispatch};
use burn::tensor::{Device, Tensor};
use serde::Serialize;

use crate::{Error, Float, host};

/// Kernels count places in 32 bits, so no buffer is made larger than this, whatever an adapter allows.
const LARGEST_BUFFER: u64 = 1 << 30;

/// What a device other than the CPU can do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Adapter {
    /// As its driver gives it.
    pub name: String,
    /// Whether it is a driver that runs on the CPU. That is far slower than [`cpu`], and good only for tests.
    pub is_software: bool,
    /// Its bytes of memory, if the driver says.
    pub memory: Option<u64>,
    /// The most bytes in one tensor. A larger matrix is split by rows.
    pub largest_buffer: u64,
    /// The types that it can multiply in.
    pub types: Vec<Float>,
    /// Those of them that it has tensor cores for.
    pub fast_types: Vec<Float>,
}

/// The CPU, through burn's SIMD backend. Work is spread over rayon's thread pool.
pub fn cpu() -> Device {
    Device::flex()
}

/// The best adapter that wgpu finds. It is an error if there is none, or if the `wgpu` feature is off: work never
/// moves to another device silently.
///
/// # Errors
/// There is no adapter, or the feature is off.
pub fn wgpu() -> Result<Device, Error> {
    wgpu_at(0)
}

/// Adapter number `index`, from 0. Discrete GPUs come first, and software drivers last.
///
/// # Errors
/// There is no such adapter, or the `wgpu` feature is off.
pub fn wgpu_at(index: usize) -> Result<Device, Error> {
    #[cfg(feature = "wgpu")]
    let opened = wgpu::open(index);
    #[cfg(not(feature = "wgpu"))]
    let opened = Err(format!("this build lacks it; build with `--features wgpu` to use adapter {index}"));
    opened.map_err(|cause| Error::Device { name: "wgpu", cause })
}

/// How many adapters there are for [`wgpu_at`]; `None` if the `wgpu` feature is off.
pub fn wgpu_count() -> Option<usize> {
    #[cfg(feature = "wgpu")]
    return Some(wgpu::count());
    #[cfg(not(feature = "wgpu"))]
    None
}

/// Whether a device is the CPU, with autodiff or without.
pub fn is_cpu(device: &Device) -> bool {
    device.clone().without_autodiff() == cpu() && !rehearsal::is_on()
}

/// What a device can do; `None` for the CPU.
pub fn adapter(device: &Device) -> Option<Arc<Adapter>> {
    static KNOWN: Mutex<Vec<(Device, Arc<Adapter>)>> = Mutex::new(Vec::new());
    let device = device.clone().without_autodiff();
    if device == cpu() {
        return rehearsal::adapter();
    }
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if !known.iter().any(|(other, _)| *other == device) {
        known.push((device.clone(), Arc::new(describe(&device))));
    }
    known.iter().find(|(other, _)| *other == device).map(|(_, adapter)| adapter.clone())
}

/// The most bytes in one tensor on a device.
pub fn largest_buffer(device: &Device) -> u64 {
    adapter(device).map_or(u64::MAX, |adapter| adapter.largest_buffer)
}

fn describe(device: &Device) -> Adapter {
    let usage = |float: Float| Dispatch::dtype_usage(device.as_dispatch(), float.tensor_type());
    let works = |&float: &Float| match usage(float) {
        usage if !usage.contains(DTypeUsage::Storage) => false,
        usage if usage.contains(DTypeUsage::Arithmetic) => true,
        usage => usage.contains(DTypeUsage::Accelerated) && multiplies(device, float),
    };
    let types: Vec<_> = [Float::F32].into_iter().chain([Float::F16, Float::Bf16].into_iter().filter(works)).collect();
    let adapter = Adapter {
        name: format!("{device:?}"),
        is_software: false,
        memory: None,
        largest_buffer: LARGEST_BUFFER,
        fast_types: types.iter().copied().filter(|&float| usage(float).contains(DTypeUsage::Accelerated)).collect(),
        types,
    };
    #[cfg(feature = "wgpu")]
    let adapter = wgpu::complete(adapter, device);
    adapter
}

/// Whether a product in a type comes out right. Vulkan offers bf16 on tensor cores only, and not every kernel keeps to those.
fn multiplies(device: &Device, float: Float) -> bool {
    const SIDE: usize = 64;
    let halves = |rows| (Tensor::<2>::ones([rows, SIDE], device) * 0.5).cast(float.tensor_type());
    let is_right = |rows| {
        let product = halves(rows).matmul(halves(SIDE).transpose()).cast(Float::F32.tensor_type());
        host::download(&product).is_ok_and(|product| product.view().iter().all(|&sum| sum == 0.25 * SIDE as f32))
    };
    // Decoding multiplies single rows, which takes other kernels.
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| is_right(1) && is_right(SIDE))).unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpu_passes_the_trial_of_each_type() {
        assert!([Float::F32, Float::F16, Float::Bf16].into_iter().all(|float| multiplies(&cpu(), float)));
    }
}
