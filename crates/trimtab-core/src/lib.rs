#![doc = include_str!("../README.md")]

pub mod data;
mod error;
pub mod intervals;
mod macros;
pub mod output;
pub mod progress;
mod redact;
pub mod replies;
pub mod report;
pub mod streams;

#[cfg(feature = "burn")]
pub mod checkpoint;
#[cfg(feature = "burn")]
pub mod device;
// The reductions over a vocabulary. They are hidden because they have not found their final form.
#[cfg(feature = "burn")]
#[doc(hidden)]
pub mod head;
#[cfg(feature = "burn")]
pub mod host;
#[cfg(feature = "burn")]
pub mod kernels;
#[cfg(feature = "burn")]
pub mod linalg;
#[cfg(feature = "burn")]
pub mod memory;

pub use error::Error;
/// The versions of burn and ndarray whose types appear in trimtab's signatures.
#[cfg(feature = "burn")]
pub use {burn, ndarray};
