//! A continuous function of cubic pieces.

/// Two pieces meet if they differ by less than this share of their size, or of 1.
const JOIN_TOLERANCE: f64 = 1e-6;

#[derive(Debug, Clone)]
pub(crate) struct Spline {
    knots: Vec<f64>,
    /// The coefficients of `x - knot`, the constant first.
    pieces: Vec<[f64; 4]>,
}

fn evaluate(piece: &[f64; 4], offset: f64) -> f64 {
    piece.iter().rev().fold(0.0, |value, coefficient| value * offset + coefficient)
}

impl Spline {
    /// The error is a cause.
    pub(super) fn new(knots: Vec<f64>, coefficients: &[Vec<f64>]) -> Result<Self, String> {
        if coefficients.is_empty()
            || knots.len() != coefficients.len() + 1
            || coefficients.iter().any(|piece| piece.len() > 4)
        {
            return Err("there must be one piece between each two knots, of up to four coefficients".into());
        }
        let padded = |piece: &Vec<f64>| std::array::from_fn(|power| piece.get(power).copied().unwrap_or(0.0));
        let spline = Self { knots, pieces: coefficients.iter().map(padded).collect() };
        for (ends, pieces) in spline.knots.windows(2).zip(spline.pieces.windows(2)) {
            let (left, right) = (evaluate(&pieces[0], ends[1] - ends[0]), pieces[1][0]);
            if (left - right).abs() > JOIN_TOLERANCE * right.abs().max(1.0) {
                return Err(format!("the spline has a jump at {}, from {left} to {right}", ends[1]));
            }
        }
        match spline.landmarks().into_iter().all(|x| spline.at(x).abs() <= trimtab_core::data::MAX_NUMBER) {
            true => Ok(spline),
            false => Err("the spline's values are too large".into()),
        }
    }

    pub(crate) fn range(&self) -> [f64; 2] {
        [self.knots[0], self.knots[self.pieces.len()]]
    }

    pub(crate) fn at(&self, x: f64) -> f64 {
        let piece = self.knots[1..self.pieces.len()].partition_point(|&knot| knot <= x);
        evaluate(&self.pieces[piece], x - self.knots[piece])
    }

    /// The knots, and the points at which the slope is 0.
    pub(crate) fn landmarks(&self) -> Vec<f64> {
        let mut points = self.knots.clone();
        for (ends, &[_, linear, square, cube]) in self.knots.windows(2).zip(&self.pieces) {
            // The roots of `3 cube t² + 2 square t + linear`, in the form that does not cancel. Those that do not exist
            // come out as NaN or infinite, and so lie outside the piece.
            let half_sum = -(square + (square * square - 3.0 * cube * linear).sqrt().copysign(square));
            let roots = [half_sum / (3.0 * cube), linear / half_sum].map(|offset| ends[0] + offset);
            points.extend(roots.into_iter().filter(|&x| ends[0] < x && x < ends[1]));
        }
        points
    }
}
