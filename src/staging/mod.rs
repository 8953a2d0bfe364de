//! Copies between device memory and ordinary host memory or files, through pinned slots, for any
//! backend.
//!
//! One thread copies memory at a fraction of a PCIe link's rate. So a large transfer is cut into
//! pieces, and [teams](team) of threads move some between the host and their slots while a copy
//! engine moves others between slots and the device.
//!
//! The host never touches device memory itself, so the size of the BAR does not matter (K25) and
//! no HDP flush is owed (K38).

mod channel;
mod file;
mod layout;
mod pool;
mod progress;
mod shape;
pub(crate) mod shared_copy;
mod streaming;
mod team;
pub(crate) mod tiles;
mod transfer;

use std::iter::repeat;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::backend::submitter::Submitter;
use crate::backend::{Allocation, Device};
use crate::error::{Error, Result};
use crate::host::sync::lock;
use file::BounceBuffer;
pub(crate) use file::Source;
#[cfg(feature = "checkpoint")]
pub(crate) use file::{Change, Version, is_cached_at};
pub(crate) use layout::Layout;
use pool::{Crew, Pool};
pub use progress::LoadReport;
#[cfg(feature = "checkpoint")]
pub use progress::Progress;
use shape::Shape;
use streaming::Stores;
use team::Team;
use transfer::{Direction, Transfer};

/// Up to these, a driver's own copy of pageable memory is as quick, and needs no slots of ours.
const LARGEST_UNSTAGED_WRITE: usize = STREAMED_WRITES.start - 1;
const LARGEST_UNSTAGED_READ: usize = 4 << 10;
/// A write of such a length is shared among threads, but ends before their caches hold the slots.
const STREAMED_WRITES: Range<usize> = 2 << 20..shape::LONG_COPY_BYTES;

/// One device's staging. A pool's queue, slots and threads are made as transfers first need them,
/// and transfers take turns with it.
pub(crate) struct Stager {
    for_memory: Mutex<Turns>,
    /// Apart, so that no other copy waits for a disk.
    for_files: Mutex<Turns>,
    submitter: Arc<Submitter>,
}

/// A pool, and what the transfers that wait for it need to know.
#[derive(Default)]
struct Turns {
    pool: Pool,
    /// When a transfer last timed out, and its error.
    stall: Option<(Instant, Error)>,
}

impl Stager {
    pub fn new(submitter: &Arc<Submitter>) -> Self {
        Self {
            for_memory: Mutex::default(),
            for_files: Mutex::default(),
            submitter: submitter.clone(),
        }
    }

    /// Gives up the queues of the pools that are idle, for a device that has none left. Some APUs
    /// have only two.
    pub fn release_queues(&self) {
        for pool in [&self.for_memory, &self.for_files] {
            if let Ok(mut idle) = pool.try_lock() {
                idle.pool.release_queues();
            }
        }
    }

    /// Copies `bytes` to `offset` in `target`. The range is within the allocation.
    pub fn write(
        &self,
        device: &dyn Device,
        target: &Arc<dyn Allocation>,
        offset: usize,
        bytes: &[u8],
    ) -> Result<()> {
        let (address, len) = (target.address() + offset as u64, bytes.len());
        if len == 0 {
            return Ok(());
        }
        if let Some(driver) = device.pageable().filter(|_| len <= LARGEST_UNSTAGED_WRITE) {
            return driver.write(address, bytes);
        }
        let stores = if STREAMED_WRITES.contains(&len) { Stores::Streamed } else { Stores::Cached };
        let shape = Shape::of(len);
        let chunks = bytes.chunks(shape.share_bytes);
        let transfer = Transfer::new(Direction::ToDevice, address, len, shape, chunks);
        self.run(&self.for_memory, device, target, &transfer, |team, member| {
            team.work(member, |share, slot| {
                streaming::copy(slot, share.host, stores);
                Ok(())
            })
        })
    }

