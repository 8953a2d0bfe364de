//! A checkpoint's tensors on a device.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use super::error::quote;
use super::view::Reader;
use super::{Checkpoint, Dtype, Extent, Progress, TensorInfo, tensor};
use crate::error::refuse;
use crate::host::headroom::has_room_for;
use crate::staging::{Layout, Source};
use crate::{Buffer, Device, Error, LoadReport, Memory, Result};

/// What every allocation has, and more than any load or store of a kernel needs.
const ALIGNMENT: usize = 256;
/// The most host memory that a load takes for each tensor, beside its shape and its label.
const BOOKKEEPING_BYTES: usize = 1024;

/// What to load, and who watches.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoadOptions<'a> {
    only: Option<&'a [&'a str]>,
    progress: Option<&'a Progress>,
}

impl<'a> LoadOptions<'a> {
    /// Loads only the tensors of these names. By default all are loaded.
    pub fn only(self, names: &'a [&'a str]) -> Self {
        Self { only: Some(names), ..self }
    }

    /// Keeps `progress` up to date during the load.
    pub fn progress(self, progress: &'a Progress) -> Self {
        Self { progress: Some(progress), ..self }
    }
}

/// Loaded tensors. They are slices of one allocation, which is freed when the last of them is gone.
#[derive(Clone, Debug)]
pub struct Tensors {
    all: Vec<Tensor>,
    by_name: HashMap<Arc<str>, usize>,
    report: LoadReport,
}

/// A tensor in device memory.
#[derive(Clone, Debug)]
pub struct Tensor {
    name: Arc<str>,
    dtype: Dtype,
    shape: Vec<usize>,
    buffer: Buffer,
}

impl Checkpoint {
    /// Copies every tensor to `device`, and returns when all have arrived.
    ///
    /// Tensors that are the very same bytes of a file, as tied weights are, share their memory.
    /// If they do not all fit, nothing is copied. A file that has been written to since it was
    /// opened is an error, but one that has been replaced by renaming loads as it was.
    ///
    /// ```
    /// # #[cfg(feature = "sim")] {
    /// use hcq::Device;
    /// use hcq::checkpoint::Checkpoint;
    ///
    /// let gpu = Device::open("sim:0")?;
    /// let weights = Checkpoint::open("tests/data/checkpoint-cases/empty-and-scalar")?.load(&gpu)?;
    /// assert_eq!(weights.get("d").unwrap().buffer().to_vec::<f32>()?, [2.5]);
    /// # }
    /// # Ok::<(), hcq::Error>(())
    /// ```
    pub fn load(&self, device: &Device) -> Result<Tensors> {
        self.load_with(device, LoadOptions::default())
    }

    /// Like [`load`](Self::load), with chosen options.
    pub fn load_with(&self, device: &Device, options: LoadOptions<'_>) -> Result<Tensors> {
        let each = |tensor: &TensorInfo| {
            BOOKKEEPING_BYTES + size_of_val(&*tensor.shape) + 2 * tensor.name.len()
        };
        let bytes = self.tensors.iter().map(each).sum();
        if !has_room_for(bytes) {
            return Err(Error::out_of(Memory::Host, bytes).needed_for("the list of tensors"));
        }
        let chosen = self.choose(options.only)?;
        let files: BTreeSet<usize> = chosen.iter().map(|tensor| tensor.file).collect();
        let expect_unchanged = || {
            let mut files = files.iter().map(|&file| &self.sources[file]);
            files.try_for_each(|file| file.expect_unchanged().map_err(|cause| cause.at(&file.path)))
        };
        expect_unchanged()?;
        let sources = self.sources.iter().map(|file| Source::new(&file.file, Some(&file.path)));
        let sources: Vec<_> = sources.collect::<Result<_>>()?;
        // A guard works on whole allocations, so then each tensor needs its own.
        let each = if device.platform().is_guarded() { 1 } else { chosen.len().max(1) };
        let (mut all, mut report) = (Vec::with_capacity(chosen.len()), LoadReport::default());
        let outcome = chosen.chunks(each).try_for_each(|tensors| {
            let mut layout = Layout::new(options.progress);
            let places = self.arrange(tensors, &sources, &mut layout);
            let whole = device.alloc(layout.len(), Memory::Device);
            let whole = whole.map_err(|error| error.needed_for("the checkpoint's tensors"))?;
            whole.gather(0, &layout)?;
            report.add(layout.tally.report());
            for (info, place) in tensors.iter().zip(places) {
                let (name, shape, buffer) =
                    (info.name.clone(), info.shape.clone(), whole.slice(place)?);
                buffer.set_label(&name);
                all.push(Tensor { name, dtype: info.dtype, shape, buffer });
            }
            Ok(())
        });
        // A failed GPU matters more than the file, but a failed read may only be a symptom.
        match outcome {
            Ok(()) | Err(Error::Read { .. } | Error::Checkpoint(_)) => {
                expect_unchanged().and(outcome)?
            }
            Err(error) => return Err(error),
        }
        let by_name = all.iter().map(|tensor| tensor.name.clone()).zip(0..).collect();
        Ok(Tensors { all, by_name, report })
    }

