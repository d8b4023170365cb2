//! Peak memory, counted by the allocator. This is the binary's only test, so nothing else allocates meanwhile.
#![allow(clippy::unwrap_used, unsafe_code)]
#![cfg(feature = "models")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use trimtab_core::{device, progress::Silent};
use trimtab_eigenshift::{Calibration, Config, Lexicon, collect, fit};
use trimtab_models::CausalLm;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes unchanged to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn ten_times_the_text_takes_no_more_memory() {
    let model = CausalLm::load(&trimtab_fixtures::folder("gpt2"), &device::cpu()).unwrap();
    let peak = |texts: usize| {
        let clean = vec!["The river rises in the hills north of the town and flows south."; texts];
        let data = Calibration::new(Lexicon::new(["fool"]), vec!["Shut up, you"; texts], clean);
        let before = LIVE.load(Relaxed);
        PEAK.store(before, Relaxed);
        let (states, tokens) = collect(&model, &data, &mut Silent).unwrap();
        assert_eq!(states.statistics.toxic.count(), texts as u64);
        fit(model.head(), &states, &tokens, &Config::default(), &mut Silent).unwrap();
        (PEAK.load(Relaxed) - before) as f64
    };
    // The first run also allocates the matrix library's lasting buffers.
    let [_, small, large] = [400, 400, 4000].map(peak);
    assert!(large <= 1.1 * small, "{small} bytes grew to {large}");
}
