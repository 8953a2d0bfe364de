//! A kernel as PM4 launches it: the values of its registers.

use std::sync::Arc;

use super::argument_block::ArgumentBlock;
pub use super::argument_block::DispatchEnvironment;
use super::occupancy::Capacity;
use crate::amd::discovery::generation::Compute;
use crate::amd::gpu::Gpu;
use crate::amd::packets::halves;
use crate::amd::printf::Services;
use crate::backend::Allocation;
use crate::backend::grid::Grid;
use crate::backend::recording::{Function, Number, Parameter, Signature};
use crate::backend::switches::Switches;
use crate::code_object::lines::Lines;
use crate::code_object::loader::Properties;
use crate::code_object::{ArgInfo, ArgKind, KernelInfo};
use crate::error::{Result, refuse};

/// Runs the waves privileged, without which some chips cannot save them (P4).
const RSRC1_PRIV: u32 = 1 << 20;
const RSRC1_VGPR_BLOCKS: u32 = 0x3F;
const RSRC2_SCRATCH_ENABLE: u32 = 1 << 0;
/// Lets Linux's trap handler run, which saves waves for preemption. Compilers leave it clear for
/// the firmware to set, but the firmware does so only for AQL (P25).
const RSRC2_TRAP_PRESENT: u32 = 1 << 6;
/// Where RSRC2 has a group's LDS size, which compilers also leave for the launch to fill in (P5).
const RSRC2_LDS_SHIFT: u32 = 15;
const RSRC2_LDS_MASK: u32 = 0x1FF << RSRC2_LDS_SHIFT;
/// The most bytes of arguments for a kernel whose descriptor states no size. Hand-written kernels
/// often state none.
const UNSTATED_ARGUMENT_BYTES: usize = 4096;
/// A kernel can ask for four 64-bit values and one size in its user SGPRs (P6).
const MAX_USER_DATA: usize = 9;

pub struct Kernel {
    signature: Signature,
    pub block: ArgumentBlock,
    /// The address of its first instruction.
    pub entry: u64,
    /// RSRC1 to RSRC3, without the LDS size.
    resources: [u32; 3],
    lds_granule_log2: u32,
    /// The scratch that a wave needs.
    pub scratch_bytes: u32,
    capacity: Capacity,
    code: Code,
}

/// A program in VRAM, and what all its kernels share.
#[derive(Clone)]
pub struct Code {
    pub image: Arc<dyn Allocation>,
    pub environment: Arc<DispatchEnvironment>,
    pub lines: Arc<Lines>,
}

/// The values of the user SGPRs.
pub struct UserData {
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

    /// Appends `words`, of which the first `varying` can differ from launch to launch.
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
        gpu: &Gpu,
        switches: Switches,
        info: &KernelInfo,
        code: &Code,
        services: Services,
        stack_bytes: u32,
    ) -> Result<Self> {
        let (compute, launch) = (gpu.compute()?, &info.launch);
        // For a kernel that recurses, the compiler's figure is only a minimum (L6).
        let stack = if info.has_dynamic_stack() { stack_bytes } else { 0 };
        let private_bytes = (u64::from(info.scratch_bytes) + u64::from(stack)).next_multiple_of(4);
        let wave_bytes = private_bytes * u64::from(info.wave_size());
        let max_wave_bytes = compute.family.max_wave_scratch_bytes;
        if wave_bytes > u64::from(max_wave_bytes) {
            let (name, most) = (&info.name, max_wave_bytes / info.wave_size());
            refuse!("{name} needs {private_bytes} bytes of stack; a work-item has at most {most}");
        }
        // A kernel can turn scratch on and use none. It still needs a valid buffer (P11).
        let has_scratch = launch.rsrc2 & RSRC2_SCRATCH_ENABLE != 0;
        // Where hcq turns on the trap handler, tinygrad runs its waves privileged instead.
        let as_tinygrad = compute.sets_trap_present && switches.contains(Switches::TINYGRAD_WAVES);
        let privilege = if gpu.privileged_waves || as_tinygrad { RSRC1_PRIV } else { 0 };
        let trap = if compute.sets_trap_present && !as_tinygrad { RSRC2_TRAP_PRESENT } else { 0 };
        Ok(Self {
            signature: signature(info, compute, private_bytes as u32),
            capacity: Capacity::of(gpu, compute),
            block: ArgumentBlock {
                info: info.clone(),
                private_bytes: private_bytes as u32,
                descriptor: code.image.address() + launch.descriptor_offset,
                environment: code.environment.clone(),
                services,
            },
            entry: code.image.address() + launch.entry_offset,
            // RSRC2 keeps the compiler's count of user SGPRs even where that is more than are
            // used, since the work-group ids arrive after that many registers (P7).
            resources: [
                launch.rsrc1 | privilege,
                launch.rsrc2 & !RSRC2_LDS_MASK | trap,
                launch.rsrc3,
            ],
            lds_granule_log2: compute.lds_granule_bytes.ilog2(),
            scratch_bytes: if has_scratch { (wave_bytes as u32).max(1) } else { 0 },
            code: code.clone(),
        })
    }

    pub fn is_wave32(&self) -> bool {
        self.has(Properties::WAVE32)
    }

    /// RSRC1 to RSRC3 for a launch with this grid.
    pub fn resources(&self, grid: &Grid) -> [u32; 3] {
        let [rsrc1, rsrc2, rsrc3] = self.resources;
        let lds_bytes = self.block.info.lds_bytes + grid.dynamic_lds_bytes;
        let granules = lds_bytes.div_ceil(1 << self.lds_granule_log2);
        [rsrc1, rsrc2 | granules << RSRC2_LDS_SHIFT, rsrc3]
    }

    /// The user SGPRs of a launch whose argument block is at `address`. The kernel expects just
    /// those that it asked for, packed in this order (P6).
    #[inline]
    pub fn user_data(&self, address: u64, explicit: usize, dispatch_id: u32) -> UserData {
        let mut data = UserData { words: [0; MAX_USER_DATA], len: 0, varying: 0 };
        if self.has(Properties::DISPATCH_PTR) {
            data.push(&halves(address + self.block.packet_offset(explicit) as u64), 2);
        }
        if self.has(Properties::QUEUE_PTR) {
            data.push(&halves(self.block.queue_address()), 0);
        }
        if self.has(Properties::KERNARG_PTR) {
            data.push(&halves(address), 2);
        }
        if self.has(Properties::DISPATCH_ID) {
            data.push(&[dispatch_id, 0], 1);
        }
        if self.has(Properties::PRIVATE_SIZE) {
            data.push(&[self.block.private_bytes], 0);
        }
        data
    }

    fn has(&self, property: Properties) -> bool {
        self.block.info.launch.properties.contains(property)
    }
}

