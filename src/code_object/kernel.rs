//! A kernel's descriptor (L5) joined with its metadata, and the checks on both.

use bytemuck::AnyBitPattern;

use super::args::{self, ArgInfo, HiddenArg, HiddenKind, Service};
use super::family::Family;
use super::image::Image;
use super::metadata::KernelMetadata;

/// `COMPUTE_PGM_LO` drops the low byte (L5).
pub(super) const ENTRY_ALIGNMENT: u64 = 256;
/// Whatever the metadata says (L12).
const MIN_KERNARG_ALIGN: u32 = 16;
/// Our own limits, far above what compilers emit.
const MAX_KERNARG_ALIGN: u32 = 4096;
const MAX_KERNARG_BYTES: u64 = 64 << 10;
/// The most work-items in a group (L17).
const MAX_GROUP_SIZE: u32 = 1024;
/// There are 16 `COMPUTE_USER_DATA` registers.
const MAX_USER_SGPRS: u32 = 16;
const MAX_VGPRS: u32 = 256;
/// P6: the scratch descriptor and flat scratch.
const SCRATCH_SETUP_PROPERTIES: u16 = 1 | 1 << 5;

bitflags::bitflags! {
    /// A descriptor's `kernel_code_properties`. The first five ask for user SGPRs, which are
    /// packed in this order.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Properties: u16 {
        /// Two SGPRs: the address of the dispatch packet.
        const DISPATCH_PTR = 1 << 1;
        /// Two SGPRs: the address of the queue's descriptor.
        const QUEUE_PTR = 1 << 2;
        /// Two SGPRs: the address of the arguments.
        const KERNARG_PTR = 1 << 3;
        /// Two SGPRs: the dispatch's number.
        const DISPATCH_ID = 1 << 4;
        /// One SGPR: the scratch bytes of a work-item.
        const PRIVATE_SIZE = 1 << 6;
        /// Waves have 32 lanes, not 64.
        const WAVE32 = 1 << 10;
        /// The stack can outgrow [`KernelInfo::scratch_bytes`].
        const DYNAMIC_STACK = 1 << 11;
    }
}

impl Properties {
    fn user_sgprs(self) -> u32 {
        let pairs = Self::DISPATCH_PTR | Self::QUEUE_PTR | Self::KERNARG_PTR | Self::DISPATCH_ID;
        2 * (self & pairs).bits().count_ones() + u32::from(self.contains(Self::PRIVATE_SIZE))
    }
}

/// What a kernel takes and needs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelInfo {
    /// The descriptor's symbol, without `.kd`.
    pub name: String,
    /// The LDS that a work-group needs before any is added at launch.
    pub lds_bytes: u32,
    /// The scratch memory that a work-item needs.
    pub scratch_bytes: u32,
    /// The size of all arguments, hidden ones included. Assembly may leave it 0 and still read
    /// arguments; `args` is then `None`.
    pub kernarg_bytes: u32,
    /// The most work-items that a group may have; 1024 without metadata.
    pub max_group_size: u32,
    /// The only group size that the code works with, if it was built for one.
    pub required_group_size: Option<[u32; 3]>,
    /// The explicit arguments, in order; `None` if no metadata describes them.
    pub args: Option<Vec<ArgInfo>>,
    /// The vector registers in use, according to the metadata.
    pub vgprs: Option<u32>,
    /// The scalar registers in use, according to the metadata.
    pub sgprs: Option<u32>,
    /// Whether it runs the constructors of the program's variables. If so, launch it once with one
    /// work-item and no arguments, before any other kernel.
    pub is_constructor: bool,
    pub(crate) launch: LaunchInfo,
}

/// What only a driver needs to know of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchInfo {
    /// The descriptor's offset from the image's base.
    pub descriptor_offset: u64,
    /// The first instruction's offset from the image's base, a multiple of 256.
    pub entry_offset: u64,
    /// The alignment of the arguments: a power of two from 16 to 4096.
    pub kernarg_align: u32,
    /// `COMPUTE_PGM_RSRC1`, as in the descriptor.
    pub rsrc1: u32,
    /// `COMPUTE_PGM_RSRC2`, as in the descriptor.
    pub rsrc2: u32,
    /// `COMPUTE_PGM_RSRC3`, as in the descriptor.
    pub rsrc3: u32,
    /// The user SGPRs that it asks for, and its wave size.
    pub properties: Properties,
    /// The arguments that the driver fills in.
    pub hidden_args: Vec<HiddenArg>,
}

