//! Refuses work that cannot fit in main memory, before the system kills it.

use std::alloc::{self, GlobalAlloc, Layout};

use burn::tensor::Device;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Error, device};

/// Less than this is not worth asking the system about.
const SMALL: u64 = 64 << 20;

/// The bytes that this process could still take, swap included, if the system says.
fn available() -> Option<u64> {
    let mut system = System::new();
    system.refresh_memory();
    if system.total_memory() == 0 {
        return None;
    }
    // Other systems compress memory and grow their swap, so what is free now is no limit there.
    if !cfg!(target_os = "linux") {
        return Some(system.total_memory() + system.total_swap());
    }
    let own = sysinfo::get_current_pid().ok().and_then(|id| {
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, ProcessRefreshKind::nothing());
        system.process(id)?.cgroup_limits()
    });
    // A group's `free_memory` would count the page cache as taken.
    let group = own.or_else(|| system.cgroup_limits()).map(|group| group.total_memory.saturating_sub(group.rss));
    Some(system.available_memory().min(group.unwrap_or(u64::MAX)) + system.free_swap())
}

/// Whether the system grants so many bytes, which `ulimit -v` can forbid. They are never touched. The program's own
/// allocator is not asked, since it may treat a refusal as fatal.
#[allow(unsafe_code)]
fn is_granted(bytes: u64) -> bool {
    let Some(layout) = usize::try_from(bytes.max(1)).ok().and_then(|bytes| Layout::array::<u8>(bytes).ok()) else {
        return false;
    };
    // SAFETY: the layout is not empty, and a block that was granted is freed once, with that layout.
    unsafe {
        let block = std::hint::black_box(alloc::System.alloc(layout));
        if !block.is_null() {
            alloc::System.dealloc(block, layout);
        }
        !block.is_null()
    }
}

/// Fails if `values` more f32 numbers cannot fit. `what` names the work in the error, as in "loading `gpt2`".
///
/// A GPU's free memory is unknown, so other devices always pass.
pub fn require(device: &Device, values: usize, what: impl FnOnce() -> String) -> Result<(), Error> {
    let needed = (values as u64).saturating_mul(4);
    if needed < SMALL || device.clone().without_autodiff() != device::cpu() {
        return Ok(());
    }
    let available = available().filter(|&available| available < needed);
    if available.is_none() && is_granted(needed) {
        return Ok(());
    }
    Err(Error::Memory { what: what(), needed, available })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hundred_megabytes_fit_and_a_petabyte_does_not() {
        for device in [device::cpu(), device::cpu().autodiff()] {
            assert!(require(&device, 25_000_000, String::new).is_ok());
            let refused = require(&device, 250_000_000_000_000, || "it".into());
            assert!(matches!(refused, Err(Error::Memory { needed: 1_000_000_000_000_000, available: Some(1..), .. })));
        }
        assert!(require(&device::cpu(), usize::MAX, String::new).is_err());
    }
}
