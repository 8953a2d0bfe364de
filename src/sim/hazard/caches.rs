//! The lines that one GPU's caches may hold, and those of them that are out of date.
//!
//! A card has many copies of each cache above GL2, and may run a wave on any. So one copy stands
//! for them all, and a store updates none of them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::operation::{Operation, Time};
use super::pages::{Extent, PageMap};
use crate::sim::gpu::Gpu;
use crate::sim::isa::Touched;
use crate::sim::memory::{
    ByteSet, GpuMemory, LINE, Mapping, PAGE, POISON, PageBytes, Placement, Use, each_bit,
};

const WRITES_PER_PAGE: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Scalar,
    Vector,
    Gl1,
    Gl2,
    /// The path of the CPU's stores to VRAM. It is not a cache, but hides those stores until it is
    /// flushed (K38).
    Hdp,
}

use Level::{Gl1, Gl2, Hdp, Scalar, Vector};

const LEVELS: [Level; 5] = [Scalar, Vector, Gl1, Gl2, Hdp];

/// For each level, a bit for each line of a page.
type Lines = [u64; LEVELS.len()];

/// A read that may be given old bytes.
pub struct Stale {
    pub address: u64,
    /// The levels that hold them, from the nearest to the wave. There is at least one.
    pub levels: Vec<Level>,
    /// `None` for the CPU.
    pub writer: Option<Arc<Operation>>,
}

#[derive(Default)]
struct Held {
    lines: Lines,
    /// The last invalidate that `lines` takes account of.
    as_of: Time,
    outdated: Vec<Outdated>,
    values: Option<Box<Values>>,
}

/// A write to lines that were held.
struct Outdated {
    writer: Arc<Operation>,
    bytes: ByteSet,
    lines: Lines,
}

/// What held lines contained when a kernel last touched them. Only the CPU changes `known` bytes.
struct Values {
    known: ByteSet,
    bytes: PageBytes,
}

pub struct Caches {
    gpu: usize,
    has_gl1: bool,
    /// Whether a wave's uncached reads and writes of one address can pass each other (N8).
    pub reorders_uncached: bool,
    invalidated: [Time; LEVELS.len()],
    written_back: Time,
    pages: PageMap<Held>,
    /// The ends of the CPU's VRAM buffers, by start, that are newer than the last HDP flush and
    /// that no engine has written.
    unwritten: BTreeMap<u64, u64>,
}

impl Held {
    fn catch_up(&mut self, invalidated: &[Time; LEVELS.len()]) {
        let latest = invalidated.iter().copied().max().unwrap_or_default();
        if self.as_of == latest {
            return;
        }
        for (level, &time) in invalidated.iter().enumerate() {
            if time > self.as_of {
                self.lines[level] = 0;
            }
            // Waves that are still running can fill the line again (P14).
            let ended = self.outdated.iter_mut().filter(|write| write.writer.ended_before(time));
            ended.for_each(|write| write.lines[level] = 0);
        }
        self.outdated.retain(|write| write.lines != Lines::default());
        self.as_of = latest;
    }
}

fn any_of(lines: &Lines, path: &[Level]) -> u64 {
    path.iter().fold(0, |all, &level| all | lines[level as usize])
}

fn stale(page: u64, offset: usize, lines: &Lines, path: &[Level]) -> Stale {
    let holds = |level: &Level| lines[*level as usize] >> (offset / LINE) & 1 != 0;
    let levels = path.iter().copied().filter(holds).collect();
    Stale { address: page + offset as u64, levels, writer: None }
}

impl Values {
    /// The offsets of the `reads` in these `lines` that hold something else in `now`.
    fn changed(&self, now: &PageBytes, reads: &ByteSet, lines: u64) -> impl Iterator<Item = usize> {
        let bytes_of = |line| line * LINE..(line + 1) * LINE;
        each_bit(lines & reads.lines() & self.known.lines())
            .filter(move |&line| now[bytes_of(line)] != self.bytes[bytes_of(line)])
            .flat_map(|line| {
                let bytes = reads.line(line) & self.known.line(line);
                each_bit(bytes).map(move |byte| line * LINE + byte)
            })
            .filter(|&offset| now[offset] != self.bytes[offset])
    }
}

impl Caches {
    pub fn new(gpu: &Gpu) -> Self {
        let has_gl1 = gpu.compute().is_some_and(|compute| compute.has_gl1);
        let (invalidated, pages, unwritten) = Default::default();
        let reorders_uncached = gpu.compute().is_some_and(|compute| compute.reorders_uncached);
        Self {
            gpu: gpu.index,
            has_gl1,
            reorders_uncached,
            invalidated,
            written_back: 0,
            pages,
            unwritten,
        }
    }

    pub fn invalidate(&mut self, level: Level, now: Time) {
        self.invalidated[level as usize] = now;
        if level == Hdp {
            self.unwritten.clear();
        }
    }

    pub fn write_back(&mut self, now: Time) {
        self.written_back = now;
    }

    pub fn has_written_back(&self, kernel: &Operation) -> bool {
        kernel.ended_before(self.written_back)
    }

