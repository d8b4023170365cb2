//! Several endings of one prompt, which is run once for them all.

use std::collections::HashMap;

use burn::tensor::Tensor;
use trimtab_core::head::log_normalizers;
use trimtab_core::host::{Matrix, select_rows};
use trimtab_core::progress::{Progress, Step};

use crate::{Batch, CausalLm, Error, KvCache, Pass};

/// Each ending that is run holds its own copy of its prompt's cache, which costs about this much less than a token's pass.
const CACHED_TOKENS_PER_TOKEN: usize = 8;

/// A prompt, and the ways in which it may go on.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fork {
    /// Token ids.
    pub prompt: Vec<u32>,
    /// One or more tokens each.
    pub endings: Vec<Vec<u32>>,
}

impl Fork {
    /// A fork of these token ids.
    pub fn new(prompt: Vec<u32>, endings: Vec<Vec<u32>>) -> Self {
        Self { prompt, endings }
    }

    fn cost(&self) -> usize {
        let long = self.endings.iter().filter(|ending| ending.len() > 1);
        self.prompt.len() + long.map(|ending| ending.len() + self.prompt.len() / CACHED_TOKENS_PER_TOKEN).sum::<usize>()
    }
}

/// The final hidden states that predict the endings of some forks.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct EndingStates {
    /// `[states, width]`. Tokens that follow the same text share a state.
    pub hidden: Tensor<2>,
    /// For every token of every ending in order, the row that predicts it.
    pub rows: Vec<usize>,
    /// Those tokens.
    pub targets: Vec<u32>,
}

impl CausalLm {
    /// The natural log of the probability of each ending of each fork.
    pub fn score_endings(&self, forks: &[Fork], progress: &mut dyn Progress) -> Result<Vec<Vec<f64>>, Error> {
        let mut log_probabilities = Vec::new();
        self.each_ending_state(forks, progress, |EndingStates { hidden, rows, targets }| {
            let totals = log_normalizers(&hidden, &self.head(), |_, _, _| ());
            let weights = select_rows(self.head(), targets.iter().map(|&token| token as usize));
            let logits = Matrix::new(&(select_rows(hidden, rows.iter().copied()) * weights).sum_dim(1));
            log_probabilities
                .extend(logits.view().iter().zip(rows).map(|(&logit, row)| f64::from(logit) - totals[row]));
        })?;
        if !log_probabilities.iter().all(|value| value.is_finite()) {
            return Err(Error::non_finite(self.checkpoint()));
        }
        let mut each = log_probabilities.into_iter();
        let mut sums = |fork: &Fork| fork.endings.iter().map(|ending| each.by_ref().take(ending.len()).sum()).collect();
        Ok(forks.iter().map(&mut sums).collect())
    }

    /// Hands `take` the states of all the forks in order, a group at a time. A fault names the index of its fork.
    pub fn each_ending_state(
        &self,
        forks: &[Fork],
        progress: &mut dyn Progress,
        mut take: impl FnMut(EndingStates),
    ) -> Result<(), Error> {
        for (index, fork) in forks.iter().enumerate() {
            self.body().check(index, &fork.prompt)?;
            for ending in &fork.endings {
                self.body().check(index, ending)?;
                self.body().check(index, &[&fork.prompt, &ending[..ending.len() - 1]].concat())?;
            }
        }
        let mut done = 0;
        for group in Batch::groups(forks.iter().filter(|fork| !fork.endings.is_empty()), |fork| fork.cost()) {
            progress.update(Step::new("Scoring", done, forks.len()))?;
            done += group.len();
            let length = |fork: &&Fork| fork.prompt.len() + fork.endings.iter().map(Vec::len).max().unwrap_or(0);
            let can_share = group.iter().all(|fork| self.body().can_share_prefix(length(fork)));
            let (hidden, rows) = if can_share { self.shared_states(&group)? } else { self.separate_states(&group)? };
            let targets = group.iter().flat_map(|fork| fork.endings.concat()).collect();
            take(EndingStates { hidden, rows, targets });
        }
        Ok(())
    }

    fn shared_states(&self, forks: &[&Fork]) -> Result<(Tensor<2>, Vec<usize>), Error> {
        // An ending's last token predicts nothing, so endings that differ only there need one pass.
        let (mut stems, mut owners, mut starts) = (Vec::new(), Vec::new(), HashMap::new());
        let (mut rows, mut next_row) = (Vec::new(), forks.len());
        for (place, fork) in forks.iter().enumerate() {
            for stem in fork.endings.iter().map(|ending| &ending[..ending.len() - 1]) {
                let start = *starts.entry((place, stem)).or_insert(next_row);
                if start == next_row && !stem.is_empty() {
                    stems.push(stem);
                    owners.push(place);
                    next_row += stem.len();
                }
                rows.extend([place].into_iter().chain(start..start + stem.len()));
            }
        }
        let mut cache = KvCache::new();
        let prompts = Batch::new(&forks.iter().map(|fork| &fork.prompt).collect::<Vec<_>>())?;
        let pass = if stems.is_empty() { Pass::new() } else { Pass::new().cache(&mut cache) };
        let mut hidden = vec![self.body().forward(&prompts, pass.last_only())?];
        if !stems.is_empty() {
            hidden.push(self.body().forward(&Batch::new(&stems)?, Pass::new().cache(&mut cache.select(&owners)?))?);
        }
        Ok((Tensor::cat(hidden, 0), rows))
    }

    fn separate_states(&self, forks: &[&Fork]) -> Result<(Tensor<2>, Vec<usize>), Error> {
        let mut hidden = Vec::new();
        for Fork { prompt, endings } in forks {
            for ending in endings {
                let batch = Batch::new(&[[prompt, &ending[..ending.len() - 1]].concat()])?;
                hidden.push(self.body().forward(&batch, Pass::new())?.narrow(0, prompt.len() - 1, ending.len()));
            }
        }
        let hidden = Tensor::cat(hidden, 0);
        let rows = (0..hidden.dims()[0]).collect();
        Ok((hidden, rows))
    }
}
