use std::fmt::{Debug, Display};

trimtab_core::method_error! {
    model: trimtab_models::Error;
    own: {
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
             the setting `method` and the setting `n` must be the same for every shard, and for sbon the setting `grid` too"
        )]
        Mismatch { what: &'static str, ours: String, theirs: String },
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
