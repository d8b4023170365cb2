//! Moving between burn tensors and arrays in main memory.

use burn::backend::Flex;
use burn::backend::flex::FlexTensor;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use ndarray::{Array2, ArrayView2, ShapeBuilder};

/// An f32 matrix in main memory whose rows are contiguous. It shares the storage of a CPU tensor.
#[derive(Debug, Clone)]
pub struct Matrix(FlexTensor);

impl Matrix {
    /// The values of a tensor on any device, without its gradient.
    pub fn new(tensor: &Tensor<2>) -> Self {
        let tensor = tensor.clone().without_autodiff();
        match tensor.clone().try_into_primitive::<Flex>() {
            Ok(flex) if flex.dtype() == DType::F32 => Self::from_flex(flex),
            _ => Self(FlexTensor::from_data(tensor.into_data().convert::<f32>())),
        }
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
    let rows: Vec<i64> = rows.into_iter().map(|row| row as i64).collect();
    let count = rows.len();
    let rows = Tensor::<1, Int>::from_data(TensorData::new(rows, [count]), &matrix.device());
    matrix.select(0, rows)
}

/// A buffer of zeros. On Linux a large one asks for huge pages, since faulting in a model 4 KiB at a time takes
/// longer than reading it.
pub(crate) fn zeros(count: usize) -> Vec<f32> {
    let values = vec![0.0; count];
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
