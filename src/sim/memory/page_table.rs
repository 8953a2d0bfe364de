//! One process's address space on one GPU.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::client::Client;
use super::region::Region;
use crate::sim::monitor::Tally;

/// Where an allocation lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Vram,
    Gtt,
    Userptr,
    Doorbell,
    Mmio,
}

#[derive(Clone, Debug)]
pub enum Pages {
    Device(Arc<Region>),
    /// The client's own memory, from this CPU address on.
    Client(u64),
}

/// One allocation, as a GPU sees it.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub start: u64,
    pub size: u64,
    pub pages: Pages,
    pub placement: Placement,
    pub writable: bool,
    pub executable: bool,
    /// Whether accesses bypass the GPU's L2 cache (K23).
    pub uncached: bool,
    /// Whether the CPU may load and store there.
    pub cpu_access: bool,
    /// The index of the GPU that it was allocated on.
    pub owner: usize,
    pub handle: u64,
}

impl Mapping {
    /// It saturates, since only MAP checks the address (K27).
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.size)
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.end()
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }
}

/// How many unmapped ranges are remembered, to tell a use after free from a wild address.
const REMEMBERED_UNMAPS: usize = 256;

#[derive(Debug, Default)]
pub struct PageTable {
    mappings: BTreeMap<u64, Mapping>,
    unmapped: VecDeque<Range<u64>>,
}

impl PageTable {
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.at_or_below(address).filter(|mapping| mapping.contains(address))
    }

    /// The last mapping that starts at or below `address`.
    pub fn at_or_below(&self, address: u64) -> Option<&Mapping> {
        self.mappings.range(..=address).next_back().map(|(_, mapping)| mapping)
    }

    pub fn overlapping(&self, range: Range<u64>) -> Option<&Mapping> {
        self.at_or_below(range.end - 1).filter(|mapping| mapping.end() > range.start)
    }

    /// The range around `address` that was mapped not long ago.
    pub fn recently_unmapped(&self, address: u64) -> Option<Range<u64>> {
        self.unmapped.iter().find(|range| range.contains(&address)).cloned()
    }

    pub fn insert(&mut self, mapping: Mapping) {
        self.mappings.insert(mapping.start, mapping);
    }

    pub fn remove(&mut self, start: u64) {
        if let Some(mapping) = self.mappings.remove(&start) {
            self.unmapped.truncate(REMEMBERED_UNMAPS - 1);
            self.unmapped.push_front(mapping.range());
        }
    }
}

/// The last page fault of an address space, laid out as `drm_amdgpu_info_gpuvm_fault`.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct FaultRecord {
    pub page: u64,
    pub status: u32,
    pub hub: u32,
}

/// A page table and the process behind it.
///
/// An engine holds the table for one short turn at a time, so an unmap that has returned is
/// also a finished TLB flush.
pub struct Vm {
    table: RwLock<PageTable>,
    evicted: AtomicBool,
    pub client: Arc<dyn Client>,
    /// Counts instruction-cache invalidates, which any queue does for all.
    pub code_generation: Tally,
    /// Whether another GPU's VRAM has ever been mapped.
    pub maps_peers: AtomicBool,
    pub last_fault: Mutex<FaultRecord>,
}

impl Vm {
    pub fn new(client: Arc<dyn Client>) -> Self {
        let code_generation = Tally::default();
        Self {
            table: RwLock::default(),
            evicted: AtomicBool::new(false),
            client,
            code_generation,
            maps_peers: false.into(),
            last_fault: Mutex::default(),
        }
    }

    pub fn table(&self) -> RwLockReadGuard<'_, PageTable> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn table_mut(&self) -> RwLockWriteGuard<'_, PageTable> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stops every queue of this address space, present and future (E9), and waits for the
    /// turns in progress. The caller must not hold the table.
    pub fn evict(&self) {
        self.evicted.store(true, Ordering::SeqCst);
        drop(self.table_mut());
    }

    pub fn is_evicted(&self) -> bool {
        self.evicted.load(Ordering::SeqCst)
    }
}
