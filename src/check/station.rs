//! One GPU's queues and buffers, which every stage uses.

use std::sync::OnceLock;
use std::time::Duration;

use super::sensors::Sensors;
use crate::bench::gpu::Watch;
use crate::bench::trial::{Flow, Plan, Queues, WARM_UP};
use crate::bench::{By, HostMemory, Sampling, Verify, numa};
use crate::host::procfs;
use crate::{Buffer, Device, Memory, Result, Route};

/// At PCIe 5's rate a copy of this size takes a millisecond, which hides its fixed costs.
const COPY_BYTES: usize = 64 << 20;
const LEAST_COPY_BYTES: usize = 1 << 20;
/// Large enough that a virtual engine comes near to its link's rate.
const VIRTUAL_COPY_BYTES: usize = 128 << 10;
/// For the interpreter's copies, and for the thousands of pairs among partitions.
const SMALL_VIRTUAL_COPY_BYTES: usize = 8 << 10;
/// The links are awake by the time that pairs are measured, so a shorter warm-up is enough.
const PAIR_WARM_UP: Duration = Duration::from_millis(10);
const SAMPLES: usize = 5;
/// A virtual GPU's copies are so small that it can afford more chances for a rare error.
const VIRTUAL_REPEATS: usize = 2;
/// The buffers take about a sixth of the free memory, at most.
const COPIES_IN_FREE_MEMORY: u64 = 64;
const TIMEOUT: Duration = Duration::from_secs(10);
/// A busy host must not make a virtual GPU look hung.
const VIRTUAL_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Station {
    /// Its GPU's place in the evidence.
    pub place: usize,
    pub device: Device,
    pub queues: Queues,
    pub watch: Watch,
    pub sensors: Sensors,
    plan: Plan,
    is_partition: bool,
    /// What was free before these buffers were made.
    pub free_bytes: u64,
    /// Copies come from here and go to `destination`. Both are in the GPU's memory.
    pub source: Buffer,
    pub destination: Buffer,
    host: Buffer,
    pub host_memory: Option<HostMemory>,
    /// The name of the queue that heats it, which is busy whatever else hangs.
    pub heat_queue: OnceLock<String>,
}

/// How many GPUs share what a station takes.
#[derive(Clone, Copy)]
pub(super) struct Sharing {
    pub on_card: usize,
    pub on_host: usize,
}

impl Station {
    pub fn new(
        place: usize,
        device: Device,
        sharing: Sharing,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let (watch, free_bytes) = (Watch::new(&device), device.available_memory()?);
        let plan = plan(&device, free_bytes, sharing, timeout);
        // Memory on another socket would make a GPU look slower than its siblings.
        let node = watch.gpu().numa_node.filter(|_| numa::nodes().len() > 1);
        let (host, host_memory) = match node {
            Some(_) => {
                numa::pinned(&device, plan.source_bytes(), node).map(|(it, at)| (it, Some(at)))?
            }
            None => (device.alloc(plan.source_bytes(), Memory::Host)?, None),
        };
        Ok(Self {
            place,
            queues: Queues::new(&device),
            sensors: Sensors::new(&device, watch.slot()),
            source: device.alloc(plan.source_bytes(), Memory::Device)?,
            destination: device.alloc(plan.destination_bytes(), Memory::Device)?,
            device,
            watch,
            plan,
            is_partition: sharing.on_card > 1,
            free_bytes,
            host,
            host_memory,
            heat_queue: OnceLock::new(),
        })
    }

    pub fn name(&self) -> &str {
        &self.device.info().name
    }

    pub fn timeout(&self) -> Duration {
        self.plan.sampling.timeout
    }

    /// For the copies that it makes to and from `peer`.
    pub fn pair_plan(&self, peer: &Self, by: By) -> Plan {
        let mut plan = common_plan(&[self, peer]);
        plan.warm_up = plan.warm_up.and(Some(PAIR_WARM_UP));
        if self.device.info().is_virtual && (by == By::Shader || self.is_partition) {
            plan.size = SMALL_VIRTUAL_COPY_BYTES;
        }
        plan
    }

    /// Copies from the host if `uploads`, and else to it.
    pub fn host_flow(&self, uploads: bool) -> Result<Flow> {
        let (from, to, route) = match uploads {
            true => (&self.host, &self.destination, Route::FromHost),
            false => (&self.source, &self.host, Route::ToHost),
        };
        Ok(Flow { from: from.clone(), to: to.clone(), mover: By::Sdma.mover(&self.queues, route)? })
    }
}

/// The largest plan that all of `stations` have room for. There is at least one.
pub(super) fn common_plan(stations: &[&Station]) -> Plan {
    let plans = stations.iter().map(|station| station.plan);
    plans.min_by_key(|plan| plan.size).unwrap_or(stations[0].plan)
}

/// Each timed copy has a slot of its own, so all are checked at the end, with no pause between
/// samples in which the link could slow down.
fn plan(device: &Device, free_bytes: u64, sharing: Sharing, timeout: Option<Duration>) -> Plan {
    let spare = procfs::spare_bytes().map_or(u64::MAX, |bytes| bytes / sharing.on_host as u64);
    let room = (free_bytes.min(spare) / COPIES_IN_FREE_MEMORY) as usize;
    let size = 1 << room.min(COPY_BYTES / sharing.on_card).max(LEAST_COPY_BYTES).ilog2();
    let (size, repeats, warm_up, usual) = match device.info().is_virtual {
        true => (VIRTUAL_COPY_BYTES, VIRTUAL_REPEATS, None, VIRTUAL_TIMEOUT),
        false => (size, 1, Some(WARM_UP), TIMEOUT),
    };
    let timeout = timeout.unwrap_or(usual);
    let sampling = Sampling { iterations: SAMPLES, verify: Verify::Each, timeout };
    Plan { size, repeats, slots: SAMPLES * repeats, warm_up, sampling }
}
