//! Candidates that have a proxy but no true reward.
//!
//! Skipping them is unbiased only if they are spread evenly over the proxy's ranks. Timeouts and crashes seldom are.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::table::Prompt;
use crate::{Error, MAX_SCORE};

/// The most often that gaps at random are taken to follow the proxy. The bound that is used is well below it.
const LEVEL: f64 = 0.01;

/// The parts of a pool in which gaps are counted, as ranges of the share of the pool that has a lower proxy.
const REGIONS: [Region; 10] = [
    Region::Within("highest half", 0.5, 1.0),
    Region::Within("highest quarter", 0.75, 1.0),
    Region::Within("highest tenth", 0.9, 1.0),
    Region::Highest,
    Region::Within("lowest half", 0.0, 0.5),
    Region::Within("lowest quarter", 0.0, 0.25),
    Region::Within("lowest tenth", 0.0, 0.1),
    Region::Within("middle half", 0.25, 0.75),
    Region::Outside("highest and lowest quarters", 0.25, 0.75),
    Region::Outside("highest and lowest tenths", 0.1, 0.9),
];

/// What an empty true reward means. It parses from, and is stored as, `skip` or a number.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MissingTrue {
    /// The candidate would never be served, or its reward was lost for a reason that has nothing to do with it.
    Skip,
    /// The candidate earned this, such as 0 for one that timed out.
    #[serde(untagged)]
    Reward(f64),
}

impl MissingTrue {
    pub(crate) fn check(self) -> Result<Self, Error> {
        match self {
            Self::Reward(reward) if reward.is_nan() || reward.abs() > MAX_SCORE => Err(Self::refusal(reward)),
            _ => Ok(self),
        }
    }

    fn refusal(found: impl fmt::Display) -> Error {
        Error::setting("missing_true", format!("skip, or a number within ±{MAX_SCORE:e}"), found)
    }
}

impl FromStr for MissingTrue {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "skip" => Ok(Self::Skip),
            number => Self::Reward(number.parse().map_err(|_| Self::refusal(text))?).check(),
        }
    }
}

#[derive(Clone, Copy)]
enum Region {
    Within(&'static str, f64, f64),
    Outside(&'static str, f64, f64),
    Highest,
}

impl Region {
    fn name(self) -> &'static str {
        match self {
            Self::Within(name, ..) | Self::Outside(name, ..) => name,
            Self::Highest => "very highest",
        }
    }

    /// `place` is a candidate's mean rank as a share of its pool.
    fn holds(self, place: f64, is_highest: bool) -> bool {
        match self {
            Self::Within(_, low, high) => (low..=high).contains(&place),
            Self::Outside(_, low, high) => !(low..=high).contains(&place),
            Self::Highest => is_highest,
        }
    }
}

/// Checks that the gaps are spread over the ranks as chance would spread them. A fault is given as its cause.
pub(crate) fn check_spread(prompts: &[Prompt]) -> Result<(), String> {
    let mut gaps = 0.0;
    let mut found = [0.0; REGIONS.len()];
    let mut expected = [0.0; REGIONS.len()];
    for prompt in prompts.iter().filter(|prompt| !prompt.ungraded.is_empty() && !prompt.proxy.is_empty()) {
        let graded = prompt.proxy.iter().map(|&proxy| (proxy, false));
        let mut pool: Vec<_> = graded.chain(prompt.ungraded.iter().map(|&proxy| (proxy, true))).collect();
        pool.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let gap_share = prompt.ungraded.len() as f64 / pool.len() as f64;
        gaps += prompt.ungraded.len() as f64;
        let mut below = 0;
        for tied in pool.chunk_by(|a, b| a.0 == b.0) {
            let place = (below as f64 + tied.len() as f64 / 2.0) / pool.len() as f64;
            below += tied.len();
            let tied_gaps = tied.iter().filter(|(_, is_gap)| *is_gap).count() as f64;
            for index in (0..REGIONS.len()).filter(|&index| REGIONS[index].holds(place, below == pool.len())) {
                found[index] += tied_gaps;
                expected[index] += gap_share * tied.len() as f64;
            }
        }
    }
    let surprises = (0..REGIONS.len()).map(|index| (surprise(found[index], expected[index], gaps), index));
    match surprises.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((surprise, index)) if surprise > (REGIONS.len() as f64 / LEVEL).ln() => Err(format!(
            "the empty true rewards follow the proxy: {} of {gaps} are among the {} of their prompt's candidates, \
             where chance would put {:.0}, so skipping them would bias the curve; say what they mean with the setting \
             `missing_true`: the number that such a candidate earns, or skip",
            found[index],
            REGIONS[index].name(),
            expected[index]
        )),
        _ => Ok(()),
    }
}

/// Minus the log of Chernoff's bound on the chance that `found` or more of `all` gaps fall into a region. It holds for
/// draws without replacement, and from pools that differ.
fn surprise(found: f64, expected: f64, all: f64) -> f64 {
    let term = |found: f64, expected: f64| if found > 0.0 { found * (found / expected).ln() } else { 0.0 };
    if found > expected { term(found, expected) + term(all - found, all - expected) } else { 0.0 }
}
