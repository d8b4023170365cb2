//! How a request to the hub can fail, and which failures are worth another try.

use std::time::{Duration, Instant};

use trimtab_core::progress::{Cancelled, Progress, Step};

use crate::Error;

/// The pauses between tries where the hub does not say how long to wait.
const PAUSES: [Duration; 4] =
    [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];
/// The hub counts requests over five minutes. A longer wait is an error.
const LONGEST_PAUSE: Duration = Duration::from_secs(310);
/// How often a wait looks whether it is over or cancelled.
pub(super) const TICK: Duration = Duration::from_millis(50);

/// Each message ends a sentence about a model or one of its files.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// A 404. It is `certain` if the hub says that the repository lacks the file, and not if a proxy may have sent it.
    #[error("the hub does not have it")]
    NoFile { certain: bool },
    #[error("the hub has no such model")]
    NoRepository,
    #[error("the hub has no such revision")]
    NoRevision,
    #[error("{0}")]
    Denied(&'static str),
    #[error("the hub cannot be reached; check the network and HF_ENDPOINT ({0})")]
    Unreachable(String),
    #[error("the hub answers with status {status}; try again later")]
    Busy { status: u16, wait: Option<Duration> },
    /// A transfer that did not arrive whole.
    #[error("{0}")]
    Cut(String),
    /// An answer that no hub gives.
    #[error("{0}")]
    Invalid(String),
    /// A failure on this machine, which has its own message.
    #[error(transparent)]
    Local(#[from] Error),
}

impl From<Cancelled> for Fault {
    fn from(cancelled: Cancelled) -> Self {
        Self::Local(cancelled.into())
    }
}

impl Fault {
    pub(super) fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Busy { .. } | Self::Cut(_))
    }
}

/// The tries that are left for one request.
#[derive(Default)]
pub(super) struct Tries {
    used: usize,
}

impl Tries {
    /// Waits until the request may be tried again, or gives `fault` back if it should not be.
    pub(super) fn pause_after(&mut self, fault: Fault, progress: &mut dyn Progress) -> Result<(), Fault> {
        let pause = match (&fault, PAUSES.get(self.used)) {
            (Fault::Busy { wait: Some(wait), .. }, Some(_)) => *wait,
            (_, Some(pause)) if fault.is_transient() => *pause,
            _ => return Err(fault),
        };
        if pause > LONGEST_PAUSE {
            return Err(fault);
        }
        self.used += 1;
        let started = Instant::now();
        while started.elapsed() < pause {
            let [done, total] = [started.elapsed(), pause].map(|time| time.as_millis() as usize);
            progress.update(Step::new("Waiting for the hub", done, total))?;
            std::thread::sleep(TICK);
        }
        Ok(())
    }
}

/// Makes a request until it succeeds, fails for good, or has no tries left.
pub(super) fn retried<T>(progress: &mut dyn Progress, request: impl Fn() -> Result<T, Fault>) -> Result<T, Fault> {
    let mut tries = Tries::default();
    loop {
        match request() {
            Err(fault) => tries.pause_after(fault, progress)?,
            answer => return answer,
        }
    }
}
