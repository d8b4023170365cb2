//! From activations to candidates: `r[l, p] = mean_decline x[l, p] - mean_answer x[l, p]`, less its part along the
//! attention sink.

use ndarray::{Array1, Array2, Array3, ArrayView2, ArrayView3, s};
use rand::{Rng, RngExt};
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};

use crate::{Config, Direction, Error};

/// A difference below this share of the stream is rounding, as at a token whose sliding window misses the prompt.
const MIN_SHARE: f64 = 1e-5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Format {
    #[serde(rename = "trimtab.refusal-activations/1")]
    V1,
}

/// Sums of the residual stream over the prompts of one side. Their size does not depend on the number of prompts,
/// and shards can be merged in any order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Activations {
    format: Format,
    count: u64,
    /// `[layers, positions, width]`.
    last: Array3<f64>,
    /// `[layers, width]`.
    first: Array2<f64>,
}

fn fault(cause: impl ToString) -> Error {
    Error::data("the activations", cause)
}

impl Activations {
    /// No prompts yet.
    pub fn new(layers: usize, positions: usize, width: usize) -> Self {
        let (last, first) = (Array3::zeros((layers, positions, width)), Array2::zeros((layers, width)));
        Self { format: Format::V1, count: 0, last, first }
    }

    /// The number of prompts.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Adds one prompt: the input of each block at its `last` tokens `[layers, positions, width]`, and at its `first`
    /// token `[layers, width]`.
    ///
    /// # Errors
    /// The shapes are not these, or a value is not finite.
    pub fn update(&mut self, last: ArrayView3<f32>, first: ArrayView2<f32>) -> Result<(), Error> {
        self.merge(&Self { format: Format::V1, count: 1, last: last.mapv(f64::from), first: first.mapv(f64::from) })
    }

    /// Adds the prompts of another shard.
    ///
    /// # Errors
    /// The shards have different sizes.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        self.check_with(other)?;
        self.count = self.count.saturating_add(other.count);
        self.last += &other.last;
        self.first += &other.first;
        Ok(())
    }

    fn check_with(&self, other: &Self) -> Result<(), Error> {
        let (layers, positions, width) = self.last.dim();
        for side in [self, other] {
            if (side.last.dim(), side.first.dim()) != ((layers, positions, width), (layers, width)) {
                let (found, expected) = ([side.last.shape(), side.first.shape()], self.last.shape());
                return Err(fault(format!("the shapes are {found:?}, not [{expected:?}, [{layers}, {width}]]")));
            }
        }
        let finite = other.last.iter().chain(&other.first).all(|value| value.is_finite());
        if finite { Ok(()) } else { Err(fault("a value is not finite")) }
    }
}

/// The directions to choose from.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Candidates {
    /// By layer, then by position.
    pub directions: Vec<Direction>,
    /// The unit vector that was taken out of each.
    sink: Option<Array1<f64>>,
}

fn norm(vector: &Array1<f64>) -> f64 {
    vector.dot(vector).sqrt()
}

impl Candidates {
    fn without_sink(&self, mut vector: Array1<f64>) -> Array1<f64> {
        if let Some(sink) = &self.sink {
            let along = vector.dot(sink);
            vector.scaled_add(-along, sink);
        }
        vector
    }

    /// A random direction to compare one of these with: as long, of the same layer, and as free of the sink.
    ///
    /// # Panics
    /// If `like` has another width than the candidates.
    pub fn control(&self, like: &Direction, rng: &mut impl Rng) -> Direction {
        let vector = self.without_sink(like.vector.iter().map(|_| rng.sample::<f64, _>(StandardNormal)).collect());
        let scale = like.norm() / norm(&vector);
        Direction { vector: vector.iter().map(|value| (scale * value) as f32).collect(), ..like.clone() }
    }
}

/// The candidates of every position, from layer 1 to below `max_depth`. At layer 0 a template's tokens are all alike.
///
/// The first token carries a huge activation, the sink, and ablating a direction that overlaps it disturbs attention
/// everywhere. So, unless `keep_sink` is set, that activation's mean is taken at the layer where it is longest, and
/// projected out of every candidate.
///
/// # Errors
/// A side has no prompts, or the two differ in shape.
pub fn difference_in_means(decline: &Activations, answer: &Activations, config: &Config) -> Result<Candidates, Error> {
    config.check()?;
    decline.check_with(answer)?;
    if decline.count == 0 || answer.count == 0 {
        return Err(fault("each side needs at least one prompt"));
    }
    let difference = &decline.last / decline.count as f64 - &answer.last / answer.count as f64;
    let first = &decline.first + &answer.first;
    let longest = first.rows().into_iter().map(|row| row.to_owned()).max_by(|a, b| norm(a).total_cmp(&norm(b)));
    let sink = longest.filter(|sink| !config.keep_sink && norm(sink) > 0.0).map(|sink| &sink / norm(&sink));

    let mut candidates = Candidates { directions: Vec::new(), sink };
    let (layers, positions, _) = difference.dim();
    // In binary, 0.29 × 100 falls just short of 29.
    for layer in 1..(config.max_depth * layers as f64 + 1e-9) as usize {
        for place in 0..positions {
            let vector = candidates.without_sink(difference.slice(s![layer, place, ..]).to_owned());
            let stream = &answer.last.slice(s![layer, place, ..]) / answer.count as f64;
            if norm(&vector) > MIN_SHARE * norm(&stream) {
                let vector = vector.iter().map(|&value| value as f32).collect();
                candidates.directions.push(Direction::new(vector, layer, place as i64 - positions as i64, layers)?);
            }
        }
    }
    Ok(candidates)
}
