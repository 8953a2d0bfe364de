//! What a kernel finds when it starts: registers, arguments and the dispatch packet.
//!
//! With PM4 there is no firmware to set these up, as there is with AQL.

use std::sync::Arc;

use bytemuck::NoUninit;

use super::gpu::Gpu;
use super::pm4::halves;
use super::pool::Block;
use crate::backend::Allocation;
use crate::backend::grid::Grid;
use crate::backend::recording::{Function, Parameter, Signature};
use crate::code_object::loader::{GFX11, HiddenKind, Properties};
use crate::code_object::{ArgInfo, ArgKind, KernelInfo};
use crate::error::{Result, refuse};

/// The wave-save workaround of some chips (P4).
const RSRC1_PRIV: u32 = 1 << 20;
const RSRC2_SCRATCH_ENABLE: u32 = 1 << 0;
/// A descriptor leaves it to the firmware, which sets it only for AQL (P25).
const RSRC2_TRAP_PRESENT: u32 = 1 << 6;
// P5.
const RSRC2_LDS_SHIFT: u32 = 15;
const RSRC2_LDS_MASK: u32 = 0x1FF << RSRC2_LDS_SHIFT;
const LDS_GRANULE: u32 = 512;
/// What a kernel may be given when its descriptor states no size, as hand-written ones often do
/// not.
const UNSTATED_ARGUMENT_BYTES: usize = 4096;
/// A scalar cache line, and the alignment of a dispatch packet.
const LINE: usize = 64;
/// Four pointers and a size (P6).
const MAX_USER_DATA: usize = 9;

/// The size of ROCr's `amd_queue_t`, and where it has the high words of the apertures.
const QUEUE_DESCRIPTOR_BYTES: usize = 256;
const QUEUE_APERTURES_OFFSET: usize = 0x40;

/// What kernels learn about their queue.
pub(super) struct Surroundings {
    /// Stands in for an HSA queue, of which compiled code reads only the apertures.
    queue: Block,
    shared_base: u32,
    private_base: u32,
    /// What the chip needs set in RSRC1.
    rsrc1: u32,
}

impl Surroundings {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let apertures = gpu.vm.kfd.apertures(gpu.vm.gpu_id)?;
        let [_, shared_base] = halves(apertures.lds_base);
        let [_, private_base] = halves(apertures.scratch_base);
        let mut queue = gpu.control.take(QUEUE_DESCRIPTOR_BYTES)?;
        // SAFETY: the block is new.
        let bytes = unsafe { queue.bytes_mut() };
        bytes.fill(0);
        put(bytes, QUEUE_APERTURES_OFFSET, &[shared_base, private_base]);
        let rsrc1 = if gpu.privileged_waves { RSRC1_PRIV } else { 0 };
        Ok(Self { queue, shared_base, private_base, rsrc1 })
    }
}

/// `hsa_kernel_dispatch_packet_t` (L16).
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

const KERNEL_DISPATCH_PACKET: u16 = 2;

pub(super) struct Kernel {
    signature: Signature,
    info: KernelInfo,
    rsrc1: u32,
    pub entry: u64,
    /// For each work-item, any stack included.
    private_bytes: u32,
    /// The scratch that a wave needs.
    pub scratch_bytes: u32,
    surroundings: Arc<Surroundings>,
    image: Arc<dyn Allocation>,
}

/// The values of the user SGPRs.
pub(super) struct UserData {
    words: [u32; MAX_USER_DATA],
    len: usize,
    /// How many, from the first, can differ between two dispatches of one kernel.
    varying: usize,
}

impl UserData {
    pub fn all(&self) -> &[u32] {
        &self.words[..self.len]
    }

    pub fn varying(&self) -> &[u32] {
        &self.words[..self.varying]
    }

    fn push(&mut self, words: &[u32], varying: usize) {
        self.words[self.len..][..words.len()].copy_from_slice(words);
        if varying > 0 {
            self.varying = self.len + varying;
        }
        self.len += words.len();
    }
}

impl Kernel {
    pub fn new(
        info: &KernelInfo,
        image: &Arc<dyn Allocation>,
        surroundings: &Arc<Surroundings>,
        stack_bytes: u32,
    ) -> Result<Self> {
        // L6.
        let stack = if info.launch.properties.contains(Properties::DYNAMIC_STACK) {
            stack_bytes
        } else {
            0
        };
        let private_bytes = (u64::from(info.scratch_bytes) + u64::from(stack)).next_multiple_of(4);
        let wave_bytes = private_bytes * u64::from(info.wave_size());
        if wave_bytes > u64::from(GFX11.max_wave_scratch_bytes) {
            let (name, most) = (&info.name, GFX11.max_wave_scratch_bytes / info.wave_size());
            refuse!("{name} needs {private_bytes} bytes of stack; a work-item has at most {most}");
        }
        // A kernel can turn scratch on and use none. It still needs a valid buffer (P11).
        let enabled = info.launch.rsrc2 & RSRC2_SCRATCH_ENABLE != 0;
        Ok(Self {
            signature: signature(info),
            info: info.clone(),
            rsrc1: info.launch.rsrc1 | surroundings.rsrc1,
            entry: image.address() + info.launch.entry_offset,
            private_bytes: private_bytes as u32,
            scratch_bytes: if enabled { (wave_bytes as u32).max(1) } else { 0 },
            surroundings: surroundings.clone(),
            image: image.clone(),
        })
    }