    /// In the checkpoint's order, and each once.
    fn choose(&self, names: Option<&[&str]>) -> Result<Vec<&TensorInfo>> {
        let Some(names) = names else { return Ok(self.tensors.iter().collect()) };
        let position = |&name: &&str| match self.by_name.get(name) {
            Some(&position) => Ok(position),
            None => match self.skipped.iter().find(|skipped| skipped.name == name) {
                Some(skipped) => refuse!("{} was skipped: {}", quote(name), skipped.reason),
                None => refuse!("the checkpoint has no tensor {}", quote(name)),
            },
        };
        let mut positions: Vec<usize> = names.iter().map(position).collect::<Result<_>>()?;
        positions.sort_unstable();
        positions.dedup();
        Ok(positions.into_iter().map(|position| &self.tensors[position]).collect())
    }

    /// Lays the tensors out in the order of their bytes in the files, with those that need
    /// converting last, and returns their places.
    fn arrange<'a>(
        &'a self,
        tensors: &[&'a TensorInfo],
        sources: &'a [Source<'a>],
        layout: &mut Layout<'a>,
    ) -> Vec<Range<usize>> {
        let identity = |index: usize| {
            let tensor = tensors[index];
            tensor.extent().map(|Extent { file, offset }| (file, offset, tensor.bytes))
        };
        let mut order: Vec<usize> = (0..tensors.len()).collect();
        order.sort_by_key(|&index| (identity(index).is_none(), identity(index)));

        let (mut places, mut before) = (vec![0..0; tensors.len()], None);
        for index in order {
            let tensor = tensors[index];
            let twin = before.filter(|&twin| identity(twin) == identity(index));
            places[index] = match (&tensor.layout, twin) {
                (tensor::Layout::Plain(_), Some(twin)) => places[twin].clone(),
                (tensor::Layout::Plain(offset), None) => {
                    layout.push(tensor.bytes, ALIGNMENT, (&sources[tensor.file], *offset))
                }
                (tensor::Layout::View(view), _) => {
                    let source = &self.sources[tensor.file];
                    layout.push_array(Reader { view, source, caches: &self.caches }, ALIGNMENT)
                }
            };
            before = Some(index);
        }
        places
    }
}

impl Tensors {
    /// The tensor of that name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.by_name.get(name).map(|&position| &self.all[position])
    }

    /// Every tensor, in the order of [`Checkpoint::tensors`].
    pub fn all(&self) -> &[Tensor] {
        &self.all
    }

    /// How they were read.
    pub fn report(&self) -> LoadReport {
        self.report
    }
}

impl Tensor {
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

    /// Its elements, row-major and little-endian, at an address that is a multiple of 256. The
    /// buffer has the tensor's name as its [label](Buffer::set_label).
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }
}
