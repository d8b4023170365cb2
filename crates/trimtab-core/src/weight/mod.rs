//! One matrix of a model, held as it is stored.
//!
//! On the CPU a matrix of bf16 or f16 stays in 16 bits, and the product widens it in its registers. That is exact, so the
//! result is that of f32. On a GPU it is held in the type of its products. A matrix may also stay in its file, and be read
//! whenever it is needed. An edit of low rank stays a pair of factors until it is written.
//!
//! ```
//! use trimtab_core::weight::{LowRank, Weight};
//! use trimtab_core::{device, host, ndarray::array};
//!
//! let weight = Weight::from(host::tensor(array![[1.0, 0.0], [0.0, 1.0]], &device::cpu()));
//! let edited = weight.with_change(LowRank::new(array![[1.0], [0.0]], array![[0.0, 2.0]]));
//! let product = edited.product(host::tensor(array![[1.0, 10.0]], &device::cpu()), None);
//! assert_eq!(host::Matrix::new(&product).view(), array![[21.0, 10.0]]);
//! ```

mod low_rank;
mod module;
mod source;
mod sums;
mod uploaded;

use std::ops::Range;
use std::sync::Arc;

use burn::module::{Param, ParamId};
use burn::tensor::{Device, Tensor};
use ndarray::{Array2, ArrayViewMut2, s};

use crate::checkpoint::{Checkpoint, Patch};
use crate::host::{self, Matrix, select_rows};
use crate::kernels::{Packed, linear, stored_linear};
use crate::{Error, Float, device};
use source::Source;
use uploaded::Uploaded;

pub use low_rank::LowRank;

/// The rows that a reduction takes at a time. With 512 positions their products are 4 MB, which stay in the cache.
pub const TILE_ROWS: usize = 2048;

/// How a checkpoint stores a matrix. In memory it is always `[outputs, inputs]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// As it is in memory.
    OutIn,
    /// Transposed, as in GPT-2.
    InOut,
    /// As it is in memory, and one of several in a tensor `[count, outputs, inputs]`.
    Stacked {
        /// Its place in the tensor.
        index: usize,
        /// The matrices in the tensor.
        count: usize,
    },
}

impl Layout {
    /// The shape of the tensor that holds a matrix.
    fn stored(self, [outputs, inputs]: [usize; 2]) -> Vec<usize> {
        match self {
            Self::OutIn => vec![outputs, inputs],
            Self::InOut => vec![inputs, outputs],
            Self::Stacked { count, .. } => vec![count, outputs, inputs],
        }
    }
}

/// The type that a matrix has in memory. Operands of 16 bits are rounded once, as they are read. Only the CPU widens
/// within a product, and only without autodiff.
pub fn held_type(stored: Float, operands: Float, device: &Device) -> Float {
    let widens = operands == Float::F32 && device::is_cpu(device) && !device.is_autodiff();
    if widens { stored } else { operands }
}

/// A matrix `[outputs, inputs]`. Clones share their values.
///
/// It is a burn module with one parameter. Visitors and mappers see that in f32, and it stays so only if they change it or
/// it is trained.
#[derive(Debug, Clone)]
pub struct Weight {
    id: ParamId,
    shape: [usize; 2],
    source: Option<Arc<Source>>,
    values: Values,
    changes: Vec<LowRank>,
    role: Role,
}

#[derive(Debug, Clone)]
enum Values {
    /// In the source's file, or nowhere if there is no source yet.
    Unread,
    Stored(Packed),
    Uploaded(Uploaded),
    Tensor(Param<Tensor<2>>),
}

/// What training does with values that are not a tensor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Trainable,
    Frozen,
    /// Frozen, and hidden from visitors and mappers until training ends.
    Constant,
}

impl From<Tensor<2>> for Weight {
    fn from(tensor: Tensor<2>) -> Self {
        let declared = Self::declared(tensor.dims());
        Self { values: Values::Tensor(Param::initialized(declared.id, tensor)), ..declared }
    }
}

impl Weight {
    /// A matrix that has only its shape so far.
    pub fn declared(shape: [usize; 2]) -> Self {
        let (id, role) = (ParamId::new(), Role::Trainable);
        Self { id, shape, source: None, values: Values::Unread, changes: Vec::new(), role }
    }

    /// This matrix as a tensor of a checkpoint, still unread. Both sides of its products are rounded to `operands`.
    ///
    /// # Errors
    /// The tensor must have its shape, and a float type.
    pub fn stored_in(
        &self,
        checkpoint: &Checkpoint,
        name: &str,
        layout: Layout,
        operands: Float,
        device: &Device,
    ) -> Result<Self, Error> {
        let shape = self.shape;
        checkpoint.require_shape(name, &layout.stored(shape))?;
        let stored = checkpoint.stored_float(name)?;
        let (checkpoint, name, device) = (checkpoint.clone(), name.into(), device.clone());
        let source = Source { checkpoint, name, layout, shape, stored, operands, device };
        Ok(Self { id: self.id, source: Some(Arc::new(source)), ..Self::declared(shape) })
    }

