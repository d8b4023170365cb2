//! Finding and starting wgpu's adapters.

use std::sync::{LazyLock, OnceLock};

use burn::backend::{CubeDevice, DispatchDevice, WgpuDeviceKind};
use burn::cubecl::config::cache::CacheConfig;
use burn::cubecl::config::streaming::StreamPolicy;
use burn::cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use burn::tensor::{Device, DeviceKind, DeviceType};

use super::Adapter;

struct Found {
    device: Device,
    /// burn starts an adapter once for each process.
    opened: OnceLock<Result<Device, String>>,
}

/// The best first.
static FOUND: LazyLock<Vec<Found>> = LazyLock::new(|| {
    configure();
    let mut devices = Device::enumerate(DeviceType::Wgpu).to_vec();
    devices.sort_by_key(|device| match kind(device) {
        Some(DeviceKind::DiscreteGpu(index)) => (0, index),
        Some(DeviceKind::IntegratedGpu(index)) => (1, index),
        Some(DeviceKind::VirtualGpu(index)) => (2, index),
        Some(DeviceKind::Cpu) => (4, 0),
        _ => (3, 0),
    });
    devices.into_iter().map(|device| Found { device, opened: OnceLock::new() }).collect()
});

/// Sets up burn's GPU runtime, unless the program has done that itself.
fn configure() {
    let mut config = CubeClRuntimeConfig::default();
    // By default, what tuning found would be kept in a `target` folder beside the user's work.
    config.environment.path = CacheConfig::Global;
    config.compilation.cache = true;
    // By default each thread has its own pool of memory, and blocks are read ahead on a new thread for each pass.
    config.streaming.policy = StreamPolicy::Single;
    CubeClRuntimeConfig::try_set(config.override_from_env());
}

fn kind(device: &Device) -> Option<DeviceKind> {
    let DispatchDevice::Cube(CubeDevice::Wgpu(device)) = device.as_dispatch() else { return None };
    match device.kind {
        WgpuDeviceKind::DiscreteGpu(index) => Some(DeviceKind::DiscreteGpu(index)),
        WgpuDeviceKind::IntegratedGpu(index) => Some(DeviceKind::IntegratedGpu(index)),
        WgpuDeviceKind::VirtualGpu(index) => Some(DeviceKind::VirtualGpu(index)),
        WgpuDeviceKind::Cpu => Some(DeviceKind::Cpu),
        _ => None,
    }
}

pub(super) fn count() -> usize {
    FOUND.len()
}

pub(super) fn open(index: usize) -> Result<Device, String> {
    let Found { device, opened } = FOUND.get(index).ok_or_else(|| match count() {
        0 => "no adapter was found".into(),
        count => format!("there is no adapter {index}; the last is {}", count - 1),
    })?;
    // An adapter of no known kind cannot be named to burn, and starts when it is first used.
    let start = || kind(device).map_or(Ok(device.clone()), |kind| Device::wgpu_options().device_kind(kind).init());
    opened.get_or_init(|| start().map_err(|error| error.to_string())).clone()
}

/// Adds what the driver says.
pub(super) fn complete(adapter: Adapter, device: &Device) -> Adapter {
    let DispatchDevice::Cube(cube) = device.as_dispatch() else { return adapter };
    let properties = cube.client().properties_shared();
    Adapter {
        name: properties.identity.name.to_string(),
        is_software: kind(device) == Some(DeviceKind::Cpu),
        memory: properties.memory.max_memory(),
        largest_buffer: adapter.largest_buffer.min(properties.memory.max_page_size),
        ..adapter
    }
}
