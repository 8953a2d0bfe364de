//! How a pickle names a storage and an element type.

use crate::checkpoint::Dtype;
use crate::checkpoint::error::{Cause, Result, damaged, quote, unknown_type};
use crate::checkpoint::limits;
use crate::checkpoint::pickle::{Pickle, Value};

/// PyTorch's keys are numbers. A long one would be hashed again for every tensor that shares it.
const LONGEST_KEY: usize = 255;

/// The persistent id `("storage", class, key, device, length)`.
pub(super) struct StorageId<'a> {
    pub key: &'a [u8],
    pub dtype: Dtype,
    /// In elements.
    pub length: u64,
    /// The first element and the length of the part that is meant: all, since PyTorch 0.4.
    pub part: (u64, u64),
}

impl<'a> StorageId<'a> {
    /// `None` for the id of anything else. An unknown class is [`Cause::Unsupported`].
    pub fn parse(pickle: &Pickle<'a>, id: Value) -> Option<Result<Self>> {
        Self::fields(pickle, id).map(|fields| Self::from_fields(pickle, fields))
    }

    /// What follows the tag, if it is that of a storage.
    pub fn fields<'p>(pickle: &'p Pickle<'a>, id: Value) -> Option<&'p [Value]> {
        let (&tag, fields) = pickle.tuple(id)?.split_first()?;
        (pickle.text(tag)? == b"storage").then_some(fields)
    }

    fn from_fields(pickle: &Pickle<'a>, fields: &[Value]) -> Result<Self> {
        let malformed = || damaged!("its pickle describes a storage wrongly");
        let &[class, key, _device, length, ref rest @ ..] = fields else { return Err(malformed()) };
        let (_, class) = pickle.global(class).ok_or_else(malformed)?;
        let dtype = storage_dtype(class).ok_or_else(|| unknown("storage class", class))?;
        let (key, length) = pickle.text(key).zip(count(length)).ok_or_else(malformed)?;
        limits::DATA.check(length)?;
        if key.len() > LONGEST_KEY {
            return Err(malformed());
        }
        let part = match rest.first().and_then(|&view| pickle.tuple(view)) {
            None => Some((0, length)),
            Some(&[_key, first, length]) => count(first).zip(count(length)),
            Some(_) => None,
        };
        let part = part.filter(|part| part.0 + part.1 <= length).ok_or_else(malformed)?;
        Ok(Self { key, dtype, length, part })
    }

    pub fn bytes(&self) -> u64 {
        self.length * element_bytes(self.dtype) as u64
    }

    pub fn quoted_key(&self) -> String {
        quote(&String::from_utf8_lossy(self.key))
    }
}

/// A number that is not negative, so below 2⁶³.
pub(super) fn count(value: Value) -> Option<u64> {
    let Value::Int(number) = value else { return None };
    number.try_into().ok()
}

/// PyTorch counts a pair of `F4` as one element.
pub(super) fn element_bytes(dtype: Dtype) -> usize {
    dtype.bits().div_ceil(8)
}

fn unknown(what: &str, name: &[u8]) -> Cause {
    Cause::Unsupported(unknown_type(what, &String::from_utf8_lossy(&name[..name.len().min(100)])))
}

fn storage_dtype(class: &[u8]) -> Option<Dtype> {
    Some(match class.strip_suffix(b"Storage")? {
        b"BFloat16" => Dtype::Bf16,
        b"Half" => Dtype::F16,
        b"Float" => Dtype::F32,
        b"Double" => Dtype::F64,
        b"Char" | b"QInt8" => Dtype::I8,
        b"Short" => Dtype::I16,
        b"Int" | b"QInt32" => Dtype::I32,
        b"Long" => Dtype::I64,
        b"Bool" => Dtype::Bool,
        b"ComplexFloat" => Dtype::C64,
        b"ComplexDouble" => Dtype::C128,
        b"Byte" | b"Untyped" | b"_Untyped" | b"QUInt8" | b"QUInt4x2" | b"QUInt2x4" => Dtype::U8,
        _ => return None,
    })
}

/// The type `torch.NAME`.
pub(super) fn named_dtype(name: &[u8]) -> Result<Dtype> {
    Ok(match name {
        b"float8_e4m3fn" => Dtype::F8E4M3,
        b"float8_e4m3fnuz" => Dtype::F8E4M3Fnuz,
        b"float8_e5m2" => Dtype::F8E5M2,
        b"float8_e5m2fnuz" => Dtype::F8E5M2Fnuz,
        b"float8_e5m3fnu" => Dtype::F8E5M3Fnu,
        b"float8_e8m0fnu" => Dtype::F8E8M0,
        b"float4_e2m1fn_x2" => Dtype::F4,
        b"bfloat16" => Dtype::Bf16,
        b"float16" => Dtype::F16,
        b"float32" => Dtype::F32,
        b"float64" => Dtype::F64,
        b"bcomplex32" => Dtype::Bc32,
        b"complex32" => Dtype::C32,
        b"complex64" => Dtype::C64,
        b"complex128" => Dtype::C128,
        b"bool" => Dtype::Bool,
        b"int8" => Dtype::I8,
        b"int16" => Dtype::I16,
        b"int32" => Dtype::I32,
        b"int64" => Dtype::I64,
        // The `bits` types are containers with no arithmetic.
        b"uint8" | b"bits8" | b"bits1x8" | b"bits2x4" | b"bits4x2" => Dtype::U8,
        b"uint16" | b"bits16" => Dtype::U16,
        b"uint32" => Dtype::U32,
        b"uint64" => Dtype::U64,
        _ => return Err(unknown("dtype", name)),
    })
}
