#![doc = include_str!("../README.md")]

pub mod data;
mod error;
mod float;
pub mod intervals;
mod macros;
pub mod output;
pub mod progress;
mod redact;
pub mod replies;
pub mod report;
pub mod shard;
pub mod streams;

#[cfg(feature = "burn")]
pub mod checkpoint;
#[cfg(feature = "burn")]
pub mod device;
#[cfg(feature = "burn")]
pub mod head;
#[cfg(feature = "burn")]
pub mod host;
#[cfg(feature = "burn")]
pub mod kernels;
#[cfg(feature = "burn")]
pub mod linalg;
#[cfg(feature = "burn")]
pub mod memory;
#[cfg(feature = "burn")]
pub mod weight;

pub use error::Error;
pub use float::Float;
/// The versions of burn and ndarray whose types appear in trimtab's signatures.
#[cfg(feature = "burn")]
pub use {burn, ndarray};
