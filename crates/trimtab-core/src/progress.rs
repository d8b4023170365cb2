//! Watching and cancelling long calls.
//!
//! ```
//! use trimtab_core::progress::{Cancelled, Progress, Step};
//!
//! let mut impatient = |step: Step| if step.done < 2 { Ok(()) } else { Err(Cancelled) };
//! assert!(impatient.update(Step::new("Scoring", 1, 5)).is_ok());
//! assert!(impatient.update(Step::new("Scoring", 2, 5)).is_err());
//! ```

/// How far a stage of a long call has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step<'a> {
    /// What is being done, worded for people.
    pub stage: &'a str,
    /// Units of work finished.
    pub done: u64,
    /// Units of work in the whole stage.
    pub total: u64,
}

impl<'a> Step<'a> {
    /// `done` of the `total` units of `stage` are finished.
    pub fn new(stage: &'a str, done: usize, total: usize) -> Self {
        Self { stage, done: done as u64, total: total as u64 }
    }
}

/// An observer asked for the call to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("cancelled")]
pub struct Cancelled;

/// An observer of long calls. Closures over a [`Step`] are observers.
pub trait Progress {
    /// Receives a step. An error stops the call, which then leaves nothing written.
    ///
    /// # Errors
    /// [`Cancelled`] stops the call.
    fn update(&mut self, step: Step<'_>) -> Result<(), Cancelled>;
}

impl<F: FnMut(Step<'_>) -> Result<(), Cancelled>> Progress for F {
    fn update(&mut self, step: Step<'_>) -> Result<(), Cancelled> {
        self(step)
    }
}

/// An observer that passes steps on to `progress` under the name of `stage`.
pub fn renamed(stage: &str, progress: &mut dyn Progress) -> impl Progress {
    move |step: Step| progress.update(Step { stage, ..step })
}

/// The observer that shows nothing and never cancels.
#[derive(Debug, Clone, Copy, Default)]
pub struct Silent;

impl Progress for Silent {
    fn update(&mut self, _: Step<'_>) -> Result<(), Cancelled> {
        Ok(())
    }
}
