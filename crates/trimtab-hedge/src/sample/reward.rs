use serde_json::Value;
use trimtab_core::progress::Progress;
use trimtab_core::replies::Failure;

/// Receives the next score. An error stops the scoring.
pub type Scored<'a> = &'a mut dyn FnMut(f64) -> Result<(), Failure>;

/// Something that scores candidates.
pub trait Reward {
    /// Hands `take` the score of each prompt with its candidate, in order, as soon as it is known. `are_replies` says
    /// that the candidates answer their prompts, and do not continue them.
    ///
    /// # Errors
    /// Whatever stops the implementation; it ends the caller's run.
    fn score(
        &mut self,
        pairs: &[(&str, &str)],
        are_replies: bool,
        progress: &mut dyn Progress,
        take: Scored,
    ) -> Result<(), Failure>;

    /// What a report says of it.
    fn description(&self) -> Value;

    /// What decides its scores. A log is resumed, and shards are merged, only while this stays the same.
    ///
    /// # Errors
    /// What it describes cannot be read.
    fn identity(&self) -> Result<Value, Failure> {
        Ok(self.description())
    }

    /// Called after the last score. It gives warnings for the report.
    ///
    /// # Errors
    /// The reward ended badly.
    fn finish(&mut self) -> Result<Vec<String>, Failure> {
        Ok(Vec::new())
    }
}
