//! From scores to a decision.

use crate::model::Link;
use crate::{Config, Error, Gam};

/// Decisions are numbered from 0.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Rule {
    /// 1 if the score is above this.
    Above(f64),
    /// The class of the highest score, the first of equals.
    Largest,
    /// 0 below the band, 1 within it, and 2 above.
    Within { centre: f64, reach: f64 },
}

/// Another decision than a row's own. It gains as one score rises, another falls, or both.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rival {
    rising: Option<usize>,
    falling: Option<usize>,
    /// The row's lead over it.
    pub(crate) room: f64,
}

impl Rival {
    /// What it gains from a term, given that term's part of each score.
    #[inline]
    pub(crate) fn gain(&self, term: impl Fn(usize) -> f64) -> f64 {
        self.rising.map_or(0.0, &term) - self.falling.map_or(0.0, &term)
    }
}

impl Rule {
    /// `None` for a regression that is given no rule.
    pub(crate) fn new(gam: &Gam, config: &Config) -> Result<Option<Self>, Error> {
        config.check()?;
        let refuse = |name, expected, found: f64| Err(Error::setting(name, expected, found));
        Ok(Some(match (gam.link, config.threshold, config.within) {
            (Link::Logit | Link::Largest, _, Some(reach)) => {
                return refuse("within", "given only for a regression", reach);
            }
            (Link::Largest, Some(threshold), _) => {
                return refuse("threshold", "left out with three or more classes", threshold);
            }
            (Link::Largest, ..) => Self::Largest,
            (Link::Logit, threshold, _) => match threshold.unwrap_or(0.5) {
                chance if chance > 0.0 && chance < 1.0 => Self::Above((chance / (1.0 - chance)).ln()),
                chance => return refuse("threshold", "a chance above 0 and below 1", chance),
            },
            (Link::Identity, Some(threshold), _) if threshold.is_finite() => Self::Above(threshold),
            (Link::Log, Some(threshold), _) if threshold > 0.0 && threshold.is_finite() => Self::Above(threshold.ln()),
            (_, Some(threshold), _) => return refuse("threshold", "finite, and for the link log above 0", threshold),
            (_, None, Some(reach)) => Self::Within { centre: 0.0, reach },
            (_, None, None) => return Ok(None),
        }))
    }

    pub(crate) fn required(gam: &Gam, config: &Config) -> Result<Self, Error> {
        let cause = "a regression makes no decision by itself; give the setting `threshold` or the setting `within`";
        Self::new(gam, config)?.ok_or_else(|| Error::data(gam.origin(), cause))
    }

    /// The rule for a row with these scores.
    pub(crate) fn at(self, scores: &[f64]) -> Self {
        if let Self::Within { reach, .. } = self { Self::Within { centre: scores[0], reach } } else { self }
    }

    pub(crate) fn decide(self, scores: &[f64]) -> usize {
        match self {
            Self::Above(cut) => usize::from(scores[0] > cut),
            Self::Largest => {
                (1..scores.len()).fold(0, |best, class| if scores[class] > scores[best] { class } else { best })
            }
            Self::Within { centre, reach } => {
                usize::from(scores[0] - centre >= -reach) + usize::from(scores[0] - centre > reach)
            }
        }
    }

    /// The decisions next to that of these scores.
    pub(crate) fn rivals(self, scores: &[f64]) -> Vec<Rival> {
        let above = |edge: f64| Rival { rising: Some(0), falling: None, room: edge - scores[0] };
        let below = |edge: f64| Rival { rising: None, falling: Some(0), room: scores[0] - edge };
        match (self, self.decide(scores)) {
            (Self::Above(cut), 0) => vec![above(cut)],
            (Self::Above(cut), _) => vec![below(cut)],
            (Self::Within { centre, reach }, 0) => vec![above(centre - reach)],
            (Self::Within { centre, reach }, 1) => vec![above(centre + reach), below(centre - reach)],
            (Self::Within { centre, reach }, _) => vec![below(centre + reach)],
            (Self::Largest, own) => {
                let rival =
                    |class: usize| Rival { rising: Some(class), falling: Some(own), room: scores[own] - scores[class] };
                (0..scores.len()).filter(|&class| class != own).map(rival).collect()
            }
        }
    }

    pub(crate) fn name(self, scores: &[f64], gam: &Gam) -> String {
        match (self, gam.link) {
            (_, Link::Logit | Link::Largest) => gam.classes[self.decide(scores)].clone(),
            (Self::Within { .. }, _) => ["below", "within", "above"][self.decide(scores)].into(),
            _ => ["below", "above"][self.decide(scores)].into(),
        }
    }
}

/// The score that a report shows: the highest.
pub(crate) fn shown(scores: &[f64]) -> f64 {
    scores[Rule::Largest.decide(scores)]
}