impl Function for Kernel {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn entry(&self) -> Option<u64> {
        Some(self.entry)
    }

    fn lines(&self) -> Option<(u64, Arc<Lines>)> {
        Some((self.code.image.address(), self.code.lines.clone()))
    }

    fn occupancy(&self, grid: Grid) -> Result<u32> {
        Ok(self.capacity.resident_groups(&self.signature, grid))
    }
}

fn signature(info: &KernelInfo, compute: &Compute, scratch_bytes: u32) -> Signature {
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
        max_groups: compute.max_groups,
        max_group_extent: [info.max_group_size; 3],
        max_group_size: info.max_group_size,
        required_group_size: info.required_group_size,
        static_lds_bytes: info.lds_bytes,
        max_lds_bytes: compute.family.max_lds_bytes,
        wave_size: info.wave_size(),
        // The descriptor counts blocks of 256 registers a wave, less one.
        registers: info
            .vgprs
            .unwrap_or(((info.launch.rsrc1 & RSRC1_VGPR_BLOCKS) + 1) * 256 / info.wave_size()),
        scratch_bytes,
    }
}

fn parameter(arg: &ArgInfo) -> Parameter {
    let kind = match (&arg.type_name, arg.kind) {
        (Some(type_name), _) => type_name.clone(),
        (None, ArgKind::Buffer) => "pointer".into(),
        (None, _) => format!("{}-byte value", arg.bytes),
    };
    let label = arg.name.as_ref().map_or(kind.clone(), |name| format!("{kind} {name}"));
    Parameter {
        offset: arg.offset as usize,
        size: arg.bytes as usize,
        label,
        is_pointer: arg.kind == ArgKind::Buffer,
        number: arg.type_name.as_deref().and_then(|name| number(name, arg.bytes)),
    }
}

/// The metadata has a typedef's own name, so only the names whose meaning is settled can be read.
fn number(type_name: &str, bytes: u32) -> Option<Number> {
    let (number, size) = match type_name {
        "char" | "int8_t" | "i8" => (Number::Signed, 1),
        "short" | "int16_t" | "i16" => (Number::Signed, 2),
        "int" | "int32_t" | "i32" => (Number::Signed, 4),
        "long" | "int64_t" | "i64" => (Number::Signed, 8),
        "uchar" | "uint8_t" | "u8" => (Number::Unsigned, 1),
        "ushort" | "uint16_t" | "u16" => (Number::Unsigned, 2),
        "uint" | "uint32_t" | "u32" => (Number::Unsigned, 4),
        "ulong" | "uint64_t" | "u64" => (Number::Unsigned, 8),
        "half" => (Number::Float, 2),
        "float" | "f32" => (Number::Float, 4),
        "double" | "f64" => (Number::Float, 8),
        _ => return None,
    };
    (size == bytes).then_some(number)
}
