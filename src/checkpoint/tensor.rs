//! What is known about a tensor without reading it.

use std::sync::Arc;

use super::error::{Result, damaged, quote};
use super::view::View;
use super::{Dtype, limits, memory};

/// A tensor of a [`Checkpoint`](super::Checkpoint).
#[derive(Clone, Debug)]
pub struct TensorInfo {
    pub(super) name: Arc<str>,
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<usize>,
    pub(super) bytes: usize,
    pub(super) file: usize,
    pub(super) layout: Layout,
    pub(super) rank: Rank,
}

/// Of two tensors with one name, the earlier kind keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Tensor,
    /// A parameter or buffer of a pickled module.
    Member,
    /// A NumPy array.
    Array,
}

/// How a tensor's file holds its elements.
#[derive(Clone, Debug)]
pub(super) enum Layout {
    /// Row-major and little-endian, from this offset.
    Plain(u64),
    View(Arc<View>),
}

/// Where a tensor's bytes start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent {
    /// The file's position in [`Checkpoint::paths`](super::Checkpoint::paths).
    pub file: usize,
    /// The offset in that file, which may have any alignment.
    pub offset: u64,
}

/// Something with tensor data that is left out of a checkpoint's tensors.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// The name that it would have had. It may hold any character.
    pub name: String,
    /// Why it is left out, and what to do about it.
    pub reason: String,
}

/// What one file holds. Its tensors do not know the file's position yet.
#[derive(Default)]
pub(super) struct Contents {
    pub tensors: Vec<TensorInfo>,
    pub skipped: Vec<Skipped>,
}

impl Contents {
    pub fn add(&mut self, tensor: TensorInfo) -> Result<()> {
        // Its name, its shape, and perhaps a view with an axis for each dimension.
        memory::require(tensor.name.len() + 32 * tensor.shape.len() + 256)?;
        memory::push(&mut self.tensors, tensor)
    }

    pub fn skip(&mut self, name: &str, reason: &str) -> Result<()> {
        memory::require(name.len() + reason.len() + 32)?;
        memory::push(&mut self.skipped, Skipped { name: name.into(), reason: reason.into() })
    }
}

impl TensorInfo {
    /// Where its first element is, if that is stored uncompressed in its file.
    pub(super) fn start(&self) -> Option<u64> {
        match &self.layout {
            Layout::Plain(start) => Some(*start),
            Layout::View(view) => view.start_in_file(),
        }
    }

    /// Its name as the file has it, so it may hold any character.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The length of each dimension. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The size of its elements in row-major order. A checkpoint's sum is at most 2⁵⁶.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Where its row-major bytes lie, if a file holds them just so. Several tensors may share
    /// bytes. Without an extent, only [`Checkpoint::read`](super::Checkpoint::read) gives them.
    pub fn extent(&self) -> Option<Extent> {
        match self.layout {
            Layout::Plain(offset) => Some(Extent { file: self.file, offset }),
            Layout::View(_) => None,
        }
    }
}

/// The size of the elements of the tensor `name`.
pub(super) fn size_in_bytes(name: &str, dtype: Dtype, shape: &[usize]) -> Result<usize> {
    limits::DIMENSIONS.check(shape.len())?;
    if shape.contains(&0) {
        return Ok(0);
    }
    match shape.iter().try_fold(dtype.bits(), |bits, &length| bits.checked_mul(length)) {
        Some(bits) if bits % 8 == 0 => Ok(bits / 8),
        Some(_) => Err(damaged!("{} of {dtype} {shape:?} ends inside a byte", quote(name))),
        None => Err(damaged!("the size of {} of shape {shape:?} overflows", quote(name))),
    }
}
