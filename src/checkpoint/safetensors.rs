//! The safetensors format: a length of 8 bytes, a JSON header of that length, and the data.
//!
//! The `safetensors` crate wants the whole file in memory, and keeps the last of two tensors of one
//! name without a word. The tests use it as the reference.

use serde::Deserialize;

use super::error::{Result, damaged, escape, quote, unknown_type};
use super::json::{self, ByTensor, Text};
use super::source::Source;
use super::tensor::{Contents, Layout, Rank, size_in_bytes};
use super::{Dtype, TensorInfo, limits};

pub(super) const LENGTH_BYTES: usize = 8;

#[derive(Deserialize)]
#[serde(expecting = "a dtype, a shape and data_offsets")]
struct Entry<'a> {
    #[serde(borrow)]
    dtype: Text<'a>,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

type Named<'a> = (std::borrow::Cow<'a, str>, Entry<'a>);

pub(super) fn read(source: &Source) -> Result<Contents> {
    let mut length = [0; LENGTH_BYTES];
    source.read(0, &mut length)?;
    let header_bytes = u64::from_le_bytes(length);
    limits::HEADER.check(header_bytes)?;
    let data_start = LENGTH_BYTES as u64 + header_bytes;
    source.require("the header", data_start)?;

    let header = source.read_up_to(LENGTH_BYTES as u64, header_bytes)?;
    let mut entries = parse(&header)?;
    entries.sort_by_key(|(_, entry)| entry.data_offsets);
    let mut contents = Contents::default();
    for (name, entry) in &mut entries {
        limits::DATA.check(entry.data_offsets.1)?;
        match Dtype::from_name(&entry.dtype.0) {
            Some(dtype) => contents.add(describe(name, dtype, entry, data_start)?)?,
            None => contents.skip(name, &unknown_type("dtype", &entry.dtype.0))?,
        }
    }
    check_placement(&entries, data_start, source)?;
    Ok(contents)
}

fn parse(header: &[u8]) -> Result<Vec<Named<'_>>> {
    let text =
        str::from_utf8(header).map_err(|error| damaged!("its header is not text: {error}"))?;
    json::require_room(text, 64)?;
    // The format pads with spaces, and some writers with zeros.
    let ByTensor(entries) =
        serde_json::from_str(text.trim_end_matches(['\0', ' '])).map_err(|error| {
            damaged!("its JSON header is not valid: {}", escape(&error.to_string()))
        })?;
    limits::TENSORS.check(entries.len())?;
    Ok(entries)
}

fn describe(
    name: &str,
    dtype: Dtype,
    entry: &mut Entry<'_>,
    data_start: u64,
) -> Result<TensorInfo> {
    let (shape, (start, end)) = (std::mem::take(&mut entry.shape), entry.data_offsets);
    let bytes = size_in_bytes(name, dtype, &shape)?;
    if end.checked_sub(start) != Some(bytes as u64) {
        return Err(damaged!(
            "{} of {dtype} and shape {shape:?} has a size of {bytes} bytes, but its offsets are \
             {start} to {end}",
            quote(name)
        ));
    }
    let layout = Layout::Plain(data_start + start);
    Ok(TensorInfo { name: name.into(), dtype, shape, bytes, file: 0, layout, rank: Rank::Tensor })
}

/// The format has the tensors fill the data exactly. That is also all that shows a download which
/// was resumed at the wrong place.
fn check_placement(sorted: &[Named<'_>], data_start: u64, source: &Source) -> Result<()> {
    let places = || sorted.iter().map(|(name, entry)| (name, entry.data_offsets));
    let filled = || places().filter(|(_, (start, end))| start < end);
    for ((first, (_, end)), (second, (start, _))) in filled().zip(filled().skip(1)) {
        if start < end {
            return Err(damaged!("the offsets of {} and {} overlap", quote(first), quote(second)));
        }
    }
    let last_end = places().map(|(_, (_, end))| end).max().unwrap_or(0);
    source.require("the last tensor", data_start + last_end)?;
    let mut filled_to = 0;
    for (name, (start, end)) in filled() {
        if let gap @ 1.. = start - filled_to {
            return Err(damaged!("its offsets leave a gap of {gap} bytes before {}", quote(name)));
        }
        filled_to = end;
    }
    match source.bytes - data_start - filled_to {
        0 => Ok(()),
        extra => Err(damaged!("{extra} trailing bytes belong to no tensor; download it again")),
    }
}
