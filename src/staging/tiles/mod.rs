//! Arrays that have to be rearranged on their way to the device.
//!
//! A stretch of a transposed matrix takes a few bytes from every row of its file, and a stretch of
//! the file gives a few bytes to every row of the matrix. A tile lies between the two: it is read
//! in long runs, put in order in a pinned slot, and copied out as long rows. So each byte is read
//! once and copied once, through the same few slots whatever the array's size, and no kernel runs.
//!
//! All threads work on the same tile, each on a share that fits its core's cache.

mod region;

use std::collections::VecDeque;
use std::iter::Peekable;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::channel::Ticket;
use super::layout::Layout;
use super::pool::Crew;
use super::progress::{Route, Tally};
use super::streaming;
use super::team::TEAM_BYTES;
use crate::backend::recording::{Command, Rows};
use crate::error::{Error, Result};
use crate::host::headroom::has_room_for;
use crate::host::sync::lock;
use crate::info::Memory;
pub(crate) use region::{Axis, Cuts, Region, positions};

/// What a thread rearranges at a time.
pub(crate) const SHARE_BYTES: usize = 512 << 10;
/// A tile's place in its slot starts a cache line.
const LINE: usize = 64;
/// What reading may allocate on each thread, beside its two buffers.
const SPARE_BYTES: usize = 1 << 20;

/// A row-major array, none of whose dimensions is empty, that can be read a region at a time.
pub(crate) trait Array: Sync {
    fn shape(&self) -> Vec<usize>;
    /// The size of an element.
    fn element(&self) -> usize;
    /// Into which parts of at most `most` bytes `region` is best cut for reading.
    fn cuts(&self, region: &Region, most: usize) -> Cuts;
    /// Fills `out` with the elements of `region` in row-major order. `window` is for its own use.
    fn read(&self, region: &Region, window: &mut Vec<u8>, out: &mut [u8]) -> Result<()>;
}

struct Tile<'a> {
    array: &'a dyn Array,
    region: Region,
    /// Where the array starts on the device.
    address: u64,
}

/// The tiles that a slot holds: one large one, or many small ones.
#[derive(Default)]
struct Batch<'a> {
    /// The earliest batch is served first.
    number: usize,
    /// The slot's copies before, which must finish before the host touches it.
    ticket: Ticket,
    /// Those that no thread has taken yet.
    shares: VecDeque<Share<'a>>,
    /// The last share counts until the slot has its next batch.
    unfinished: usize,
    copies: Vec<Command>,
}

struct Share<'a> {
    tile: Arc<Tile<'a>>,
    /// Where the tile starts in its slot.
    place: usize,
    region: Region,
}

struct Tiling<'a, I: Iterator> {
    crew: &'a Crew<'a>,
    tally: &'a Tally<'a>,
    /// Those that have no slot yet, and the number of batches so far.
    tiles: Mutex<(Peekable<I>, usize)>,
    /// One for each slot, or none once the transfer is called off.
    batches: Mutex<Vec<Batch<'a>>>,
    changed: Condvar,
}

/// Writes the arrays of `layout`, which starts at `address`.
///
/// # Safety
///
/// Nothing else uses the crew's slots, until this has returned `Ok` or the channel has stopped.
pub(super) unsafe fn write(crew: &Crew<'_>, address: u64, layout: &Layout<'_>) -> Result<()> {
    let tiles = layout.arrays.iter().flat_map(|(place, array)| {
        let (whole, address) = (Region::whole(&array.shape()), address + place.start as u64);
        let cuts = array.cuts(&whole, TEAM_BYTES);
        whole.cut(cuts).map(move |region| Tile { array: &**array, region, address })
    });
    let buffers = thread_buffers(crew.threads)?;
    let tiling = Tiling {
        crew,
        tally: &layout.tally,
        tiles: Mutex::new((tiles.peekable(), 0)),
        batches: Mutex::default(),
        changed: Condvar::new(),
    };
    *lock(&tiling.batches) = (0..crew.slots.len()).map(|slot| tiling.next_batch(slot, 0)).collect();
    crew.run(buffers.len(), |thread| tiling.work(&mut lock(&buffers[thread])))?;
    let last = lock(&tiling.batches).iter().map(|batch| batch.ticket).max();
    crew.channel.wait(last.unwrap_or(0))
}

/// Two buffers for each of as many threads as there is memory for. They are all taken before any
/// thread starts, so that a lack of memory is an error and not an abort.
fn thread_buffers(most_threads: usize) -> Result<Vec<Mutex<[Vec<u8>; 2]>>> {
    const SIZES: [usize; 2] = [SHARE_BYTES, 2 * SHARE_BYTES];
    let each = SIZES.iter().sum::<usize>() + SPARE_BYTES;
    let threads = (1..=most_threads).rev().find(|threads| has_room_for(threads * each));
    let none = || Error::out_of(Memory::Host, each).needed_for("converting tensors");
    Ok((0..threads.ok_or_else(none)?).map(|_| Mutex::new(SIZES.map(Vec::with_capacity))).collect())
}

