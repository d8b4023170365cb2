trimtab_core::method_error! {
    model: trimtab_models::Error;
    own: {
        #[error("there are no candidates to choose from")]
        NoCandidates,
        #[error("there are {found} candidates where {asked} were asked for, which would select too hard")]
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
        #[error("a file is among the shards twice, by itself or within statistics, so its prompts would count twice")]
        CountedTwice,
        #[error(
            "statistics already hold some of these prompt ids; if the ids name other prompts here, give the setting \
             `repeated_ids` as apart, and else tune all the logs together with it as pool"
        )]
        RepeatedIds,
        #[error(
            "{failed} of {total} requests failed, the first with {cause}; with a log, the setting `resume` asks for those alone"
        )]
        Requests { failed: usize, total: usize, cause: String },
    }
}

/// Why [`Policy::sample`](crate::Policy::sample) gave no pick.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SampleError {
    /// The generator's or the scorer's error, which is also the [`source`](std::error::Error::source). `downcast` gives
    /// its type back.
    #[error("generating or scoring failed: {0}")]
    Caller(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// They succeeded, but what they returned cannot be used.
    #[error(transparent)]
    Invalid(#[from] Error),
}
