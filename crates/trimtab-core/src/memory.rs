//! How much memory is left, so that work which cannot fit is cut smaller or refused before the system kills it.

use std::alloc::{self, GlobalAlloc, Layout};

use burn::tensor::Device;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Error, device};

/// Less than this is not worth asking the system about.
const SMALL: u64 = 64 << 20;
/// One part in this many of a GPU's memory is kept for [scratch](Budget::scratch), tuning, and gaps between tensors.
const GPU_RESERVE: u64 = 6;

/// The bytes that this process could still take, and the swap that it could take besides, if the system says.
fn available() -> Option<[u64; 2]> {
    let mut system = System::new();
    system.refresh_memory();
    if system.total_memory() == 0 {
        return None;
    }
    // Other systems compress memory and grow their swap, so what is free now is no limit there.
    if !cfg!(target_os = "linux") {
        return Some([system.total_memory(), system.total_swap()]);
    }
    let own = sysinfo::get_current_pid().ok().and_then(|id| {
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, ProcessRefreshKind::nothing());
        system.process(id)?.cgroup_limits()
    });
    // A group's `free_memory` would count the page cache as taken.
    let group = own.or_else(|| system.cgroup_limits()).map(|group| group.total_memory.saturating_sub(group.rss));
    Some([system.available_memory().min(group.unwrap_or(u64::MAX)), system.free_swap()])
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

/// The bytes of main memory that this process holds, pages of files included. On Linux it allocates nothing.
pub fn held() -> Option<u64> {
    #[cfg(target_os = "linux")]
    {
        let mut text = [0; 4096];
        let length = std::io::Read::read(&mut std::fs::File::open("/proc/self/status").ok()?, &mut text).ok()?;
        let line = text[..length].split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"VmRSS:"))?;
        Some(1024 * str::from_utf8(line).ok()?.split_whitespace().next()?.parse::<u64>().ok()?)
    }
    #[cfg(not(target_os = "linux"))]
    {
        let (id, mut system) = (sysinfo::get_current_pid().ok()?, System::new());
        let wanted = ProcessRefreshKind::nothing().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, wanted);
        Some(system.process(id)?.memory())
    }
}

/// Hands back to the system what the allocator keeps of freed memory.
pub fn release_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: this touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The memory that work on a device may use.
#[derive(Debug, Clone)]
pub struct Budget {
    /// `None` for the CPU.
    gpu: Option<Device>,
    max_memory: Option<u64>,
}

impl Budget {
    /// What is available, and no more than `max_memory` bytes: for the CPU in the whole process, and for a GPU on it.
    /// What other programs hold of a GPU's memory is unknown, and does not count.
    pub fn new(device: &Device, max_memory: Option<u64>) -> Self {
        Self { gpu: (!device::is_cpu(device)).then(|| device.clone()), max_memory }
    }

    fn gpu_memory(&self) -> Option<u64> {
        device::adapter(self.gpu.as_ref()?)?.memory
    }

    fn limit(&self) -> Option<u64> {
        self.max_memory.into_iter().chain(self.gpu_memory()).min()
    }

    /// Whether there is a `max_memory`, or a GPU whose memory is known.
    pub fn is_limited(&self) -> bool {
        self.limit().is_some()
    }

    /// On a GPU, the most bytes in one tensor of logits or of attention scores. Room for a few is always kept.
    pub fn scratch(&self) -> Option<u64> {
        const MOST: u64 = 512 << 20;
        let share = self.limit().map_or(MOST, |limit| limit / (8 * GPU_RESERVE));
        Some(device::largest_buffer(self.gpu.as_ref()?).min(MOST).min(share))
    }

    /// What counts against the limit already. Freed memory goes back first if it stands in the way of `wanted` more.
    fn taken(&self, wanted: u64, limit: u64) -> u64 {
        if let Some(gpu) = &self.gpu {
            return limit / GPU_RESERVE + gpu.memory_pool_usage().map_or(0, |usage| usage.bytes_in_use);
        }
        let taken = || held().unwrap_or(0);
        if taken().saturating_add(wanted) > limit {
            release_freed();
        }
        taken()
    }

    /// How many of `wanted` more bytes fit without swapping.
    pub fn room_for(&self, wanted: u64) -> u64 {
        let left = |limit: u64| limit.saturating_sub(self.taken(wanted, limit));
        let mut room = wanted.min(self.limit().map_or(u64::MAX, left));
        if self.gpu.is_none() && room >= SMALL {
            room = room.min(available().map_or(u64::MAX, |[memory, _]| memory));
            while room >= SMALL && !is_granted(room) {
                room -= room / 8;
            }
        }
        room
    }

    /// Fails if `needed` more bytes cannot fit. `what` names the work in the error, as in "loading `gpt2`".
    ///
    /// # Errors
    /// The error says how much is needed, and how much there is.
    pub fn require(&self, needed: u64, what: impl FnOnce() -> String) -> Result<(), Error> {
        if let Some(limit) = self.limit() {
            let taken = self.taken(needed, limit);
            if needed.saturating_add(taken) > limit {
                return Err(match self.max_memory == Some(limit) {
                    true => Error::OverMaxMemory { what: what(), needed: needed.saturating_add(taken), limit },
                    false => Error::Memory {
                        what: what() + " on the GPU",
                        needed,
                        available: Some(limit.saturating_sub(taken)),
                    },
                });
            }
        }
        if needed < SMALL || self.gpu.is_some() {
            return Ok(());
        }
        let available = available().map(|[memory, swap]| memory + swap).filter(|&available| available < needed);
        if available.is_none() && is_granted(needed) {
            return Ok(());
        }
        Err(Error::Memory { what: what(), needed, available })
    }
}

/// [`Budget::require`] for so many f32 `values`, with no limit but the system's.
///
/// # Errors
/// The error says how much is needed, and how much there is.
pub fn require(device: &Device, values: usize, what: impl FnOnce() -> String) -> Result<(), Error> {
    Budget::new(device, None).require((values as u64).saturating_mul(4), what)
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
