//! For tests of the GPU path where there is no GPU: the CPU stands in for one. Every operation then takes the form that it
//! has on a GPU, within the limits of a made-up adapter, and every read of a tensor counts as a download.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Adapter;
use crate::Float;

/// 0 outside a rehearsal.
static LARGEST_BUFFER: AtomicU64 = AtomicU64::new(0);

/// Does `work` so. That holds for the whole process, whose other threads must not use trimtab meanwhile.
pub fn run<T>(largest_buffer: u64, work: impl FnOnce() -> T) -> T {
    struct End;

    impl Drop for End {
        fn drop(&mut self) {
            LARGEST_BUFFER.store(0, Ordering::SeqCst);
        }
    }

    LARGEST_BUFFER.store(largest_buffer, Ordering::SeqCst);
    let _end = End;
    work()
}

pub(crate) fn is_on() -> bool {
    LARGEST_BUFFER.load(Ordering::Relaxed) > 0
}

pub(super) fn adapter() -> Option<Arc<Adapter>> {
    is_on().then(|| {
        Arc::new(Adapter {
            name: "a rehearsal".into(),
            is_software: true,
            memory: None,
            largest_buffer: LARGEST_BUFFER.load(Ordering::Relaxed),
            types: vec![Float::F32, Float::F16, Float::Bf16],
            fast_types: vec![Float::F16, Float::Bf16],
        })
    })
}
