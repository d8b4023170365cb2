#![doc = include_str!("../README.md")]

pub mod data;
mod error;
pub mod intervals;
pub mod output;
pub mod progress;
pub mod report;
pub mod streams;

#[cfg(feature = "burn")]
pub mod checkpoint;
#[cfg(feature = "burn")]
pub mod device;
#[cfg(feature = "burn")]
pub mod host;

// Hidden items serve the other trimtab crates, which pin this one's version. They can change in any release.
#[cfg(feature = "burn")]
#[doc(hidden)]
pub mod head;
#[cfg(feature = "burn")]
#[doc(hidden)]
pub mod kernels;
#[cfg(feature = "burn")]
#[doc(hidden)]
pub mod linalg;
mod macros;
#[cfg(feature = "burn")]
#[doc(hidden)]
pub mod memory;

pub use error::Error;
/// The versions of burn and ndarray whose types appear in trimtab's signatures.
#[cfg(feature = "burn")]
pub use {burn, ndarray};