    /// Writes what `layout` describes at `offset` in `target`. It all fits in the allocation.
    pub fn gather(
        &self,
        device: &dyn Device,
        target: &Arc<dyn Allocation>,
        offset: usize,
        layout: &Layout<'_>,
    ) -> Result<()> {
        let address = target.address() + offset as u64;
        layout.tally.expect(layout.bytes_to_read());
        // The arrays come second, since the gaps between the files' bytes are written too.
        self.gather_files(device, target, address, layout)?;
        let len: usize = layout.arrays.iter().map(|(place, _)| place.len()).sum();
        if len == 0 {
            return Ok(());
        }
        let need = (Direction::ToDevice, Shape::of_file(len).threads);
        self.with_crew(&self.for_files, device, target, need, |crew| {
            // SAFETY: the crew's slots are ours alone, and its queue is stopped if this fails.
            unsafe { tiles::write(crew, address, layout) }
        })
    }

    fn gather_files(
        &self,
        device: &dyn Device,
        target: &Arc<dyn Allocation>,
        address: u64,
        layout: &Layout<'_>,
    ) -> Result<()> {
        let len = layout.end_of_files();
        if len == 0 {
            return Ok(());
        }
        let shape = Shape::of_file(len);
        let mut transfer = Transfer::new(Direction::ToDevice, address, len, shape, repeat(()));
        transfer.within_host = target.host()?.is_some();
        self.run(&self.for_files, device, target, &transfer, |team, member| {
            let (start, mut reading) = (Instant::now(), Duration::ZERO);
            let mut bounce = BounceBuffer::default();
            team.work(member, |share, slot| {
                let start = Instant::now();
                layout.fill(share.range.start, slot, &mut bounce)?;
                reading += start.elapsed();
                Ok(())
            })?;
            layout.tally.count_thread(reading, start.elapsed());
            Ok(())
        })
    }

    /// Fills `bytes` from `offset` in `source`. The range is within the allocation.
    pub fn read(
        &self,
        device: &dyn Device,
        source: &Arc<dyn Allocation>,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<()> {
        let (address, len) = (source.address() + offset as u64, bytes.len());
        if len == 0 {
            return Ok(());
        }
        if let Some(driver) = device.pageable().filter(|_| len <= LARGEST_UNSTAGED_READ) {
            return driver.read(address, bytes);
        }
        let shape = Shape::of(len);
        let chunks = bytes.chunks_mut(shape.share_bytes);
        let transfer = Transfer::new(Direction::FromDevice, address, len, shape, chunks);
        self.run(&self.for_memory, device, source, &transfer, |team, member| {
            team.work(member, |share, slot| {
                share.host.copy_from_slice(slot);
                Ok(())
            })
        })
    }

    fn run<I: Iterator<Item: Send> + Send>(
        &self,
        pool: &Mutex<Turns>,
        device: &dyn Device,
        allocation: &Arc<dyn Allocation>,
        transfer: &Transfer<I>,
        work: impl Fn(&Team<'_, I>, usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let need = (transfer.direction, transfer.shape.threads);
        self.with_crew(pool, device, allocation, need, |crew| crew.run_teams(transfer, work))
    }

    /// However `work` ends, no copy runs on into memory that has been freed: after an error or a
    /// panic the queue is stopped before the caller can let go of `allocation`.
    fn with_crew(
        &self,
        pool: &Mutex<Turns>,
        device: &dyn Device,
        allocation: &Arc<dyn Allocation>,
        need: (Direction, usize),
        work: impl FnOnce(&Crew<'_>) -> Result<()>,
    ) -> Result<()> {
        let arrival = Instant::now();
        let mut turns = lock(pool);
        // Otherwise each thread that is in line behind a stalled engine would add a whole timeout of
        // its own to the wait of the next.
        if let Some((_, error)) = turns.stall.as_ref().filter(|(time, _)| *time > arrival) {
            return Err(error.clone());
        }
        let mut pool = std::mem::take(&mut turns.pool);
        let attempt = || match pool.crew(device, &self.submitter, need) {
            Err(Error::OutOfQueues(_)) => {
                self.release_queues();
                work(&pool.crew(device, &self.submitter, need)?)
            }
            crew => work(&crew?),
        };
        let outcome = catch_unwind(AssertUnwindSafe(attempt));
        match outcome {
            Ok(Ok(())) => turns.pool = pool,
            _ => pool.abandon(allocation),
        }
        if let Ok(Err(error @ Error::Timeout(_))) = &outcome {
            turns.stall = Some((Instant::now(), error.clone()));
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }
}
