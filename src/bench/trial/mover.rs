//! What carries a trial's copies: copy engines or a kernel.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::plan::PAGE;
use crate::bench::placement::ranges;
use crate::host::sync::lock;
use crate::probe::kernels;
use crate::{
    Buffer, ComputeQueue, CopyQueue, Device, Error, Grid, Kernel, List, Memory, Queue,
    QueueOptions, Result, Route, Signal, Timestamp,
};

const SHADER_GROUP: u32 = 256;
/// Each work-item moves 16 bytes at a time.
const SHADER_GROUP_BYTES: usize = 16 * SHADER_GROUP as usize;
/// Enough groups to fill every compute unit several times; each then strides over the buffer.
const SHADER_GROUPS_PER_UNIT: usize = 16;
/// A queue is dropped when it is idle, or when it has missed a longer deadline already.
const TIME_TO_DROP: Duration = Duration::from_millis(100);

pub(crate) type Shared<T> = Arc<Mutex<T>>;

/// The grid for a kernel that strides over `bytes`, 16 for each work-item at a time.
pub(crate) fn striding_grid(device: &Device, bytes: usize) -> Grid {
    let most = device.info().compute_units as usize * SHADER_GROUPS_PER_UNIT;
    // An interpreter pays for each wave that it starts.
    let most = if device.info().is_virtual { 2 } else { most };
    Grid::linear(bytes.div_ceil(SHADER_GROUP_BYTES).min(most) as u32, SHADER_GROUP)
}

/// A device's queues. Each is made at its first use and kept, since making one disturbs the GPU's
/// scheduler.
pub(crate) struct Queues {
    pub device: Device,
    /// By engine, and by their number on that engine.
    copy: Mutex<BTreeMap<(u32, usize), Shared<CopyQueue>>>,
    compute: Mutex<BTreeMap<usize, Shared<ComputeQueue>>>,
    copy_bytes: Mutex<Option<Kernel>>,
}

impl Queues {
    pub fn new(device: &Device) -> Self {
        let (copy, compute, copy_bytes) = Default::default();
        Self { device: device.clone(), copy, compute, copy_bytes }
    }

    pub fn copy(&self, engine: u32, number: usize) -> Result<Shared<CopyQueue>> {
        let options = QueueOptions::default().timeout(TIME_TO_DROP).engine(engine);
        kept(&self.copy, (engine, number), || self.device.copy_queue_with(options))
    }

    pub fn compute(&self, number: usize) -> Result<Shared<ComputeQueue>> {
        let options = QueueOptions::default().timeout(TIME_TO_DROP);
        kept(&self.compute, number, || self.device.compute_queue_with(options))
    }

    /// The engines that suit a route, quickest first: at least one.
    pub fn engines_for(&self, route: Route<'_>) -> Result<Vec<u32>> {
        let engines = self.device.copy_engines_for(route);
        if engines.is_empty() {
            return Err(Error::Unsupported("no copy engine serves that route".into()));
        }
        Ok(engines)
    }

    /// Cuts each copy over these engines.
    pub fn engines(&self, engines: &[u32]) -> Result<Mover> {
        let queues = engines.iter().map(|&engine| self.copy(engine, 0));
        let label = match engines {
            [only] => format!("engine {only}"),
            _ => format!("engines {}", ranges(&sorted(engines))),
        };
        Ok(Mover { label, work: Work::Engines(queues.collect::<Result<_>>()?) })
    }

    pub fn best_engine(&self, route: Route<'_>) -> Result<Mover> {
        self.engines(&self.engines_for(route)?[..1])
    }

    /// Another queue on an engine that [`Self::engines`] also uses.
    pub fn second_on(&self, engine: u32) -> Result<Mover> {
        Ok(Mover { work: Work::Engines(vec![self.copy(engine, 1)?]), ..self.engines(&[engine])? })
    }

    pub fn shader(&self) -> Result<Mover> {
        let queue = self.compute(0)?;
        let kernel = match &mut *lock(&self.copy_bytes) {
            Some(kernel) => kernel.clone(),
            empty => empty.insert(kernels::load(&self.device)?.kernel("copy_bytes")?).clone(),
        };
        Ok(Mover { label: "shader".into(), work: Work::Shader(queue, kernel) })
    }

    /// Copies to host memory, from which the peer's own engine then fetches it.
    pub fn staged(&self, engine: u32, peer: &Self, size: usize) -> Result<Mover> {
        let relay = self.device.alloc(size, Memory::Host)?;
        relay.share_with(&peer.device)?;
        let fetch = peer.copy(peer.engines_for(Route::FromHost)?[0], 0)?;
        let (send, baton) = (self.copy(engine, 0)?, self.device.signal(0)?);
        let label = format!("engine {engine}, staged through host memory");
        Ok(Mover { label, work: Work::Staged { send, fetch, relay, baton } })
    }
}

