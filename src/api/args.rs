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
    pub(crate) fn store(&self, bytes: &mut [u8]) {
        match *self {
            Self::Buffer(buffer) => bytes[..8].copy_from_slice(&buffer.address().to_le_bytes()),
            // Most scalars have four bytes, and a known length is copied without calling memcpy.
            Self::Bytes(&[a, b, c, d]) => bytes[..4].copy_from_slice(&[a, b, c, d]),
            Self::Bytes(value) => bytes[..value.len()].copy_from_slice(value),
        }
    }
}

/// A type that can be a kernel argument: a buffer, a number or an array of numbers, a `bool`, or an
/// [`Arg`]. An `Option<&Buffer>` that is `None` is a null pointer.
pub trait AsArg {
    /// The argument.
    fn as_arg(&self) -> Arg<'_>;

    /// Whether it is a floating-point number, which is refused where the kernel takes a pointer.
    fn is_float(&self) -> bool {
        false
    }
}

impl AsArg for Option<&Buffer> {
    #[inline]
    fn as_arg(&self) -> Arg<'_> {
        self.map_or(Arg::Bytes(&[0; 8]), Arg::Buffer)
    }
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

    #[inline]
    fn is_float(&self) -> bool {
        T::is_float(self)
    }
}

macro_rules! number_args {
    ($is_float:literal: $($number:ty),*) => {$(
        number_args!(@one $is_float, [] $number);
        number_args!(@one $is_float, [const N: usize] [$number; N]);
    )*};
    (@one $is_float:literal, [$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> AsArg for $type {
            #[inline]
            fn as_arg(&self) -> Arg<'_> {
                Arg::value(self)
            }

            #[inline]
            fn is_float(&self) -> bool {
                $is_float
            }
        }
    };
}
number_args!(false: u8, i8, u16, i16, u32, i32, u64, i64, usize, isize);
number_args!(true: f32, f64);
number_args!(@one false, [] bool);

/// All of a kernel's explicit arguments as one block, laid out as its
/// [parameters](crate::Kernel::parameters) are.
///
/// A list cannot tell which buffers the block points to: give those to
/// [`keep_alive`](crate::List::keep_alive).
#[derive(Clone, Copy, Debug)]
pub struct Packed<'a>(pub &'a [u8]);

/// A kernel's explicit arguments in order: a tuple of [`AsArg`] values, a slice, array or vector of
/// [`Arg`], or a [`Packed`] block.
pub trait Args: sealed::Args {}

impl<T: sealed::Args> Args for T {}

pub(crate) use sealed::Given;