    /// The id of its parameter.
    pub fn id(&self) -> ParamId {
        self.id
    }

    /// The name of the tensor that it came from.
    pub fn name(&self) -> Option<&str> {
        self.source.as_ref().map(|source| source.name.as_str())
    }

    /// The same values under a new id, as for a head that is untied from the embeddings.
    #[must_use]
    pub fn untied(&self) -> Self {
        let mut copy = Self { id: ParamId::new(), ..self.clone() };
        if let Values::Tensor(param) = copy.values {
            let is_trained = param.is_require_grad();
            let mut param = param.map(|tensor| tensor.detach().set_require_grad(is_trained));
            param.id = copy.id;
            copy.values = Values::Tensor(param);
        }
        copy
    }

    /// `[outputs, inputs]`.
    pub fn dims(&self) -> [usize; 2] {
        self.shape
    }

    /// Where its products are computed.
    pub fn device(&self) -> Device {
        match (&self.values, &self.source) {
            (Values::Tensor(param), _) => param.lazy_device(),
            (_, Some(source)) => source.device.clone(),
            (_, None) => device::cpu(),
        }
    }

    /// The type that both sides of its products are rounded to.
    pub fn operands(&self) -> Float {
        self.source
            .as_ref()
            .filter(|_| !matches!(self.values, Values::Tensor(_)))
            .map_or(Float::F32, |source| source.operands)
    }

    /// Whether its values are in memory.
    pub fn is_resident(&self) -> bool {
        !matches!(self.values, Values::Unread)
    }

    /// The bytes that its values take in memory.
    pub fn bytes(&self) -> u64 {
        let source = self.source.as_ref().filter(|source| self.is_held_on(&source.device));
        (self.shape[0] * self.shape[1] * source.map_or(Float::F32, |source| source.held()).bytes()) as u64
    }

    /// Whether it is held as its source says on that device, and not as a parameter in f32.
    fn is_held_on(&self, device: &Device) -> bool {
        !matches!(self.values, Values::Tensor(_)) && !device.is_autodiff()
    }

    fn source(&self) -> &Source {
        self.source.as_ref().expect("a weight is stored somewhere before it is read")
    }

    /// This matrix in memory.
    ///
    /// # Errors
    /// Every value must be finite, and the file must be as it was when it was opened.
    pub fn loaded(&self) -> Result<Self, Error> {
        if self.is_resident() { Ok(self.clone()) } else { self.window(0..self.shape[0]) }
    }

    /// Some rows in memory. The first must begin a strip.
    fn window(&self, rows: Range<usize>) -> Result<Self, Error> {
        let values = match &self.values {
            Values::Stored(packed) => Values::Stored(packed.narrow(rows.clone())),
            Values::Tensor(param) => {
                Values::Tensor(Param::initialized(self.id, param.val().narrow(0, rows.start, rows.len())))
            }
            Values::Uploaded(parts) => Values::Uploaded(parts.narrow(rows.clone())),
            Values::Unread if self.device().is_autodiff() => {
                Values::Tensor(self.param(host::tensor(self.source().packed(rows.clone())?.widened(), &self.device())))
            }
            Values::Unread if device::is_cpu(&self.device()) => Values::Stored(self.source().packed(rows.clone())?),
            Values::Unread => Values::Uploaded(self.source().uploaded(rows.clone())?),
        };
        let changes = self.changes.iter().flat_map(|change| change.narrow(rows.clone())).collect();
        Ok(Self { shape: [rows.len(), self.shape[1]], values, changes, source: self.source.clone(), ..*self })
    }

    /// Its rows in memory, as they are held, in the same blocks.
    pub(crate) fn tiles(&self) -> impl Iterator<Item = Result<(usize, Self), Error>> {
        let rows = self.shape[0];
        (0..rows).step_by(TILE_ROWS).map(move |first| Ok((first, self.window(first..rows.min(first + TILE_ROWS))?)))
    }

    /// Its values in f32 a few thousand rows at a time, each block with the index of its first.
    pub(crate) fn row_blocks(&self) -> impl Iterator<Item = Result<(usize, Tensor<2>), Error>> {
        self.tiles().map(|tile| tile.and_then(|(first, tile)| Ok((first, tile.tensor()?.without_autodiff()))))
    }

    /// `x selfᵀ + bias`, for `x` `[n, inputs]`. Gradients pass through it to `x`.
    ///
    /// # Panics
    /// If the shapes do not fit, or it is not [`loaded`](Self::loaded).
    pub fn product(&self, x: Tensor<2>, bias: Option<Tensor<1>>) -> Tensor<2> {
        let product = match &self.values {
            Values::Stored(packed) => stored_linear(x.clone(), packed, self.operands(), bias),
            Values::Uploaded(parts) => parts.product(x.clone(), bias),
            Values::Tensor(param) => linear(x.clone(), param.val(), bias),
            Values::Unread => panic!("a weight is loaded before it multiplies"),
        };
        self.changes.iter().fold(product, |product, change| change.add_to_product(product, x.clone()))
    }

