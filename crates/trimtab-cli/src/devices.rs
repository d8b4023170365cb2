//! `trimtab devices`, the `--device` flag, and a GPU's failures.

use std::panic::{self, AssertUnwindSafe};
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use bytesize::ByteSize;
use serde::Serialize;
use serde_json::json;
use trimtab_core::burn::tensor::Device;
use trimtab_core::device::{self, Adapter};
use trimtab_core::{Error, Float};

use crate::run::{Goal, Run};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeviceName {
    Cpu,
    Wgpu(usize),
}

impl FromStr for DeviceName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let numbered = || name.strip_prefix("wgpu:")?.parse().ok().map(Self::Wgpu);
        match name {
            "cpu" => Ok(Self::Cpu),
            "wgpu" => Ok(Self::Wgpu(0)),
            _ => numbered().ok_or("expected cpu, wgpu, or wgpu:N with a number from `trimtab devices`"),
        }
    }
}

impl DeviceName {
    pub fn open(self) -> Result<Device> {
        match self {
            Self::Cpu => Ok(device::cpu()),
            Self::Wgpu(index) => device::wgpu_at(index).map_err(|error| anyhow!("{error}; or use --device cpu")),
        }
    }
}

/// Does `work`. burn panics on some failures of a GPU, on any thread, and those become an error. Unwinding removes
/// whatever was half written.
pub fn catching_failures(work: impl FnOnce() -> Result<Goal>) -> Result<Goal> {
    /// Parts of the paths of the sources that such a panic comes from.
    const SOURCES: [&str; 5] = ["cubecl-", "cubek-", "wgpu-", "burn-fusion-", "burn-backend-"];
    /// A read blames its caller, and so is known by its message.
    const FAILED_READ: &str = "Error while reading data";
    static LATEST: Mutex<Option<Error>> = Mutex::new(None);
    let latest = || LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let message = panic.payload_as_str().unwrap_or_default();
        let is_in = |name| panic.location().is_some_and(|place| place.file().contains(name));
        match message.strip_prefix(&Error::device_failed("").to_string()) {
            Some(cause) => *latest() = Some(Error::device_failed(cause)),
            None if SOURCES.into_iter().any(is_in) || message.starts_with(FAILED_READ) => {
                *latest() = Some(Error::device_failed(message))
            }
            None => {
                *latest() = None;
                usual(panic);
            }
        }
    }));
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let failure = latest().take();
        Err(failure.unwrap_or_else(|| panic::resume_unwind(panic)).into())
    })
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  trimtab devices")]
pub struct Args {}

#[derive(Serialize)]
struct Listed {
    /// What `--device` takes.
    device: String,
    #[serde(flatten)]
    adapter: Option<Adapter>,
    /// Why it cannot be used.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Listed {
    fn wgpu(index: usize) -> Self {
        let opened = device::wgpu_at(index);
        let adapter = opened.iter().flat_map(device::adapter).map(|adapter| Adapter::clone(&adapter)).next();
        Self { device: format!("wgpu:{index}"), adapter, error: opened.err().map(|error| error.to_string()) }
    }

    fn line(&self) -> String {
        let Some(adapter) = &self.adapter else {
            return format!("{:<7} {}", self.device, self.error.as_deref().unwrap_or_default());
        };
        let list = |types: &[Float]| types.iter().map(Float::to_string).collect::<Vec<_>>().join(", ");
        let facts = [
            adapter.is_software.then(|| "a software driver, for tests only".into()),
            Some(adapter.memory.map_or("memory unknown".into(), |bytes| format!("{} of memory", ByteSize(bytes)))),
            Some(format!("buffers of {}", ByteSize(adapter.largest_buffer))),
            Some(format!("types {}", list(&adapter.types))),
            (!adapter.fast_types.is_empty()).then(|| format!("tensor cores for {}", list(&adapter.fast_types))),
        ];
        format!("{:<7} {}: {}", self.device, adapter.name, facts.into_iter().flatten().collect::<Vec<_>>().join("; "))
    }
}

impl Args {
    pub fn execute(&self, run: &Run) -> Result<Goal> {
        let (count, threads) = (device::wgpu_count(), rayon::current_num_threads());
        let adapters: Vec<_> = (0..count.unwrap_or(0)).map(Listed::wgpu).collect();
        let text = if run.json {
            json!({ "format": "trimtab.devices/1", "threads": threads, "has_wgpu": count.is_some(), "adapters": adapters }).to_string()
        } else {
            let lack = match count {
                None => Some("This build cannot use a GPU; build with `--features wgpu`.".into()),
                Some(0) => Some("wgpu finds no adapter; check that the GPU's driver is installed.".into()),
                Some(_) => None,
            };
            let cpu = format!("{:<7} {threads} threads; types f32, f16, bf16", "cpu");
            [cpu].into_iter().chain(adapters.iter().map(Listed::line)).chain(lack).collect::<Vec<_>>().join("\n")
        };
        run.console.print(&text, run.json).context("cannot write to stdout")?;
        Ok(Goal::Met)
    }
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use trimtab_core::burn::tensor::Tensor;
    use trimtab_core::checkpoint::Patch;
    use trimtab_core::host::{Matrix, download};
    use trimtab_core::output::Destination;
    use trimtab_core::progress::Silent;
    use trimtab_fixtures::{Scratch, listing};

    use super::*;

    #[test]
    fn a_failed_allocation_is_an_error_however_it_is_found_and_leaves_nothing() {
        let reads: [fn(Tensor<2>) -> Result<usize>; 3] = [
            |x| Ok(download(&x)?.view().len()),
            |x| Ok(Matrix::new(&x).view().len()),
            |x| Ok(x.into_data().num_elements()),
        ];
        for read in reads {
            let scratch = Scratch::new("gpt2");
            let result = catching_failures(|| {
                let source = trimtab_models::open(&scratch.model(), &mut Silent)?;
                let _staged = Patch::new(&source).stage(&Destination::new(scratch.path("out")), &mut Silent)?;
                let terabyte = Tensor::<2>::empty([1 << 19; 2], &device::wgpu()?);
                read(terabyte.narrow(0, 0, 1) + 1.0).map(|_| Goal::Met)
            });
            assert!(matches!(result.unwrap_err().downcast(), Ok(Error::DeviceFailed { .. })));
            assert_eq!(listing(scratch.path("")), ["model"]);
        }
    }
}
