//! Finding and starting wgpu's adapters.

use std::ffi::CStr;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use burn::backend::{CubeDevice, DispatchDevice, WgpuDeviceKind};
use burn::cubecl::config::cache::CacheConfig;
use burn::cubecl::config::streaming::StreamPolicy;
use burn::cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use burn::tensor::wgpu::{WgpuBackend, WgpuSetup};
use burn::tensor::{Device, DeviceKind, DeviceType, ThroughputKey, ThroughputMode, ThroughputValue};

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
    opened.get_or_init(|| start(device).inspect(skip_tuning_in_software)).clone()
}

fn start(device: &Device) -> Result<Device, String> {
    // An adapter of no known kind cannot be named to burn, and starts when it is first used.
    let Some(kind) = kind(device) else { return Ok(device.clone()) };
    let options = || Device::wgpu_options().device_kind(kind.clone());
    let (started, setup) = options().init_with_setup().map_err(|error| error.to_string())?;
    if !is_miscompiled_for(&started, &setup) {
        return Ok(started);
    }
    // Mesa's software driver also answers through OpenGL, which takes burn's other compiler.
    let through_gl = (kind == DeviceKind::Cpu).then(|| options().graphics_api(WgpuBackend::Gl).init().ok());
    through_gl.flatten().ok_or_else(|| {
        format!("the Vulkan driver of `{}` lacks {SHARED_LAYOUT:?}; update it", setup.adapter.get_info().name)
    })
}

/// For a driver without this extension, burn 0.22 gives shared memory the wrong type in SPIR-V. Mesa 22 crashes on that.
const SHARED_LAYOUT: &CStr = c"VK_KHR_workgroup_memory_explicit_layout";

#[cfg(not(target_vendor = "apple"))]
fn is_miscompiled_for(device: &Device, setup: &WgpuSetup) -> bool {
    use burn::tensor::wgpu::wgpu::hal::api::Vulkan;

    let DispatchDevice::Cube(cube) = device.as_dispatch() else { return false };
    // SAFETY: the adapter is only read, and the handle ends with this function.
    #[allow(unsafe_code)]
    let vulkan = unsafe { setup.adapter.as_hal::<Vulkan>() };
    cube.client().name().contains("spirv")
        && vulkan.is_some_and(|adapter| !adapter.physical_device_capabilities().supports_extension(SHARED_LAYOUT))
}

#[cfg(target_vendor = "apple")]
fn is_miscompiled_for(_: &Device, _: &WgpuSetup) -> bool {
    false
}

/// A software driver takes seconds to compile each kernel that tuning would try. The tuner stops at the first one that is
/// near the device's limits, so if a launch is said to take an hour, it takes the first that works.
fn skip_tuning_in_software(device: &Device) {
    if let (DispatchDevice::Cube(cube), Some(DeviceKind::Cpu)) = (device.as_dispatch(), kind(device)) {
        let slow = ThroughputValue { ops_count: 1, duration: Duration::from_secs(3600) };
        _ = cube.client().measure_throughput(ThroughputKey { mode: ThroughputMode::Launch }, || Ok(slow));
    }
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
