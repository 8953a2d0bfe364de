//! An open GPU, as the API sees it.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;

use super::allocation::Allocation;
use super::encode::compute::ComputeEncoder;
use super::encode::copy::CopyEncoder;
use super::gpu::Gpu;
use super::kfd::uapi;
use super::memory::address_range::PAGE;
use super::memory::bo::Bo;
use super::memory::pool::{self, Block};
use super::printf::Printer;
use super::program::Program;
use super::queue::Queue;
use super::signal::{Stamp, Word};
use crate::backend::recording::{Command, Recording};
use crate::backend::switches::Switches;
use crate::backend::{self, Hold, Kind, QueueSpec, Route, Upload};
use crate::error::{Error, Fault, Result};
use crate::info::{DeviceInfo, Memory, Printed};

/// The API promises this alignment. The pool aligns each block to its size, so none is smaller.
const BUFFER_ALIGNMENT: usize = 256;

pub struct Device {
    pub gpu: Arc<Gpu>,
    pub switches: Switches,
    pub printer: Arc<Printer>,
}

impl Device {
    fn pool(&self, memory: Memory) -> &Arc<pool::Pool> {
        match memory {
            Memory::Device => &self.gpu.vram,
            Memory::Host => &self.gpu.pinned,
        }
    }

    /// The GPU behind a device, if that is an AMD one.
    pub fn gpu_of(device: &dyn backend::Device) -> Option<&Arc<Gpu>> {
        (device as &dyn Any).downcast_ref().map(|device: &Self| &device.gpu)
    }
}

impl backend::Device for Device {
    fn info(&self) -> &DeviceInfo {
        &self.gpu.info
    }

    fn available_memory(&self) -> Result<u64> {
        let request = uapi::AvailableMemory { gpu_id: self.gpu.vm.gpu_id, ..Default::default() };
        // On Linux 6.1 the unsigned count can wrap below zero, which means that none is left (K40).
        Ok(self.gpu.vm.kfd.call(request)?.available.cast_signed().max(0).cast_unsigned())
    }

    fn check(&self) -> Result<()> {
        self.gpu.monitor.poll(&self.gpu.health)
    }

    fn explain(&self, fault: &Fault) -> Option<String> {
        self.printer.explain(fault)
    }

    fn take_printed(&self) -> Printed {
        self.printer.take()
    }

    fn alloc(&self, len: usize, memory: Memory) -> Result<Arc<dyn backend::Allocation>> {
        let block = self.pool(memory).take(len.max(BUFFER_ALIGNMENT))?;
        Ok(Arc::new(Allocation { block, gpu: self.gpu.clone() }))
    }

    fn alloc_apart(
        &self,
        len: usize,
        memory: Memory,
    ) -> Result<(Arc<dyn backend::Allocation>, Option<backend::Reservation>)> {
        let bo = self.pool(memory).new_bo(len)?;
        let addresses = bo.addresses();
        Ok((Arc::new(Allocation { block: bo.into(), gpu: self.gpu.clone() }), Some(addresses)))
    }

    fn largest_pooled(&self) -> Option<usize> {
        Some(pool::LARGEST)
    }

    fn trim(&self) {
        self.gpu.trim();
    }

    unsafe fn import(
        &self,
        bytes: NonNull<[u8]>,
        writable: bool,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Arc<dyn backend::Allocation>> {
        if !writable {
            // Linux asks for write access to the pages, whatever the buffer's flags say (K35).
            return Err(Error::Unsupported("KFD pins only writable memory".into()));
        }
        // SAFETY: the contract is the same.
        let mut block: Block =
            unsafe { Bo::import(&self.gpu.vm, self.gpu.host_heap, bytes, owner) }?.into();
        (block.offset, block.len) = (bytes.addr().get() % PAGE, bytes.len());
        Ok(Arc::new(Allocation { block, gpu: self.gpu.clone() }))
    }

    fn quickest_engines(&self, route: Route<'_>) -> Vec<u32> {
        let (links, sdma) = (&self.gpu.links, &self.gpu.chip.generation.sdma);
        match route {
            Route::FromHost => links.engines_for_host(sdma, true),
            Route::ToHost => links.engines_for_host(sdma, false),
            Route::ToPeer(peer) => Self::gpu_of(peer)
                .map(|peer| links.engines_for_peer(sdma, &peer.node))
                .unwrap_or_default(),
        }
    }

    fn word(&self, value: u32) -> Result<Box<dyn backend::Word>> {
        Ok(Box::new(Word::new(&self.gpu, value)?))
    }

    fn stamp(&self) -> Result<Box<dyn backend::Stamp>> {
        Ok(Box::new(Stamp::new(&self.gpu)?))
    }

    fn load(&self, object: &[u8], upload: Upload<'_>) -> Result<Box<dyn backend::Module>> {
        Ok(Box::new(Program::load(self, object, upload)?))
    }

    fn encoder(&self, kind: Kind) -> Box<dyn backend::Encoder> {
        match (kind, &self.gpu.chip.generation.compute) {
            (Kind::Compute, Some(compute)) => {
                Box::new(ComputeEncoder::new(&self.gpu, compute, self.switches))
            }
            (Kind::Compute, None) => Box::new(NoEncoder),
            (Kind::Copy, _) => Box::new(CopyEncoder::new(&self.gpu, self.switches)),
        }
    }

    fn queue(&self, spec: QueueSpec) -> Result<Box<dyn backend::Queue>> {
        Ok(Box::new(Queue::new(&self.gpu, self.switches, spec)?))
    }
}

/// Stands behind a compute list of a GPU that only copies. No queue can be made that would take it.
struct NoEncoder;

impl backend::Encoder for NoEncoder {
    fn append(&mut self, _: &Recording) {}

    fn update(&mut self, _: &Recording, _: usize, _: &Command) {}

    fn clear(&mut self) {}

    fn memory(&self) -> Option<&Hold> {
        None
    }
}
