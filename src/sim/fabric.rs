//! What lies between the engines and the bytes that they move: links, which take time, and on a
//! bad machine a narrow slot, a peer link that corrupts data, or a stuck bit.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use super::config::Config;
use super::gpu::Gpu;
use super::memory::{Mapping, Placement, Region};
use super::monitor::Tally;
use super::random::Random;
use super::sync::lock;

/// Rates are in GB/s, which is bytes in a nanosecond. These two, for copies, are nominal.
const VRAM_RATE: f64 = 400.0;
const APU_MEMORY_RATE: f64 = 50.0;
/// The share of a link's raw rate that is left for data. A 7900 XTX's published 28.4 GB/s is this
/// much of its link's 31.5. The share for xGMI is nominal.
const PCIE_EFFICIENCY: f64 = 0.9;
const XGMI_EFFICIENCY: f64 = 0.75;

const COPIES_PER_CORRUPTION: u64 = 5;
/// A slot that has trained narrow is a poor contact, and has an error in this many bytes.
const BYTES_PER_LINK_ERROR: u64 = 1 << 20;
/// The stuck bit lies within this distance of the start of an allocation that is no smaller. So
/// the small buffers that a driver keeps for itself never hide it from a memory test.
const STUCK_BIT_REACH: u64 = 4 << 20;

/// Where bytes lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Host,
    /// The VRAM of the GPU with this index.
    Vram(usize),
}

pub struct Fabric {
    pub gpus: Vec<Arc<Gpu>>,
    /// The bytes that have crossed each card's slot, by the card's number.
    slot_bytes: Vec<Tally>,
    /// The copies so far, for each source and destination that corrupts some.
    bad_peers: BTreeMap<(usize, usize), Tally>,
    stuck_bits: Vec<StuckBit>,
}

struct StuckBit {
    gpu: usize,
    /// The index of its 64-bit word in the allocation that holds it.
    word: u32,
    mask: u64,
    is_set: bool,
    holder: Mutex<Weak<Region>>,
}

impl Place {
    /// Where a buffer was allocated. An APU's VRAM counts as that GPU's here.
    pub fn of(buffer: &Mapping) -> Self {
        if buffer.placement == Placement::Vram { Self::Vram(buffer.owner) } else { Self::Host }
    }
}

impl Fabric {
    pub fn new(config: &Config) -> Self {
        let gpus = Gpu::all(config, Instant::now());
        let stuck_bit = |&gpu: &usize| {
            let mut random = Random(config.shuffle.unwrap_or(0) ^ (gpu as u64) << 32);
            StuckBit {
                gpu,
                word: (random.next() % (STUCK_BIT_REACH / 8)) as u32,
                mask: 1 << (random.next() % 64),
                is_set: random.next() % 2 == 1,
                holder: Mutex::default(),
            }
        };
        Self {
            slot_bytes: gpus.iter().map(|_| Tally::default()).collect(),
            gpus: gpus.into_iter().map(Arc::new).collect(),
            bad_peers: config.flaws.bad_peers.iter().map(|&at| (at, Tally::default())).collect(),
            stuck_bits: config.flaws.bad_vram.iter().map(stuck_bit).collect(),
        }
    }

    /// Whether a buffer lies in the host's RAM, as an APU's VRAM does too.
    pub fn is_in_host(&self, buffer: &Mapping) -> bool {
        Place::of(buffer) == Place::Host || self.gpus[buffer.owner].config.integrated
    }

    /// Notes that `gpu` reads or writes `bytes` at `place`, and gives the nanoseconds that it takes.
    pub fn carry(&self, gpu: &Gpu, place: Place, bytes: u64) -> f64 {
        let through_slot = |gpu: &Gpu| {
            if gpu.config.integrated {
                return APU_MEMORY_RATE;
            }
            self.slot_bytes[gpu.card as usize].add(bytes);
            f64::from(gpu.chip.pcie.0 * gpu.lanes) * 128.0 / 130.0 / 8.0 * PCIE_EFFICIENCY
        };
        let owner = match place {
            Place::Vram(owner) => Some(&*self.gpus[owner]).filter(|it| !it.config.integrated),
            Place::Host => None,
        };
        let rate = match (owner, gpu.chip.xgmi_rate) {
            (None, _) => through_slot(gpu),
            (Some(owner), _) if owner.card == gpu.card => VRAM_RATE,
            (Some(owner), Some(megabytes)) if owner.shares_hive_with(gpu) => {
                f64::from(megabytes) / 1000.0 * XGMI_EFFICIENCY
            }
            (Some(owner), _) => through_slot(gpu).min(through_slot(owner)),
        };
        bytes as f64 / rate
    }

    /// The correctable errors so far on the slot of this GPU's card.
    pub fn link_errors(&self, gpu: usize) -> u64 {
        let gpu = &self.gpus[gpu];
        let bytes = self.slot_bytes[gpu.card as usize].get();
        if gpu.lanes < gpu.chip.pcie.1 { bytes / BYTES_PER_LINK_ERROR } else { 0 }
    }

    pub fn is_bad_route(&self, from: Place, to: Place) -> bool {
        self.bad_route(from, to).is_some()
    }

    fn bad_route(&self, from: Place, to: Place) -> Option<&Tally> {
        let (Place::Vram(from), Place::Vram(to)) = (from, to) else { return None };
        self.bad_peers.get(&(from, to))
    }

    /// Counts a copy. If it is to have a wrong bit, gives a random number that chooses the bit.
    pub fn corruption(&self, from: Place, to: Place) -> Option<u64> {
        let count = self.bad_route(from, to)?.add(1);
        (count % COPIES_PER_CORRUPTION == 1).then(|| Random(count).next())
    }

    /// Puts a GPU's stuck bit in its new VRAM, unless a live allocation has it.
    pub fn allocated(&self, gpu: usize, vram: &Arc<Region>) {
        for bit in self.stuck_bits.iter().filter(|bit| bit.gpu == gpu) {
            let mut holder = lock(&bit.holder);
            if vram.len() >= STUCK_BIT_REACH && holder.strong_count() == 0 {
                *holder = Arc::downgrade(vram);
            }
        }
    }

    /// Undoes any write to a stuck bit. Engines call it before each step, so neither a later read
    /// nor a signal comes before it.
    pub fn restore_stuck_bits(&self) {
        for bit in &self.stuck_bits {
            let holder = lock(&bit.holder);
            match holder.upgrade() {
                Some(vram) if bit.is_set => vram.cell(bit.word).fetch_or(bit.mask, SeqCst),
                Some(vram) => vram.cell(bit.word).fetch_and(!bit.mask, SeqCst),
                None => continue,
            };
        }
    }
}
