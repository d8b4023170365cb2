//! Turns running out of memory into exit status 2, where Rust would abort.
//!
//! The libraries refuse the large jobs that they can foresee, and say what needs how much. This catches the rest, such
//! as a chat template that doubles a string in a loop.
#![allow(unsafe_code, reason = "an allocator is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

pub struct ExitWhenFull;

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
        // SAFETY: the caller's promises are those that `System` needs.
        granted(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