/// L5, in little-endian byte order.
#[derive(Clone, Copy, AnyBitPattern)]
#[repr(C)]
struct Descriptor {
    lds_bytes: u32,
    scratch_bytes: u32,
    kernarg_bytes: u32,
    reserved_12: u32,
    entry_offset: i64,
    reserved_24: [u32; 5],
    rsrc3: u32,
    rsrc1: u32,
    rsrc2: u32,
    properties: u16,
    kernarg_preload: u16,
    reserved_60: u32,
}

const _: () = assert!(size_of::<Descriptor>() == 64 && cfg!(target_endian = "little"));

/// Bits `high` to `low` of a register.
fn bits(register: u32, high: u32, low: u32) -> u32 {
    register >> low & ((1 << (high - low + 1)) - 1)
}

fn at_most<T: PartialOrd + std::fmt::Display>(
    count: T,
    limit: T,
    what: &str,
) -> Result<(), String> {
    if count > limit {
        return Err(format!("it asks for {count} {what}, and the limit is {limit}"));
    }
    Ok(())
}

impl KernelInfo {
    /// The lanes in a wave: 32 or 64.
    pub fn wave_size(&self) -> u32 {
        if self.launch.properties.contains(Properties::WAVE32) { 32 } else { 64 }
    }

    /// Whether it recurses or calls through pointers, so that its stack can outgrow
    /// [`scratch_bytes`](Self::scratch_bytes).
    pub fn has_dynamic_stack(&self) -> bool {
        self.launch.properties.contains(Properties::DYNAMIC_STACK)
    }

    /// What it asks its runtime for.
    pub fn services(&self) -> impl Iterator<Item = Service> {
        self.launch.hidden_args.iter().filter_map(|arg| match arg.kind {
            HiddenKind::Service(service) => Some(service),
            _ => None,
        })
    }

    /// Reads the kernel whose descriptor is at `offset`, or says why it cannot be launched.
    ///
    /// In assembly the descriptor and the metadata are written apart and can disagree on a size.
    /// The largest is taken, since too much memory harms no kernel.
    pub(super) fn read(
        name: &str,
        image: &Image,
        offset: u64,
        metadata: KernelMetadata,
        family: Option<&Family>,
    ) -> Result<Self, String> {
        let bytes = image.read(offset, size_of::<Descriptor>());
        let descriptor: Descriptor =
            bytemuck::pod_read_unaligned(bytes.ok_or("its descriptor is outside the image")?);
        let entry_offset = offset.wrapping_add_signed(descriptor.entry_offset);
        if !image.has_instruction_at(entry_offset) {
            return Err(format!("its entry point {entry_offset:#x} is outside the code"));
        }
        if !entry_offset.is_multiple_of(ENTRY_ALIGNMENT) {
            return Err(format!(
                "its entry point {entry_offset:#x} is not 256-aligned; put `.p2align 8` before it"
            ));
        }

        let kernarg_bytes = kernarg_bytes(&descriptor, &metadata)?;
        let kernarg_align = metadata.kernarg_align.max(MIN_KERNARG_ALIGN);
        if !kernarg_align.is_power_of_two() {
            return Err(format!("its arguments are aligned to {kernarg_align} bytes"));
        }
        at_most(kernarg_align, MAX_KERNARG_ALIGN, "bytes of argument alignment")?;
        let max_group_size = match metadata.max_group_size {
            0 => MAX_GROUP_SIZE,
            size => size.min(MAX_GROUP_SIZE),
        };
        let required_group_size = metadata.required_group_size.filter(|size| *size != [0; 3]);
        if let Some(size) = required_group_size {
            let items = size.into_iter().fold(1, u32::saturating_mul);
            if !(1..=max_group_size).contains(&items) {
                return Err(format!("it requires groups of {size:?} but allows {max_group_size}"));
            }
        }
        // A compiler lists `.args` even when there are none; assembly may leave them out.
        let described = metadata.args.is_some();
        let (explicit, hidden_args) = args::split(metadata.args.unwrap_or_default())?;

        let kernel = Self {
            name: name.to_owned(),
            lds_bytes: descriptor.lds_bytes.max(metadata.lds_bytes),
            scratch_bytes: descriptor.scratch_bytes.max(metadata.scratch_bytes),
            kernarg_bytes,
            max_group_size,
            required_group_size,
            args: described.then_some(explicit),
            vgprs: metadata.vgprs,
            sgprs: metadata.sgprs,
            is_constructor: metadata.kind.as_deref() == Some("init"),
            launch: LaunchInfo {
                descriptor_offset: offset,
                entry_offset,
                kernarg_align,
                rsrc1: descriptor.rsrc1,
                rsrc2: descriptor.rsrc2,
                rsrc3: descriptor.rsrc3,
                properties: Properties::from_bits_truncate(descriptor.properties),
                hidden_args,
            },
        };
        if let Some(family) = family {
            kernel.check_for(family, &descriptor)?;
        }
        Ok(kernel)
    }

