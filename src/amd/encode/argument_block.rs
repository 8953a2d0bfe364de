//! The memory that a kernel reads as it starts: its arguments, and an HSA dispatch packet.
//!
//! Compiled kernels expect what ROCm's AQL queues give them. With PM4 no firmware provides that, so
//! the driver writes it. Nothing here depends on the format of the ring.

use std::sync::Arc;

use bytemuck::NoUninit;

use crate::amd::gpu::Gpu;
use crate::amd::memory::pool::Block;
use crate::amd::packets::halves;
use crate::amd::printf::Services;
use crate::backend::grid::Grid;
use crate::code_object::KernelInfo;
use crate::code_object::loader::{HiddenKind, Properties};
use crate::error::Result;

/// A line of the scalar cache, and the alignment of a dispatch packet.
const LINE: usize = 64;
/// The size of ROCr's `amd_queue_t`.
const QUEUE_DESCRIPTOR_BYTES: usize = 256;
/// Where that has the high words of the LDS and scratch apertures.
const QUEUE_APERTURES_OFFSET: usize = 0x40;
const KERNEL_DISPATCH_PACKET: u16 = 2;

/// What every kernel on a GPU is told about its queue.
pub struct DispatchEnvironment {
    /// Stands in for an HSA queue, of which compiled code reads only the apertures.
    queue: Block,
    /// The high word of the flat addresses that reach LDS.
    shared_base: u32,
    /// The high word of the flat addresses that reach scratch.
    private_base: u32,
}

impl DispatchEnvironment {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let apertures = gpu.vm.kfd.apertures(gpu.vm.gpu_id)?;
        let [_, shared_base] = halves(apertures.lds_base);
        let [_, private_base] = halves(apertures.scratch_base);
        let mut queue = gpu.control.take(QUEUE_DESCRIPTOR_BYTES)?;
        // SAFETY: the block is new.
        let bytes = unsafe { queue.bytes_mut() };
        bytes.fill(0);
        put(bytes, QUEUE_APERTURES_OFFSET, &[shared_base, private_base]);
        Ok(Self { queue, shared_base, private_base })
    }
}

/// HSA's `hsa_kernel_dispatch_packet_t`, from which some kernels read their grid (L16).
#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct DispatchPacket {
    header: u16,
    dimensions: u16,
    group_size: [u16; 4],
    work_items: [u32; 3],
    private_bytes: u32,
    lds_bytes: u32,
    descriptor: u64,
    arguments: u64,
    reserved_and_signal: [u64; 2],
}

/// How one kernel's block is laid out: the caller's arguments, the hidden ones that the compiler
/// added, and then the dispatch packet if the kernel reads one.
pub struct ArgumentBlock {
    pub info: KernelInfo,
    /// The scratch of one work-item, any stack included.
    pub private_bytes: u32,
    /// The GPU address of the kernel's descriptor.
    pub descriptor: u64,
    pub environment: Arc<DispatchEnvironment>,
    pub services: Services,
}

impl ArgumentBlock {
    pub fn alignment(&self) -> usize {
        LINE.max(self.info.launch.kernarg_align as usize)
    }

    /// Its size, when the caller's arguments take `explicit` bytes.
    pub fn len(&self, explicit: usize) -> usize {
        let packet = if self.has_packet() { size_of::<DispatchPacket>() } else { 0 };
        self.packet_offset(explicit) + packet
    }

    /// Where the dispatch packet starts, when the caller's arguments take `explicit` bytes.
    pub fn packet_offset(&self, explicit: usize) -> usize {
        explicit.max(self.info.kernarg_bytes as usize).next_multiple_of(LINE)
    }

    pub fn queue_address(&self) -> u64 {
        self.environment.queue.address()
    }

    /// Fills `block`, which the kernel will find at `address`. Kernels take their group size from
    /// the hidden arguments, so leaving those out would give wrong results and no fault (L13).
    pub fn write(&self, block: &mut [u8], address: u64, explicit: &[u8], grid: &Grid) {
        let (given, rest) = block.split_at_mut(explicit.len());
        given.copy_from_slice(explicit);
        rest.fill(0);

        let Grid { groups, group_size, dynamic_lds_bytes } = *grid;
        let work_items = [0, 1, 2].map(|axis| groups[axis] * group_size[axis]);
        let dimensions = 1 + work_items.iter().rposition(|&items| items > 1).unwrap_or(0) as u16;
        let DispatchEnvironment { queue, shared_base, private_base } = &*self.environment;
        for hidden in &self.info.launch.hidden_args {
            let at = hidden.offset as usize;
            match hidden.kind {
                HiddenKind::BlockCount(axis) => put(block, at, &groups[usize::from(axis)]),
                HiddenKind::GroupSize(axis) => {
                    put(block, at, &(group_size[usize::from(axis)] as u16))
                }
                HiddenKind::GridDims => put(block, at, &dimensions),
                HiddenKind::DynamicLdsSize => put(block, at, &dynamic_lds_bytes),
                HiddenKind::QueuePtr => put(block, at, &queue.address()),
                HiddenKind::PrivateBase => put(block, at, private_base),
                HiddenKind::SharedBase => put(block, at, shared_base),
                HiddenKind::Service(service) => put(block, at, &self.services.address(service)),
                // These stay zero: groups are whole, and the grid starts at 0.
                HiddenKind::Remainder(_) | HiddenKind::GlobalOffset(_) | HiddenKind::Null => {}
            }
        }
        if self.has_packet() {
            let [x, y, z] = group_size.map(|size| size as u16);
            let packet = DispatchPacket {
                header: KERNEL_DISPATCH_PACKET,
                dimensions,
                group_size: [x, y, z, 0],
                work_items,
                private_bytes: self.private_bytes,
                lds_bytes: self.info.lds_bytes + dynamic_lds_bytes,
                descriptor: self.descriptor,
                arguments: address,
                reserved_and_signal: [0; 2],
            };
            put(block, self.packet_offset(explicit.len()), &packet);
        }
    }

    fn has_packet(&self) -> bool {
        self.info.launch.properties.contains(Properties::DISPATCH_PTR)
    }
}

#[inline]
fn put<T: NoUninit>(bytes: &mut [u8], offset: usize, value: &T) {
    bytes[offset..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(value));
}
