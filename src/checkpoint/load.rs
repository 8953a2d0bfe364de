//! A checkpoint's tensors on a device.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::error::quote;
use super::{Checkpoint, Dtype, Extent, Progress, TensorInfo};
use crate::error::refuse;
use crate::staging::{Layout, Origin, Source};
use crate::{Buffer, Device, LoadReport, Memory, Result};

/// What every allocation has, and more than any load or store of a kernel needs.
const ALIGNMENT: usize = 256;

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
    /// If they do not all fit, or a file has shrunk since it was opened, nothing is copied.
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
        let chosen = self.choose(options.only)?;
        let sources = self.sources.iter().map(|file| Source::new(&file.file, Some(&file.path)));
        let sources: Vec<_> = sources.collect::<Result<_>>()?;
        let mut layout = Layout::new(options.progress);
        let places = self.arrange(&chosen, &sources, &mut layout)?;

        let buffer = device.alloc(layout.len(), Memory::Device);
        let buffer = buffer.map_err(|error| error.needed_for("the checkpoint's tensors"))?;
        buffer.gather(0, &layout)?;

        let tensor = |(info, place): (&TensorInfo, Range<usize>)| {
            let (name, shape) = (info.name.clone(), info.shape.clone());
            Ok(Tensor { name, dtype: info.dtype, shape, buffer: buffer.slice(place)? })
        };
        let all: Vec<_> = chosen.into_iter().zip(places).map(tensor).collect::<Result<_>>()?;
        let by_name = all.iter().map(|tensor| tensor.name.clone()).zip(0..).collect();
        Ok(Tensors { all, by_name, report: layout.tally.report() })
    }

    /// In the checkpoint's order, and each once.
    fn choose(&self, names: Option<&[&str]>) -> Result<Vec<&TensorInfo>> {
        let Some(names) = names else { return Ok(self.tensors.iter().collect()) };
        let position = |&name: &&str| match self.by_name.get(name) {
            Some(&position) => Ok(position),
            None => refuse!("the checkpoint has no tensor {}", quote(name)),
        };
        let mut positions: Vec<usize> = names.iter().map(position).collect::<Result<_>>()?;
        positions.sort_unstable();
        positions.dedup();
        Ok(positions.into_iter().map(|position| &self.tensors[position]).collect())
    }

    /// Lays the tensors out in the order of their bytes in the files, and returns their places.
    fn arrange<'a>(
        &'a self,
        tensors: &[&'a TensorInfo],
        sources: &'a [Source<'a>],
        layout: &mut Layout<'a>,
    ) -> Result<Vec<Range<usize>>> {
        let identity = |index: usize| {
            let tensor = tensors[index];
            tensor.extent().map(|Extent { file, offset }| (file, offset, tensor.bytes))
        };
        let mut order: Vec<usize> = (0..tensors.len()).collect();
        order.sort_by_key(|&index| identity(index));

        let (mut places, mut before) = (vec![0..0; tensors.len()], None);
        for index in order {
            let tensor = tensors[index];
            places[index] = match (identity(index), before) {
                (Some(same), Some(twin)) if identity(twin) == Some(same) => places[twin].clone(),
                (Some((file, offset, len)), _) => {
                    sources[file].expect_whole(offset + len as u64)?;
                    layout.push(len, ALIGNMENT, Origin::File(&sources[file], offset))
                }
                (None, _) => {
                    let convert = move |offset, out: &mut [u8]| self.read(tensor, offset, out);
                    layout.push(tensor.bytes, ALIGNMENT, Origin::Converted(Box::new(convert)))
                }
            };
            before = Some(index);
        }
        Ok(places)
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

    /// Its elements, row-major and little-endian, at an address that is a multiple of 256.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }
}
