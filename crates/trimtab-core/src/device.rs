//! Choosing where tensors live.

use burn::tensor::Device;

use crate::Error;

/// The CPU, through burn's SIMD backend. Work is spread over rayon's thread pool.
pub fn cpu() -> Device {
    Device::flex()
}

/// The best adapter that wgpu finds. It is an error if there is none, or if the `wgpu` feature is off: work never
/// moves to another device silently.
pub fn wgpu() -> Result<Device, Error> {
    #[cfg(feature = "wgpu")]
    let opened = {
        // burn starts its runtime once per process.
        static DEVICE: std::sync::OnceLock<Result<Device, String>> = std::sync::OnceLock::new();
        DEVICE.get_or_init(|| Device::wgpu_options().init().map_err(|error| error.to_string())).clone()
    };
    #[cfg(not(feature = "wgpu"))]
    let opened = Err("this build lacks it; build with `--features wgpu`".to_string());
    opened.map_err(|cause| Error::Device { name: "wgpu", cause })
}

/// Whether a device is the CPU, with autodiff or without.
pub fn is_cpu(device: &Device) -> bool {
    device.clone().without_autodiff() == cpu()
}