    /// Some rows in f32. Of a matrix that is not in memory, only those are read.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    ///
    /// # Panics
    /// If a row is out of range.
    pub fn rows(&self, rows: &[usize]) -> Result<Tensor<2>, Error> {
        let values = match &self.values {
            Values::Stored(packed) => host::tensor(packed.select(rows), &self.device()),
            Values::Uploaded(parts) => parts.select(rows),
            Values::Tensor(param) => select_rows(param.val(), rows.iter().copied()),
            Values::Unread => host::tensor(self.source().select(rows)?, &self.device()),
        };
        Ok(self.changes.iter().fold(values, |values, change| change.add_to_rows(values, rows)))
    }

    /// The whole matrix in f32, with its changes.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn tensor(&self) -> Result<Tensor<2>, Error> {
        let changed = |values| {
            let rows = Vec::from_iter(0..self.shape[0]);
            self.changes.iter().fold(values, |values, change| change.add_to_rows(values, &rows))
        };
        match &self.values {
            Values::Stored(packed) => Ok(host::tensor(self.changed(packed.widened()), &self.device())),
            Values::Uploaded(parts) => Ok(changed(parts.widened())),
            Values::Tensor(param) if self.changes.is_empty() => Ok(param.val()),
            Values::Tensor(param) => Ok(changed(param.val()).detach()),
            Values::Unread => self.loaded()?.tensor(),
        }
    }

    /// The same in main memory. What a GPU holds unchanged is read from the file, and not from there.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn values(&self) -> Result<Matrix, Error> {
        match &self.values {
            Values::Stored(packed) => Ok(self.changed(packed.widened()).into()),
            Values::Tensor(_) => host::download(&self.tensor()?),
            _ => Ok(self.changed(self.source().packed(0..self.shape[0])?.widened()).into()),
        }
    }

    fn changed(&self, mut values: Array2<f32>) -> Array2<f32> {
        self.changes.iter().for_each(|change| change.add_to_block(0, values.view_mut()));
        values
    }

    /// This matrix plus a change, which stays a pair of factors.
    ///
    /// # Panics
    /// If the change does not fit the matrix.
    #[must_use]
    pub fn with_change(mut self, change: LowRank) -> Self {
        assert!(change.fits(self.shape), "a change that fits the matrix");
        self.changes.push(change.on(&self.device()));
        self
    }

    /// Adds this matrix to a patch as tensor `name`, in its stored layout, unless that would change nothing. `from` is the
    /// tensor of the patch's checkpoint that it is compared with, and whose type it takes.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn add_to_patch(&self, patch: Patch, name: &str, from: &str) -> Result<Patch, Error> {
        let source = self.source.as_ref().filter(|source| source.name == from && patch.is_of(&source.checkpoint));
        let is_stored =
            |values: &Matrix| source.is_some_and(|source| source.exact().is_ok_and(|stored| stored == values.view()));
        // What cannot be compared is taken from the model, which is right either way.
        let own = match &self.values {
            Values::Tensor(param) => Some(host::download(&param.val())?).filter(|values| !is_stored(values)),
            _ if source.is_some() => None,
            _ => Some(Self { changes: Vec::new(), ..self.clone() }.values()?),
        };
        if own.is_none() && self.changes.is_empty() && name == from {
            return Ok(patch);
        }
        let changes: Vec<_> = self.changes.iter().map(|change| change.clone().on(&device::cpu())).collect();
        let (layout, shape) = (self.source.as_ref().map_or(Layout::OutIn, |source| source.layout), self.shape);
        let is_transposed = layout == Layout::InOut;
        let edit = move |first: usize, mut block: ArrayViewMut2<f32>| {
            if let Some(values) = &own {
                let values = if is_transposed { values.view().reversed_axes() } else { values.view() };
                let rows = first..first + block.nrows();
                block.assign(&values.slice(s![rows, ..]));
            }
            let add = if is_transposed { LowRank::add_to_transposed_block } else { LowRank::add_to_block };
            changes.iter().for_each(|change| add(change, first, block.view_mut()));
        };
        let Layout::Stacked { index, .. } = layout else { return Ok(patch.derive_rows(name, from, edit)) };
        // Each row of a stack is one whole matrix.
        Ok(patch.derive_rows(name, from, move |first, mut stack| {
            if (first..first + stack.nrows()).contains(&index) {
                edit(0, stack.row_mut(index - first).into_shape_with_order(shape).expect("the shape was checked"));
            }
        }))
    }
}
