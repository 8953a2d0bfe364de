//! Where each byte of a stretch of device memory comes from.
//!
//! A piece of the stretch is put together in a slot as it will lie on the device. So however many
//! tensors it holds, it takes one copy, and one read if they are neighbours in a file.

use std::ops::Range;

use super::file::{BounceBuffer, Part, Source};
use super::progress::{Progress, Tally};
use super::tiles::Array;
use crate::error::Result;

pub(crate) struct Layout<'a> {
    /// Bytes that lie as they are from an offset of a file. In ascending order, and none is empty.
    segments: Vec<(Range<usize>, &'a Source<'a>, u64)>,
    /// Bytes that have to be rearranged or converted.
    pub(super) arrays: Vec<(Range<usize>, Box<dyn Array + 'a>)>,
    len: usize,
    pub tally: Tally<'a>,
}

impl<'a> Layout<'a> {
    pub fn new(watcher: Option<&'a Progress>) -> Self {
        Self { segments: Vec::new(), arrays: Vec::new(), len: 0, tally: Tally::new(watcher) }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Adds `len` bytes from an offset of a file at the end, and returns their place.
    pub fn push(
        &mut self,
        len: usize,
        alignment: usize,
        (source, offset): (&'a Source<'a>, u64),
    ) -> Range<usize> {
        if len == 0 {
            return 0..0;
        }
        let place = self.extend(len, alignment);
        self.segments.push((place.clone(), source, offset));
        place
    }

    /// Adds an array at the end, and returns its place.
    #[cfg(feature = "checkpoint")]
    pub fn push_array(&mut self, array: impl Array + 'a, alignment: usize) -> Range<usize> {
        let place =
            self.extend(array.shape().iter().product::<usize>() * array.element(), alignment);
        self.arrays.push((place.clone(), Box::new(array)));
        place
    }

    /// A sum too large for any device saturates.
    fn extend(&mut self, len: usize, alignment: usize) -> Range<usize> {
        let start = self.len.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
        self.len = start.saturating_add(len);
        start..self.len
    }

    pub(super) fn end_of_files(&self) -> usize {
        self.segments.last().map_or(0, |(place, ..)| place.end)
    }

    pub(super) fn bytes_to_read(&self) -> usize {
        let arrays = self.arrays.iter().map(|(place, _)| place.len());
        self.segments.iter().map(|(place, ..)| place.len()).chain(arrays).sum()
    }

    /// Fills `slot` with the files' bytes from `offset`. Gaps keep what they held.
    pub(super) fn fill(
        &self,
        offset: usize,
        slot: &mut [u8],
        bounce: &mut BounceBuffer,
    ) -> Result<()> {
        let end = offset + slot.len();
        let first = self.segments.partition_point(|(place, ..)| place.end <= offset);
        let (mut rest, mut rest_offset) = (slot, offset);
        let mut read: Option<(&Source<'_>, Vec<Part<'_>>)> = None;
        let mut finish = |read: Option<(&Source<'_>, Vec<Part<'_>>)>| -> Result<()> {
            if let Some((source, mut parts)) = read {
                let route = source.read(&mut parts, bounce)?;
                self.tally.count(route, parts.iter().map(|part| part.bytes.len()).sum());
            }
            Ok(())
        };
        let segments = self.segments[first..].iter().take_while(|(place, ..)| place.start < end);
        for &(ref place, source, start) in segments {
            let within = place.start.max(offset)..place.end.min(end);
            let (bytes, after) = rest[within.start - rest_offset..].split_at_mut(within.len());
            (rest, rest_offset) = (after, within.end);
            let part = Part { offset: start + (within.start - place.start) as u64, bytes };
            match &mut read {
                Some((same, parts)) if std::ptr::eq(*same, source) && part.joins(parts) => {
                    parts.push(part);
                }
                _ => finish(read.replace((source, vec![part])))?,
            }
        }
        finish(read)
    }
}
