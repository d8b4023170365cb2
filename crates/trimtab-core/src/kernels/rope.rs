use burn::tensor::{Device, Tensor};
use ndarray::Array2;

use super::{Kernel, apply, for_each_row, row};
use crate::host::{self, Matrix};

/// Rotary position embeddings for the tokens of one forward pass. With `p` pairs, coordinate `i` of a head turns with
/// coordinate `i + p`, as in `transformers`. Any coordinates from `2p` on stay as they are.
#[derive(Debug, Clone)]
pub struct Rotation {
    cos: Tensor<2>,
    sin: Tensor<2>,
}

impl Rotation {
    /// Turns pair `i` of token `t` by `angles[[t, i]]` radians, and multiplies it by `scale`.
    pub fn new(angles: &Array2<f32>, scale: f32, device: &Device) -> Self {
        let table = |f: fn(f32) -> f32| host::tensor(angles.mapv(|angle| scale * f(angle)), device);
        Self { cos: table(f32::cos), sin: table(f32::sin) }
    }

    /// Rotates every head of `x` `[tokens, heads * head_dim]`.
    pub fn apply(&self, x: Tensor<2>, head_dim: usize) -> Tensor<2> {
        let ([tokens, width], [positions, half]) = (x.dims(), self.cos.dims());
        assert!(
            tokens == positions && width % head_dim == 0 && 2 * half <= head_dim,
            "one position a row, and whole heads"
        );
        apply(&Rope { head_dim }, [x, self.cos.clone(), self.sin.clone()])
    }
}

#[derive(Debug, Clone)]
pub(super) struct Rope {
    pub(super) head_dim: usize,
}

fn turn(mut x: Matrix, head_dim: usize, cos: &Matrix, sin: &Matrix, sign: f32) -> Matrix {
    let (width, cos, sin) = (x.view().ncols(), cos.view(), sin.view());
    for_each_row(x.values_mut(), width, |index, xs| {
        let (cos, sin) = (row(&cos, index), row(&sin, index));
        for head in xs.chunks_exact_mut(head_dim) {
            let (first, second) = head.split_at_mut(cos.len());
            for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(cos.iter().zip(sin)) {
                (*a, *b) = (*a * cos - *b * sin * sign, *b * cos + *a * sin * sign);
            }
        }
    });
    x
}

impl Kernel<3> for Rope {
    fn plain(&self, [x, cos, sin]: [Tensor<2>; 3]) -> Tensor<2> {
        let ([tokens, width], half) = (x.dims(), cos.dims()[1]);
        let x = x.reshape([tokens, width / self.head_dim, self.head_dim]);
        let (a, b) = (x.clone().narrow(2, 0, half), x.clone().narrow(2, half, half));
        let (cos, sin) = (cos.unsqueeze_dim::<3>(1), sin.unsqueeze_dim::<3>(1));
        let mut parts = vec![a.clone() * cos.clone() - b.clone() * sin.clone(), b * cos + a * sin];
        parts.extend((2 * half < self.head_dim).then(|| x.narrow(2, 2 * half, self.head_dim - 2 * half)));
        Tensor::cat(parts, 2).reshape([tokens, width])
    }

    fn forward(&self, [x, cos, sin]: [Matrix; 3]) -> Matrix {
        turn(x, self.head_dim, &cos, &sin, 1.0)
    }

    fn backward(&self, [_, cos, sin]: [Matrix; 3], gradient: Matrix, _: [bool; 3]) -> [Option<Matrix>; 3] {
        [Some(turn(gradient, self.head_dim, &cos, &sin, -1.0)), None, None]
    }
}