    pub fn is_wave32(&self) -> bool {
        self.info.launch.properties.contains(Properties::WAVE32)
    }

    /// RSRC1 to RSRC3. The count of user SGPRs stays as the compiler wrote it (P7).
    pub fn resources(&self, grid: &Grid) -> [u32; 3] {
        let lds =
            (self.info.lds_bytes + grid.dynamic_lds_bytes).div_ceil(LDS_GRANULE) << RSRC2_LDS_SHIFT;
        [
            self.rsrc1,
            self.info.launch.rsrc2 & !RSRC2_LDS_MASK | lds | RSRC2_TRAP_PRESENT,
            self.info.launch.rsrc3,
        ]
    }

    /// The alignment of its block: the arguments, then the dispatch packet if it reads one.
    pub fn block_alignment(&self) -> usize {
        LINE.max(self.info.launch.kernarg_align as usize)
    }

    /// The size of its block, given that of its explicit arguments.
    pub fn block_bytes(&self, explicit: usize) -> usize {
        let packet =
            if self.has(Properties::DISPATCH_PTR) { size_of::<DispatchPacket>() } else { 0 };
        self.packet_offset(explicit) + packet
    }

    /// For a dispatch whose block is at `address`, in the order of P6.
    #[inline]
    pub fn user_data(&self, address: u64, explicit: usize, dispatch_id: u32) -> UserData {
        let mut data = UserData { words: [0; MAX_USER_DATA], len: 0, varying: 0 };
        if self.has(Properties::DISPATCH_PTR) {
            data.push(&halves(address + self.packet_offset(explicit) as u64), 2);
        }
        if self.has(Properties::QUEUE_PTR) {
            data.push(&halves(self.surroundings.queue.address()), 0);
        }
        if self.has(Properties::KERNARG_PTR) {
            data.push(&halves(address), 2);
        }
        if self.has(Properties::DISPATCH_ID) {
            data.push(&[dispatch_id, 0], 1);
        }
        if self.has(Properties::PRIVATE_SIZE) {
            data.push(&[self.private_bytes], 0);
        }
        data
    }

    /// Fills a dispatch's block, which the GPU sees at `address` (L12 to L16).
    pub fn write_block(&self, block: &mut [u8], address: u64, explicit: &[u8], grid: &Grid) {
        let (given, rest) = block.split_at_mut(explicit.len());
        given.copy_from_slice(explicit);
        rest.fill(0);

        let Grid { groups, group_size, dynamic_lds_bytes } = *grid;
        let work_items = [0, 1, 2].map(|axis| groups[axis] * group_size[axis]);
        let dimensions = 1 + work_items.iter().rposition(|&items| items > 1).unwrap_or(0) as u16;
        let Surroundings { queue, shared_base, private_base, .. } = &*self.surroundings;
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
                // Groups are whole and start at 0, and there are no host services (L15).
                HiddenKind::Remainder(_) | HiddenKind::GlobalOffset(_) | HiddenKind::Null => {}
            }
        }
        if self.has(Properties::DISPATCH_PTR) {
            let [x, y, z] = group_size.map(|size| size as u16);
            let packet = DispatchPacket {
                header: KERNEL_DISPATCH_PACKET,
                dimensions,
                group_size: [x, y, z, 0],
                work_items,
                private_bytes: self.private_bytes,
                lds_bytes: self.info.lds_bytes + dynamic_lds_bytes,
                descriptor: self.image.address() + self.info.launch.descriptor_offset,
                arguments: address,
                reserved_and_signal: [0; 2],
            };
            put(block, self.packet_offset(explicit.len()), &packet);
        }
    }

    fn packet_offset(&self, explicit: usize) -> usize {
        explicit.max(self.info.kernarg_bytes as usize).next_multiple_of(LINE)
    }

    fn has(&self, property: Properties) -> bool {
        self.info.launch.properties.contains(property)
    }
}

impl Function for Kernel {
    fn signature(&self) -> &Signature {
        &self.signature
    }
}

fn signature(info: &KernelInfo) -> Signature {
    let parameters: Option<Vec<_>> =
        info.args.as_ref().map(|args| args.iter().map(parameter).collect());
    let parameter_bytes = match (&parameters, info.kernarg_bytes) {
        (Some(all), _) => all.iter().map(|one| one.offset + one.size).max().unwrap_or(0),
        (None, 0) => UNSTATED_ARGUMENT_BYTES,
        (None, stated) => stated as usize,
    };
    Signature {
        name: info.name.clone(),
        parameters,
        parameter_bytes,
        max_groups: [u32::MAX; 3],
        max_group_extent: [info.max_group_size; 3],
        max_group_size: info.max_group_size,
        required_group_size: info.required_group_size,
        static_lds_bytes: info.lds_bytes,
        max_lds_bytes: GFX11.max_lds_bytes,
    }
}

fn parameter(arg: &ArgInfo) -> Parameter {
    let kind = match (&arg.type_name, arg.kind) {
        (Some(type_name), _) => type_name.clone(),
        (None, ArgKind::Buffer) => "pointer".into(),
        (None, _) => format!("{}-byte value", arg.bytes),
    };
    let label = arg.name.as_ref().map_or(kind.clone(), |name| format!("{kind} {name}"));
    Parameter { offset: arg.offset as usize, size: arg.bytes as usize, label }
}

#[inline]
fn put<T: NoUninit>(bytes: &mut [u8], offset: usize, value: &T) {
    bytes[offset..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(value));
}
