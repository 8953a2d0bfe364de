//! Reads any range of a deflated zip entry, which can only be inflated forwards.
//!
//! A read goes on from the nearest place before it: where an earlier read stopped, or one of the
//! snapshots that were taken when the entry was checked.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush};

use crate::checkpoint::error::{Cause, Result, damaged};
use crate::checkpoint::memory;
use crate::checkpoint::source::Source;
use crate::host::sync::lock;

const CHUNK_BYTES: usize = 64 << 10;
/// A file gets at most this many snapshots, of 43 KiB each, and no two within `LEAST_SPACING`.
const SNAPSHOTS: u64 = 256;
const LEAST_SPACING: u64 = 2 << 20;
/// More than there are threads that read.
const KEPT_CURSORS: usize = 64;
/// A cursor, its input, and a chunk for its output.
const CURSOR_BYTES: usize = size_of::<InflateState>() + 2 * CHUNK_BYTES;

pub(in crate::checkpoint) struct Deflated {
    /// Where the compressed bytes are in the file.
    packed: Range<u64>,
    snapshots: Vec<Cursor>,
}

#[derive(Clone)]
struct Cursor {
    state: Box<InflateState>,
    /// The offset in the file of the next byte to decode.
    consumed: u64,
    produced: u64,
    /// Bytes that were read ahead, of which the last `unused` come next.
    input: Vec<u8>,
    unused: usize,
}

/// Where the latest reads stopped, each with the address of its [`Deflated`].
#[derive(Default)]
pub(in crate::checkpoint) struct Cursors(Mutex<VecDeque<(usize, Cursor)>>);

impl Deflated {
    /// Inflates all of an entry, to check its size and checksum.
    pub fn scan(source: &Source, packed: Range<u64>, size: u64, crc32: u32) -> Result<Self> {
        memory::require(CURSOR_BYTES)?;
        let spacing = (source.bytes / SNAPSHOTS).max(LEAST_SPACING);
        let (mut cursor, mut snapshots) = (Cursor::at(packed.start), Vec::<Cursor>::new());
        let (mut crc, mut chunk) =
            (flate2::Crc::new(), vec![0; size.min(CHUNK_BYTES as u64) as usize]);
        while cursor.produced < size {
            if cursor.consumed
                >= snapshots.last().map_or(packed.start, |last| last.consumed) + spacing
            {
                memory::require(CURSOR_BYTES)?;
                let state = cursor.state.clone();
                snapshots.push(Cursor { state, input: Vec::new(), unused: 0, ..cursor });
            }
            let chunk = &mut chunk[..(size - cursor.produced).min(CHUNK_BYTES as u64) as usize];
            cursor.fill(source, packed.end, chunk)?;
            crc.update(chunk);
        }
        if crc.sum() != crc32 {
            return Err(damaged!("a deflated zip entry has the wrong checksum"));
        }
        Ok(Self { packed, snapshots })
    }

    pub(super) fn read(
        &self,
        source: &Source,
        cursors: &Cursors,
        offset: u64,
        out: &mut [u8],
    ) -> Result<()> {
        memory::require(CURSOR_BYTES)?;
        let id = &raw const *self as usize;
        let snapshot =
            self.snapshots[..self.snapshots.partition_point(|one| one.produced <= offset)].last();
        let useful = snapshot.map_or(0, |snapshot| snapshot.produced)..offset + 1;
        let cursor = cursors.take(id, useful).or_else(|| snapshot.cloned());
        let mut cursor = cursor.unwrap_or_else(|| Cursor::at(self.packed.start));
        let mut discarded = Vec::new();
        while cursor.produced < offset {
            discarded.resize((offset - cursor.produced).min(CHUNK_BYTES as u64) as usize, 0);
            cursor.fill(source, self.packed.end, &mut discarded)?;
        }
        cursor.fill(source, self.packed.end, out)?;
        cursors.keep(id, cursor);
        Ok(())
    }
}

impl Cursor {
    fn at(consumed: u64) -> Self {
        let state = InflateState::new_boxed(DataFormat::Raw);
        Self { state, consumed, produced: 0, input: Vec::new(), unused: 0 }
    }

    /// The compressed bytes stop at `end`.
    fn fill(&mut self, source: &Source, end: u64, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            if self.unused == 0 {
                self.unused = (end - self.consumed).min(CHUNK_BYTES as u64) as usize;
                self.input.resize(self.unused, 0);
                source.read(self.consumed, &mut self.input)?;
            }
            let input = &self.input[self.input.len() - self.unused..];
            let done = inflate(&mut self.state, input, out, MZFlush::None);
            if done.bytes_consumed + done.bytes_written == 0 {
                return Err(Cause::Damaged("a deflated zip entry cannot be inflated".into()));
            }
            self.unused -= done.bytes_consumed;
            self.consumed += done.bytes_consumed as u64;
            self.produced += done.bytes_written as u64;
            out = &mut out[done.bytes_written..];
        }
        Ok(())
    }
}

impl Cursors {
    /// The one that has come furthest within `useful`.
    fn take(&self, id: usize, useful: Range<u64>) -> Option<Cursor> {
        let mut kept = lock(&self.0);
        let is_useful = |&at: &usize| kept[at].0 == id && useful.contains(&kept[at].1.produced);
        let best = (0..kept.len()).filter(is_useful).max_by_key(|&at| kept[at].1.produced)?;
        kept.remove(best).map(|(_, cursor)| cursor)
    }

    fn keep(&self, id: usize, cursor: Cursor) {
        let mut kept = lock(&self.0);
        kept.push_front((id, cursor));
        kept.truncate(KEPT_CURSORS);
    }
}
