//! Shards that belong together by their names, with no index.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::name_of;
use crate::checkpoint::error::{Cause, Result};
use crate::checkpoint::limits;

/// A name such as `model-00002-of-00003.safetensors`.
pub(super) struct Numbered<'a> {
    pub prefix: &'a str,
    digits: &'a str,
    number: u64,
    pub total: u64,
    pub suffix: &'a str,
}

impl<'a> Numbered<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let middle = name.to_ascii_lowercase().rfind("-of-")?;
        let (before, after) = (&name[..middle], &name[middle + "-of-".len()..]);
        let is_digit = |c: char| c.is_ascii_digit();
        let (prefix, suffix) =
            (before.trim_end_matches(is_digit), after.trim_start_matches(is_digit));
        let digits = &before[prefix.len()..];
        Some(Self {
            prefix: prefix.strip_suffix(['-', '_', '.', ' ']).unwrap_or(prefix),
            digits,
            number: digits.parse().ok()?,
            total: after[..after.len() - suffix.len()].parse().ok()?,
            suffix,
        })
    }
}

pub(in crate::checkpoint) fn require_every_number(files: &[PathBuf]) -> Result<()> {
    let names: Vec<String> = files.iter().map(|path| name_of(path)).collect();
    let Some(first) = Numbered::parse(&names[0]) else { return Ok(()) };
    limits::SHARDS.check(first.total)?;
    let present: BTreeSet<u64> =
        names.iter().filter_map(|name| Some(Numbered::parse(name)?.number)).collect();
    let lowest = u64::from(!present.contains(&0));
    let (before, rest) = names[0].split_at(first.prefix.len());
    let name_for = |number| {
        let digits = format!("{number:0width$}", width = first.digits.len());
        format!("{before}{}", rest.replacen(first.digits, &digits, 1))
    };
    let absent = (lowest..lowest + first.total).filter(|number| !present.contains(number));
    let missing: Vec<String> = absent.map(name_for).collect();
    if missing.is_empty() { Ok(()) } else { Err(Cause::MissingShards(missing)) }
}
