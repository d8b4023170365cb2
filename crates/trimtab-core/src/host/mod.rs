//! Moving between burn tensors and arrays in main memory.

mod downloads;

use burn::backend::Flex;
use burn::backend::flex::FlexTensor;
use burn::tensor::{DType, Device, IndexingUpdateOp, Int, Tensor, TensorData};
use ndarray::{Array2, ArrayView2, ShapeBuilder};

use crate::device::rehearsal;

pub use downloads::{Downloads, download, download_all, downloads};

/// An f32 matrix in main memory whose rows are contiguous. It shares the storage of a CPU tensor.
#[derive(Debug, Clone)]
pub struct Matrix(FlexTensor);

impl Matrix {
    /// The values of a tensor on any device, without its gradient.
    ///
    /// # Panics
    /// If a GPU has failed. [`download`] gives that as an error.
    pub fn new(tensor: &Tensor<2>) -> Self {
        download(tensor).unwrap_or_else(|error| panic!("{error}"))
    }

    /// The storage of a tensor, if it is in f32 in main memory.
    pub(crate) fn shared(tensor: &Tensor<2>) -> Option<Self> {
        let flex = tensor.clone().without_autodiff().try_into_primitive::<Flex>().ok()?;
        (flex.dtype() == DType::F32).then(|| Self::from_flex(flex))
    }

    /// The values, `[rows, columns]`.
    pub fn view(&self) -> ArrayView2<'_, f32> {
        let layout = self.0.layout();
        let shape = (layout.shape()[0], layout.shape()[1]);
        if shape.0 * shape.1 == 0 {
            return ArrayView2::from_shape(shape, &[]).expect("an empty view");
        }
        // A narrowed tensor is a window on a larger buffer.
        let values = &self.0.storage::<f32>()[layout.start_offset()..];
        ArrayView2::from_shape(shape.strides((layout.strides()[0] as usize, 1)), values)
            .expect("the layout fits its buffer")
    }

    pub(crate) fn from_flex(tensor: FlexTensor) -> Self {
        let layout = tensor.layout();
        let rows_contiguous = layout.strides()[1] == 1 && layout.strides()[0] >= layout.shape()[1] as isize;
        Self(if rows_contiguous { tensor } else { tensor.to_contiguous() })
    }

    pub(crate) fn into_flex(self) -> FlexTensor {
        self.0
    }

    /// The values in row order, copied first only if another tensor shares them.
    pub(crate) fn values_mut(&mut self) -> &mut [f32] {
        if !self.0.is_contiguous() || self.0.storage::<f32>().len() != self.0.layout().num_elements() {
            *self = self.view().to_owned().into();
        }
        self.0.storage_mut()
    }
}

impl From<Array2<f32>> for Matrix {
    fn from(array: Array2<f32>) -> Self {
        Self(FlexTensor::from_data(data(array)))
    }
}

fn data(array: Array2<f32>) -> TensorData {
    let shape = [array.nrows(), array.ncols()];
    if !array.is_standard_layout() {
        return TensorData::new(array.iter().copied().collect(), shape);
    }
    let (mut values, offset) = array.into_raw_vec_and_offset();
    values.drain(..offset.unwrap_or(0));
    values.truncate(shape[0] * shape[1]);
    TensorData::new(values, shape)
}

/// Puts an array on a device.
pub fn tensor(array: Array2<f32>, device: &Device) -> Tensor<2> {
    Tensor::from_data(data(array), (device, DType::F32))
}

/// The rows of `matrix` at `rows`, in that order.
///
/// # Panics
/// If a row is out of range.
pub fn select_rows(matrix: Tensor<2>, rows: impl IntoIterator<Item = usize>) -> Tensor<2> {
    let rows = indices(rows, &matrix.device());
    matrix.select(0, rows)
}

/// Replaces the listed `rows` of `matrix` by those of `new`. On the CPU that is done in place, unless another tensor
/// shares the matrix.
///
/// # Panics
/// If a row is out of range, or the shapes do not fit.
pub fn assign_rows(matrix: Tensor<2>, rows: &[usize], new: Tensor<2>) -> Tensor<2> {
    let width = matrix.dims()[1];
    assert_eq!(new.dims(), [rows.len(), width], "a new row for each place");
    if !is_plain_cpu(&matrix) || !is_plain_cpu(&new) {
        let rows = indices(rows.iter().copied(), &matrix.device());
        return matrix.select_assign(0, rows, new, IndexingUpdateOp::Assign);
    }
    let mut target = Matrix::new(&matrix);
    drop(matrix);
    let values = target.values_mut();
    for (&row, new) in rows.iter().zip(Matrix::new(&new).view().rows()) {
        values[row * width..][..width].copy_from_slice(new.as_slice().expect("rows are contiguous"));
    }
    Tensor::from_primitive::<Flex>(target.into_flex())
}

/// `Tensor::cat`, without a copy of a single part.
pub fn joined(mut parts: Vec<Tensor<2>>, axis: usize) -> Tensor<2> {
    if parts.len() == 1 { parts.remove(0) } else { Tensor::cat(parts, axis) }
}

/// Whole numbers on a device, as burn's operations take them.
pub fn indices(places: impl IntoIterator<Item = usize>, device: &Device) -> Tensor<1, Int> {
    let places: Vec<i64> = places.into_iter().map(|place| place as i64).collect();
    let count = places.len();
    Tensor::from_data(TensorData::new(places, [count]), device)
}

/// Whether a tensor is in f32 on the CPU, without autodiff.
pub(crate) fn is_plain_cpu(tensor: &Tensor<2>) -> bool {
    let is_flex = || tensor.clone().try_into_primitive::<Flex>().is_ok();
    !tensor.is_autodiff() && tensor.dtype() == DType::F32 && is_flex() && !rehearsal::is_on()
}

/// A buffer of zeros. On Linux a large one asks for huge pages, since faulting in a model 4 KiB at a time takes
/// longer than reading it.
pub(crate) fn zeros<T: bytemuck::Pod>(count: usize) -> Vec<T> {
    let values = vec![T::zeroed(); count];
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let bytes: &[u8] = bytemuck::cast_slice(&values);
        let pages = bytes.get(bytes.as_ptr().align_offset(HUGE_PAGE)..).unwrap_or_default();
        if pages.len() >= HUGE_PAGE {
            // SAFETY: the range lies within the buffer, and this advice changes no contents. A refusal is harmless.
            #[allow(unsafe_code)]
            unsafe {
                libc::madvise(
                    pages.as_ptr().cast_mut().cast(),
                    pages.len() / HUGE_PAGE * HUGE_PAGE,
                    libc::MADV_HUGEPAGE,
                )
            };
        }
    }
    values
}
