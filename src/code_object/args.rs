//! A kernel's explicit and hidden arguments (L11, L13 to L15).

use super::metadata::ArgMetadata;

/// An argument that the caller supplies.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArgInfo {
    /// Its name in the source, where the compiler kept it.
    pub name: Option<String>,
    /// Its type in the source, where the compiler kept it.
    pub type_name: Option<String>,
    /// Its offset in the kernarg segment.
    pub offset: u32,
    /// Its size.
    pub bytes: u32,
    /// What it holds.
    pub kind: ArgKind,
}

/// What an explicit argument holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgKind {
    /// A scalar, vector or struct, passed by value.
    Value,
    /// The 8-byte address of GPU memory.
    Buffer,
    /// An OpenCL `local` pointer: the 4-byte offset of LDS that is allocated at launch.
    #[non_exhaustive]
    DynamicLds {
        /// The alignment of that offset, a power of two.
        align: u32,
    },
    /// An image, sampler, pipe or queue.
    Other,
}

/// An argument that the driver supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HiddenArg {
    /// Its offset in the kernarg segment.
    pub offset: u32,
    /// Its size in bytes, which is the one that its kind calls for.
    pub size: u32,
    /// What it holds.
    pub kind: HiddenKind,
}

/// What a hidden argument holds. An axis is 0, 1 or 2, for x, y or z.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HiddenKind {
    /// The number of whole work-groups on an axis, as a `u32`.
    BlockCount(u8),
    /// A work-group's size on an axis, as a `u16`.
    GroupSize(u8),
    /// The size of the last, partial work-group on an axis, or 0, as a `u16`.
    Remainder(u8),
    /// The first work-item's id on an axis, as a `u64`.
    GlobalOffset(u8),
    /// The number of axes in use, as a `u16`.
    GridDims,
    /// The bytes of LDS added at launch, as a `u32`.
    DynamicLdsSize,
    /// The address of the queue's descriptor, as a `u64`.
    QueuePtr,
    /// The high half of the private aperture's base, as a `u32`.
    PrivateBase,
    /// The high half of the LDS aperture's base, as a `u32`.
    SharedBase,
    /// The address of something that a runtime provides, as a `u64`.
    Service(Service),
    /// Zeros.
    Null,
}

/// Something that a kernel asks its runtime for. An unoptimised kernel asks for more than it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Service {
    /// Calls to the host, by which HIP and Triton kernels print and assert.
    Hostcall,
    /// The buffer to which OpenCL kernels print.
    PrintfBuffer,
    /// The heap of device `malloc`. hcq does not provide this, nor those that follow.
    Heap,
    /// The barrier of a cooperative launch.
    GridSync,
    /// The queue on which an OpenCL kernel launches others.
    DeviceQueue,
}

impl std::fmt::Display for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Hostcall => "a hostcall buffer (printf and assert)",
            Self::PrintfBuffer => "a printf buffer",
            Self::Heap => "a heap (device malloc)",
            Self::GridSync => "a grid barrier (cooperative launch)",
            Self::DeviceQueue => "a device queue (enqueue_kernel)",
        })
    }
}

impl HiddenKind {
    /// The kind for a `.value_kind` without its `hidden_`, and the size that it must have (L14).
    fn parse(name: &str) -> (Self, Option<u32>) {
        let (stem, axis) = match name.rsplit_once('_') {
            Some((stem, "x")) => (stem, Some(0)),
            Some((stem, "y")) => (stem, Some(1)),
            Some((stem, "z")) => (stem, Some(2)),
            _ => (name, None),
        };
        let (kind, size) = match (stem, axis) {
            ("block_count", Some(axis)) => (Self::BlockCount(axis), 4),
            ("group_size", Some(axis)) => (Self::GroupSize(axis), 2),
            ("remainder", Some(axis)) => (Self::Remainder(axis), 2),
            ("global_offset", Some(axis)) => (Self::GlobalOffset(axis), 8),
            ("grid_dims", None) => (Self::GridDims, 2),
            ("dynamic_lds_size", None) => (Self::DynamicLdsSize, 4),
            ("queue_ptr", None) => (Self::QueuePtr, 8),
            ("private_base", None) => (Self::PrivateBase, 4),
            ("shared_base", None) => (Self::SharedBase, 4),
            ("hostcall_buffer", None) => (Self::Service(Service::Hostcall), 8),
            ("printf_buffer", None) => (Self::Service(Service::PrintfBuffer), 8),
            ("heap_v1", None) => (Self::Service(Service::Heap), 8),
            ("multigrid_sync_arg", None) => (Self::Service(Service::GridSync), 8),
            ("default_queue", None) => (Self::Service(Service::DeviceQueue), 8),
            _ => return (Self::Null, None),
        };
        (kind, Some(size))
    }
}

impl ArgKind {
    /// The kind of an explicit argument, and the size that it must have.
    fn parse(arg: &ArgMetadata) -> Result<(Self, Option<u32>), String> {
        Ok(match arg.value_kind.as_str() {
            "by_value" => (Self::Value, None),
            "global_buffer" => (Self::Buffer, Some(8)),
            "dynamic_shared_pointer" => match arg.pointee_align.unwrap_or(1) {
                align if align.is_power_of_two() => (Self::DynamicLds { align }, Some(4)),
                align => return Err(format!("an LDS argument is aligned to {align} bytes")),
            },
            _ => (Self::Other, None),
        })
    }
}

/// Where the last argument ends. No two may overlap.
pub(super) fn extent(args: &[ArgMetadata]) -> Result<u64, String> {
    let mut spans: Vec<_> = args.iter().map(|arg| (arg.offset, arg.size)).collect();
    spans.sort_unstable();
    spans.into_iter().try_fold(0, |end, (offset, size)| {
        if u64::from(offset) < end {
            return Err(format!("two of its arguments overlap at offset {offset}"));
        }
        Ok(u64::from(offset) + u64::from(size))
    })
}

/// Separates the caller's arguments from the driver's.
pub(super) fn split(args: Vec<ArgMetadata>) -> Result<(Vec<ArgInfo>, Vec<HiddenArg>), String> {
    let (mut explicit, mut hidden) = (Vec::new(), Vec::new());
    for arg in args {
        let (offset, size) = (arg.offset, arg.size);
        let needed = if let Some(name) = arg.value_kind.strip_prefix("hidden_") {
            let (kind, needed) = HiddenKind::parse(name);
            hidden.push(HiddenArg { offset, size, kind });
            needed
        } else {
            let (kind, needed) = ArgKind::parse(&arg)?;
            explicit.push(ArgInfo {
                name: arg.name,
                type_name: arg.type_name,
                offset,
                bytes: size,
                kind,
            });
            needed
        };
        if let Some(needed) = needed.filter(|&needed| needed != size) {
            let kind = arg.value_kind;
            return Err(format!("its {kind} at offset {offset} has {size} bytes, not {needed}"));
        }
    }
    Ok((explicit, hidden))
}
