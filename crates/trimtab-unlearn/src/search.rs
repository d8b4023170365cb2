//! The search for UAM's radius. Too small a one forgets nothing, and too large a one breaks the model.

use serde::{Deserialize, Serialize};

use crate::{Config, Error, Status};

const TRIALS: usize = 6;

/// One radius that was tried.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trial {
    /// The radius.
    pub rho: f64,
    /// The caller's verdict.
    pub status: Status,
}

/// The result of [`search_rho`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Searched<T> {
    /// What the last trial gave, if it met the goal.
    pub found: Option<T>,
    /// The trials, in order.
    pub trials: Vec<Trial>,
}

/// Tries up to six radii, from `config.rho`. `trial` trains from the source with the config that it is given, and
/// judges the result. A missed goal doubles the radius; a tripped guard or a divergence halves it; once both have been
/// seen, the search bisects its logarithm.
///
/// # Errors
/// A setting is out of range, or the caller's function fails.
pub fn search_rho<T>(
    config: &Config,
    mut trial: impl FnMut(&Config) -> Result<(T, Status), Error>,
) -> Result<Searched<T>, Error> {
    config.check()?;
    if config.rho == 0.0 {
        return Err(Error::setting("rho", "above 0 to start a search", 0));
    }
    let (mut rho, mut low, mut high, mut trials) = (config.rho, None, None, Vec::new());
    while trials.len() < TRIALS {
        let (result, status) = trial(&config.clone().rho(rho))?;
        trials.push(Trial { rho, status });
        match status {
            Status::Unlearned => return Ok(Searched { found: Some(result), trials }),
            Status::Missed | Status::Leaks => low = Some(rho),
            Status::Guard | Status::Diverged => high = Some(rho),
        }
        rho = match (low, high) {
            (Some(low), Some(high)) => f64::sqrt(low * high),
            (Some(_), None) => 2.0 * rho,
            (None, _) => rho / 2.0,
        };
    }
    Ok(Searched { found: None, trials })
}
