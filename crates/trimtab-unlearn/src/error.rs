use trimtab_core::progress::Cancelled;

/// Why the method could not run. A goal that was not met is no error, but an outcome in the report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(transparent)]
    Core(#[from] trimtab_core::Error),
    #[cfg(feature = "models")]
    #[error(transparent)]
    Model(#[from] trimtab_models::Error),
    #[error("{name} must be {expected}, but is {found}")]
    Setting { name: &'static str, expected: String, found: String },
    /// Texts or losses that cannot be used. `origin` is their file, or a description of them.
    #[error("{origin}: {cause}")]
    Data { origin: String, cause: String },
}

impl From<Cancelled> for Error {
    fn from(cancelled: Cancelled) -> Self {
        Self::Core(cancelled.into())
    }
}

impl Error {
    pub(crate) fn setting(name: &'static str, expected: impl ToString, found: impl ToString) -> Self {
        Self::Setting { name, expected: expected.to_string(), found: found.to_string() }
    }

    pub(crate) fn data(origin: impl ToString, cause: impl ToString) -> Self {
        Self::Data { origin: origin.to_string(), cause: cause.to_string() }
    }
}
