//! Row-major bytes from a tensor that its file holds otherwise: strided, deflated, big-endian, or
//! with a sign left to flip.

mod bands;
mod conversion;
mod cuts;
mod deflated;
mod gather;
mod transpose;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::error::Result;
use super::source::Source;
use super::tensor::Layout;
use crate::staging::tiles::{Array, Axis, Cuts, Region, SHARE_BYTES};
use bands::Bands;
pub(super) use conversion::Conversion;
pub(super) use deflated::{Cursors, Deflated};
use gather::Block;

/// That of `C128`.
const LARGEST_ELEMENT: usize = 16;

/// Where a run of elements is.
#[derive(Clone, Debug)]
pub(super) struct Storage {
    pub medium: Medium,
    /// Its offset in the medium.
    pub start: u64,
    pub big_endian: bool,
}

#[derive(Clone)]
pub(super) enum Medium {
    File,
    Deflated(Arc<Deflated>),
    /// The data of a NumPy array, which is part of the pickle.
    Memory(Arc<Vec<u8>>),
}

impl Storage {
    /// Little-endian elements from an offset of the file.
    pub fn in_file(start: u64) -> Self {
        Self { medium: Medium::File, start, big_endian: false }
    }

    pub fn read(&self, source: &Source, cursors: &Cursors, at: u64, out: &mut [u8]) -> Result<()> {
        let offset = self.start + at;
        match &self.medium {
            Medium::File => source.read(offset, out)?,
            Medium::Deflated(deflated) => deflated.read(source, cursors, offset, out)?,
            Medium::Memory(bytes) => out.copy_from_slice(&bytes[offset as usize..][..out.len()]),
        }
        Ok(())
    }

    fn is_in_file(&self) -> bool {
        matches!(self.medium, Medium::File)
    }

    fn is_deflated(&self) -> bool {
        matches!(self.medium, Medium::Deflated(_))
    }
}

impl fmt::Debug for Medium {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::File => "File",
            Self::Deflated(_) => "Deflated",
            Self::Memory(_) => "Memory",
        })
    }
}

#[derive(Debug)]
pub(super) struct View {
    /// It starts at the first element.
    storage: Storage,
    element: usize,
    /// Outermost first; at least one.
    axes: Vec<Axis>,
    conversion: Option<Conversion>,
}

/// Work that one read of a checkpoint leaves for the next. Its size is bounded.
#[derive(Default)]
pub(super) struct Caches {
    cursors: Cursors,
    bands: Bands,
}

/// A view, and what reading it needs.
pub(super) struct Reader<'a> {
    pub view: &'a View,
    pub source: &'a Source,
    pub caches: &'a Caches,
}

impl View {
    /// The layout of a tensor that has elements, and lies within its storage from byte `start`.
    pub fn layout(
        mut storage: Storage,
        start: u64,
        element: usize,
        shape: &[usize],
        strides: &[usize],
        conversion: Option<Conversion>,
    ) -> Layout {
        storage.start += start;
        let dimensions = || shape.iter().zip(strides).rev().filter(|(length, _)| **length > 1);
        let follow =
            |size, (length, stride): (&usize, &usize)| (*stride == size).then(|| size * length);
        let is_row_major = dimensions().try_fold(1, follow).is_some();
        if is_row_major && conversion.is_none() && storage.is_in_file() {
            return Layout::Plain(storage.start);
        }
        let mut axes: Vec<Axis> = Vec::new();
        let mut target = element;
        for (&length, &stride) in dimensions() {
            let source = stride * element;
            match axes.last_mut() {
                Some(inner) if inner.source * inner.length == source => inner.length *= length,
                _ => axes.push(Axis { length, source, target }),
            }
            target *= length;
        }
        if axes.is_empty() {
            axes.push(Axis { length: 1, source: element, target });
        }
        axes.reverse();
        Layout::View(Arc::new(Self { storage, element, axes, conversion }))
    }

    pub fn start_in_file(&self) -> Option<u64> {
        self.storage.is_in_file().then_some(self.storage.start)
    }

    fn bytes(&self) -> usize {
        self.axes[0].length * self.axes[0].target
    }

    /// Cuts a range of whole elements into at most two regions for each axis.
    fn regions(&self, range: Range<usize>) -> impl Iterator<Item = Region> {
        let mut at = range.start;
        std::iter::from_fn(move || {
            let left = range.end - at;
            let fits = |axis: &Axis| at.is_multiple_of(axis.target) && axis.target <= left;
            let outermost = self.axes.iter().position(fits)?;
            let indices = |(position, axis): (usize, &Axis)| {
                let first = at / axis.target % axis.length;
                let most = if position < outermost { 1 } else { left / axis.target };
                first..axis.length.min(first + most)
            };
            let region = Region(self.axes.iter().enumerate().map(indices).collect());
            at += region.elements() * self.element;
            Some(region)
        })
    }

