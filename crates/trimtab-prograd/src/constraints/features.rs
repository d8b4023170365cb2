//! Frozen layers of the caller's own, in front of the layers that are edited.

use burn::tensor::{Device, Tensor};
use ndarray::{Array2, Array3, ArrayView2, s};
use trimtab_core::host::{self, Matrix};

use crate::{Constraints, Error};

/// For every point in order: the input of the edited network `[points, width]`, and its derivatives
/// `[points, width, inputs]`.
#[derive(Debug, Clone)]
pub(crate) struct Features {
    pub(crate) values: Array2<f32>,
    pub(crate) jacobians: Array3<f32>,
}

/// Whether two runs differ by more than the order of a sum explains.
fn differ(first: ArrayView2<f32>, again: ArrayView2<f32>) -> bool {
    let scale = first.fold(0.0_f32, |most, value| most.max(value.abs()));
    first.dim() != again.dim() || first.iter().zip(again).any(|(a, b)| (a - b).abs() > 1e-4 * scale)
}

impl Constraints {
    /// Puts frozen layers in front of the network that is edited or verified, which may then be a model's last
    /// layer alone. Call it after the last [`at`](Self::at).
    ///
    /// `features` maps points `[n, inputs]` to that network's input `[n, width]`, each row by itself. It is
    /// differentiated with one backward pass for each of the `width`.
    ///
    /// # Errors
    /// The features must be those that the model has in use. Dropout and batch normalisation in training mode are
    /// refused: call burn's `valid` on the model first.
    pub fn through(self, device: &Device, features: impl Fn(Tensor<2>) -> Tensor<2>) -> Result<Self, Error> {
        let values: Vec<f32> = self.groups.iter().flat_map(|group| group.points.concat()).collect();
        if values.is_empty() {
            return Err(self.fault("groups", "there are no points"));
        }
        let shape = (self.points().count(), self.groups[0].points.first().map_or(0, Vec::len));
        self.check_points(shape.1)?;
        let points = host::tensor(Array2::from_shape_vec(shape, values).expect("the lengths are checked"), device)
            .without_autodiff();
        let values = Matrix::new(&features(points.clone().autodiff())).view().to_owned();
        let in_training = |cause: &str| {
            self.fault(
                "features",
                format!("they {cause}; if the model is in training mode, call `valid()` on it first"),
            )
        };
        let mut jacobians = Array3::zeros((shape.0, values.ncols(), shape.1));
        for unit in 0..values.ncols() {
            let points = points.clone().autodiff().require_grad();
            let again = features(points.clone());
            if differ(values.view(), Matrix::new(&again).view()) {
                return Err(in_training("differ from one call to the next, as with dropout"));
            }
            let total = again.narrow(1, unit, 1).sum();
            // The second term keeps a graph to walk when the features have been cut from theirs.
            let anchor = total.clone().detach().autodiff().require_grad();
            let cut = || {
                self.fault("features", "they have no gradient in the points; compute them with burn's operations alone")
            };
            let gradient = points.grad(&(total.autodiff() + anchor).backward()).ok_or_else(cut)?;
            jacobians.slice_mut(s![.., unit, ..]).assign(&Matrix::new(&gradient).view());
        }
        // Other points beside the first must not change its features.
        let first = points.narrow(0, 0, 1);
        let others = Tensor::cat((0..8).map(|step| first.clone() + step as f32).collect(), 0);
        let again = Matrix::new(&features(others.autodiff()));
        if values.nrows() == shape.0 && differ(values.slice(s![..1, ..]), again.view().slice(s![..1, ..])) {
            return Err(in_training("depend on the rest of the batch, as with batch normalisation"));
        }
        self.with_features(values, jacobians)
    }

    /// Like [`through`](Self::through), from arrays for all points in order: `values` `[points, width]`, and their
    /// derivatives `jacobians` `[points, width, inputs]`.
    ///
    /// # Errors
    /// The arrays do not fit the points, or are not finite.
    pub fn with_features(self, values: Array2<f32>, jacobians: Array3<f32>) -> Result<Self, Error> {
        if values.shape() != &jacobians.shape()[..2] {
            return Err(self.fault(
                "features",
                format!("the values are {:?}, but their derivatives {:?}", values.shape(), jacobians.shape()),
            ));
        }
        if !values.iter().chain(&jacobians).all(|value| value.is_finite()) {
            return Err(self.fault("features", "a value or a derivative is not finite"));
        }
        Ok(Self { features: Some(Features { values, jacobians }), ..self })
    }
}
