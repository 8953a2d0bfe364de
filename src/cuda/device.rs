//! An open GPU, as the API sees it.

use std::ptr::NonNull;
use std::sync::Arc;

use super::api::{Api, Outcome};
use super::clock::{Anchors, Stamp, Timestamp};
use super::context::Context;
use super::describe::{Card, Limits};
use super::directory::Directory;
use super::encoder::Encoder;
use super::memory;
use super::module::Module;
use super::pinning::Imports;
use super::plan::Point;
use super::queue::Queue;
use super::schedule::{Cell, Health, Scheduler, Slots};
use super::signal::Word;
use crate::backend::recording::Mark;
use crate::backend::{self, Kind, Pageable, QueueSpec, Upload};
use crate::error::Result;
use crate::info::{DeviceInfo, Memory};

/// What all the GPUs share.
pub(super) struct Common {
    pub scheduler: Arc<Scheduler>,
    pub signal_slots: Slots,
    /// Apart from the signals' words, since these may never be lowered.
    pub progress_slots: Slots,
    pub cells: Directory<Cell>,
    pub imports: Imports,
}

impl Common {
    pub fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            scheduler: Scheduler::start()?,
            signal_slots: Slots::default(),
            progress_slots: Slots::default(),
            cells: Directory::new(),
            imports: Imports::default(),
        }))
    }
}

pub(super) struct Gpu {
    pub context: Arc<Context>,
    pub common: Arc<Common>,
    pub info: DeviceInfo,
    pub limits: Limits,
    pub stamps: Directory<Stamp>,
    pub anchors: Anchors,
}

impl Gpu {
    pub fn new(api: &'static Api, card: &Card, common: Arc<Common>) -> Outcome<Self> {
        let info = card.info()?;
        Ok(Self {
            context: Arc::new(Context::new(api, card.device, info.name.clone())?),
            common,
            info,
            limits: card.limits()?,
            stamps: Directory::new(),
            anchors: Anchors::default(),
        })
    }

    pub fn point(&self, Mark { address, value, .. }: Mark) -> Point {
        Point { cell: self.common.cells.find(address), value }
    }
}

pub(super) struct Device(pub Arc<Gpu>);

impl backend::Device for Device {
    fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    fn available_memory(&self) -> Result<u64> {
        memory::available(&self.0)
    }

    fn check(&self) -> Result<()> {
        self.0.context.poll()
    }

    fn alloc(&self, len: usize, memory: Memory) -> Result<Arc<dyn backend::Allocation>> {
        Ok(Arc::new(memory::allocate(&self.0, len, memory)?))
    }

    fn trim(&self) {
        self.0.common.scheduler.collect_if_idle();
    }

    unsafe fn import(
        &self,
        bytes: NonNull<[u8]>,
        writable: bool,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Arc<dyn backend::Allocation>> {
        // SAFETY: the contract is the same.
        Ok(Arc::new(unsafe { memory::import(&self.0, bytes, writable, owner) }?))
    }

    fn pageable(&self) -> Option<&dyn Pageable> {
        Some(&*self.0.context)
    }

    fn word(&self, value: u32) -> Result<Box<dyn backend::Word>> {
        Ok(Box::new(Word::new(&self.0, value)?))
    }

    fn stamp(&self) -> Result<Box<dyn backend::Stamp>> {
        Ok(Box::new(Timestamp::new(&self.0)?))
    }

    fn load(&self, object: &[u8], _: Upload<'_>) -> Result<Box<dyn backend::Module>> {
        Ok(Box::new(Module::load(&self.0, object)?))
    }

    fn encoder(&self, _: Kind) -> Box<dyn backend::Encoder> {
        Box::new(Encoder::new(&self.0))
    }

    fn queue(&self, spec: QueueSpec) -> Result<Box<dyn backend::Queue>> {
        Ok(Box::new(Queue::new(&self.0, spec)?))
    }
}
