//! The ways to load a file. Each times its stages, and then says whether the right bytes arrived.

use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use memmap2::{Mmap, MmapMut, MmapOptions};

use crate::bench::subject::Subject;
use crate::host::procfs;
use crate::{Buffer, CopyQueue, Error, LoadReport, Memory, Result};

const TIMEOUT: Duration = Duration::from_secs(120);
const PAGE: usize = 4096;
const LARGEST_PING_PONG_BYTES: usize = 64 << 20;
/// A small file too is cut into enough pieces for reads and copies to overlap.
const LEAST_PING_PONG_PIECES: usize = 8;

pub(super) type Strategy = fn(&mut Run<'_>) -> Result<bool>;

pub(super) const STRATEGIES: [(&str, Strategy); 6] = [
    ("read", read),
    ("mmap", mmap),
    ("mmap_copy", mmap_copy),
    ("pinned", pinned),
    ("ping_pong", ping_pong),
    ("pipeline", pipeline),
];

pub(super) struct Run<'a> {
    pub file: &'a Subject<'a>,
    /// The nanoseconds of this sample's stages.
    pub stages: Vec<(&'static str, f64)>,
    /// How the data went, for a strategy that has a choice.
    pub route: Option<String>,
    target: Buffer,
    queue: CopyQueue,
    stage_start: Instant,
}

fn read(run: &mut Run<'_>) -> Result<bool> {
    let mut memory = host_memory(run.file.len)?;
    run.file.file.read_exact_at(&mut memory, 0).map_err(|cause| run.file.error(cause))?;
    run.end("read");
    run.is_in(&memory)
}

fn mmap(run: &mut Run<'_>) -> Result<bool> {
    let mapping = run.map()?;
    std::hint::black_box(mapping.iter().step_by(PAGE).fold(0, |sum, byte| sum ^ byte));
    run.end("touch");
    run.is_in(&mapping)
}

fn mmap_copy(run: &mut Run<'_>) -> Result<bool> {
    let mapping = run.map()?;
    let route = match run.target.write_unstaged(0, &mapping) {
        Err(Error::Unsupported(_)) => run.target.write(0, &mapping).map(|()| "staged copy"),
        other => other.map(|()| "driver's copy"),
    }?;
    run.end("copy");
    run.route = Some(route.into());
    run.has_arrived()
}

fn pinned(run: &mut Run<'_>) -> Result<bool> {
    let len = run.file.len;
    let mut pinned = Pinned::new(run, len)?;
    // SAFETY: no copy from it has been submitted.
    unsafe { pinned.read(run, 0, len) }?;
    pinned.send(run, 0, len)?;
    run.queue.synchronize(TIMEOUT)?;
    run.end("copy");
    run.has_arrived()
}

fn ping_pong(run: &mut Run<'_>) -> Result<bool> {
    let total = run.file.len;
    let piece = total.div_ceil(LEAST_PING_PONG_PIECES).min(LARGEST_PING_PONG_BYTES);
    let mut pair = [Pinned::new(run, piece)?, Pinned::new(run, piece)?];
    for (turn, offset) in (0..total).step_by(piece).enumerate() {
        let (pinned, len) = (&mut pair[turn % 2], piece.min(total - offset));
        // SAFETY: its last copy was waited for in the turn before.
        unsafe { pinned.read(run, offset, len) }?;
        run.queue.synchronize(TIMEOUT)?;
        pinned.send(run, offset, len)?;
        run.end("copy");
    }
    run.queue.synchronize(TIMEOUT)?;
    run.end("copy");
    run.has_arrived()
}

fn pipeline(run: &mut Run<'_>) -> Result<bool> {
    let report = run.target.write_from_file(0, &run.file.file, 0..run.file.len as u64)?;
    let whole = run.stage_start.elapsed().as_nanos() as f64;
    let LoadReport { cached_bytes, direct_bytes, buffered_bytes, reading, copying, .. } = report;
    let read = whole * reading.div_duration_f64(reading + copying);
    run.stages = vec![("read", read), ("copy", whole - read)];
    let routes = [
        (cached_bytes, "page cache"),
        (direct_bytes, "direct I/O"),
        (buffered_bytes, "buffered I/O"),
    ];
    let used: Vec<_> = routes.iter().filter(|route| route.0 > 0).map(|route| route.1).collect();
    run.route = Some(used.join(" and "));
    run.has_arrived()
}

impl<'a> Run<'a> {
    pub fn new(file: &'a Subject<'a>, target: Buffer) -> Result<Self> {
        let queue = target.device().copy_queue()?;
        Ok(Self {
            file,
            stages: Vec::new(),
            route: None,
            target,
            queue,
            stage_start: Instant::now(),
        })
    }

    /// Leaves no byte that could pass for the file's.
    pub fn clear_target(&mut self) -> Result<()> {
        let mut inverse = Vec::new();
        let spoil = |offset, chunk: &[u8]| {
            inverse.clear();
            inverse.extend(chunk.iter().map(|byte| !byte));
            self.target.write(offset, &inverse).map(|()| true)
        };
        self.file.each_chunk(spoil).map(drop)
    }

    pub fn start(&mut self) {
        self.stages.clear();
        self.stage_start = Instant::now();
    }

    /// Counts the time since the last stage ended towards `stage`.
    fn end(&mut self, stage: &'static str) {
        let now = Instant::now();
        let nanoseconds = (now - std::mem::replace(&mut self.stage_start, now)).as_nanos() as f64;
        match self.stages.iter_mut().find(|(name, _)| *name == stage) {
            Some((_, sum)) => *sum += nanoseconds,
            None => self.stages.push((stage, nanoseconds)),
        }
    }

    fn map(&mut self) -> Result<Mmap> {
        // SAFETY: a mapped file must not change, which the benchmark's caller is told.
        let mapping =
            unsafe { MmapOptions::new().len(self.file.len).populate().map(&self.file.file) };
        self.end("map");
        mapping.map_err(|cause| self.file.error(cause))
    }

    fn is_in(&self, memory: &[u8]) -> Result<bool> {
        self.file.each_chunk(|offset, chunk| Ok(memory[offset..].starts_with(chunk)))
    }

    fn has_arrived(&self) -> Result<bool> {
        let mut found = Vec::new();
        self.file.each_chunk(|offset, chunk| {
            found.resize(chunk.len(), 0);
            self.target.read(offset, &mut found).map(|()| found == chunk)
        })
    }
}

/// Imported pages, which the host can read a file into.
struct Pinned {
    pages: NonNull<[u8]>,
    buffer: Buffer,
}

impl Pinned {
    fn new(run: &mut Run<'_>, len: usize) -> Result<Self> {
        let mut memory = host_memory(len.next_multiple_of(PAGE))?;
        let pages = NonNull::from(&mut memory[..]);
        // SAFETY: the mapping is the owner, and only `read` makes a reference, between copies.
        let buffer = unsafe { run.target.device().import(pages, memory) }?;
        run.end("pin");
        Ok(Self { pages, buffer })
    }

    /// # Safety
    ///
    /// No copy from it is unfinished.
    unsafe fn read(&mut self, run: &mut Run<'_>, offset: usize, len: usize) -> Result<()> {
        // SAFETY: the buffer keeps the pages mapped, and nothing else is using them.
        let bytes = unsafe { &mut self.pages.as_mut()[..len] };
        run.file.file.read_exact_at(bytes, offset as u64).map_err(|cause| run.file.error(cause))?;
        run.end("read");
        Ok(())
    }

    fn send(&self, run: &mut Run<'_>, offset: usize, len: usize) -> Result<()> {
        let mut list = run.target.device().copy_list();
        list.copy(&run.target.slice(offset..offset + len)?, &self.buffer.slice(..len)?)?;
        run.queue.submit(&mut list)
    }
}

/// Linux would grant more than it has, and then kill a process. The file's cache needs as much
/// again.
fn host_memory(len: usize) -> Result<MmapMut> {
    let fits = procfs::spare_bytes().is_none_or(|spare| len as u64 <= spare / 2);
    let memory = fits.then(|| MmapMut::map_anon(len).ok()).flatten();
    memory.ok_or(Error::out_of(Memory::Host, len))
}
