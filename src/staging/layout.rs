//! Where each byte of a stretch of device memory comes from.
//!
//! A piece of the stretch is put together in a slot as it will lie on the device. So however many
//! tensors it holds, it takes one copy, and one read if they are neighbours in a file.

use std::ops::Range;

use super::file::{BounceBuffer, Part, Source};
use super::progress::{Progress, Route, Tally};
use crate::error::Result;

/// Fills a slice with a segment's bytes from an offset.
type Convert<'a> = Box<dyn Fn(usize, &mut [u8]) -> Result<()> + Sync + 'a>;

pub(crate) enum Origin<'a> {
    /// The bytes lie as they are from this offset of a file.
    File(&'a Source<'a>, u64),
    #[cfg_attr(not(feature = "checkpoint"), expect(dead_code))]
    Converted(Convert<'a>),
}

pub(crate) struct Layout<'a> {
    /// In ascending order, and none is empty.
    segments: Vec<(Range<usize>, Origin<'a>)>,
    pub tally: Tally<'a>,
}

impl<'a> Layout<'a> {
    pub fn new(watcher: Option<&'a Progress>) -> Self {
        Self { segments: Vec::new(), tally: Tally::new(watcher) }
    }

    pub fn len(&self) -> usize {
        self.segments.last().map_or(0, |(place, _)| place.end)
    }

    /// Adds a segment at the end, and returns its place. A sum too large for any device saturates.
    pub fn push(&mut self, len: usize, alignment: usize, origin: Origin<'a>) -> Range<usize> {
        if len == 0 {
            return 0..0;
        }
        let start = self.len().checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
        let place = start..start.saturating_add(len);
        self.segments.push((place.clone(), origin));
        place
    }

    pub(super) fn bytes_to_read(&self) -> usize {
        self.segments.iter().map(|(place, _)| place.len()).sum()
    }

    /// Fills `slot` with the bytes from `offset`. Gaps keep what they held.
    pub(super) fn fill(
        &self,
        offset: usize,
        slot: &mut [u8],
        bounce: &mut BounceBuffer,
    ) -> Result<()> {
        let end = offset + slot.len();
        let first = self.segments.partition_point(|(place, _)| place.end <= offset);
        let (mut rest, mut rest_offset) = (slot, offset);
        let mut read: Option<(&Source<'_>, Vec<Part<'_>>)> = None;
        let mut finish = |read: Option<(&Source<'_>, Vec<Part<'_>>)>| -> Result<()> {
            if let Some((source, mut parts)) = read {
                let route = source.read(&mut parts, bounce)?;
                self.tally.count(route, parts.iter().map(|part| part.bytes.len()).sum());
            }
            Ok(())
        };
        for (place, origin) in self.segments[first..].iter().take_while(|(at, _)| at.start < end) {
            let within = place.start.max(offset)..place.end.min(end);
            let (bytes, after) = rest[within.start - rest_offset..].split_at_mut(within.len());
            (rest, rest_offset) = (after, within.end);
            let skipped = within.start - place.start;
            match origin {
                Origin::Converted(convert) => {
                    convert(skipped, bytes)?;
                    self.tally.count(Route::Converted, bytes.len());
                }
                Origin::File(source, start) => {
                    let part = Part { offset: start + skipped as u64, bytes };
                    match &mut read {
                        Some((same, parts))
                            if std::ptr::eq(*same, *source) && part.joins(parts) =>
                        {
                            parts.push(part);
                        }
                        _ => finish(read.replace((source, vec![part])))?,
                    }
                }
            }
        }
        finish(read)
    }
}
