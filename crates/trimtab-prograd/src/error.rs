use trimtab_core::progress::Cancelled;

/// Why ProGrad could not run. Constraints that cannot be met are no error, but a [`Status`](crate::Status).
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
    /// Weights, constraints or maps that cannot be used. `origin` is their file and their place in it.
    #[error("{origin}: {cause}")]
    Data { origin: String, cause: String },
    #[error(
        "the solver failed, which says nothing of whether an edit exists: {0}; try another objective, or rescale the constraints"
    )]
    Solver(String),
}

impl From<Cancelled> for Error {
    fn from(cancelled: Cancelled) -> Self {
        Self::Core(cancelled.into())
    }
}

impl Error {
    /// Passes if `valid`, and else blames a setting.
    pub(crate) fn unless(valid: bool, name: &'static str, expected: &str, found: impl ToString) -> Result<(), Self> {
        if valid { Ok(()) } else { Err(Self::Setting { name, expected: expected.into(), found: found.to_string() }) }
    }

    pub(crate) fn data(origin: impl ToString, cause: impl ToString) -> Self {
        Self::Data { origin: origin.to_string(), cause: cause.to_string() }
    }
}
