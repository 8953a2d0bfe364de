//! Checks a checkpoint's bytes against the checksums that its files have.

use std::num::NonZero;
use std::sync::Mutex;
use std::thread;

use super::error::{Result, damaged, quote};
use super::format::{self, Format};
use super::pytorch::archive::{self, Entry};
use super::source::Source;
use super::{Checkpoint, memory};
use crate::host::sync::lock;

const CHUNK_BYTES: usize = 256 << 10;
const MOST_THREADS: usize = 8;
/// A thread's stack, and room for its chunk.
const THREAD_BYTES: usize = 4 << 20;

/// How much of a checkpoint's files [`Checkpoint::verify`] could check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// The bytes that match their checksums.
    pub checked_bytes: u64,
    /// The bytes that have none. Safetensors and PyTorch's older form never do, and PyTorch can be
    /// told to leave them out.
    pub unchecked_bytes: u64,
}

impl Checkpoint {
    /// Reads all that has a checksum, which is each entry of a PyTorch zip archive. A wrong one is
    /// [`Damaged`](super::Cause::Damaged). Loading does not check those of stored entries.
    pub fn verify(&self) -> crate::Result<Verified> {
        let mut verified = Verified::default();
        for (file, source) in self.sources.iter().enumerate() {
            let outcome = self.verify_file(file, &mut verified);
            source.vouch_for(outcome).map_err(|cause| cause.at(&source.path))?;
        }
        Ok(verified)
    }

    fn verify_file(&self, file: usize, verified: &mut Verified) -> Result<()> {
        let source = &self.sources[file];
        if format::identify(&format::start_of(source)?)? != Format::Zip {
            verified.unchecked_bytes += source.bytes;
            return Ok(());
        }
        let mut entries = archive::entries(source)?;
        // Where PyTorch leaves a checksum out, it writes zero.
        let has_checksum = |entry: &Entry| entry.crc32 != 0;
        for entry in &entries {
            let Verified { checked_bytes, unchecked_bytes } = verified;
            *if has_checksum(entry) { checked_bytes } else { unchecked_bytes } += entry.bytes;
        }
        entries.retain(has_checksum);
        let Some(Entry { name, start: Some(start), bytes, .. }) = find_wrong(source, &entries)?
        else {
            return Ok(());
        };
        let is_inside = |at: u64| (*start..start + bytes).contains(&at);
        let mut tensors = self.tensors.iter().filter(|tensor| tensor.file == file);
        let victim = tensors.find(|tensor| tensor.start().is_some_and(is_inside));
        let holding =
            victim.map_or(String::new(), |it| format!(", which holds {},", quote(it.name())));
        Err(damaged!(
            "the zip entry {name}{holding} has the wrong checksum; download or copy it again"
        ))
    }
}

/// The threads take an entry at a time, and all stop at the first that is wrong.
fn find_wrong<'a>(source: &Source, entries: &'a [Entry]) -> Result<Option<&'a Entry>> {
    let (rest, outcome) = (Mutex::new(entries.iter()), Mutex::new(Ok(None)));
    let next = || lock(&rest).next();
    let work = || {
        while let Some(entry) = next() {
            let found = is_right(source, entry).map(|is_right| (!is_right).then_some(entry));
            if !matches!(found, Ok(None)) {
                *lock(&rest) = [].iter();
                *lock(&outcome) = found;
            }
        }
    };
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
    memory::require(threads * THREAD_BYTES)?;
    thread::scope(|scope| {
        // Without a helper it only takes longer.
        (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });
    std::mem::replace(&mut lock(&outcome), Ok(None))
}

fn is_right(source: &Source, entry: &Entry) -> Result<bool> {
    let Some(start) = entry.start else { return Ok(true) };
    let (mut crc, mut chunk) =
        (flate2::Crc::new(), memory::zeros(CHUNK_BYTES.min(entry.bytes as usize))?);
    for done in (0..entry.bytes).step_by(CHUNK_BYTES) {
        let chunk = &mut chunk[..CHUNK_BYTES.min((entry.bytes - done) as usize)];
        source.read(start + done, chunk)?;
        crc.update(chunk);
    }
    Ok(crc.sum() == entry.crc32)
}
