//! Model weights on disk: safetensors and PyTorch files, their shards, and their folders.
//!
//! ```
//! use hcq::checkpoint::{Checkpoint, Dtype};
//!
//! let checkpoint = Checkpoint::open("tests/data/checkpoint-cases/empty-and-scalar")?;
//! let scalar = checkpoint.tensor("d").unwrap();
//! assert_eq!((scalar.dtype(), scalar.shape()), (Dtype::F32, &[][..]));
//!
//! let mut bytes = [0; 4];
//! checkpoint.read(scalar, 0, &mut bytes)?;
//! assert_eq!(f32::from_le_bytes(bytes), 2.5);
//! # Ok::<(), hcq::Error>(())
//! ```

mod checksums;
mod dtype;
mod error;
mod folder;
mod format;
mod json;
mod limits;
mod load;
mod memory;
mod open;
mod pickle;
mod pytorch;
mod safetensors;
mod shards;
mod source;
mod tensor;
mod view;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use crate::staging::Progress;
pub use checksums::Verified;
pub use dtype::Dtype;
pub use error::{Cause, Error};
pub use folder::PassedOver;
pub use load::{LoadOptions, Tensor, Tensors};
pub use tensor::{Extent, Skipped, TensorInfo};

use crate::Result;
use crate::error::refuse;
use error::quote;
use folder::Choice;
use source::Source;
use tensor::Layout;
use view::{Caches, Reader};

/// The tensors of a checkpoint, and its files, which stay open for reading. It needs no device.
pub struct Checkpoint {
    choice: Choice,
    sources: Vec<Source>,
    tensors: Vec<TensorInfo>,
    by_name: HashMap<Arc<str>, usize>,
    skipped: Vec<Skipped>,
    bytes: usize,
    caches: Caches,
}

impl Checkpoint {
    /// Opens a file of weights, an index of shards, or a model's folder, told apart by content.
    ///
    /// Every tensor's description is checked against its file, so a truncated or inconsistent
    /// checkpoint is refused here. Nothing in a pickle is run.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        open::open(path.as_ref())
    }

    /// Every tensor, file by file.
    pub fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    /// The tensor of that name.
    pub fn tensor(&self, name: &str) -> Option<&TensorInfo> {
        self.by_name.get(name).map(|&position| &self.tensors[position])
    }

    /// The sum of the tensors' sizes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// What has tensor data but is not among the tensors, such as a sparse matrix.
    pub fn skipped(&self) -> &[Skipped] {
        &self.skipped
    }

    /// The files that hold the tensors. An index is not among them.
    pub fn paths(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.sources.iter().map(|source| source.path.as_path())
    }

    /// What a folder's rules chose: an index, a file of weights, or numbered shards. If no folder
    /// was opened, it is the path that was.
    pub fn taken(&self) -> &[PathBuf] {
        &self.choice.files
    }

    /// The other weights in the folder that was opened.
    pub fn passed_over(&self) -> &[PassedOver] {
        &self.choice.passed_over
    }

    /// Fills `out` with a tensor's row-major, little-endian bytes from `offset` on, however its
    /// file holds them. Many threads may read at once, and memory use does not grow with the
    /// tensor. A file that has been written to since it was opened is an error.
    pub fn read(&self, tensor: &TensorInfo, offset: usize, out: &mut [u8]) -> Result<()> {
        let name = || quote(tensor.name());
        let is_own = |id: &usize| Arc::ptr_eq(&self.tensors[*id].name, &tensor.name);
        let Some(id) = self.by_name.get(tensor.name()).copied().filter(is_own) else {
            refuse!("the tensor {} belongs to another checkpoint", name());
        };
        if offset.checked_add(out.len()).is_none_or(|end| end > tensor.bytes) {
            let (len, bytes) = (out.len(), tensor.bytes);
            refuse!("cannot read {len} bytes at {offset} of {}, which has {bytes}", name());
        }
        let source = &self.sources[tensor.file];
        let outcome = match &tensor.layout {
            Layout::Plain(start) => source.read(start + offset as u64, out),
            Layout::View(view) => {
                Reader { view, source, caches: &self.caches }.read(id, offset, out)
            }
        };
        source.vouch_for(outcome).map_err(|cause| cause.at(&source.path))
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint")
            .field("paths", &self.paths().collect::<Vec<_>>())
            .field("tensors", &self.tensors.len())
            .field("bytes", &self.bytes)
            .finish_non_exhaustive()
    }
}
