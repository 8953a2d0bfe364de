//! Copies between the host's memory and a device's: pageable, pinned and staged.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::gpu::Watch;
use super::placement::placement;
use super::{Mismatch, Recorder, Row, Verify};
use crate::error::refuse;
use crate::host::procfs;
use crate::probe::pattern::Pattern;
use crate::{Buffer, CopyList, CopyQueue, Device, Error, Memory, Result};

const TIMEOUT: Duration = Duration::from_secs(60);
/// By default a row moves about this much, in a number of samples within these bounds.
const BYTES_PER_ROW: usize = 4 << 30;
const VIRTUAL_BYTES_PER_ROW: usize = 64 << 20;
const SAMPLES: (usize, usize) = (3, 200);
/// The routes take turns, so that none has a warmer driver or a quieter machine than the others.
const SAMPLES_PER_TURN: usize = 20;

/// What [`host_copy`] measures.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HostCopyOptions {
    /// The sizes of the copies. The default is 1 MiB, 16 MiB, 256 MiB and 1 GiB, or the first two
    /// on a virtual GPU.
    pub sizes: Vec<usize>,
    /// The samples for each row, after a first call. By default there are as many as move 4 GiB,
    /// but from 3 to 200.
    pub iterations: Option<usize>,
    /// Which copies are checked. The last one is that of each turn of 20.
    pub verify: Verify,
}

impl HostCopyOptions {
    /// The defaults for a device.
    pub fn new(device: &Device) -> Self {
        let mut sizes = vec![1 << 20, 16 << 20, 256 << 20, 1 << 30];
        if device.info().is_virtual {
            sizes.truncate(2);
        }
        Self { sizes, iterations: None, verify: Verify::Last }
    }
}

/// What a copy costs the thread that asks for it.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Caller {
    /// The median time until the call returns.
    pub blocked_ns: f64,
    /// That time as a share of a whole pinned copy in the same direction.
    pub blocked_share: f64,
    /// The time of the first copy, which makes any slots and threads that are not there yet.
    pub first_call_ns: f64,
}

/// Measures `h2d` and `d2h` in three ways, by the host's clock until the data has arrived:
///
/// - `_staged`: [`Buffer::write`] and [`Buffer::read`] of ordinary memory
/// - `_pageable`: the same memory by the GPU driver's own path, where there is one
/// - `_pinned`: a copy list that names pinned memory
pub fn host_copy(device: &Device, options: &HostCopyOptions, recorder: &Recorder) -> Result<()> {
    if options.iterations == Some(0) || options.sizes.contains(&0) {
        refuse!("a copy benchmark needs at least one iteration, and sizes of at least one byte");
    }
    recorder.note(
        "Rates are in GB/s (10^9 bytes a second), by the host's clock from the call until the data \
         has arrived.",
    );
    recorder
        .note("Blocked is the time until the call returns, and its share of a whole pinned copy.");
    recorder.update(|report| report.placement = Some(placement(device)));
    let watch = Watch::new(device);
    for &size in &options.sizes {
        let moved = if device.info().is_virtual { VIRTUAL_BYTES_PER_ROW } else { BYTES_PER_ROW };
        let iterations = options.iterations.unwrap_or((moved / size).clamp(SAMPLES.0, SAMPLES.1));
        match Bench::new(&watch, size, iterations, options.verify) {
            Ok(mut bench) => [Direction::ToDevice, Direction::FromDevice]
                .into_iter()
                .try_for_each(|direction| bench.compare(direction, recorder))?,
            Err(error @ Error::OutOfMemory { .. }) => recorder.skip("all", Some(size), error),
            Err(error) => return Err(error),
        }
    }
    recorder.describe(&[watch]);
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    ToDevice,
    FromDevice,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Staged,
    Pageable,
    Pinned,
}

/// One copy's seconds: until the call returned, and until the data had arrived.
struct Sample {
    blocked: f64,
    whole: f64,
}

/// The samples of one route.
struct Series {
    route: Route,
    name: String,
    first: Option<Sample>,
    samples: Vec<Sample>,
    checked: u64,
    mismatch: Option<Mismatch>,
}

impl Series {
    fn new(route: Route, name: String) -> Self {
        Self { route, name, first: None, samples: Vec::new(), checked: 0, mismatch: None }
    }

    fn summary(&self, figure: impl Fn(&Sample) -> f64) -> Option<Row> {
        let figures: Vec<f64> = self.samples.iter().map(figure).collect();
        (!figures.is_empty())
            .then(|| Row::new(&self.name, "GB/s", figures, self.mismatch.is_none()))
    }

    /// `None` for a route that was skipped.
    fn row(&self, size: usize, pinned: &Self, ceiling: Option<f64>) -> Option<Row> {
        let row = self.summary(|sample| size as f64 / sample.whole / 1e9)?;
        let blocked = self.summary(|sample| sample.blocked)?.median;
        let caller = Caller {
            blocked_ns: blocked * 1e9,
            blocked_share: blocked / pinned.summary(|sample| sample.whole)?.median,
            first_call_ns: self.first.as_ref()?.whole * 1e9,
        };
        Some(Row {
            bytes: Some(size as u64),
            link_share: ceiling.map(|rate| row.median / rate),
            checked: Some(self.checked),
            mismatch: self.mismatch,
            caller: Some(caller),
            ..row
        })
    }
}

