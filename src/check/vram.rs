//! The memory test.
//!
//! Every word gets a value that no other has, and is checked only after all have been written. That
//! finds two addresses that lead to one cell. Then every word gets the inverse, so each bit has held
//! both 0 and 1, which finds a stuck one.

use std::time::Instant;

use super::KERNELS;
use super::station::Station;
use crate::bench::trial::striding_grid;
use crate::bench::{Mismatch, Row};
use crate::host::procfs;
use crate::host::sync::lock;
use crate::probe::pattern::Pattern;
use crate::{Buffer, Error, Memory, Result};

/// The memory is taken in chunks, from the largest size down.
const LARGEST_CHUNK: usize = 1 << 30;
const SMALLEST_CHUNK: usize = 4 << 20;
/// This part of the free memory stays free, for page tables and for a desktop.
const RESERVE_DIVISOR: u64 = 32;
/// Every page that a virtual GPU touches takes up the host's memory.
const VIRTUAL_BYTES: usize = 4 << 20;

/// One pass over all chunks.
#[derive(Clone, Copy)]
struct Sweep {
    /// What the words should hold: the pattern with these bits inverted.
    flip: u64,
    checks: bool,
    /// Whether it leaves the inverse of that.
    writes: bool,
}

const SWEEPS: [Sweep; 3] = [
    Sweep { flip: !0, checks: false, writes: true },
    Sweep { flip: 0, checks: true, writes: true },
    Sweep { flip: !0, checks: true, writes: false },
];

/// The rate counts a byte once for being written and checked, as a copy's does.
pub(super) fn test(station: &Station) -> Result<Row> {
    let has_compute = station.device.info().has_compute;
    let kernel = has_compute.then(|| March::new(station)).transpose()?;
    let (chunks, pattern) = (take_memory(station)?, Pattern::fresh());
    let (mut mismatch, mut nanoseconds) = (None, 0);
    for sweep in SWEEPS {
        let mut offset = 0;
        for chunk in &chunks {
            let pattern = Pattern { flip: sweep.flip, ..pattern.after(offset) };
            let (found, time) = match &kernel {
                Some(kernel) => kernel.sweep(chunk, pattern, sweep)?,
                None => sweep_by_host(chunk, pattern, sweep)?,
            };
            let found = found.map(|at| Mismatch { offset: at.offset + offset as u64, ..at });
            (mismatch, nanoseconds) = (Mismatch::sum(mismatch, found), nanoseconds + time);
            offset += chunk.len();
        }
    }
    station.device.check()?;
    let bytes = chunks.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
    let rate = 2.0 * bytes as f64 / nanoseconds.max(1) as f64;
    Ok(Row {
        bytes: Some(bytes),
        engine: Some(if has_compute { "shader" } else { "copy engines, and the host" }.into()),
        mismatch,
        ..Row::new("vram", "GB/s", vec![rate], mismatch.is_none())
    })
}

/// The station's own buffers, and nearly all that is free.
fn take_memory(station: &Station) -> Result<Vec<Buffer>> {
    let (device, info) = (&station.device, station.device.info());
    // Freed buffers that the driver keeps for reuse are to be tested too.
    device.trim();
    let free = device.available_memory()?;
    let mut left = (free - free / RESERVE_DIVISOR) as usize;
    if info.is_virtual {
        left = left.min(VIRTUAL_BYTES);
    } else if info.is_integrated {
        // Its memory is the host's, where a shortage kills processes.
        left = left.min(procfs::spare_bytes().unwrap_or(0) as usize / 2);
    }
    let mut chunks = vec![station.source.clone(), station.destination.clone()];
    let mut size = LARGEST_CHUNK;
    while size >= SMALLEST_CHUNK {
        match (size <= left).then(|| device.alloc(size, Memory::Device)) {
            Some(Ok(chunk)) => {
                chunks.push(chunk);
                left -= size;
            }
            None | Some(Err(Error::OutOfMemory { .. })) => size /= 2,
            Some(Err(error)) => return Err(error),
        }
    }
    Ok(chunks)
}

