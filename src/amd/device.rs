//! An open GPU, as the API sees it.

use std::ptr::NonNull;
use std::sync::Arc;

use super::allocation::Allocation;
use super::encode::compute::ComputeEncoder;
use super::encode::copy::CopyEncoder;
use super::gpu::Gpu;
use super::kfd::uapi;
use super::memory::bo::Bo;
use super::program::Program;
use super::queue::Queue;
use super::signal::{Stamp, Word};
use crate::backend::{self, Kind, Upload};
use crate::error::Result;
use crate::info::{DeviceInfo, Memory};

/// The API promises this alignment. The pool aligns each block to its size, so none is smaller.
const BUFFER_ALIGNMENT: usize = 256;

pub struct Device(pub Arc<Gpu>);

impl backend::Device for Device {
    fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    fn available_memory(&self) -> Result<u64> {
        let request = uapi::AvailableMemory { gpu_id: self.0.vm.gpu_id, ..Default::default() };
        // On Linux 6.1 the unsigned count can wrap below zero, which means that none is left (K40).
        Ok(self.0.vm.kfd.call(request)?.available.cast_signed().max(0).cast_unsigned())
    }

    fn check(&self) -> Result<()> {
        self.0.monitor.poll(&self.0.health)
    }

    fn alloc(&self, len: usize, memory: Memory) -> Result<Arc<dyn backend::Allocation>> {
        let pool = match memory {
            Memory::Device => &self.0.vram,
            Memory::Host => &self.0.pinned,
        };
        let block = pool.take(len.max(BUFFER_ALIGNMENT))?;
        Ok(Arc::new(Allocation { block, gpu: self.0.clone() }))
    }

    unsafe fn import(
        &self,
        pages: NonNull<[u8]>,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Arc<dyn backend::Allocation>> {
        // SAFETY: the contract is the same.
        let block = unsafe { Bo::import(&self.0.vm, pages, owner) }?.into();
        Ok(Arc::new(Allocation { block, gpu: self.0.clone() }))
    }

    fn word(&self, value: u32) -> Result<Box<dyn backend::Word>> {
        Ok(Box::new(Word::new(&self.0, value)?))
    }

    fn stamp(&self) -> Result<Box<dyn backend::Stamp>> {
        Ok(Box::new(Stamp::new(&self.0)?))
    }

    fn load(&self, object: &[u8], upload: Upload<'_>) -> Result<Box<dyn backend::Module>> {
        Ok(Box::new(Program::load(&self.0, object, upload)?))
    }

    fn encoder(&self, kind: Kind) -> Box<dyn backend::Encoder> {
        match kind {
            Kind::Compute => Box::new(ComputeEncoder::new(&self.0)),
            Kind::Copy => Box::new(CopyEncoder::new(&self.0)),
        }
    }

    fn queue(
        &self,
        kind: Kind,
        ring_bytes: usize,
        engine: Option<u32>,
    ) -> Result<Box<dyn backend::Queue>> {
        Ok(Box::new(Queue::new(&self.0, kind, ring_bytes, engine)?))
    }
}