fn sorted(engines: &[u32]) -> Vec<usize> {
    let mut numbers: Vec<_> = engines.iter().map(|&engine| engine as usize).collect();
    numbers.sort_unstable();
    numbers
}

fn kept<K: Ord, T>(
    all: &Mutex<BTreeMap<K, Shared<T>>>,
    key: K,
    make: impl FnOnce() -> Result<T>,
) -> Result<Shared<T>> {
    Ok(match lock(all).entry(key) {
        Entry::Occupied(entry) => entry.get().clone(),
        Entry::Vacant(entry) => entry.insert(Arc::new(Mutex::new(make()?))).clone(),
    })
}

pub(crate) struct Mover {
    /// Such as `engine 0`.
    pub label: String,
    work: Work,
}

enum Work {
    Engines(Vec<Shared<CopyQueue>>),
    Shader(Shared<ComputeQueue>, Kernel),
    Staged { send: Shared<CopyQueue>, fetch: Shared<CopyQueue>, relay: Buffer, baton: Signal },
}

pub(super) struct Transfer {
    pub to: Buffer,
    pub from: Buffer,
}

/// What one queue does around its copies.
pub(super) struct Frame {
    /// Holds the queue until it is 1, so that several start together.
    pub gate: Option<Signal>,
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Mover {
    pub(super) fn device(&self) -> Device {
        match &self.work {
            Work::Engines(queues) => lock(&queues[0]).device().clone(),
            Work::Shader(queue, _) => lock(queue).device().clone(),
            Work::Staged { send, .. } => lock(send).device().clone(),
        }
    }

    /// The number of frames that it needs.
    pub(super) fn width(&self) -> usize {
        if let Work::Engines(queues) = &self.work { queues.len() } else { 1 }
    }

    pub(super) fn submit(&self, frames: &[Frame], transfers: &[Transfer]) -> Result<()> {
        let device = self.device();
        match &self.work {
            Work::Engines(queues) => (0..queues.len()).try_for_each(|index| {
                let part = |buffer| stripe(buffer, index, queues.len());
                frames[index].submit(&queues[index], device.copy_list(), |list| {
                    let mut copy = |to, from| list.copy(&part(to)?, &part(from)?).map(drop);
                    transfers.iter().try_for_each(|Transfer { to, from }| copy(to, from))
                })
            }),
            Work::Shader(queue, kernel) => frames[0].submit(queue, device.compute_list(), |list| {
                transfers.iter().try_for_each(|Transfer { to, from }| {
                    let grid = striding_grid(&device, from.len());
                    // SAFETY: the kernel touches only that many bytes of each buffer, and both are
                    // aligned.
                    unsafe { list.exec(kernel, grid, (to, from, from.len() as u64)) }.map(drop)
                })
            }),
            Work::Staged { send, fetch, relay, baton } => {
                baton.set(0)?;
                let mut fetches = lock(fetch).device().copy_list();
                frames[0].submit(send, device.copy_list(), |list| {
                    for (Transfer { to, from }, relayed) in transfers.iter().zip((1..).step_by(2)) {
                        list.copy(relay, from)?;
                        list.signal(baton, relayed)?;
                        fetches.wait(baton, relayed)?;
                        fetches.copy(to, relay)?;
                        fetches.signal(baton, relayed + 1)?;
                        list.wait(baton, relayed + 1)?;
                    }
                    lock(fetch).submit(&mut fetches)
                })
            }
        }
    }

    pub(super) fn finish(&self, timeout: Duration) -> Result<()> {
        let finish = |queue: &Shared<CopyQueue>| lock(queue).synchronize(timeout);
        match &self.work {
            Work::Engines(queues) => queues.iter().try_for_each(finish),
            Work::Shader(queue, _) => lock(queue).synchronize(timeout),
            Work::Staged { send, fetch, .. } => [send, fetch].into_iter().try_for_each(finish),
        }
    }
}

impl Frame {
    fn submit<K>(
        &self,
        queue: &Shared<Queue<K>>,
        mut list: List<K>,
        record: impl FnOnce(&mut List<K>) -> Result<()>,
    ) -> Result<()> {
        if let Some(gate) = &self.gate {
            list.wait(gate, 1)?;
        }
        list.timestamp(&self.start)?;
        record(&mut list)?;
        list.timestamp(&self.end)?;
        lock(queue).submit(&mut list)
    }
}

/// One of `count` parts of a buffer. Some of a very short one may be empty.
fn stripe(buffer: &Buffer, index: usize, count: usize) -> Result<Buffer> {
    let (len, share) = (buffer.len(), buffer.len().div_ceil(count));
    let step = share.next_multiple_of(if share < 2 * PAGE { 4 } else { PAGE });
    buffer.slice(len.min(index * step)..len.min((index + 1) * step))
}
