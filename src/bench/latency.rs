//! What recording, submitting and signalling cost.

use std::time::{Duration, Instant};

use super::{Options, Recorder, Row};
use crate::probe::kernels;
use crate::{Buffer, ComputeList, ComputeQueue, Device, Grid, Kernel, Memory, Result};

const TIMEOUT: Duration = Duration::from_secs(30);
/// The submissions in one sample. That many fit the ring without waiting.
const BATCH: usize = 1000;
/// The launches in one sample.
const CHAIN: usize = 2000;
/// The chain's count moves through this many places. A launch's time depends on how far its word's
/// part of the cache is from the core: from 725 to 855 ns on an H200.
const PLACES: usize = 64;
const PLACE_BYTES: usize = 4096;
const ROUND_TRIPS: usize = 100;

/// Measures four rows, in nanoseconds:
///
/// - `record_dispatch`: the host's time to add one launch to a list
/// - `resubmit`: the host's time for one submission of a recorded list of one signal
/// - `signal_round_trip`: from submitting that list until the host sees the signal
/// - `dispatch_chain`: the device's time for each of many launches that depend on one another
pub fn latency(device: &Device, options: Options, recorder: &Recorder) -> Result<()> {
    let iterations = options.checked_iterations()?;
    let memory = device.alloc(PLACES * PLACE_BYTES, Memory::Device)?;
    let place = |index| memory.slice(index * PLACE_BYTES..)?.slice(..size_of::<f32>());
    let mut bench = Bench {
        device,
        iterations,
        queue: device.compute_queue()?,
        add_one: kernels::load(device)?.kernel("add_one")?,
        places: (0..PLACES).map(place).collect::<Result<_>>()?,
        memory,
    };
    recorder.note(
        "record_dispatch and resubmit are the host's time alone; the others include the device's.",
    );
    recorder.measure("record_dispatch", None, || bench.record_dispatch())?;
    recorder.measure("resubmit", None, || bench.resubmit())?;
    recorder.measure("signal_round_trip", None, || bench.round_trip())?;
    recorder.measure("dispatch_chain", None, || bench.dispatch_chain())
}

struct Bench<'a> {
    device: &'a Device,
    iterations: usize,
    queue: ComputeQueue,
    add_one: Kernel,
    places: Vec<Buffer>,
    memory: Buffer,
}

impl Bench<'_> {
    fn record_dispatch(&mut self) -> Result<Row> {
        let mut list = self.device.compute_list();
        let samples = samples(self.iterations, CHAIN, || {
            let start = Instant::now();
            list.clear();
            self.record_chain(&mut list)?;
            Ok(start.elapsed())
        })?;
        let verified = self.run_chain(&mut list)?;
        Ok(Row::new("record_dispatch", "ns", samples, verified))
    }

    fn resubmit(&mut self) -> Result<Row> {
        let (signal, mut list) = (self.device.signal(0)?, self.device.compute_list());
        list.signal(&signal, 1)?;
        let mut verified = true;
        let samples = samples(self.iterations, BATCH, || {
            signal.set(0)?;
            let elapsed = without_virtual_engines(self.device, || {
                let start = Instant::now();
                (0..BATCH).try_for_each(|_| self.queue.submit(&mut list)).map(|()| start.elapsed())
            })?;
            self.queue.synchronize(TIMEOUT)?;
            verified &= signal.value() == 1;
            Ok(elapsed)
        })?;
        Ok(Row::new("resubmit", "ns", samples, verified))
    }

    fn round_trip(&mut self) -> Result<Row> {
        let (signal, mut list) = (self.device.signal(0)?, self.device.compute_list());
        list.signal(&signal, 1)?;
        let mut verified = true;
        let samples = samples(self.iterations, ROUND_TRIPS, || {
            let start = Instant::now();
            for _ in 0..ROUND_TRIPS {
                signal.set(0)?;
                self.queue.submit(&mut list)?;
                signal.wait(1, TIMEOUT)?;
                verified &= signal.value() == 1;
            }
            Ok(start.elapsed())
        })?;
        Ok(Row::new("signal_round_trip", "ns", samples, verified))
    }

    fn dispatch_chain(&mut self) -> Result<Row> {
        let (start, end) = (self.device.timestamp()?, self.device.timestamp()?);
        let mut list = self.device.compute_list();
        list.timestamp(&start)?;
        self.record_chain(&mut list)?;
        list.timestamp(&end)?;
        let mut verified = true;
        let samples = samples(self.iterations, CHAIN, || {
            verified &= self.run_chain(&mut list)?;
            end.since(&start)
        })?;
        Ok(Row::new("dispatch_chain", "ns", samples, verified))
    }

    fn record_chain(&self, list: &mut ComputeList) -> Result<()> {
        for launch in 0..CHAIN {
            let (from, to) = (&self.places[launch % PLACES], &self.places[(launch + 1) % PLACES]);
            // SAFETY: one work-item touches the one float of each.
            unsafe { list.exec(&self.add_one, Grid::linear(1, 1), (to, from)) }?;
        }
        Ok(())
    }

    /// Returns whether every launch ran, each after the one before.
    fn run_chain(&mut self, list: &mut ComputeList) -> Result<bool> {
        self.memory.write(0, &vec![0u8; self.memory.len()])?;
        self.queue.submit(list)?;
        self.queue.synchronize(TIMEOUT)?;
        Ok(self.places[CHAIN % PLACES].to_vec::<f32>()? == [CHAIN as f32])
    }
}

/// Nanoseconds for each of a run's `operations`, after one run to warm up.
fn samples(
    count: usize,
    operations: usize,
    mut run: impl FnMut() -> Result<Duration>,
) -> Result<Vec<f64>> {
    run()?;
    (0..count).map(|_| Ok(run()?.as_nanos() as f64 / operations as f64)).collect()
}

/// A virtual engine polls the doorbell from another core, which a card does not, and that would be
/// most of what is measured.
#[cfg_attr(not(feature = "sim"), expect(unused_variables))]
fn without_virtual_engines<R>(device: &Device, run: impl FnOnce() -> R) -> R {
    #[cfg(feature = "sim")]
    let _hold = device.platform().machine().map(|machine| machine.hold_engines());
    run()
}
