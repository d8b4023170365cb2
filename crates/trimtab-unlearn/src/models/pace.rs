//! What UAM does next, given how the forget text is doing.

/// After this many passes over the forget set without a new lowest recall, the radius doubles.
const PATIENCE: usize = 2;
const MAX_BOOST: f64 = 8.0;

/// The state of the forget set's recall.
pub(super) struct Pace {
    patience: usize,
    lowest: f64,
    /// The last step at which recall reached a new low, or the radius doubled.
    since: usize,
    boost: f64,
}

impl Pace {
    pub(super) fn new(batches: usize) -> Self {
        Self { patience: PATIENCE * batches, lowest: f64::INFINITY, since: 0, boost: 1.0 }
    }

    /// `recall` is summed over the texts that are still recited, if there are any.
    pub(super) fn update(&mut self, step: usize, recall: Option<f64>) {
        match recall {
            Some(recall) if recall < self.lowest => {
                (self.lowest, self.since, self.boost) = (recall, step, f64::max(1.0, self.boost / 2.0))
            }
            Some(_) if step >= self.since + self.patience => {
                (self.since, self.boost) = (step, f64::min(MAX_BOOST, 2.0 * self.boost))
            }
            Some(_) => {}
            None => (self.since, self.boost) = (step, 1.0),
        }
    }

    /// The factor of the radius. UAM pushes along the forget gradient only as hard as the retain loss rises there,
    /// so it stalls on a passage that has nothing to do with what is retained.
    pub(super) fn boost(&self) -> f64 {
        self.boost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_doubles_the_radius_and_progress_takes_that_back() {
        let mut pace = Pace::new(1);
        let recalls = [0.9, 0.5, 0.5, 0.6, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.2, 0.0];
        let mut step = |(step, recall)| {
            pace.update(step, Some(recall).filter(|&recall| recall > 0.0));
            pace.boost()
        };
        let boosts: Vec<_> = recalls.into_iter().enumerate().map(&mut step).collect();
        assert_eq!(boosts, [1.0, 1.0, 1.0, 2.0, 2.0, 4.0, 4.0, 8.0, 8.0, 8.0, 4.0, 1.0]);
    }
}
