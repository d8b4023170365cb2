//! Turns running out of memory into exit status 2, where Rust would abort, and holds the process to `--max-memory`.
//!
//! The libraries refuse the large jobs that they can foresee, and say what needs how much. This catches the rest, such
//! as a chat template that doubles a string in a loop.
#![allow(unsafe_code, reason = "an allocator is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use trimtab_core::memory;

pub struct ExitWhenFull;

/// The bytes of `--max-memory`, or 0.
static LIMIT: AtomicU64 = AtomicU64::new(0);

pub fn limit(bytes: u64) {
    // Elsewhere, asking what the process holds would itself allocate.
    if cfg!(target_os = "linux") {
        LIMIT.store(bytes, Ordering::Relaxed);
    }
}

/// Ends the run if a large block would take it past the limit.
fn admit(bytes: usize) {
    /// Smaller blocks are not checked one by one.
    const LARGE: usize = 128 << 10;
    /// What those may add up to between two checks, with blocks that were granted and are not yet written.
    const MARGIN: u64 = 16 << 20;
    let limit @ 1.. = (if bytes >= LARGE { LIMIT.load(Ordering::Relaxed) } else { 0 }) else { return };
    let needed = || memory::held().unwrap_or(0).saturating_add(bytes as u64);
    if needed().saturating_add(MARGIN) <= limit {
        return;
    }
    memory::release_freed();
    if needed() > limit {
        let (needed, limit) = (needed().div_ceil(1_000_000), limit / 1_000_000);
        let _ = writeln!(
            std::io::stderr(),
            "error: not enough memory: this needs at least {needed} MB, but --max-memory is {limit} MB"
        );
        std::process::exit(crate::BAD_INPUT.into());
    }
}

fn granted(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        // Neither of these allocates. What was being written is hidden, and the next write beside it removes it.
        let _ = writeln!(std::io::stderr(), "error: not enough memory: the system refused {bytes} more bytes");
        std::process::exit(crate::BAD_INPUT.into());
    }
    block
}

// SAFETY: every call goes to the system's allocator unchanged, and nothing here unwinds.
unsafe impl GlobalAlloc for ExitWhenFull {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        admit(layout.size());
        // SAFETY: the caller's promises are those that `System` needs.
        granted(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        admit(layout.size());
        // SAFETY: as above.
        granted(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        admit(bytes.saturating_sub(layout.size()));
        // SAFETY: as above.
        granted(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
