//! Random graphs of copies, kernels, waits and signals, against a model on the CPU.
//!
//! Each queue of each device has a thread that records and submits its part of the graph, so a
//! wait is as likely to be submitted before its signal as after it.

mod graph;
mod performer;

use std::iter::repeat_n;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::context::{Context, Stop, Verdict, ensure, expect};
use crate::host::procfs;
use crate::{Buffer, Device, Error, Memory, Result, Route, Timeline};
use graph::{Model, Script, Work, Worker};
use performer::{Performer, Stage};

tests![random_graphs];

const BUFFERS_PER_DEVICE: usize = 10;
const QUICK_ROUNDS: u64 = 8;
/// Pools and the allocator take a while to reach their size.
const MOST_GROWTH_MEBIBYTES: u64 = 64;

fn random_graphs(cx: &Context<'_>) -> Verdict {
    let mut rng = Rng::with_seed(cx.seed);
    let peer = cx.peer().ok();
    let mut world = World::new(&[cx].into_iter().chain(&peer).collect::<Vec<_>>(), &mut rng)?;
    let (start, mut rounds, mut operations, mut settled) = (Instant::now(), 0, 0, None);
    while cx.stress.map_or(rounds < QUICK_ROUNDS, |time| start.elapsed() < time) {
        rounds += 1;
        operations += world
            .round(cx.timeout, &mut rng)
            .map_err(|stop| stop.at(format_args!("seed {}, round {rounds}", cx.seed)))?;
        if settled.is_none() && cx.stress.is_some_and(|time| start.elapsed() >= time / 10) {
            settled = resident_mebibytes();
        }
    }
    let mut account = format!("{operations} operations from seed {}", cx.seed);
    if let Some((early, late)) = settled.zip(resident_mebibytes()) {
        account +=
            &format!("; {early} MiB resident after a tenth of the time, {late} MiB at the end");
        ensure(late <= early + MOST_GROWTH_MEBIBYTES, || format!("memory leaks: {account}"))?;
    }
    cx.note(account);
    Ok(())
}

struct World {
    model: Model,
    buffers: Vec<Buffer>,
    /// One for each script, as are `counts` and `devices`.
    performers: Vec<Performer>,
    counts: Vec<(Timeline, u64)>,
    devices: Vec<Device>,
}

impl World {
    fn new(gpus: &[&Context<'_>], rng: &mut Rng) -> Result<Self> {
        let model = Model { contents: Vec::new(), workers: Vec::new() };
        let (buffers, performers, counts, devices) = Default::default();
        let mut world = Self { model, buffers, performers, counts, devices };
        for cx in gpus {
            // A copy queue that waits may hold up the others on its engine, so each has its own (S15).
            let mut engines = cx.gpu.copy_engines_for(Route::ToHost);
            engines.sort_unstable();
            let copies = engines.into_iter().take(2).map(|engine| (Worker::Copy, engine));
            let computing =
                if cx.gpu.info().has_compute { cx.most_compute_queues().min(2) } else { 0 };
            let others = repeat_n(Worker::Compute, computing).chain([Worker::Host]);
            for (worker, engine) in copies.chain(others.map(|worker| (worker, 0))) {
                world.performers.push(Performer::new(cx, worker, engine)?);
                world.model.workers.push((worker, Vec::new()));
                // Each soon rolls over.
                let start = Timeline::MAX_STEP - rng.u64(..400);
                world.counts.push((cx.gpu.timeline(start)?, start));
                world.devices.push(cx.gpu.clone());
            }
        }
        for (index, cx) in gpus.iter().flat_map(|cx| [cx; BUFFERS_PER_DEVICE]).enumerate() {
            let memory = if index % 3 == 0 { Memory::Host } else { Memory::Device };
            world.model.contents.push(Vec::new());
            world.buffers.push(cx.gpu.alloc(0, memory)?);
            world.renew(index, rng)?;
        }
        Ok(world)
    }

    /// Replaces a buffer with another of its kind, and tells the model who reaches that.
    fn renew(&mut self, index: usize, rng: &mut Rng) -> Result<()> {
        let (old, contents) = (&self.buffers[index], &mut self.model.contents[index]);
        // Small ones come from a pool, and large ones from the kernel.
        contents.resize(if rng.u8(..8) == 0 { 80_000 } else { rng.usize(64..4096) }, 0);
        rng.fill(contents);
        let buffer = old.device().alloc(contents.len(), old.memory())?;
        buffer.write(0, contents)?;
        for ((worker, reached), device) in self.model.workers.iter_mut().zip(&self.devices) {
            let reaches = match buffer.share_with(device) {
                Err(Error::Unsupported(_)) => false,
                other => {
                    other.map(|()| *worker != Worker::Host || buffer.memory() == Memory::Host)?
                }
            };
            reached.retain(|&other| other != index);
            reached.extend(reaches.then_some(index));
        }
        self.buffers[index] = buffer;
        Ok(())
    }

    /// Returns the number of launches, copies, fills, waits and signals.
    fn round(&mut self, timeout: Duration, rng: &mut Rng) -> Result<usize, Stop> {
        self.renew(rng.usize(..self.buffers.len()), rng)?;
        let scripts = self.model.next_round(rng);
        let stage = &Stage { buffers: &self.buffers, counts: &self.counts, timeout };
        // The others then time out, so only the first failure tells the cause.
        let failure = OnceLock::new();
        std::thread::scope(|scope| {
            for (own, (performer, script)) in self.performers.iter_mut().zip(&scripts).enumerate() {
                let mut rng = rng.fork();
                let failure = &failure;
                scope.spawn(move || {
                    if let Err(cause) = performer.perform(stage, own, &script.steps, &mut rng) {
                        failure.get_or_init(|| cause);
                    }
                });
            }
        });
        failure.into_inner().map_or(Ok(()), Err)?;
        for ((timeline, value), script) in self.counts.iter_mut().zip(&scripts) {
            *value += script.steps.len() as u64;
            timeline.wait(*value, timeout)?;
        }
        for (index, (buffer, wanted)) in self.buffers.iter().zip(&self.model.contents).enumerate() {
            expect(format_args!("buffer {index}, {buffer:?}"), buffer, wanted)?;
        }
        Ok(scripts.iter().map(operations).sum())
    }
}

fn operations(script: &Script) -> usize {
    let count = |step: &graph::Step| {
        let work =
            if let Work::Replay { addends, .. } = &step.work { 2 * addends.len() } else { 1 };
        step.waits.len() + work + usize::from(step.is_awaited)
    };
    script.steps.iter().map(count).sum()
}

fn resident_mebibytes() -> Option<u64> {
    Some(procfs::bytes("/proc/self/status", "VmRSS:")? >> 20)
}
