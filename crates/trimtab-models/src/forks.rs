//! Several endings of one prompt, which is run once for them all.

use trimtab_core::head::Head;
use trimtab_core::progress::Progress;

use crate::{CausalLm, Error, Job, Sequence, States};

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
}

/// For each fork, the natural log of the probability of each of its endings.
pub type EndingScores = Vec<Vec<f64>>;

impl CausalLm {
    /// Scores each ending of each fork.
    ///
    /// # Errors
    /// A text is empty or past the context, or the model cannot be run.
    pub fn score_endings(&self, forks: &[Fork], progress: &mut dyn Progress) -> Result<EndingScores, Error> {
        let [scores] = self.score_endings_under([&self.head()], forks, progress)?;
        Ok(scores)
    }

    /// The same under each of several heads, for one pass over the body.
    ///
    /// # Errors
    /// A text is empty or past the context, or the model cannot be run.
    pub fn score_endings_under<const N: usize>(
        &self,
        heads: [&Head; N],
        forks: &[Fork],
        progress: &mut dyn Progress,
    ) -> Result<[EndingScores; N], Error> {
        let mut scores = heads.map(|_| vec![Vec::new(); forks.len()]);
        self.each_ending_state(forks, progress, |states| {
            for (head, scores) in heads.iter().zip(&mut scores) {
                for (item, sum) in states.items.iter().zip(self.log_likelihoods(&states, head)?) {
                    scores[item.index].push(sum);
                }
            }
            Ok::<_, Error>(())
        })?;
        Ok(scores)
    }

    /// Hands `take` the final hidden states that predict the endings, which are its items in order. Each has the index of
    /// its fork, and so has a fault.
    ///
    /// # Errors
    /// A text is empty or past the context, or the model cannot be run.
    pub fn each_ending_state<E: From<Error>>(
        &self,
        forks: &[Fork],
        progress: &mut dyn Progress,
        take: impl FnMut(States) -> Result<(), E>,
    ) -> Result<(), E> {
        self.check_forks(forks)?;
        let endings = forks.iter().enumerate().flat_map(|(index, Fork { prompt, endings })| {
            endings.iter().map(move |ending| Sequence::predicting(index, &[&prompt[..], ending].concat(), ending.len()))
        });
        self.body().run(endings, Job::new("Scoring", forks.len()), progress, take)
    }

    pub(crate) fn check_forks(&self, forks: &[Fork]) -> Result<(), Error> {
        for (index, fork) in forks.iter().enumerate() {
            self.body().check(index, &fork.prompt)?;
            for ending in &fork.endings {
                self.body().check(index, ending)?;
                self.body().check(index, &[&fork.prompt, &ending[..ending.len() - 1]].concat())?;
            }
        }
        Ok(())
    }
}
