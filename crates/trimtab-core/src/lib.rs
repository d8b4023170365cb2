//! What every trimtab method stands on.
//!
//! Without the `burn` feature this crate holds [`progress`], seeded [`streams`], [`intervals`], the readers of users'
//! [`data`], the common parts of a [`report`] and safe [`output`]. The feature, on by default, adds devices, fused
//! CPU kernels, linear algebra and safetensors checkpoints.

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
pub mod head;
#[cfg(feature = "burn")]
pub mod host;
#[cfg(feature = "burn")]
pub mod kernels;
#[cfg(feature = "burn")]
pub mod linalg;

pub use error::Error;
/// The versions of burn and ndarray whose types appear in trimtab's signatures.
#[cfg(feature = "burn")]
pub use {burn, ndarray};

/// Generates a chained setter for each listed field of a config.
#[doc(hidden)]
#[macro_export]
macro_rules! setters {
    ($($field:ident: $type:ty),* $(,)?) => {$(
        #[doc = concat!("Sets `", stringify!($field), "`.")]
        #[must_use]
        pub fn $field(mut self, value: $type) -> Self {
            self.$field = value.into();
            self
        }
    )*};
}
