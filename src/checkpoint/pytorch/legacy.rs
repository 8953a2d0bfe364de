//! The form that `torch.save` wrote before PyTorch 1.6: five pickles in a row, and then each
//! storage as a count of 8 bytes and that many little-endian elements.

use std::collections::HashMap;

use super::storage::StorageId;
use crate::checkpoint::error::{Cause, Result, damaged};
use crate::checkpoint::pickle::{Pickle, Value};
use crate::checkpoint::source::Source;
use crate::checkpoint::tensor::Contents;
use crate::checkpoint::view::Storage;
use crate::checkpoint::{limits, memory};

const VERSION: i64 = 1001;
const COUNT_BYTES: u64 = 8;
/// Nothing says how long the pickles are, so ever more of the file is read until they end.
const FIRST_GUESS_BYTES: u64 = 2 << 20;

pub(in crate::checkpoint) fn read(source: &Source) -> Result<Contents> {
    let mut guess = FIRST_GUESS_BYTES;
    loop {
        let start = source.read_up_to(0, guess)?;
        match pickles(&start) {
            Ok((object, keys, end)) => return describe(source, &object, &keys, end),
            Err(Cause::Truncated(_)) if guess < source.bytes => limits::PICKLE.check(guess + 1)?,
            Err(cause) => return Err(cause),
        }
        guess = (4 * guess).min(limits::PICKLE.most);
    }
}

/// The saved object, the storages' keys in the order of their data, and where that starts.
fn pickles(bytes: &[u8]) -> Result<(Pickle<'_>, Pickle<'_>, u64)> {
    let mut end = 0;
    let mut next = || Pickle::read(&bytes[end..]).inspect(|pickle| end += pickle.bytes.len());
    let (_magic, version, _system) = (next()?.root, next()?.root, next()?.root);
    if !matches!(version, Value::Int(VERSION)) {
        return Err(damaged!("its format's version is not {VERSION}"));
    }
    Ok((next()?, next()?, end as u64))
}

fn describe(source: &Source, object: &Pickle, keys: &Pickle, mut end: u64) -> Result<Contents> {
    // Even a storage that is passed over moves those after it.
    memory::require(256 * object.persistent_ids.len())?;
    let mut ids = HashMap::new();
    for id in object.persistent_ids.iter().filter_map(|&id| StorageId::parse(object, id)) {
        let id = id.map_err(|cause| match cause {
            Cause::Unsupported(reason) => Cause::Unsupported(format!(
                "in this older format one tensor's size decides where the others are, but {reason}"
            )),
            other => other,
        })?;
        ids.entry(id.key).or_insert(id);
    }
    let unlisted = || damaged!("its list of storages does not match its tensors");
    let (mut places, mut last) = (HashMap::new(), None);
    for &key in keys.sequence(keys.root).ok_or_else(unlisted)? {
        let id = keys.text(key).and_then(|key| ids.remove(key)).ok_or_else(unlisted)?;
        let start = end.saturating_add(COUNT_BYTES);
        end = start.saturating_add(id.bytes());
        places.insert(id.key, (start, id.bytes()));
        last = Some((start, id.length));
    }
    source.require("the last storage", end)?;
    // The last count is in its place only if every size before it is right.
    if let Some((start, length)) = last
        && source.read_up_to(start - COUNT_BYTES, COUNT_BYTES)? != length.to_le_bytes()
    {
        return Err(damaged!("its storages do not have the sizes that its pickle gives"));
    }
    super::contents(object, &mut |id| match places.get(id.key) {
        Some(&(start, bytes)) if id.bytes() <= bytes => Ok(Storage::in_file(start)),
        _ => Err(unlisted()),
    })
    .and_then(super::require_some)
}