    fn check_for(&self, family: &Family, descriptor: &Descriptor) -> Result<(), String> {
        let name = family.name;
        if descriptor.properties & SCRATCH_SETUP_PROPERTIES != 0 {
            return Err(format!("it asks for scratch set-up in user SGPRs, which {name} lacks"));
        }
        if descriptor.kernarg_preload != 0 {
            return Err(format!("it asks for preloaded arguments, which {name} lacks"));
        }
        let registers = [descriptor.rsrc1, descriptor.rsrc2, descriptor.rsrc3];
        for ((number, register), allowed) in (1..).zip(registers).zip(family.resource_bits) {
            if register & !allowed != 0 {
                let bit = (register & !allowed).trailing_zeros();
                return Err(format!(
                    "it sets bit {bit} of RSRC{number}, which must be 0 on {name}"
                ));
            }
        }
        // A wave in that mode ignores RSRC1's count of VGPRs and must allocate its own, which needs
        // a set-up of the queue that hcq does not make (N3).
        if family.has_dynamic_vgprs && bits(self.launch.rsrc2, 6, 6) != 0 {
            return Err(format!(
                "it sets bit 6 of RSRC2, which turns on dynamic VGPR allocation on {name}"
            ));
        }
        // The compiler may declare more user SGPRs than it enables, as padding (P7).
        let (declared, enabled) =
            (bits(self.launch.rsrc2, 5, 1), self.launch.properties.user_sgprs());
        at_most(declared, MAX_USER_SGPRS, "user SGPRs")?;
        if declared < enabled {
            return Err(format!("it enables {enabled} user SGPRs but declares only {declared}"));
        }
        // P5: the driver fills this field in.
        if bits(self.launch.rsrc2, 23, 15) != 0 {
            return Err("it sets RSRC2's LDS size; state it as group_segment_fixed_size".into());
        }
        // The ids of three axes at most (P8).
        at_most(bits(self.launch.rsrc2, 12, 11) + 1, 3, "work-item ids")?;
        // RSRC1 counts VGPRs in eights for wave32, and in fours for wave64.
        let vgpr_granule = if self.wave_size() == 32 { 8 } else { 4 };
        at_most((bits(self.launch.rsrc1, 5, 0) + 1) * vgpr_granule, MAX_VGPRS, "VGPRs")?;
        at_most(self.lds_bytes, family.max_lds_bytes, "bytes of LDS")?;
        let scratch = family.max_wave_scratch_bytes / self.wave_size();
        at_most(self.scratch_bytes, scratch, "bytes of scratch for each work-item")
    }
}

fn kernarg_bytes(descriptor: &Descriptor, metadata: &KernelMetadata) -> Result<u32, String> {
    let used = args::extent(metadata.args.as_deref().unwrap_or_default())?;
    let size = used.max(descriptor.kernarg_bytes.max(metadata.kernarg_bytes).into());
    at_most(size, MAX_KERNARG_BYTES, "bytes of arguments").map(|()| size as u32)
}
