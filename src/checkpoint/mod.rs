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

mod dtype;
mod error;
mod folder;
mod format;
mod json;
mod limits;
mod load;
mod memory;
mod pickle;
mod pytorch;
mod safetensors;
mod shards;
mod source;
mod tensor;
mod view;

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use crate::staging::Progress;
pub use dtype::Dtype;
pub use error::{Cause, Error};
pub use load::{LoadOptions, Tensor, Tensors};
pub use tensor::{Extent, Skipped, TensorInfo};

use crate::Result;
use crate::error::refuse;
use error::quote;
use format::Format;
use shards::Index;
use source::Source;
use tensor::{Contents, Layout};
use view::{Caches, Reader};

/// The tensors of a checkpoint, and its files, which stay open for reading. It needs no device.
pub struct Checkpoint {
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
        let path = path.as_ref();
        let mut checkpoint = Self {
            sources: Vec::new(),
            tensors: Vec::new(),
            by_name: HashMap::new(),
            skipped: Vec::new(),
            bytes: 0,
            caches: Caches::default(),
        };
        if !path.is_dir() {
            checkpoint.add_file_or_index(path)?;
            return Ok(checkpoint);
        }
        for file in folder::choose(path).map_err(|cause| cause.at(path))? {
            checkpoint.add_file_or_index(&file)?;
        }
        Ok(checkpoint)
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

    /// Fills `out` with a tensor's row-major, little-endian bytes from `offset` on, however its
    /// file holds them. Many threads may read at once, and memory use does not grow with the
    /// tensor. A file that has been written to since it was opened is an error.
    pub fn read(&self, tensor: &TensorInfo, offset: usize, out: &mut [u8]) -> Result<()> {
        let name = || quote(tensor.name());
        if !self.tensor(tensor.name()).is_some_and(|own| Arc::ptr_eq(&own.name, &tensor.name)) {
            refuse!("the tensor {} belongs to another checkpoint", name());
        }
        if offset.checked_add(out.len()).is_none_or(|end| end > tensor.bytes) {
            let (len, bytes) = (out.len(), tensor.bytes);
            refuse!("cannot read {len} bytes at {offset} of {}, which has {bytes}", name());
        }
        let source = &self.sources[tensor.file];
        let outcome = match &tensor.layout {
            Layout::Plain(start) => source.read(start + offset as u64, out),
            Layout::View(view) => Reader { view, source, caches: &self.caches }.read(offset, out),
        };
        source.vouch_for(outcome).map_err(|cause| cause.at(&source.path))
    }

    fn add_file_or_index(&mut self, path: &Path) -> Result<()> {
        let here = |cause: Cause| cause.at(path);
        let (source, format) = open_file(path).map_err(here)?;
        if format != Format::Json {
            let contents = contents_of(&source, format).map_err(here)?;
            return self.add(source, contents).map_err(here);
        }
        let index = source.vouch_for(Index::read(&source)).map_err(here)?;
        let shards = index.locate(path.parent().unwrap_or(path)).map_err(here)?;
        shards.iter().enumerate().try_for_each(|(position, shard)| {
            self.add_shard(&index, position, shard).map_err(|cause| cause.at(shard))
        })
    }

    fn add_shard(&mut self, index: &Index, position: usize, path: &Path) -> Result<(), Cause> {
        let (source, format) = open_file(path)?;
        let mut contents = contents_of(&source, format)?;
        index.select(position, &mut contents)?;
        self.add(source, contents)
    }

    fn add(&mut self, source: Source, contents: Contents) -> Result<(), Cause> {
        limits::TENSORS.check(self.tensors.len() + contents.tensors.len())?;
        self.by_name.reserve(contents.tensors.len());
        self.tensors.reserve(contents.tensors.len());
        for mut tensor in contents.tensors {
            if self.by_name.insert(tensor.name.clone(), self.tensors.len()).is_some() {
                return Err(Cause::DuplicateName(tensor.name().into()));
            }
            self.bytes = self.bytes.saturating_add(tensor.bytes);
            tensor.file = self.sources.len();
            self.tensors.push(tensor);
        }
        self.skipped.extend(contents.skipped);
        self.sources.push(source);
        limits::DATA.check(self.bytes)
    }
}

fn open_file(path: &Path) -> Result<(Source, Format), Cause> {
    let source = Source::open(path)?;
    let format = format::identify(&format::start_of(&source)?)?;
    Ok((source, format))
}

fn contents_of(source: &Source, format: Format) -> Result<Contents, Cause> {
    source.vouch_for(match format {
        Format::Safetensors => safetensors::read(source),
        Format::Zip => pytorch::archive::read(source),
        Format::Legacy => pytorch::legacy::read(source),
        Format::Json => Err(Cause::found("JSON in place of a shard", "download it again")),
    })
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
