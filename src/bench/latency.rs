//! What recording, submitting and signalling cost.

use std::time::{Duration, Instant};

use super::{Options, Recorder, Row};
use crate::backend::switches::Switches;
use crate::probe::kernels;
use crate::{
    Buffer, ComputeList, ComputeQueue, Device, Grid, Kernel, List, Memory, Queue, Result, Vendor,
};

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

/// Measures these rows, in nanoseconds:
///
/// - `record_dispatch`: the host's time to add one launch to a list
/// - `resubmit`: the host's time for one submission of a recorded list of one signal
/// - `signal_round_trip`: from submitting that list until the host sees the signal
/// - `dispatch_chain`: the device's time for each of many launches that depend on one another
/// - `dispatch_chain_host_arguments`: the same as with `HCQ_AMD=host-arguments`, on an AMD card
///
/// The two rows that launch nothing use a copy queue on a device without compute.
pub fn latency(device: &Device, options: Options, recorder: &Recorder) -> Result<()> {
    let (iterations, info) = (options.checked_iterations()?, device.info());
    recorder.note(
        "record_dispatch and resubmit are the host's time alone; the others include the device's.",
    );
    recorder.measure("record_dispatch", None, || Chain::new(device)?.recording(iterations))?;
    if info.has_compute {
        signal_rows(device.compute_queue()?, device.compute_list(), iterations, recorder)?;
    } else {
        signal_rows(device.copy_queue()?, device.copy_list(), iterations, recorder)?;
    }
    let chain = |name, device: &Device| {
        recorder.measure(name, None, || Chain::new(device)?.running(name, iterations))
    };
    chain("dispatch_chain", device)?;
    let switches = device.platform().switches()?;
    let is_amd_card = info.vendor == Vendor::Amd && info.has_compute && !info.is_integrated;
    if is_amd_card && !switches.contains(Switches::HOST_ARGUMENTS) {
        let twin =
            device.platform().open_with(device.index(), switches | Switches::HOST_ARGUMENTS)?;
        chain("dispatch_chain_host_arguments", &twin)?;
    }
    Ok(())
}

fn signal_rows<K>(
    mut queue: Queue<K>,
    mut list: List<K>,
    iterations: usize,
    recorder: &Recorder,
) -> Result<()> {
    let device = queue.device().clone();
    let signal = device.signal(0)?;
    list.signal(&signal, 1)?;
    recorder.measure("resubmit", None, || {
        let mut verified = true;
        let samples = samples(iterations, BATCH, || {
            signal.set(0)?;
            let elapsed = without_virtual_engines(&device, || {
                let start = Instant::now();
                (0..BATCH).try_for_each(|_| queue.submit(&mut list)).map(|()| start.elapsed())
            })?;
            queue.synchronize(TIMEOUT)?;
            verified &= signal.value() == 1;
            Ok(elapsed)
        })?;
        Ok(Row::new("resubmit", "ns", samples, verified))
    })?;
    recorder.measure("signal_round_trip", None, || {
        let mut verified = true;
        let samples = samples(iterations, ROUND_TRIPS, || {
            let start = Instant::now();
            for _ in 0..ROUND_TRIPS {
                signal.set(0)?;
                queue.submit(&mut list)?;
                signal.wait(1, TIMEOUT)?;
                verified &= signal.value() == 1;
            }
            Ok(start.elapsed())
        })?;
        Ok(Row::new("signal_round_trip", "ns", samples, verified))
    })
}

/// Launches that each add one to what the launch before wrote.
struct Chain {
    queue: ComputeQueue,
    add_one: Kernel,
    places: Vec<Buffer>,
    memory: Buffer,
}

impl Chain {
    fn new(device: &Device) -> Result<Self> {
        let memory = device.alloc(PLACES * PLACE_BYTES, Memory::Device)?;
        let place = |index| memory.slice(index * PLACE_BYTES..)?.slice(..size_of::<f32>());
        Ok(Self {
            queue: device.compute_queue()?,
            add_one: kernels::load(device)?.kernel("add_one")?,
            places: (0..PLACES).map(place).collect::<Result<_>>()?,
            memory,
        })
    }

    fn recording(mut self, iterations: usize) -> Result<Row> {
        let mut list = self.queue.device().compute_list();
        let samples = samples(iterations, CHAIN, || {
            let start = Instant::now();
            list.clear();
            self.record(&mut list)?;
            Ok(start.elapsed())
        })?;
        let verified = self.run(&mut list)?;
        Ok(Row::new("record_dispatch", "ns", samples, verified))
    }

    fn running(mut self, name: &str, iterations: usize) -> Result<Row> {
        let device = self.queue.device();
        let (start, end, mut list) =
            (device.timestamp()?, device.timestamp()?, device.compute_list());
        list.timestamp(&start)?;
        self.record(&mut list)?;
        list.timestamp(&end)?;
        let mut verified = true;
        let samples = samples(iterations, CHAIN, || {
            verified &= self.run(&mut list)?;
            end.since(&start)
        })?;
        Ok(Row::new(name, "ns", samples, verified))
    }

    fn record(&self, list: &mut ComputeList) -> Result<()> {
        for launch in 0..CHAIN {
            let (from, to) = (&self.places[launch % PLACES], &self.places[(launch + 1) % PLACES]);
            // SAFETY: one work-item touches the one float of each.
            unsafe { list.exec(&self.add_one, Grid::linear(1, 1), (to, from)) }?;
        }
        Ok(())
    }

    /// Returns whether every launch ran, each after the one before.
    fn run(&mut self, list: &mut ComputeList) -> Result<bool> {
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