struct Bench<'a> {
    watch: &'a Watch,
    verify: Verify,
    iterations: usize,
    queue: CopyQueue,
    /// Whole words, so that it can be filled; `on_device` is its first bytes.
    padded: Buffer,
    on_device: Buffer,
    pinned: Buffer,
    sent: Vec<u8>,
    received: Vec<u8>,
}

impl<'a> Bench<'a> {
    fn new(watch: &'a Watch, size: usize, iterations: usize, verify: Verify) -> Result<Self> {
        let device = &watch.device;
        // What is sent, what is received, and the pinned buffer.
        let needed = size.saturating_mul(3);
        if procfs::spare_bytes().is_some_and(|spare| spare < needed as u64) {
            return Err(Error::out_of(Memory::Host, needed));
        }
        let padded = device.alloc(size.saturating_add(3) / 4 * 4, Memory::Device)?;
        let (on_device, pinned) = (padded.slice(..size)?, device.alloc(size, Memory::Host)?);
        let mut sent = Pattern::fresh().bytes(size);
        // Destinations start as zeros, which even a single byte must differ from.
        sent[0] |= 1;
        let (queue, received) = (device.copy_queue()?, vec![0; size]);
        Ok(Self { watch, verify, iterations, queue, padded, on_device, pinned, sent, received })
    }

    fn compare(&mut self, direction: Direction, recorder: &Recorder) -> Result<()> {
        let size = self.sent.len();
        let prefix = if direction == Direction::ToDevice { "h2d" } else { "d2h" };
        // Staged comes first, so that checking another route does not warm it up.
        let mut all =
            [(Route::Staged, "staged"), (Route::Pageable, "pageable"), (Route::Pinned, "pinned")]
                .map(|(route, suffix)| Series::new(route, format!("{prefix}_{suffix}")));
        for taken in (0..self.iterations).step_by(SAMPLES_PER_TURN) {
            for series in all.iter_mut().filter(|series| taken == 0 || series.first.is_some()) {
                recorder.starting(&series.name, Some(size));
                let count = SAMPLES_PER_TURN.min(self.iterations - taken);
                match self.take_turn(direction, series, count) {
                    Err(error @ Error::Unsupported(_)) => {
                        recorder.skip(&series.name, Some(size), error);
                    }
                    other => other?,
                }
            }
        }
        let [.., pinned] = &all;
        let ceiling = self.watch.ceiling();
        let rows = all.iter().filter_map(|series| series.row(size, pinned, ceiling));
        recorder.update(|report| report.results.extend(rows));
        Ok(())
    }

    /// Adds `count` samples after one to warm up, and checks what they moved.
    fn take_turn(&mut self, direction: Direction, series: &mut Series, count: usize) -> Result<()> {
        self.prepare(direction, series.route)?;
        let mut list = self.queue.device().copy_list();
        match direction {
            Direction::ToDevice => list.copy(&self.on_device, &self.pinned),
            Direction::FromDevice => list.copy(&self.pinned, &self.on_device),
        }?;
        let warm_up = self.sample(direction, series.route, &mut list)?;
        series.first.get_or_insert(warm_up);
        self.watch.sample();
        for left in (0..count).rev() {
            let is_checked = left == 0 || self.verify == Verify::Each;
            if is_checked {
                self.prepare(direction, series.route)?;
            }
            series.samples.push(self.sample(direction, series.route, &mut list)?);
            if is_checked {
                let found = self.mismatch(direction, series.route)?;
                series.mismatch = Mismatch::sum(series.mismatch, found);
                series.checked += 1;
            }
        }
        Ok(())
    }

    /// Puts the data at the source, and zeros at the destination.
    fn prepare(&mut self, direction: Direction, route: Route) -> Result<()> {
        self.received.fill(0);
        if direction == Direction::FromDevice {
            self.on_device.write(0, &self.sent)?;
            return if route == Route::Pinned {
                self.pinned.write(0, &self.received)
            } else {
                Ok(())
            };
        }
        if route == Route::Pinned {
            self.pinned.write(0, &self.sent)?;
        }
        let mut list = self.queue.device().copy_list();
        list.fill(&self.padded, 0)?;
        self.queue.submit(&mut list)?;
        self.queue.synchronize(TIMEOUT)
    }

    fn sample(
        &mut self,
        direction: Direction,
        route: Route,
        list: &mut CopyList,
    ) -> Result<Sample> {
        let Self { queue, on_device, sent, received, .. } = self;
        let start = Instant::now();
        match (route, direction) {
            (Route::Staged, Direction::ToDevice) => on_device.write(0, sent),
            (Route::Staged, Direction::FromDevice) => on_device.read(0, received),
            (Route::Pageable, Direction::ToDevice) => on_device.write_unstaged(0, sent),
            (Route::Pageable, Direction::FromDevice) => on_device.read_unstaged(0, received),
            (Route::Pinned, _) => queue.submit(list),
        }?;
        let blocked = start.elapsed().as_secs_f64();
        if route != Route::Pinned {
            return Ok(Sample { blocked, whole: blocked });
        }
        queue.synchronize(TIMEOUT)?;
        Ok(Sample { blocked, whole: start.elapsed().as_secs_f64() })
    }

    fn mismatch(&mut self, direction: Direction, route: Route) -> Result<Option<Mismatch>> {
        match (direction, route) {
            (Direction::ToDevice, _) => self.on_device.read(0, &mut self.received)?,
            (Direction::FromDevice, Route::Pinned) => self.pinned.read(0, &mut self.received)?,
            (Direction::FromDevice, _) => {}
        }
        Ok(Mismatch::between(&self.sent, &self.received, 0))
    }
}