/// For a GPU that runs no kernels. It gives what was wrong, and its nanoseconds.
fn sweep_by_host(
    chunk: &Buffer,
    pattern: Pattern,
    sweep: Sweep,
) -> Result<(Option<Mismatch>, u64)> {
    let start = Instant::now();
    let mismatch = if sweep.checks { pattern.compare(chunk)? } else { None };
    if sweep.writes {
        Pattern { flip: !pattern.flip, ..pattern }.write(chunk)?;
    }
    Ok((mismatch, start.elapsed().as_nanos() as u64))
}

/// The kernel `march` of kernels/check.h.
struct March<'a> {
    station: &'a Station,
    kernel: crate::Kernel,
    report: Buffer,
}

impl<'a> March<'a> {
    /// All that it needs is made here, before the memory is taken.
    fn new(station: &'a Station) -> Result<Self> {
        station.queues.compute(0)?;
        let kernel = KERNELS.load(&station.device)?.kernel("march")?;
        Ok(Self { station, kernel, report: station.device.upload(&[0u64; 4])? })
    }

    fn sweep(
        &self,
        chunk: &Buffer,
        pattern: Pattern,
        sweep: Sweep,
    ) -> Result<(Option<Mismatch>, u64)> {
        let device = &self.station.device;
        let (start, end) = (device.timestamp()?, device.timestamp()?);
        let (pairs, grid) = (chunk.len() as u64 / 16, striding_grid(device, chunk.len()));
        let (checks, writes) = (u32::from(sweep.checks), u32::from(sweep.writes));
        let args = (chunk, pairs, pattern.first, pattern.flip, checks, writes, &self.report);
        let mut list = device.compute_list();
        list.timestamp(&start)?;
        // SAFETY: it touches that many pairs of words in the chunk, and four words of the report.
        unsafe { list.exec(&self.kernel, grid, args) }?;
        list.timestamp(&end)?;
        let queue = self.station.queues.compute(0)?;
        lock(&queue).submit(&mut list)?;
        lock(&queue).synchronize(self.station.timeout())?;

        let mut report = [0u64; 4];
        self.report.read(0, &mut report)?;
        let [count, offset, expected, found] = report;
        if count != 0 {
            self.report.write(0, &[0u64; 4])?;
        }
        let word =
            Mismatch::between(&expected.to_le_bytes(), &found.to_le_bytes(), offset as usize);
        // The report lies in the same memory, and a flaw there may show as a count with no word.
        let unplaced = Mismatch { offset: 0, count, expected: 0, found: 0 };
        let mismatch = (count != 0).then(|| Mismatch { count, ..word.unwrap_or(unplaced) });
        Ok((mismatch, end.since(&start)?.as_nanos() as u64))
    }
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use super::*;
    use crate::check::station::Sharing;
    use crate::{Platform, sim};

    /// Aliased addresses show as one part of the memory holding another's data.
    #[test]
    fn the_kernel_and_the_host_agree_on_the_pattern_and_on_what_is_wrong() {
        let device = Platform::new_sim(sim::Config::default()).unwrap().open(0).unwrap();
        let station = Station::new(0, device, Sharing { on_card: 1, on_host: 1 }, None).unwrap();
        let (march, pattern) = (March::new(&station).unwrap(), Pattern::fresh());
        let (chunk, inverse) =
            (station.source.slice(..20_480).unwrap(), Pattern { flip: !0, ..pattern });
        march.sweep(&chunk, inverse, SWEEPS[0]).unwrap();
        assert_eq!(pattern.compare(&chunk).unwrap(), None);

        chunk.write(16_392, &pattern.after(8).bytes(8)).unwrap();
        let by_host = pattern.compare(&chunk).unwrap();
        assert!(by_host.is_some());
        assert_eq!(march.sweep(&chunk, pattern, SWEEPS[1]).unwrap().0, by_host);
        assert_eq!(march.sweep(&chunk, inverse, SWEEPS[2]).unwrap().0, None);
    }
}
