//! What the virtual machine's engines cost: when parked, for a signal, and for a large copy.
//!
//! `cargo bench --bench simulator`. It needs 4 GB of memory.

#![allow(clippy::print_stdout)]

mod cpu_time;

use std::error::Error;
use std::time::{Duration, Instant};

use cpu_time::cpu_time;
use hcq::sim::Config;
use hcq::{Device, Memory, Platform};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PATIENCE: Duration = Duration::from_secs(120);
const COPY_BYTES: usize = 2_000_000_000;

fn median(runs: usize, mut run: impl FnMut() -> Result<Duration>) -> Result<Duration> {
    let mut times = (0..runs).map(|_| run()).collect::<Result<Vec<_>>>()?;
    Ok(*times.select_nth_unstable(runs / 2).1)
}

/// The share of a core that a queue on each engine takes while it waits.
fn parked_share(gpu: &Device) -> Result<f64> {
    const PERIOD: Duration = Duration::from_secs(2);
    let (gate, mut compute) = (gpu.signal(0)?, gpu.compute_queue()?);
    let (mut launch, mut copy) = (gpu.compute_list(), gpu.copy_list());
    launch.wait(&gate, 1)?;
    copy.wait(&gate, 1)?;
    compute.submit(&mut launch)?;
    let mut engines = [gpu.copy_queue()?, gpu.copy_queue()?];
    engines.iter_mut().try_for_each(|queue| queue.submit(&mut copy))?;
    let before = cpu_time();
    std::thread::sleep(PERIOD);
    let used = cpu_time() - before;
    gate.set(1)?;
    Ok(used.div_duration_f64(PERIOD))
}

/// From a submission until a spinning host sees its signal, after it has `idled`.
fn round_trip(gpu: &Device, runs: usize, idled: Duration) -> Result<Duration> {
    let (signal, mut queue, mut list) = (gpu.signal(0)?, gpu.compute_queue()?, gpu.compute_list());
    let slot = list.signal(&signal, 0)?;
    median(runs, || {
        let value = signal.value() + 1;
        list.patch_signal(slot, &signal, value)?;
        std::thread::sleep(idled);
        let began = Instant::now();
        queue.submit(&mut list)?;
        while signal.value() < value {
            std::hint::spin_loop();
        }
        Ok(began.elapsed())
    })
}

/// In GB/s, between pages of VRAM that have been touched.
fn copy_rate(gpu: &Device) -> Result<f64> {
    let [to, from] =
        [gpu.alloc(COPY_BYTES, Memory::Device)?, gpu.alloc(COPY_BYTES, Memory::Device)?];
    let (mut queue, mut fill, mut copy) = (gpu.copy_queue()?, gpu.copy_list(), gpu.copy_list());
    fill.fill(&to, 1)?;
    fill.fill(&from, 2)?;
    copy.copy(&to, &from)?;
    queue.submit(&mut fill)?;
    queue.synchronize(PATIENCE)?;
    let time = median(5, || {
        let began = Instant::now();
        queue.submit(&mut copy)?;
        queue.synchronize(PATIENCE)?;
        Ok(began.elapsed())
    })?;
    if to.slice(COPY_BYTES - 4..)?.to_vec::<u32>()? != [2] {
        return Err("the copy did not reach its end".into());
    }
    Ok(COPY_BYTES as f64 / time.as_secs_f64() / 1e9)
}

fn main() -> Result<()> {
    println!("checks  parked, % of a core  round trip, µs  after 30 ms idle, µs  2 GB copy, GB/s");
    for (checks, spec) in [("off", "no-hazards"), ("on", "")] {
        let gpu = Platform::new_sim(Config::from_spec(spec)?)?.open(0)?;
        let parked = 100.0 * parked_share(&gpu)?;
        let warm = round_trip(&gpu, 2001, Duration::ZERO)?.as_secs_f64() * 1e6;
        let cold = round_trip(&gpu, 51, Duration::from_millis(30))?.as_secs_f64() * 1e6;
        println!("{checks:<6} {parked:>20.1} {warm:>15.1} {cold:>21.0} {:>16.1}", copy_rate(&gpu)?);
    }
    Ok(())
}
