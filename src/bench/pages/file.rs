//! The ways to read a file. Each takes a byte of every page that it reads, to be checked
//! afterwards.

use std::os::unix::fs::FileExt;
use std::path::Path;

use memmap2::{Advice, Mmap, MmapOptions};

use super::{Sample, Subject, new_memory, observe, page_bytes};
use crate::checkpoint::Checkpoint;
use crate::{Error, Result};

/// New memory is taken in pieces, so that the file may be larger than the host's.
const PIECE_BYTES: usize = 256 << 20;
/// Each is a read of its own when the file is cold.
const RANDOM_PAGES: usize = 16_384;

type Way = fn(&Reading<'_>) -> Result<Sample>;

pub(super) const WAYS: [(&str, Way); 4] =
    [("read", read), ("mmap", mmap), ("mmap_random", mmap_random), ("tensors", tensors)];

pub(super) struct Reading<'a> {
    subject: &'a Subject<'a>,
    path: &'a Path,
    page: usize,
    /// The first byte of each of the file's pages.
    expected: Vec<u8>,
}

impl<'a> Reading<'a> {
    pub fn new(subject: &'a Subject<'a>, path: &'a Path) -> Result<Self> {
        let (page, mut expected) = (page_bytes()?, Vec::new());
        subject.each_chunk(|_, chunk| {
            expected.extend(chunk.iter().step_by(page));
            Ok(true)
        })?;
        Ok(Self { subject, path, page, expected })
    }

    fn map(&self) -> Result<Mmap> {
        // SAFETY: the benchmark's caller is told not to change the file meanwhile.
        let mapping = unsafe { MmapOptions::new().len(self.subject.len).map(&self.subject.file) };
        mapping.map_err(|cause| Error::Unsupported(format!("the file cannot be mapped: {cause}")))
    }
}

/// Calls `fill` with each piece of `bytes` of new memory, and with its offset.
fn into_new_memory(
    bytes: usize,
    mut fill: impl FnMut(usize, &mut [u8]) -> Result<()>,
) -> Result<()> {
    let mut offsets = (0..bytes).step_by(PIECE_BYTES);
    offsets.try_for_each(|offset| fill(offset, &mut new_memory(PIECE_BYTES.min(bytes - offset))?))
}

fn read(reading: &Reading<'_>) -> Result<Sample> {
    let Reading { subject, page, expected, .. } = reading;
    let mut found: Vec<u8> = Vec::with_capacity(expected.len());
    let ((), paging) = observe(|| {
        into_new_memory(subject.len, |offset, piece| {
            subject
                .file
                .read_exact_at(piece, offset as u64)
                .map_err(|cause| subject.error(cause))?;
            found.extend(piece.iter().step_by(*page));
            Ok(())
        })
    })?;
    Ok(Sample::rate(subject.len, paging, found == *expected))
}

fn mmap(reading: &Reading<'_>) -> Result<Sample> {
    let touch = || Ok(reading.map()?.iter().step_by(reading.page).copied().collect::<Vec<u8>>());
    let (found, paging) = observe(touch)?;
    Ok(Sample::rate(reading.subject.len, paging, found == reading.expected))
}

fn mmap_random(reading: &Reading<'_>) -> Result<Sample> {
    let mut pages: Vec<usize> = (0..reading.expected.len()).collect();
    fastrand::Rng::with_seed(0).shuffle(&mut pages);
    pages.truncate(RANDOM_PAGES);
    let (found, paging) = observe(|| {
        let mapping = reading.map()?;
        mapping.advise(Advice::Random).map_err(|cause| reading.subject.error(cause))?;
        Ok(pages.iter().map(|page| mapping[page * reading.page]).collect::<Vec<u8>>())
    })?;
    let verified = pages.iter().map(|&page| reading.expected[page]).eq(found);
    Ok(Sample::rate((pages.len() * reading.page).min(reading.subject.len), paging, verified))
}

fn tensors(reading: &Reading<'_>) -> Result<Sample> {
    let mut found = Vec::new();
    let (checkpoint, paging) = observe(|| {
        let checkpoint = open_alone(reading.path)?;
        for tensor in checkpoint.tensors() {
            into_new_memory(tensor.bytes(), |offset, piece| {
                checkpoint.read(tensor, offset, piece)?;
                found.extend(piece.iter().step_by(reading.page).copied());
                Ok(())
            })?;
        }
        Ok(checkpoint)
    })?;
    Ok(Sample::rate(checkpoint.bytes(), paging, found == expected_of(reading, &checkpoint)?))
}

/// Only the named file's place in the page cache is known.
fn open_alone(path: &Path) -> Result<Checkpoint> {
    let checkpoint =
        Checkpoint::open(path).map_err(|error| Error::Unsupported(error.to_string()))?;
    if !checkpoint.paths().eq([path]) {
        return Err(Error::Unsupported("the file is an index; name one of its shards".into()));
    }
    Ok(checkpoint)
}

/// The first byte of each page's worth of each tensor: from a mapping, where the file has it so.
fn expected_of(reading: &Reading<'_>, checkpoint: &Checkpoint) -> Result<Vec<u8>> {
    let (mapping, mut expected) = (reading.map()?, Vec::new());
    for tensor in checkpoint.tensors() {
        for offset in (0..tensor.bytes()).step_by(reading.page) {
            let mut byte = [0];
            match tensor.extent().and_then(|extent| mapping.get(extent.offset as usize + offset)) {
                Some(&stored) => byte = [stored],
                None => checkpoint.read(tensor, offset, &mut byte)?,
            }
            expected.extend(byte);
        }
    }
    Ok(expected)
}