impl<'a, I: Iterator<Item = Tile<'a>>> Tiling<'a, I> {
    fn work(&self, [window, staged]: &mut [Vec<u8>; 2]) -> Result<()> {
        let (start, mut reading) = (Instant::now(), Duration::ZERO);
        let alarm = Alarm(self);
        while let Some((slot, ticket, share)) = self.take() {
            let begun = Instant::now();
            let len = share.region.elements() * share.tile.array.element();
            staged.resize(staged.len().max(len), 0);
            share.tile.array.read(&share.region, window, &mut staged[..len])?;
            reading += begun.elapsed();
            self.crew.channel.wait(ticket)?;
            self.store(slot, &share, &staged[..len])?;
            self.tally.count(Route::Converted, len);
            self.finish(slot)?;
        }
        std::mem::forget(alarm);
        self.tally.count_thread(reading, start.elapsed());
        Ok(())
    }

    /// The next share, with its slot and that slot's ticket.
    fn take(&self) -> Option<(usize, Ticket, Share<'a>)> {
        let mut batches = lock(&self.batches);
        while batches.iter().any(|batch| batch.unfinished > 0) {
            let open = batches.iter_mut().enumerate().filter(|(_, batch)| !batch.shares.is_empty());
            if let Some((slot, batch)) = open.min_by_key(|(_, batch)| batch.number) {
                return Some((slot, batch.ticket, batch.shares.pop_front()?));
            }
            // Those that it waits for have deadlines of their own.
            batches = self.changed.wait(batches).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    /// Puts a share's bytes where they belong in its tile.
    fn store(&self, slot: usize, share: &Share<'_>, bytes: &[u8]) -> Result<()> {
        let (memory, start) = &self.crew.slots[slot];
        let unmapped = || Error::Unsupported("the host cannot reach pinned memory".into());
        let host = memory.host()?.ok_or_else(unmapped)?;
        let runs = share.region.runs_in(&share.tile.region, share.tile.array.element());
        streaming::in_runs(|stream| {
            positions(&runs.axes, 0, share.place + runs.offset, &mut |from, to| {
                assert!(to + runs.len <= TEAM_BYTES);
                // SAFETY: the run is within the slot, whose earlier copies have finished and whose
                // next wait for this share. No other share has these bytes.
                let run = unsafe {
                    std::slice::from_raw_parts_mut(host.add(start + to).as_ptr(), runs.len)
                };
                stream.copy(run, &bytes[from..][..runs.len]);
                Ok(())
            })
        })
    }

    /// Whoever finishes a batch's last share starts its copies, and gives the slot the next batch.
    fn finish(&self, slot: usize) -> Result<()> {
        let copies = match lock(&self.batches).get_mut(slot) {
            Some(Batch { unfinished: 1, copies, .. }) => std::mem::take(copies),
            Some(batch) => {
                batch.unfinished -= 1;
                return Ok(());
            }
            None => return Ok(()),
        };
        let next = self.next_batch(slot, self.crew.channel.send(copies)?);
        if let Some(batch) = lock(&self.batches).get_mut(slot) {
            *batch = next;
        }
        self.changed.notify_all();
        Ok(())
    }

    fn next_batch(&self, slot: usize, ticket: Ticket) -> Batch<'a> {
        /// Bounds the memory for the descriptions of tiny tiles.
        const MOST_SHARES: usize = 1024;
        let (tiles, count) = &mut *lock(&self.tiles);
        *count += 1;
        let (memory, start) = &self.crew.slots[slot];
        let (mut batch, mut place) = (Batch { number: *count, ticket, ..Batch::default() }, 0);
        while batch.shares.len() < MOST_SHARES
            && let Some(tile) =
                tiles.next_if(|tile| place == 0 || place + tile.bytes() <= TEAM_BYTES)
        {
            tile.add_copies(memory.address() + (start + place) as u64, &mut batch.copies);
            let tile = Arc::new(tile);
            let regions =
                tile.region.clone().cut(tile.array.cuts(&tile.region, tile.share_bytes()));
            batch.shares.extend(regions.map(|region| Share { tile: tile.clone(), place, region }));
            place += tile.bytes().next_multiple_of(LINE);
        }
        Batch { unfinished: batch.shares.len(), ..batch }
    }
}

impl Tile<'_> {
    fn bytes(&self) -> usize {
        self.region.elements() * self.array.element()
    }

    /// A share must have enough of the source's rows to fill a cache line of each of the slot's.
    /// Otherwise it moves at a third of the speed.
    fn share_bytes(&self) -> usize {
        if self.array.element() == 1 { 2 * SHARE_BYTES } else { SHARE_BYTES }
    }

    /// Adds the copies that take it from the address `pinned` to its place in the array.
    fn add_copies(&self, pinned: u64, copies: &mut Vec<Command>) {
        let mut runs =
            self.region.runs_in(&Region::whole(&self.array.shape()), self.array.element());
        // One copy takes care of one dimension, so the longest leaves the fewest.
        runs.axes.sort_by_key(|axis| axis.length);
        let rows =
            runs.axes.pop().unwrap_or(Axis { length: 1, source: runs.len, target: runs.len });
        let Ok(()) = positions(&runs.axes, 0, runs.offset, &mut |from, to| {
            copies.push(Command::CopyRows(Rows {
                to: self.address + to as u64,
                to_pitch: rows.target,
                from: pinned + from as u64,
                from_pitch: rows.source,
                len: runs.len,
                count: rows.length,
            }));
            Ok::<_, std::convert::Infallible>(())
        });
    }
}

/// Calls off the transfer if a thread leaves early, by an error or a panic.
struct Alarm<'a, 'b, I: Iterator>(&'b Tiling<'a, I>);

impl<I: Iterator> Drop for Alarm<'_, '_, I> {
    fn drop(&mut self) {
        lock(&self.0.batches).clear();
        self.0.changed.notify_all();
    }
}
