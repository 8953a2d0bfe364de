//! A launch's grid and arguments, from Python's values.

use half::f16;
use hcq::{Arg, Grid, Number, Parameter};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyTuple};
use smallvec::SmallVec;

use crate::array::HostBytes;
use crate::buffer::Buffer;
use crate::error::{Result, invalid};

/// A launch with no more arguments than this allocates nothing for them.
const USUAL_ARGS: usize = 8;

pub fn grid(groups: &Bound<'_, PyAny>, group_size: &Bound<'_, PyAny>, lds: u32) -> Result<Grid> {
    Ok(Grid::new(axes(groups)?, axes(group_size)?).with_dynamic_lds(lds))
}

fn axes(given: &Bound<'_, PyAny>) -> Result<[u32; 3]> {
    let parse = || {
        let mut axes = [1; 3];
        if let Ok(tuple) = given.cast_exact::<PyTuple>() {
            for (axis, length) in tuple.iter_borrowed().enumerate() {
                *axes.get_mut(axis)? = length.extract().ok()?;
            }
        } else if let Ok(length) = given.extract() {
            axes[0] = length;
        } else {
            let lengths: Vec<u32> = given.extract().ok()?;
            axes.get_mut(..lengths.len())?.copy_from_slice(&lengths);
        }
        Some(axes)
    };
    parse()
        .ok_or_else(|| invalid(format!("{given:?} is not one to three whole numbers below 2**32")))
}

/// An argument that no longer needs the GIL.
pub enum Value<'a> {
    Buffer(&'a hcq::Buffer),
    /// The low bytes of a word.
    Scalar([u8; 8], usize),
    Bytes(Vec<u8>),
}

impl<'a> Value<'a> {
    /// Argument `index` of `kernel`.
    pub fn parse(
        kernel: &hcq::Kernel,
        index: usize,
        given: Borrowed<'a, '_, PyAny>,
    ) -> Result<Self> {
        if let Ok(buffer) = given.cast_exact::<Buffer>() {
            return Ok(Self::Buffer(&buffer.get().memory));
        }
        let parameter = kernel.parameters().and_then(|all| all.get(index));
        let value = if given.is_none() {
            null(parameter)
        } else if given.is_instance_of::<PyInt>() || given.is_exact_instance_of::<PyFloat>() {
            number(&given, parameter)
        } else {
            sized(&given, parameter)
        };
        value.map_err(|reason| {
            let label = parameter.map(|it| format!(" ({})", it.label)).unwrap_or_default();
            invalid(format!("argument {} of {}{label}: {reason}", index + 1, kernel.name()))
        })
    }

    pub fn as_arg(&self) -> Arg<'_> {
        match self {
            Self::Buffer(buffer) => Arg::Buffer(buffer),
            Self::Scalar(word, len) => Arg::Bytes(&word[..*len]),
            Self::Bytes(bytes) => Arg::Bytes(bytes),
        }
    }
}

/// Lends all of a launch's arguments to `use_them`.
pub fn with_args<T>(
    kernel: &hcq::Kernel,
    given: &Bound<'_, PyTuple>,
    use_them: impl FnOnce(&[Arg<'_>]) -> Result<T>,
) -> Result<T> {
    // With too many or too few, hcq's own message says more than one about any of them.
    if kernel.parameters().is_some_and(|parameters| parameters.len() != given.len()) {
        return use_them(&vec![Arg::Bytes(&[]); given.len()]);
    }
    let mut values = SmallVec::<[_; USUAL_ARGS]>::new();
    for (index, value) in given.iter_borrowed().enumerate() {
        values.push(Value::parse(kernel, index, value)?);
    }
    use_them(&values.iter().map(Value::as_arg).collect::<SmallVec<[_; USUAL_ARGS]>>())
}

type Parsed = std::result::Result<Value<'static>, String>;

fn null(parameter: Option<&Parameter>) -> Parsed {
    match parameter.and_then(|it| it.number) {
        Some(_) => Err("None is a null pointer, and this is a number".into()),
        None => Ok(Value::Scalar([0; 8], 8)),
    }
}

/// A Python number has no size, so it takes the parameter's type.
fn number(given: &Bound<'_, PyAny>, parameter: Option<&Parameter>) -> Parsed {
    let (number, size) = match parameter {
        Some(&Parameter { is_pointer: true, size, .. }) => (Number::Unsigned, size),
        Some(&Parameter { number: Some(number), size, .. }) => (number, size),
        _ => {
            return Err(format!(
                "the code object does not tell its type, so say which {given} has, as in \
                 np.int32({given}) or np.float32({given})"
            ));
        }
    };
    let word = match number {
        Number::Float => float_bits(given, size),
        _ => {
            let (values, is_signed) = (1i128 << (8 * size), number == Number::Signed);
            let lowest = if is_signed { -values / 2 } else { 0 };
            let value = given.extract::<i128>().ok();
            value.filter(|it| (lowest..lowest + values).contains(it)).map(|it| it as u64)
        }
    };
    let word = word.ok_or_else(|| format!("{given} does not fit its type"))?;
    Ok(Value::Scalar(word.to_le_bytes(), size))
}

/// A float is rounded, but not to zero or infinity. A whole number must be exact.
fn float_bits(given: &Bound<'_, PyAny>, size: usize) -> Option<u64> {
    let value: f64 = given.extract().ok()?;
    let (bits, rounded) = match size {
        2 => (f16::from_f64(value).to_bits().into(), f16::from_f64(value).to_f64()),
        4 => ((value as f32).to_bits().into(), (value as f32).into()),
        _ => (value.to_bits(), value),
    };
    let fits = match given.is_instance_of::<PyInt>() {
        true => given.eq(rounded).ok()?,
        false => (rounded == 0.0) == (value == 0.0) && rounded.is_finite() == value.is_finite(),
    };
    fits.then_some(bits)
}

/// A NumPy scalar, a ctypes value or bytes, whose size hcq checks.
fn sized(given: &Bound<'_, PyAny>, parameter: Option<&Parameter>) -> Parsed {
    let py = given.py();
    if let Ok(Some(dtype)) = given.getattr_opt(intern!(py, "dtype")) {
        let dimensions = given.getattr(intern!(py, "ndim")).and_then(|it| it.extract::<usize>());
        if dimensions.is_ok_and(|count| count > 0) {
            return Err("this is an array, and not an hcq.Buffer; upload it, take it by \
                        `from_dlpack`, or pass `.tobytes()` for a vector or a structure"
                .into());
        }
        let kind = dtype.getattr(intern!(py, "kind")).and_then(|it| it.extract::<char>()).ok();
        let is_wrong = |it: &Parameter| match it.number {
            Some(Number::Float) => matches!(kind, Some('i' | 'u' | 'b')),
            Some(_) => kind == Some('f'),
            None => it.is_pointer && kind == Some('f'),
        };
        if parameter.is_some_and(is_wrong) {
            return Err(format!("the kernel would misread a {dtype}"));
        }
    }
    match HostBytes::of(given) {
        Ok(value) => Ok(Value::Bytes(value.bytes().into())),
        Err(_) => Err(format!("{} is not a buffer, a number or bytes", given.get_type())),
    }
}