    /// Finds a stale one among a kernel's reads of a page. `by_sibling` says whether another of its
    /// workers wrote at an offset, which the page's earlier image may then show.
    pub fn check(
        &mut self,
        reader: &Arc<Operation>,
        page: &Touched,
        by_sibling: impl Fn(usize) -> bool,
    ) -> Option<Stale> {
        let is_unwritten = self.unwritten_around(&(page.address..page.address + PAGE)).is_some();
        let held = self.pages.entry(page.address);
        held.catch_up(&self.invalidated);
        let routes = [(&page.scalar_reads, Scalar), (&page.vector_reads, Vector)];
        routes.into_iter().filter(|(reads, _)| !reads.is_empty()).find_map(|(reads, first)| {
            let path = [first, Gl1, Gl2, Hdp];
            for write in held.outdated.iter().filter(|write| !Arc::ptr_eq(&write.writer, reader)) {
                if let Some(offset) = write.bytes.first_common(reads, any_of(&write.lines, &path)) {
                    let writer = Some(write.writer.clone());
                    return Some(Stale {
                        writer,
                        ..stale(page.address, offset, &write.lines, &path)
                    });
                }
            }
            let now = page.before()?;
            if is_unwritten {
                let is_new =
                    |&offset: &usize| reads.contains(offset) && !matches!(now[offset], 0 | POISON);
                let offsets =
                    each_bit(reads.lines()).flat_map(|line| line * LINE..(line + 1) * LINE);
                if let Some(offset) = offsets.filter(is_new).find(|&offset| !by_sibling(offset)) {
                    return Some(stale(page.address, offset, &[u64::MAX; _], &[Hdp]));
                }
            }
            let mut changed = held.values.as_ref()?.changed(now, reads, any_of(&held.lines, &path));
            let offset = changed.find(|&offset| !by_sibling(offset))?;
            Some(stale(page.address, offset, &held.lines, &path))
        })
    }

    /// Notes the lines that a kernel has brought in.
    pub fn fill(&mut self, page: &Touched, buffer: &Mapping) {
        let held = self.pages.entry(page.address);
        held.catch_up(&self.invalidated);
        let (scalar, vector) = (page.scalar_reads.lines(), page.vector_reads.lines());
        let behind_hdp = buffer.placement == Placement::Vram && buffer.owner == self.gpu;
        let all_if = |condition: bool| if condition { page.lines() } else { 0 };
        let gl1 = if self.has_gl1 { scalar | vector } else { 0 };
        let filled = [scalar, vector, gl1, all_if(!buffer.uncached), all_if(behind_hdp)];
        held.lines.iter_mut().zip(filled).for_each(|(lines, new)| *lines |= new);
    }

    /// Keeps the present values of the lines that a kernel touched.
    pub fn keep_values(&mut self, page: &Touched, memory: &GpuMemory<'_>) {
        let lines = page.lines();
        let (first, last) = (lines.trailing_zeros() as usize, lines.checked_ilog2().unwrap_or(0));
        let blank = || Box::new(Values { known: ByteSet::EMPTY, bytes: [0; _] });
        let values = self.pages.entry(page.address).values.get_or_insert_with(blank);
        if let Some(span) = values.bytes.get_mut(first * LINE..(last as usize + 1) * LINE)
            && memory.read(page.address + (first * LINE) as u64, span, Use::Read).is_ok()
        {
            values.known.insert_lines(lines);
        }
    }

    pub fn outdate(&mut self, writer: &Arc<Operation>, extent: &Extent<'_>) {
        self.note_written(&extent.bounds());
        for (page, held) in self.pages.overlapping_mut(extent.bounds()) {
            let bytes = extent.in_page(page);
            held.catch_up(&self.invalidated);
            held.values.iter_mut().for_each(|values| values.known.remove_all(&bytes));
            held.outdated.retain_mut(|write| {
                write.bytes.remove_all(&bytes);
                !write.bytes.is_empty()
            });
            let mut lines = held.lines.map(|lines| lines & bytes.lines());
            // tinygrad's kernels read what a peer wrote, with no HDP flush (K38).
            lines[Hdp as usize] = 0;
            if writer.writes_through(self.gpu) {
                lines[Gl2 as usize] = 0;
            }
            if lines != Lines::default() {
                if held.outdated.len() == WRITES_PER_PAGE {
                    held.outdated.remove(0);
                }
                held.outdated.reserve_exact(1);
                held.outdated.push(Outdated {
                    writer: writer.clone(),
                    bytes: bytes.into_owned(),
                    lines,
                });
            }
        }
    }

    pub fn forget_values(&mut self, range: Range<u64>) {
        self.note_written(&range);
        for (page, held) in self.pages.overlapping_mut(range.clone()) {
            if let Some(values) = &mut held.values {
                values.known.remove_all(&ByteSet::within(page, &range));
            }
        }
    }

    pub fn forget(&mut self, range: Range<u64>) {
        self.pages.retain_in(range, |_| false);
    }

    pub fn note_unwritten(&mut self, buffer: Range<u64>) {
        self.note_written(&buffer);
        self.unwritten.insert(buffer.start, buffer.end);
    }

    pub fn note_written(&mut self, range: &Range<u64>) {
        while let Some(start) = self.unwritten_around(range) {
            self.unwritten.remove(&start);
        }
    }

    /// The start of the last unwritten buffer that overlaps `range`.
    fn unwritten_around(&self, range: &Range<u64>) -> Option<u64> {
        let (&start, &end) = self.unwritten.range(..range.end).next_back()?;
        (end > range.start).then_some(start)
    }
}