mod sealed {
    /// Arguments as the caller gave them.
    #[derive(Clone, Copy)]
    pub enum Given<'a> {
        /// With a bit for each of the first arguments that is known to be a float.
        Each(&'a [super::Arg<'a>], u32),
        Packed(&'a [u8]),
    }

    pub trait Args {
        /// Lends the arguments to `use_args`. A tuple has to build its slice on the stack for that.
        fn with_args<R>(&self, use_args: impl FnOnce(Given<'_>) -> R) -> R;
    }
}

impl sealed::Args for Packed<'_> {
    fn with_args<R>(&self, use_args: impl FnOnce(Given<'_>) -> R) -> R {
        use_args(Given::Packed(self.0))
    }
}

macro_rules! slice_args {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> sealed::Args for $type {
            fn with_args<R>(&self, use_args: impl FnOnce(Given<'_>) -> R) -> R {
                use_args(Given::Each(&self[..], 0))
            }
        }
    )*};
}
slice_args!([] &[Arg<'_>], [] Vec<Arg<'_>>, [] &Vec<Arg<'_>>, [const N: usize] [Arg<'_>; N], [const N: usize] &[Arg<'_>; N]);

macro_rules! tuple_args {
    ($($item:ident)*) => {
        impl<$($item: AsArg),*> sealed::Args for ($($item,)*) {
            #[allow(non_snake_case, reason = "the types double as names")]
            #[inline(always)]
            fn with_args<R>(&self, use_args: impl FnOnce(Given<'_>) -> R) -> R {
                let ($($item,)*) = self;
                let floats: &[bool] = &[$($item.is_float()),*];
                let floats = floats.iter().rev().fold(0, |bits, &is_float| bits << 1 | u32::from(is_float));
                use_args(Given::Each(&[$($item.as_arg()),*], floats))
            }
        }
        tuple_args!(@shorter $($item)*);
    };
    (@shorter) => {};
    (@shorter $first:ident $($rest:ident)*) => { tuple_args!($($rest)*); };
}
tuple_args!(A B C D E F G H I J K L);

impl<'a> Given<'a> {
    /// The buffer that each argument names, if it names one. A packed block has an argument for each
    /// parameter, and names none.
    #[inline(always)]
    pub(crate) fn buffers(
        self,
        signature: &Signature,
    ) -> impl ExactSizeIterator<Item = Option<&'a Buffer>> + use<'a> {
        let (args, count) = match self {
            Self::Each(args, _) => (args, args.len()),
            Self::Packed(_) => (&[][..], signature.parameters.as_ref().map_or(0, Vec::len)),
        };
        (0..count).map(move |index| args.get(index).and_then(Arg::buffer))
    }

    /// Refuses arguments that do not match the kernel (L11), and returns the bytes that they span.
    #[inline(always)]
    pub(crate) fn check(self, signature: &Signature, device: &Device) -> Result<usize> {
        let (args, floats) = match self {
            Self::Each(args, floats) => (args, floats),
            Self::Packed(block) => return check_packed(signature, block.len()),
        };
        for buffer in args.iter().filter_map(Arg::buffer) {
            buffer.expect_reachable(device)?;
        }
        let Some(parameters) = &signature.parameters else {
            return check_packed(
                signature,
                args.iter().fold(0, |offset, arg| arg.natural_offset(offset) + arg.size()),
            );
        };
        if args.len() != parameters.len() {
            return refuse_count(&signature.name, parameters, args.len());
        }
        for (index, (arg, parameter)) in args.iter().zip(parameters).enumerate() {
            check_one(
                &signature.name,
                index,
                parameter,
                arg,
                floats.unbounded_shr(index as u32) & 1 != 0,
            )?;
        }
        Ok(signature.parameter_bytes)
    }

    /// Lays out arguments that have passed [`check`](Self::check), in the bytes that it returned.
    #[inline(always)]
    pub(crate) fn pack(self, signature: &Signature, bytes: &mut [u8]) {
        let args = match self {
            Self::Each(args, _) => args,
            Self::Packed(block) => return bytes.copy_from_slice(&block[..bytes.len()]),
        };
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
}

/// Refuses an argument that does not match its parameter.
#[inline(always)]
pub(crate) fn check_one(
    kernel: &str,
    index: usize,
    parameter: &Parameter,
    arg: &Arg<'_>,
    is_float: bool,
) -> Result<()> {
    if arg.size() != parameter.size || is_float && parameter.is_pointer {
        return refuse_one(kernel, index + 1, parameter, arg.size());
    }
    Ok(())
}

/// A C structure of the parameters may end in padding, which is left out.
fn check_packed(signature: &Signature, len: usize) -> Result<usize> {
    const MOST_PADDING: usize = 15;
    let Signature { name, parameter_bytes: bytes, parameters, .. } = signature;
    match parameters {
        None if len > *bytes => {
            refuse!("{name} takes at most {bytes} bytes of arguments, not {len}")
        }
        None => Ok(len),
        Some(_) if (*bytes..=bytes + MOST_PADDING).contains(&len) => Ok(*bytes),
        Some(_) => refuse!("{name} takes {bytes} bytes of arguments, not {len}"),
    }
}

#[cold]
fn refuse_count(name: &str, parameters: &[Parameter], given: usize) -> Result<usize> {
    let labels: Vec<&str> = parameters.iter().map(|parameter| &*parameter.label).collect();
    let (wanted, plural) = (labels.len(), if labels.len() == 1 { "" } else { "s" });
    refuse!("{name}({}) takes {wanted} argument{plural}, not {given}", labels.join(", "))
}

#[cold]
fn refuse_one(name: &str, place: usize, parameter: &Parameter, given: usize) -> Result<()> {
    let Parameter { size, label, .. } = parameter;
    if given == *size {
        refuse!(
            "argument {place} of {name} ({label}) takes a pointer, not a floating-point number"
        );
    }
    refuse!("argument {place} of {name} ({label}) takes {size} bytes, not {given}")
}
