use std::fmt::{Debug, Display};

use trimtab_core::progress::Cancelled;

/// Why tuning or selecting failed. Reward hacking is no error, but a finding in the report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(transparent)]
    Core(#[from] trimtab_core::Error),
    #[error("{name} must be {expected}, but is {found}")]
    Setting { name: &'static str, expected: String, found: String },
    /// Scores that cannot be used. `origin` is their file or their prompt.
    #[error("{origin}: {cause}")]
    Data { origin: String, cause: String },
    #[error("there are no candidates to choose from")]
    NoCandidates,
    #[error("the generator gave {found} candidates where {asked} were asked for, which would select too hard")]
    TooManyCandidates { asked: usize, found: usize },
    #[error("the scorer gave {scores} scores for {candidates} candidates")]
    ScoreCount { candidates: usize, scores: usize },
    #[error("the score at index {index} is {score}, but scores must be finite")]
    NonFiniteScore { index: usize, score: f64 },
    #[error(
        "cannot merge shards that differ in {what}: {ours} against {theirs}; \
         give every shard the same --method and --n, and for sbon the same --grid"
    )]
    Mismatch { what: &'static str, ours: String, theirs: String },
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

/// Why [`Policy::sample`](crate::Policy::sample) gave no pick. `E` is the caller's own error type.
#[derive(Debug)]
#[non_exhaustive]
pub enum SampleError<E> {
    /// The generator's or the scorer's error, unchanged.
    Caller(E),
    /// They succeeded, but what they returned cannot be used.
    Invalid(Error),
}

impl<E> From<Error> for SampleError<E> {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

impl<E: Display> Display for SampleError<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Caller(error) => error.fmt(f),
            Self::Invalid(error) => Display::fmt(error, f),
        }
    }
}

// `E` need not be a `std::error::Error` itself: `String`, `anyhow::Error` and boxed errors are not.
impl<E: Debug + Display> std::error::Error for SampleError<E> {}
