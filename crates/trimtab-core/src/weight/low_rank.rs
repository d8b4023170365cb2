//! A change of low rank, kept as its two factors.

use std::ops::Range;

use burn::tensor::{Device, IndexingUpdateOp, Tensor};
use ndarray::{Array2, ArrayViewMut2, s};

use crate::host::{self, Matrix, indices, select_rows};
use crate::kernels::linear;
use crate::{device, linalg};

/// The change `left right` to some rows of a matrix. Clones share the factors.
#[derive(Debug, Clone)]
pub struct LowRank {
    /// Rising.
    rows: std::sync::Arc<[usize]>,
    left: Tensor<2>,
    right: Tensor<2>,
    /// The two in main memory, where the change is written.
    on_host: [Tensor<2>; 2],
}

impl LowRank {
    /// Adds `left` `[outputs, rank]` times `right` `[rank, inputs]`.
    ///
    /// # Panics
    /// If the ranks differ, or a factor is empty.
    pub fn new(left: Array2<f32>, right: Array2<f32>) -> Self {
        Self::of_rows(&Vec::from_iter(0..left.nrows()), left, right)
    }

    /// The same for the rising `rows` alone, each of which has a row of `left`.
    ///
    /// # Panics
    /// If the shapes do not fit, a factor is empty, or the rows do not rise.
    pub fn of_rows(rows: &[usize], left: Array2<f32>, right: Array2<f32>) -> Self {
        assert!(left.dim() == (rows.len(), right.nrows()) && !left.is_empty(), "factors that multiply");
        assert!(rows.is_sorted_by(|a, b| a < b), "rising rows");
        let [left, right] = [left, right].map(|factor| host::tensor(factor, &device::cpu()));
        Self { rows: rows.into(), on_host: [left.clone(), right.clone()], left, right }
    }

    pub(super) fn fits(&self, [outputs, inputs]: [usize; 2]) -> bool {
        self.rows.last().is_some_and(|&last| last < outputs) && self.right.dims()[1] == inputs
    }

    pub(super) fn on(self, device: &Device) -> Self {
        let device = device.clone().without_autodiff();
        let [left, right] = self.on_host.clone().map(|factor| factor.to_device(&device));
        Self { left, right, ..self }
    }

    fn factors(&self) -> [Matrix; 2] {
        self.on_host.each_ref().map(|factor| Matrix::shared(factor).expect("it was made in main memory"))
    }

    /// The places in `left` of those of some rows that change.
    fn places(&self, rows: &Range<usize>) -> Range<usize> {
        self.rows.partition_point(|&row| row < rows.start)..self.rows.partition_point(|&row| row < rows.end)
    }

    /// The change to a window on the matrix, if it has any.
    pub(super) fn narrow(&self, rows: Range<usize>) -> Option<Self> {
        let places = Some(self.places(&rows)).filter(|places| !places.is_empty())?;
        let narrow = |left: &Tensor<2>| left.clone().narrow(0, places.start, places.len());
        Some(Self {
            left: narrow(&self.left),
            right: self.right.clone(),
            on_host: [narrow(&self.on_host[0]), self.on_host[1].clone()],
            rows: self.rows[places].iter().map(|row| row - rows.start).collect(),
        })
    }

    /// Adds its part to the `product` of `x` with the unchanged matrix.
    pub(super) fn add_to_product(&self, product: Tensor<2>, x: Tensor<2>) -> Tensor<2> {
        let change = linear(linear(x, self.right.clone(), None), self.left.clone(), None);
        let change = like(change, &product);
        if self.rows.len() == product.dims()[1] {
            return product + change;
        }
        let columns = indices(self.rows.iter().copied(), &product.device());
        product.select_assign(1, columns, change, IndexingUpdateOp::Add)
    }

    /// Adds its part to the `values` of some `rows` of the unchanged matrix.
    pub(super) fn add_to_rows(&self, values: Tensor<2>, rows: &[usize]) -> Tensor<2> {
        let found = rows.iter().enumerate().flat_map(|(at, row)| self.rows.binary_search(row).map(|place| (at, place)));
        let (changed, places): (Vec<_>, Vec<_>) = found.unzip();
        if changed.is_empty() {
            return values;
        }
        let change = like(select_rows(self.left.clone(), places).matmul(self.right.clone()), &values);
        let changed = indices(changed, &values.device());
        values.select_assign(0, changed, change, IndexingUpdateOp::Add)
    }

    /// Adds its part to the rows of the matrix from `first` on.
    pub(crate) fn add_to_block(&self, first: usize, mut block: ArrayViewMut2<f32>) {
        let places = self.places(&(first..first + block.nrows()));
        let [left, right] = self.factors();
        let change = linalg::matmul(left.view().slice(s![places.clone(), ..]), right.view());
        for (&row, change) in self.rows[places].iter().zip(change.rows()) {
            block.row_mut(row - first).scaled_add(1.0, &change);
        }
    }

    /// The same for the columns from `first` on, which are the rows of `block`.
    pub(super) fn add_to_transposed_block(&self, first: usize, mut block: ArrayViewMut2<f32>) {
        let [left, right] = self.factors();
        let change = linalg::matmul(right.view().slice(s![.., first..first + block.nrows()]).t(), left.view().t());
        for (mut column, change) in block.rows_mut().into_iter().zip(change.rows()) {
            self.rows.iter().zip(change).for_each(|(&row, change)| column[row] += change);
        }
    }
}

/// A tensor, made fit to meet `other` in an operation.
fn like(tensor: Tensor<2>, other: &Tensor<2>) -> Tensor<2> {
    if other.is_autodiff() && !tensor.is_autodiff() { tensor.autodiff() } else { tensor }
}
