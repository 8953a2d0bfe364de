//! hcq's side of compare.py and measure.py: the same work as tinygrad_launch.py does, on `amd:0`.
//!
//! Usage: `hcq_launch chain|time|steps OBJECT...`, with code objects of kernels.cl. compare.py
//! describes the steps.

#![allow(clippy::print_stdout)]

use std::error::Error;
use std::time::Duration;

use hcq::{Buffer, ComputeList, ComputeQueue, Device, Grid, Kernel, List, Memory, Queue};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const GROUP: u32 = 64;
const BATCH: usize = 1000;
/// Batches that are not counted: enough to touch every page of the ring once.
const WARM_UP: usize = 20;
const SAMPLES: usize = 15;
const MARK: u64 = 0x5EED;
const TIMEOUT: Duration = Duration::from_secs(60);

struct Work {
    gpu: Device,
    queue: ComputeQueue,
    kernels: Vec<Kernel>,
    output: Buffer,
    input: Buffer,
}

impl Work {
    fn new(objects: &[String]) -> Result<Self> {
        let gpu = Device::open("amd:0")?;
        let load = |path| Ok(gpu.load(&std::fs::read(path)?)?.kernel("run")?);
        let kernels = objects.iter().map(load).collect::<Result<_>>()?;
        let buffer = || gpu.alloc(4 * GROUP as usize, Memory::Device);
        let (output, input) = (buffer()?, buffer()?);
        input.write(0, &Vec::from_iter(0..GROUP))?;
        Ok(Self { queue: gpu.compute_queue()?, gpu, kernels, output, input })
    }

    /// Makes `list` one of launches, in which the kernels take turns.
    fn record_chain(&self, list: &mut ComputeList) -> Result {
        list.clear();
        for kernel in self.kernels.iter().cycle().take(BATCH) {
            self.record_launch(list, kernel)?;
        }
        Ok(())
    }

    #[inline]
    fn record_launch(&self, list: &mut ComputeList, kernel: &Kernel) -> Result {
        // SAFETY: each work-item touches one word of each buffer.
        unsafe { list.exec(kernel, Grid::linear(1, GROUP), (&self.output, &self.input)) }?;
        Ok(())
    }

    fn steps(&self) -> Result {
        let gpu = &self.gpu;
        // Second queues of each kind, which tinygrad never has.
        let (mut compute, mut copy) = (gpu.compute_queue()?, gpu.copy_queue()?);
        let spare = gpu.alloc(self.input.len(), Memory::Device)?;
        for line in std::io::stdin().lines() {
            match line?.split_once(' ').ok_or("a step has no commands")? {
                ("sdma", step) => run_step(
                    &mut copy,
                    || gpu.copy_list(),
                    step,
                    |list, command| {
                        let (to, from) = match command {
                            "copy" => (0, self.input.slice(..64)?),
                            "copy-apart" => (64, self.input.slice(64..128)?),
                            "copy-onward" => (128, spare.slice(..64)?),
                            _ => return Err(format!("there is no command called {command}").into()),
                        };
                        list.copy(&spare.slice(to..to + 64)?, &from)?;
                        Ok(())
                    },
                )?,
                (_, step) => run_step(
                    &mut compute,
                    || gpu.compute_list(),
                    step,
                    |list, command| {
                        assert_eq!(command, "launch");
                        self.record_launch(list, &self.kernels[0])
                    },
                )?,
            }
        }
        Ok(())
    }

    fn submit_chain(&mut self) -> Result<ComputeList> {
        let mut list = self.gpu.compute_list();
        self.record_chain(&mut list)?;
        self.queue.submit(&mut list)?;
        Ok(list)
    }

    fn check_output(&mut self) -> Result {
        self.queue.synchronize(TIMEOUT)?;
        assert_eq!(self.output.to_vec::<u32>()?, Vec::from_iter((0..GROUP).map(|i| 3 * i + 1)));
        Ok(())
    }

    /// Nanoseconds for one operation of `batch`, in each sample. The queue is parked meanwhile.
    fn samples<T>(&mut self, mut batch: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<f64>> {
        let sample = |_| {
            let (gate, mut park) = (self.gpu.signal(0)?, self.gpu.compute_list());
            park.wait(&gate, 1)?;
            self.queue.submit(&mut park)?;
            let start = thread_time();
            let _freed_afterwards = batch(self)?;
            let spent = thread_time() - start;
            gate.set(1)?;
            self.queue.synchronize(TIMEOUT)?;
            Ok(spent.as_nanos() as f64 / BATCH as f64)
        };
        Ok((0..WARM_UP + SAMPLES).map(sample).collect::<Result<Vec<_>>>()?.split_off(WARM_UP))
    }

    fn time(&mut self) -> Result {
        let (signal, mut list) = (self.gpu.signal(0)?, self.gpu.compute_list());
        list.signal(&signal, 1)?;
        let mut chain = self.gpu.compute_list();
        let rows = serde_json::json!({
            "record": self.samples(|work| work.record_chain(&mut chain))?,
            "record_and_submit": self.samples(Self::submit_chain)?,
            "resubmit": self.samples(|work| {
                Ok((0..BATCH).try_for_each(|_| work.queue.submit(&mut list))?)
            })?,
        });
        assert_eq!(signal.value(), 1);
        println!("{rows}");
        Ok(())
    }
}

/// Submits a step's commands as one list, between two marks. `other` records the engine's own.
fn run_step<K>(
    queue: &mut Queue<K>,
    new_list: impl Fn() -> List<K>,
    step: &str,
    other: impl Fn(&mut List<K>, &str) -> Result,
) -> Result {
    let gpu = queue.device().clone();
    let (ready, mut mark, mut list) = (gpu.signal(MARK)?, new_list(), new_list());
    mark.wait(&ready, MARK)?;
    for command in step.split(' ') {
        match command {
            "wait" => _ = list.wait(&ready, 1)?,
            "signal" => _ = list.signal(&gpu.signal(0)?, 1)?,
            "timeline" => _ = list.signal(&gpu.timeline(0)?, 1)?,
            "timestamp" => _ = list.timestamp(&gpu.timestamp()?)?,
            _ => other(&mut list, command)?,
        }
    }
    queue.submit(&mut mark)?;
    queue.submit(&mut list)?;
    queue.submit(&mut mark)?;
    Ok(queue.synchronize(TIMEOUT)?)
}

fn thread_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn main() -> Result {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (job, objects) =
        arguments.split_first().ok_or("usage: hcq_launch chain|time|steps OBJECT...")?;
    let mut work = Work::new(objects)?;
    match job.as_str() {
        "chain" => drop(work.submit_chain()?),
        "time" => work.time()?,
        "steps" => work.steps()?,
        _ => return Err(format!("there is no job called {job}").into()),
    }
    work.check_output()
}
