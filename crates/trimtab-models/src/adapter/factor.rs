//! The difference between two matrices, as factors of the lowest rank that loses nothing but rounding.

use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::linalg::TruncatedSvd;
use trimtab_core::ndarray::{Array2, s};
use trimtab_core::streams::stream;
use trimtab_core::{Float, device, memory};

use super::Factors;
use crate::Error;

/// The ranks up to which a search looks in turn. Most edits end it at the first.
const SEARCHED_RANKS: [usize; 4] = [8, 64, 256, MAX_SEARCHED_RANK];
pub(super) const MAX_SEARCHED_RANK: usize = 512;

/// `edited - base`, in the rows where that is not 0.
pub(super) struct Difference {
    /// That of the whole matrix.
    shape: [usize; 2],
    rows: Vec<usize>,
    values: Array2<f32>,
    norm: f64,
    /// The distance from it that rounding can explain.
    tolerance: f64,
}

/// The factors of a [`Difference`].
pub(super) struct Factored {
    /// The left one has only the changed `rows`.
    factors: Factors,
    rows: Vec<usize>,
    shape: [usize; 2],
    /// The Frobenius norms of the difference, and of what the factors leave of it.
    pub(super) norm: f64,
    pub(super) distance: f64,
    pub(super) is_exact: bool,
}

/// About twice the relative error of rounding to a type. That of f32 also covers the sums that made an edit.
fn rounding(stored: Float) -> f64 {
    2.0_f64.powi(match stored {
        Float::Bf16 => -8,
        Float::F16 => -11,
        _ => -20,
    })
}

fn squares<'a>(values: impl IntoIterator<Item = &'a f32>) -> f64 {
    values.into_iter().map(|&value| f64::from(value).powi(2)).sum()
}

impl Difference {
    /// Reads two matrices of one shape that are known to differ.
    pub(super) fn read(
        (edited, name): (&Checkpoint, &str),
        (base, base_name): (&Checkpoint, &str),
    ) -> Result<Self, Error> {
        let Some(&[height, width]) = edited.shape(name) else { unreachable!("only a matrix is factored") };
        memory::require(&device::cpu(), height * width, || format!("the change to tensor `{name}`"))?;
        let (mut rows, mut values, mut edited_squares) = (Vec::new(), Vec::with_capacity(height * width), 0.0);
        for (new, old) in edited.row_blocks(name)?.zip(base.row_blocks(base_name)?) {
            let ((first, new), (_, old)) = (new?, old?);
            for (row, (new, old)) in
                (first..).zip(new.rows().into_iter().zip(old.rows())).filter(|(_, (new, old))| new != old)
            {
                rows.push(row);
                values.extend(new.iter().zip(old).map(|(new, old)| new - old));
                edited_squares += squares(new);
            }
        }
        let norm = squares(&values).sqrt();
        if !norm.is_finite() {
            return Err(trimtab_core::Error::file(
                edited.path(),
                format!("the change to tensor `{name}` is not finite"),
            )
            .into());
        }
        let tolerance = (norm / 2.0).min(rounding(edited.stored_float(name)?) * edited_squares.sqrt());
        let values = Array2::from_shape_vec((rows.len(), width), values).expect("whole rows");
        Ok(Self { shape: [height, width], rows, values, norm, tolerance })
    }

    /// The best factors of `rank`. Without one, those of the lowest rank that is exact, or else of the highest searched.
    pub(super) fn factor(self, rank: Option<usize>, seed: u64) -> Result<Factored, Error> {
        let decompose = |rank| TruncatedSvd::new(self.values.view(), rank, &mut stream(seed, 0));
        let (svd, rank) = match rank {
            Some(rank) => (decompose(rank)?, rank),
            None => {
                let mut found = None;
                for highest in SEARCHED_RANKS {
                    let svd = decompose(highest)?;
                    let lowest = (1..=highest).find(|&rank| svd.distance(rank) <= self.tolerance);
                    found = Some((svd, lowest.unwrap_or(highest)));
                    if lowest.is_some() {
                        break;
                    }
                }
                found.expect("a rank was searched")
            }
        };
        let Self { shape, rows, norm, tolerance, .. } = self;
        let distance = svd.distance(rank);
        Ok(Factored { factors: svd.factors(rank), rows, shape, norm, distance, is_exact: distance <= tolerance })
    }
}

impl Factored {
    pub(super) fn rank(&self) -> usize {
        self.factors[1].nrows()
    }

    /// The factors of the whole matrix, filled up with zeros to `rank`.
    pub(super) fn padded(&self, rank: usize) -> Factors {
        let [mut left, mut right] = zero_factors(self.shape, rank);
        for (&row, values) in self.rows.iter().zip(self.factors[0].rows()) {
            left.slice_mut(s![row, ..self.rank()]).assign(&values);
        }
        right.slice_mut(s![..self.rank(), ..]).assign(&self.factors[1]);
        [left, right]
    }
}

pub(super) fn zero_factors([height, width]: [usize; 2], rank: usize) -> Factors {
    [Array2::zeros((height, rank)), Array2::zeros((rank, width))]
}
