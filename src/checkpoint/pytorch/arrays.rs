//! NumPy arrays, whose data is part of the pickle.

use std::collections::HashMap;
use std::sync::Arc;

use super::rebuild::{Rebuilt, counts};
use crate::checkpoint::error::{Result, quote};
use crate::checkpoint::pickle::{Binary, Object, Pickle, Value};
use crate::checkpoint::tensor::{Layout, Rank, size_in_bytes};
use crate::checkpoint::view::{Conversion, Medium, Storage, View};
use crate::checkpoint::{Dtype, TensorInfo, memory};

const UNREADABLE: &str = "it is a NumPy array in a form that is not read; save it as a tensor";

/// Whether the call makes an array. NumPy 2 has the same functions in `numpy._core`.
pub(super) fn is_array(pickle: &Pickle<'_>, object: &Object) -> bool {
    pickle.global(object.maker).is_some_and(|(module, name)| {
        module.starts_with(b"numpy.")
            && matches!(name, b"_reconstruct" | b"_frombuffer" | b"_mareconstruct")
    })
}

/// The data of the arrays so far, by its address in the pickle. Many names may share it.
#[derive(Default)]
pub(super) struct Arrays(HashMap<usize, Option<Arc<Vec<u8>>>>);

struct Array<'a> {
    dtype: Value,
    shape: Vec<usize>,
    /// In elements.
    strides: Vec<usize>,
    data: Binary<'a>,
}

impl Arrays {
    pub fn rebuild(&mut self, pickle: &Pickle<'_>, name: &str, object: &Object) -> Result<Rebuilt> {
        let Some(Array { dtype, shape, strides, data }) = parse(pickle, object) else {
            return Ok(Err(UNREADABLE.into()));
        };
        let (dtype, big_endian) = match element_type(pickle, dtype) {
            Ok(known) => known,
            Err(reason) => return Ok(Err(reason)),
        };
        let (Ok(bytes), Some(data)) = (size_in_bytes(name, dtype, &shape), self.decode(data)?)
        else {
            return Ok(Err(UNREADABLE.into()));
        };
        let layout = match bytes {
            _ if bytes != data.len() => return Ok(Err(UNREADABLE.into())),
            0 => Layout::Plain(0),
            _ => {
                let storage = Storage { medium: Medium::Memory(data), start: 0, big_endian };
                let conversion = Conversion::new(dtype, big_endian, false, false);
                View::layout(storage, 0, dtype.bits() / 8, &shape, &strides, conversion)
            }
        };
        Ok(Ok(TensorInfo {
            name: name.into(),
            dtype,
            shape,
            bytes,
            file: 0,
            layout,
            rank: Rank::Array,
        }))
    }

    fn decode(&mut self, data: Binary<'_>) -> Result<Option<Arc<Vec<u8>>>> {
        let address = data.stored.as_ptr() as usize;
        if !self.0.contains_key(&address) {
            memory::require_for_map(&self.0, 1)?;
            self.0.reserve(1);
            memory::require(data.stored.len() + 64)?;
        }
        Ok(self.0.entry(address).or_insert_with(|| data.decode().map(Arc::new)).clone())
    }
}

fn parse<'a>(pickle: &Pickle<'a>, object: &Object) -> Option<Array<'a>> {
    // Protocol 5 has it all in the call's arguments, and the others in the state.
    let (dtype, shape, is_fortran, axes, data) =
        match *pickle.tuple(object.state).or(pickle.tuple(object.arguments))? {
            [Value::Int(1), shape, dtype, Value::Bool(is_fortran), data] => {
                (dtype, shape, is_fortran, None, data)
            }
            [data, dtype, shape, order] => (dtype, shape, pickle.text(order)? == b"F", None, data),
            [data, dtype, shape, Value::Text(_), axes] => (dtype, shape, false, Some(axes), data),
            _ => return None,
        };
    let mut shape = counts(pickle, shape).ok()??;
    let after = |axis: usize| if is_fortran { &shape[..axis] } else { &shape[axis + 1..] };
    let stride = |axis| after(axis).iter().fold(1usize, |stride, &n| stride.saturating_mul(n));
    let mut strides: Vec<usize> = (0..shape.len()).map(stride).collect();
    // A permuted array has the shape that it is stored in, and the order of its own axes.
    if let Some(axes) = axes {
        let axes = counts(pickle, axes).ok()??;
        if axes.len() != shape.len() || !(0..axes.len()).all(|axis| axes.contains(&axis)) {
            return None;
        }
        (shape, strides) = axes.iter().map(|&axis| (shape[axis], strides[axis])).unzip();
    }
    Some(Array {
        dtype,
        shape,
        strides,
        data: pickle.binary(data).or_else(|| no_data(pickle, data))?,
    })
}

/// An array of objects has a list in place of bytes. Its dtype then gives the reason to skip it.
fn no_data<'a>(pickle: &Pickle<'a>, data: Value) -> Option<Binary<'a>> {
    pickle.sequence(data).map(|_| Binary::default())
}

/// A dtype, and whether it is big-endian. In Python it is `numpy.dtype("f4")` with a state whose
/// second field is the byte order.
fn element_type(pickle: &Pickle<'_>, dtype: Value) -> Result<(Dtype, bool), String> {
    let field = |tuple, position: usize| pickle.text(*pickle.tuple(tuple)?.get(position)?);
    let dtype = pickle.object(dtype).ok_or(UNREADABLE)?;
    let (code, order) = field(dtype.arguments, 0).zip(field(dtype.state, 1)).ok_or(UNREADABLE)?;
    let dtype = match code {
        b"b1" => Dtype::Bool,
        b"u1" => Dtype::U8,
        b"u2" => Dtype::U16,
        b"u4" => Dtype::U32,
        b"u8" => Dtype::U64,
        b"i1" => Dtype::I8,
        b"i2" => Dtype::I16,
        b"i4" => Dtype::I32,
        b"i8" => Dtype::I64,
        b"f2" => Dtype::F16,
        b"f4" => Dtype::F32,
        b"f8" => Dtype::F64,
        b"c8" => Dtype::C64,
        b"c16" => Dtype::C128,
        _ => {
            let code = quote(&String::from_utf8_lossy(&code[..code.len().min(100)]));
            return Err(format!(
                "it is a NumPy array of {code}, which no tensor has; save its numbers as tensors"
            ));
        }
    };
    Ok((dtype, order == b">"))
}
