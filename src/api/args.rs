//! Kernel arguments, and where they go.

use bytemuck::NoUninit;

use crate::api::buffer::Buffer;
use crate::api::device::Device;
use crate::backend::recording::{Parameter, Signature};
use crate::error::{Result, refuse};

/// One argument of a kernel.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Arg<'a> {
    /// A pointer to this buffer, which the list keeps alive.
    Buffer(&'a Buffer),
    /// A scalar, vector or structure, as the kernel lays it out.
    Bytes(&'a [u8]),
}

impl<'a> Arg<'a> {
    /// A plain value of any type, such as a `#[repr(C)]` structure.
    pub fn value<T: NoUninit>(value: &'a T) -> Self {
        Self::Bytes(bytemuck::bytes_of(value))
    }

    #[inline]
    pub(crate) fn buffer(&self) -> Option<&'a Buffer> {
        match self {
            Self::Buffer(buffer) => Some(buffer),
            Self::Bytes(_) => None,
        }
    }

    #[inline]
    fn size(&self) -> usize {
        match self {
            Self::Buffer(_) => size_of::<u64>(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    /// Where it starts, at or after `offset`, when nothing describes the kernel's parameters.
    fn natural_offset(&self, offset: usize) -> usize {
        const LARGEST_ALIGNMENT_LOG2: u32 = 4;
        offset.next_multiple_of(1 << self.size().trailing_zeros().min(LARGEST_ALIGNMENT_LOG2))
    }

    #[inline]
    fn store(&self, bytes: &mut [u8]) {
        match *self {
            Self::Buffer(buffer) => bytes[..8].copy_from_slice(&buffer.address().to_le_bytes()),
            // Most scalars have four bytes, and a known length is copied without calling memcpy.
            Self::Bytes(&[a, b, c, d]) => bytes[..4].copy_from_slice(&[a, b, c, d]),
            Self::Bytes(value) => bytes[..value.len()].copy_from_slice(value),
        }
    }
}

/// A type that can be a kernel argument: a buffer, a number, or an [`Arg`].
pub trait AsArg {
    /// The argument.
    fn as_arg(&self) -> Arg<'_>;
}

impl AsArg for Buffer {
    #[inline]
    fn as_arg(&self) -> Arg<'_> {
        Arg::Buffer(self)
    }
}

impl AsArg for Arg<'_> {
    #[inline]
    fn as_arg(&self) -> Arg<'_> {
        *self
    }
}

impl<T: AsArg + ?Sized> AsArg for &T {
    #[inline]
    fn as_arg(&self) -> Arg<'_> {
        T::as_arg(self)
    }
}

macro_rules! number_args {
    ($($number:ty),*) => {$(
        impl AsArg for $number {
            #[inline]
            fn as_arg(&self) -> Arg<'_> {
                Arg::value(self)
            }
        }
    )*};
}
number_args!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

/// A kernel's explicit arguments in order: a tuple of [`AsArg`] values, or a slice of [`Arg`].
pub trait Args: sealed::Args {}

impl<T: sealed::Args> Args for T {}

mod sealed {
    pub trait Args {
        /// Calls `use_args` with them.
        fn with_args<R>(&self, use_args: impl FnOnce(&[super::Arg<'_>]) -> R) -> R;
    }
}

impl sealed::Args for &[Arg<'_>] {
    fn with_args<R>(&self, use_args: impl FnOnce(&[Arg<'_>]) -> R) -> R {
        use_args(self)
    }
}

macro_rules! tuple_args {
    ($($item:ident)*) => {
        impl<$($item: AsArg),*> sealed::Args for ($($item,)*) {
            #[allow(non_snake_case, reason = "the types double as names")]
            #[inline(always)]
            fn with_args<R>(&self, use_args: impl FnOnce(&[Arg<'_>]) -> R) -> R {
                let ($($item,)*) = self;
                use_args(&[$($item.as_arg()),*])
            }
        }
        tuple_args!(@shorter $($item)*);
    };
    (@shorter) => {};
    (@shorter $first:ident $($rest:ident)*) => { tuple_args!($($rest)*); };
}
tuple_args!(A B C D E F G H I J K L);

/// Refuses arguments that do not match the kernel (L11), and returns the bytes that they span.
#[inline(always)]
pub(crate) fn check(signature: &Signature, args: &[Arg<'_>], device: &Device) -> Result<usize> {
    for buffer in args.iter().filter_map(Arg::buffer) {
        buffer.expect_reachable(device)?;
    }
    let Some(parameters) = &signature.parameters else { return check_undescribed(signature, args) };
    if args.len() != parameters.len() {
        return refuse_count(&signature.name, parameters, args.len());
    }
    for (index, (arg, parameter)) in args.iter().zip(parameters).enumerate() {
        if arg.size() != parameter.size {
            return refuse_size(&signature.name, index + 1, parameter, arg.size());
        }
    }
    Ok(signature.parameter_bytes)
}

fn check_undescribed(signature: &Signature, args: &[Arg<'_>]) -> Result<usize> {
    let Signature { name, parameter_bytes, .. } = signature;
    let end = args.iter().fold(0, |offset, arg| arg.natural_offset(offset) + arg.size());
    if end > *parameter_bytes {
        refuse!("{name} takes at most {parameter_bytes} bytes of arguments, not {end}");
    }
    Ok(end)
}

#[cold]
fn refuse_count(name: &str, parameters: &[Parameter], given: usize) -> Result<usize> {
    let labels: Vec<&str> = parameters.iter().map(|parameter| &*parameter.label).collect();
    let (wanted, plural) = (labels.len(), if labels.len() == 1 { "" } else { "s" });
    refuse!("{name}({}) takes {wanted} argument{plural}, not {given}", labels.join(", "))
}

#[cold]
fn refuse_size(name: &str, place: usize, parameter: &Parameter, given: usize) -> Result<usize> {
    let Parameter { size, label, .. } = parameter;
    refuse!("argument {place} of {name} ({label}) takes {size} bytes, not {given}")
}

/// Lays out arguments that have passed [`check`].
#[inline(always)]
pub(crate) fn pack(signature: &Signature, args: &[Arg<'_>], bytes: &mut [u8]) {
    let mut end = 0;
    for (index, arg) in args.iter().enumerate() {
        let offset = match &signature.parameters {
            Some(parameters) => parameters[index].offset,
            None => arg.natural_offset(end),
        };
        arg.store(&mut bytes[offset..]);
        end = offset + arg.size();
    }
}
