//! What the host's paging costs: reading a file in several ways, and touching new memory.

mod anonymous;
mod file;

use std::path::Path;
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::unistd::{SysconfVar, sysconf};

use super::subject::{Cache, Subject};
use super::{Options, Paging, Recorder, Row};
use crate::error::refuse;
use crate::{Error, Memory, Result};

const NOTES: [&str; 2] = [
    "A row is cold only if none of the file was in the page cache when each sample began.",
    "A minor fault maps a page that is in memory, or a new one. A major fault waits for the disk.",
];

/// Measures these ways to read a file, in GB/s, in rows called `NAME_cold` and `NAME_warm`:
///
/// - `read`: into new memory
/// - `mmap`: a byte of every page of a mapping
/// - `mmap_random`: a byte of each of some pages, out of order and with `MADV_RANDOM`
/// - `tensors`: opens it as a checkpoint, and reads each tensor into new memory
///
/// Then, in `memory_bytes` of new memory, in rows called `NAME_thp_off` and `NAME_thp_on`:
///
/// - `first_touch`: a write to every page, in GB/s
/// - `random_access`: a read of a random word, in ns
///
/// The file is evicted from the page cache for the cold rows. It must not change meanwhile.
pub fn pages(
    path: &Path,
    memory_bytes: usize,
    options: Options,
    recorder: &Recorder,
) -> Result<()> {
    let iterations = options.checked_iterations()?;
    if memory_bytes == 0 {
        refuse!("a paging benchmark needs some memory");
    }
    let subject = Subject::open(path)?;
    NOTES.into_iter().for_each(|note| recorder.note(note));
    let measure = |name: String, bytes, unit, sample: &dyn Fn() -> Result<Sample>| {
        recorder.measure(&name, Some(bytes), || {
            let samples = (0..iterations).map(|_| sample()).collect::<Result<Vec<_>>>()?;
            Ok(summarise(&name, unit, &samples))
        })
    };
    let reading = file::Reading::new(&subject, path)?;
    for cache in [Cache::Cold, Cache::Warm] {
        for (name, way) in file::WAYS {
            let sample = || subject.prepare(cache).and_then(|()| way(&reading));
            measure(format!("{name}_{cache}"), subject.len, "GB/s", &sample)?;
        }
    }
    for (name, unit, trial) in anonymous::TRIALS {
        for (state, huge) in [("off", false), ("on", true)] {
            measure(format!("{name}_thp_{state}"), memory_bytes, unit, &|| {
                trial(memory_bytes, huge)
            })?;
        }
    }
    Ok(())
}

struct Sample {
    /// In the row's unit.
    value: f64,
    bytes: usize,
    paging: Paging,
    verified: bool,
}

impl Sample {
    fn rate(bytes: usize, paging: Paging, verified: bool) -> Self {
        Self { value: bytes as f64 / paging.time_ns, bytes, paging, verified }
    }
}

fn summarise(name: &str, unit: &'static str, samples: &[Sample]) -> Row {
    let verified = samples.iter().all(|sample| sample.verified);
    let row =
        |of: fn(&Sample) -> f64| Row::new(name, unit, samples.iter().map(of).collect(), verified);
    let paging = Paging {
        time_ns: row(|sample| sample.paging.time_ns).median,
        minor_faults: row(|sample| sample.paging.minor_faults as f64).median as u64,
        major_faults: row(|sample| sample.paging.major_faults as f64).median as u64,
        huge_page_bytes: samples[0]
            .paging
            .huge_page_bytes
            .map(|_| row(|sample| sample.paging.huge_page_bytes.unwrap_or(0) as f64).median as u64),
    };
    Row { bytes: Some(samples[0].bytes as u64), paging: Some(paging), ..row(|sample| sample.value) }
}

/// Runs `work`, and counts the calling thread's faults.
fn observe<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Paging)> {
    let faults = || match getrusage(UsageWho::RUSAGE_THREAD) {
        Ok(usage) => Ok([usage.minor_page_faults() as u64, usage.major_page_faults() as u64]),
        Err(errno) => Err(Error::Unsupported(format!("faults cannot be counted: {errno}"))),
    };
    let (before, start) = (faults()?, Instant::now());
    let result = work()?;
    let (time_ns, after) = (start.elapsed().as_nanos().max(1) as f64, faults()?);
    let [minor_faults, major_faults] = [0, 1].map(|kind| after[kind] - before[kind]);
    Ok((result, Paging { time_ns, minor_faults, major_faults, huge_page_bytes: None }))
}

fn page_bytes() -> Result<usize> {
    let size = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map(|bytes| bytes as usize);
    size.ok_or_else(|| Error::Unsupported("the page size is unknown".into()))
}

fn new_memory(bytes: usize) -> Result<memmap2::MmapMut> {
    memmap2::MmapMut::map_anon(bytes).map_err(|_| Error::out_of(Memory::Host, bytes))
}
