//! Describes the tensor that `torch._utils._rebuild_tensor*` would make of its arguments.

use super::Locate;
use super::storage::{StorageId, count, element_bytes, named_dtype};
use crate::checkpoint::error::{Cause, Result, damaged, quote};
use crate::checkpoint::pickle::{Pickle, Value};
use crate::checkpoint::tensor::{Layout, Rank, size_in_bytes};
use crate::checkpoint::view::{Conversion, View};
use crate::checkpoint::{Dtype, TensorInfo, limits};

/// A tensor, or why it is skipped.
pub(super) type Rebuilt = Result<TensorInfo, String>;

/// The arguments are the storage, the offset, the shape and the strides; then, since version 2,
/// `requires_grad` and the hooks; in version 3 the dtype; and last, perhaps, a dictionary of flags.
pub(super) fn rebuild(
    pickle: &Pickle<'_>,
    (name, rank): (&str, Rank),
    arguments: &[Value],
    has_dtype: bool,
    locate: Locate<'_>,
) -> Result<Rebuilt> {
    let malformed = |part: &str| damaged!("{} has no valid {part}", quote(name));
    let &[Value::Persistent(id), offset, shape, strides, ref rest @ ..] = arguments else {
        return Err(malformed("storage"));
    };
    let id = StorageId::parse(pickle, pickle.persistent_ids[id]);
    let mut extras = rest.iter().copied().skip(2);
    let typed = id.ok_or_else(|| malformed("storage"))?.and_then(|id| {
        if !has_dtype {
            return Ok((id.dtype, id));
        }
        let global = extras.next().and_then(|dtype| pickle.global(dtype));
        Ok((named_dtype(global.ok_or_else(|| malformed("dtype"))?.1)?, id))
    });
    let (dtype, id) = match typed {
        Err(Cause::Unsupported(reason)) => return Ok(Err(reason)),
        other => other?,
    };
    let offset = count(offset).ok_or_else(|| malformed("offset"))?;
    let mut shape = counts(pickle, shape)?.ok_or_else(|| malformed("shape"))?;
    let strides = counts(pickle, strides)?.filter(|strides| strides.len() == shape.len());
    let strides = strides.ok_or_else(|| malformed("strides"))?;

    let storage = locate(&id)?;
    let element = element_bytes(dtype);
    let bytes = size_in_bytes(name, if dtype == Dtype::F4 { Dtype::U8 } else { dtype }, &shape)?;
    let (part_start, part_bytes) = {
        let unit = element_bytes(id.dtype) as u64;
        (id.part.0 * unit, id.part.1 * unit)
    };
    let layout = if bytes == 0 {
        Layout::Plain(0)
    } else {
        let end = reach(offset, &shape, &strides).and_then(|end| end.checked_mul(element as u64));
        if end.is_none_or(|end| end > part_bytes) {
            return Err(damaged!(
                "{} of shape {shape:?} and strides {strides:?} at offset {offset} reaches beyond \
                 its storage of {part_bytes} bytes",
                quote(name)
            ));
        }
        let flags = extras.next().map_or(&[][..], |flags| pickle.pairs(flags));
        let is_set = |flag: &[u8]| {
            let sets = |&[key, value]: &[Value; 2]| {
                matches!(value, Value::Bool(true)) && pickle.text(key) == Some(flag)
            };
            flags.iter().take(MOST_FLAGS).any(sets)
        };
        let conversion =
            Conversion::new(dtype, storage.big_endian, is_set(b"conj"), is_set(b"neg"));
        let start = part_start + offset * element as u64;
        View::layout(storage, start, element, &shape, &strides, conversion)
    };
    if dtype == Dtype::F4 {
        // safetensors counts each of a byte's two numbers.
        let pairs = shape.pop().unwrap_or(1);
        shape.push(2 * pairs);
    }
    Ok(Ok(TensorInfo { name: name.into(), dtype, shape, bytes, file: 0, layout, rank }))
}

/// PyTorch has two, and a device's backend may add its own.
const MOST_FLAGS: usize = 64;

/// A shape or strides, if that is what `value` is.
pub(super) fn counts(pickle: &Pickle<'_>, value: Value) -> Result<Option<Vec<usize>>> {
    // A `torch.Size` is a call with a tuple.
    let wrapped = || pickle.tuple(*pickle.tuple(pickle.object(value)?.arguments)?.first()?);
    let Some(numbers) = pickle.sequence(value).or_else(wrapped) else { return Ok(None) };
    limits::DIMENSIONS.check(numbers.len())?;
    Ok(numbers.iter().map(|&number| Some(count(number)? as usize)).collect())
}

/// One past the last element of the storage that a tensor with elements has.
fn reach(offset: u64, shape: &[usize], strides: &[usize]) -> Option<u64> {
    shape.iter().zip(strides).try_fold(offset + 1, |end, (&length, &stride)| {
        end.checked_add((length as u64 - 1).checked_mul(stride as u64)?)
    })
}
