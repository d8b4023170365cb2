//! Running a policy: how many to draw, and then which to keep.

use rand::{Rng, RngExt};
use rand_distr::{Distribution, Poisson};

use crate::{Error, Policy, SampleError};

/// The candidate that a policy kept.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Pick<T> {
    /// The candidate itself.
    pub candidate: T,
    /// Its place among the generated ones, from 0.
    pub index: usize,
    /// Its score.
    pub proxy: f64,
    /// How many candidates it was chosen from.
    pub drawn: usize,
}

/// What a policy kept from a pool that was scored beforehand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// The place in the pool, from 0.
    pub index: usize,
    /// How many candidates it was chosen from.
    pub drawn: usize,
    /// Whether the policy asked for more than the pool holds.
    pub short: bool,
}

impl Policy {
    /// How many candidates to generate for one prompt; at least 1.
    ///
    /// ```
    /// # async fn generate(count: usize) -> Vec<String> { vec![String::new(); count] }
    /// # async fn score(answers: &[String]) -> Vec<f64> { vec![0.0; answers.len()] }
    /// use trimtab_hedge::{Error, Policy, stream};
    ///
    /// async fn answer(policy: Policy, request: u64) -> Result<String, Error> {
    ///     let mut rng = stream(0, request);
    ///     let mut answers = generate(policy.count(&mut rng)).await;
    ///     let scores = score(&answers).await;
    ///     Ok(answers.swap_remove(policy.choose(&scores, &mut rng)?))
    /// }
    /// # fn is_send(_: impl Send) {}
    /// # is_send(answer(Policy::best_of_poisson(2.3, Some(20))?, 0));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn count(&self, rng: &mut (impl Rng + ?Sized)) -> usize {
        let cap = self.n().unwrap_or(usize::MAX);
        // The only `mu` of a policy that `Poisson` refuses is 0.
        self.mu().map_or(cap, |mu| cap.min(1 + Poisson::new(mu).map_or(0, |poisson| poisson.sample(rng) as usize)))
    }

    /// Which of the scored candidates to keep. Equal scores have equal chances.
    ///
    /// More scores than the policy ever draws are an error. [`select`](Self::select) is for a larger pool.
    ///
    /// # Errors
    /// There are no scores or too many, or one is not finite.
    pub fn choose(&self, scores: &[f64], rng: &mut (impl Rng + ?Sized)) -> Result<usize, Error> {
        check(scores)?;
        let most = if self.mu() == Some(0.0) { Some(1) } else { self.n() };
        if let Some(asked) = most.filter(|&most| scores.len() > most) {
            return Err(Error::TooManyCandidates { asked, found: scores.len() });
        }
        let top = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let lambda = self.lambda().unwrap_or(f64::INFINITY);
        // The first arm avoids 0 × ∞, from an infinite lambda or from a gap that overflows.
        let weight = |score: f64| if score == top || lambda == 0.0 { 1.0 } else { (lambda * (score - top)).exp() };
        let mut mass = rng.random::<f64>() * scores.iter().map(|&score| weight(score)).sum::<f64>();
        let reached = scores.iter().position(|&score| {
            mass -= weight(score);
            mass < 0.0
        });
        // Rounding can leave a trace of the mass over.
        Ok(reached.or_else(|| scores.iter().position(|&score| score == top)).expect("a score is the top one"))
    }

    /// Generates, scores and picks. Each closure is called once, so both can work in batches.
    ///
    /// `generate` may return fewer candidates than it is asked for, though not none or more.
    ///
    /// # Errors
    /// A closure fails, or gives a number of results that cannot be used.
    pub fn sample<T, E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        &self,
        rng: &mut (impl Rng + ?Sized),
        generate: impl FnOnce(usize) -> Result<Vec<T>, E>,
        score: impl FnOnce(&[T]) -> Result<Vec<f64>, E>,
    ) -> Result<Pick<T>, SampleError> {
        let asked = self.count(rng);
        let mut candidates = generate(asked).map_err(|error| SampleError::Caller(error.into()))?;
        let drawn = candidates.len();
        if drawn == 0 {
            return Err(Error::NoCandidates.into());
        }
        if drawn > asked {
            return Err(Error::TooManyCandidates { asked, found: drawn }.into());
        }
        let scores = score(&candidates).map_err(|error| SampleError::Caller(error.into()))?;
        if scores.len() != drawn {
            return Err(Error::ScoreCount { candidates: drawn, scores: scores.len() }.into());
        }
        let index = self.choose(&scores, rng)?;
        Ok(Pick { candidate: candidates.swap_remove(index), index, proxy: scores[index], drawn })
    }

    /// Runs the policy on a pool of scores: draws its count without replacement, or the whole pool if that is
    /// smaller, and picks among those.
    ///
    /// # Errors
    /// There are no scores or too many, or one is not finite.
    pub fn select(&self, pool: &[f64], rng: &mut (impl Rng + ?Sized)) -> Result<Selection, Error> {
        check(pool)?;
        let asked = self.count(rng);
        let places = rand::seq::index::sample(rng, pool.len(), asked.min(pool.len())).into_vec();
        let scores: Vec<_> = places.iter().map(|&place| pool[place]).collect();
        Ok(Selection { index: places[self.choose(&scores, rng)?], drawn: places.len(), short: asked > pool.len() })
    }
}

fn check(scores: &[f64]) -> Result<(), Error> {
    match scores.iter().position(|score| !score.is_finite()) {
        Some(index) => Err(Error::NonFiniteScore { index, score: scores[index] }),
        None if scores.is_empty() => Err(Error::NoCandidates),
        None => Ok(()),
    }
}
