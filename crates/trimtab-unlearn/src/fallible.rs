//! What a caller's closure may return.

use burn::tensor::Tensor;

use crate::Error;

/// A tensor, or a `Result` of one. An error stops the call and comes back as [`Error::Caller`].
pub trait Fallible<const D: usize> {
    /// The tensor, or the caller's error.
    ///
    /// # Errors
    /// The caller's error, boxed.
    fn into_tensor(self) -> Result<Tensor<D>, Error>;
}

impl<const D: usize> Fallible<D> for Tensor<D> {
    fn into_tensor(self) -> Result<Tensor<D>, Error> {
        Ok(self)
    }
}

impl<const D: usize, E: Into<Box<dyn std::error::Error + Send + Sync>>> Fallible<D> for Result<Tensor<D>, E> {
    fn into_tensor(self) -> Result<Tensor<D>, Error> {
        self.map_err(|error| Error::Caller(error.into()))
    }
}