    /// The offsets of a region's first element, in the storage and in the tensor.
    fn start_of(&self, region: &Region) -> (usize, usize) {
        let add = |(source, target), (axis, range): (&Axis, &Range<usize>)| {
            (source + range.start * axis.source, target + range.start * axis.target)
        };
        self.axes.iter().zip(&region.0).fold((0, 0), add)
    }

    /// Its axes, with the lengths that they have in `region`.
    fn axes_in(&self, region: &Region) -> Vec<Axis> {
        let narrowed =
            |(axis, range): (&Axis, &Range<usize>)| Axis { length: range.len(), ..*axis };
        self.axes.iter().zip(&region.0).map(narrowed).collect()
    }

    /// A region, bound for a buffer that holds the tensor from `offset` on.
    fn block(&self, region: &Region, offset: usize) -> Block {
        let (source, target) = self.start_of(region);
        Block::new(source, target - offset, self.element, self.axes_in(region))
    }
}

impl Reader<'_> {
    /// The range must be within the tensor, and may start and end inside elements. `id` tells the
    /// view from the others that use the caches.
    pub fn read(&self, id: usize, offset: usize, out: &mut [u8]) -> Result<()> {
        let element = self.view.element;
        let head = (offset.next_multiple_of(element) - offset).min(out.len());
        let (head, rest) = out.split_at_mut(head);
        let (whole, tail) = rest.split_at_mut(rest.len() / element * element);
        self.read_part_of_element(offset, head)?;
        self.caches.bands.read(self, id, offset + head.len(), whole)?;
        self.read_part_of_element(offset + head.len() + whole.len(), tail)
    }

    fn read_part_of_element(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        if !out.is_empty() {
            let (mut element, skipped) = ([0; LARGEST_ELEMENT], offset % self.view.element);
            self.read_elements(offset - skipped, &mut element[..self.view.element])?;
            out.copy_from_slice(&element[skipped..][..out.len()]);
        }
        Ok(())
    }

    fn read_elements(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let mut window = Vec::new();
        for region in self.view.regions(offset..offset + out.len()) {
            let cuts = self.cuts(&region, SHARE_BYTES);
            for share in region.cut(cuts) {
                self.gather(&self.view.block(&share, offset), &mut window, out)?;
            }
        }
        self.convert(out);
        Ok(())
    }

    fn gather(&self, block: &Block, window: &mut Vec<u8>, out: &mut [u8]) -> Result<()> {
        let Self { view, source, caches } = self;
        let read =
            |at: usize, out: &mut [u8]| view.storage.read(source, &caches.cursors, at as u64, out);
        block.gather(&read, window, out)
    }

    fn convert(&self, elements: &mut [u8]) {
        if let Some(conversion) = self.view.conversion {
            conversion.apply(elements);
        }
    }

    /// A disk is slow at short reads that lie apart, so it is asked for their whole span. A region
    /// that has the starts of some rows also asks for their rest, which those beside it will read.
    fn prefetch(&self, region: &Region) {
        const MOST_BYTES: usize = 64 << 20;
        /// Short reads move about a quarter of what long ones do.
        const MOST_SPAN_PER_BYTE: usize = 4;
        let view = self.view;
        if !view.storage.is_in_file() || view.block(region, 0).is_one_run() {
            return;
        }
        let is_cut = |&axis: &usize| region.0[axis].len() < view.axes[axis].length;
        let innermost = (0..view.axes.len()).filter(is_cut).min_by_key(|&at| view.axes[at].source);
        let mut rows = region.clone();
        if let Some(along) = innermost.filter(|&axis| region.0[axis].start == 0) {
            rows.0[along].end = view.axes[along].length;
        }
        let worthwhile_span = |wanted: &Region| {
            let most = (wanted.elements() * view.element).saturating_mul(MOST_SPAN_PER_BYTE);
            Some(view.block(wanted, 0).span()).filter(|&span| span <= most.min(MOST_BYTES))
        };
        if let Some(span) = worthwhile_span(&rows).or_else(|| worthwhile_span(region)) {
            let start = view.storage.start + view.start_of(region).0 as u64;
            self.source.prefetch(start..start + span as u64);
        }
    }
}

impl Array for Reader<'_> {
    fn shape(&self) -> Vec<usize> {
        self.view.axes.iter().map(|axis| axis.length).collect()
    }

    fn element(&self) -> usize {
        self.view.element
    }

    fn cuts(&self, region: &Region, most: usize) -> Cuts {
        let View { storage, element, .. } = self.view;
        cuts::choose(&self.view.axes_in(region), *element, most, storage.is_deflated())
    }

    fn read(&self, region: &Region, window: &mut Vec<u8>, out: &mut [u8]) -> crate::Result<()> {
        self.prefetch(region);
        let (view, mut axes) = (self.view, self.view.axes_in(region));
        axes.iter_mut()
            .zip(region.pitches(view.element))
            .for_each(|(axis, pitch)| axis.target = pitch);
        let block = Block::new(view.start_of(region).0, 0, view.element, axes);
        self.gather(&block, window, out).map_err(|cause| cause.at(&self.source.path))?;
        self.convert(out);
        Ok(())
    }
}
