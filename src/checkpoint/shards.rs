//! The JSON index that says which shard holds each tensor.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::error::{Cause, Result, damaged, escape, quote};
use super::json::{self, ByTensor, Text};
use super::source::Source;
use super::tensor::Contents;
use super::{format, limits, memory};

#[derive(Deserialize)]
struct Document<'a> {
    #[serde(borrow)]
    weight_map: Option<ByTensor<'a, Text<'a>>>,
}

pub(super) struct Index {
    /// Relative to the index's folder, and sorted.
    pub shards: Vec<PathBuf>,
    /// Each tensor's position in `shards`.
    homes: HashMap<String, usize>,
    /// How many tensors each shard is to give.
    counts: Vec<usize>,
}

impl Index {
    pub fn read(source: &Source) -> Result<Self> {
        limits::INDEX.check(source.bytes)?;
        let bytes = source.read_up_to(0, source.bytes)?;
        memory::require(4 * bytes.len())?;
        let (text, is_malformed) = format::decode(&bytes);
        json::require_room(&text, 320)?;
        let document: Document<'_> = serde_json::from_str(&text).map_err(|error| {
            let reason = escape(&error.to_string());
            // Adding the tensor's name to an error loses its category.
            if serde_json::from_str::<IgnoredAny>(&text).is_err_and(|error| error.is_eof()) {
                return Cause::Truncated(format!("its JSON ends early: {reason}"));
            }
            damaged!("it is not valid as the JSON of an index: {reason}")
        })?;
        let Some(ByTensor(members)) = document.weight_map else {
            let words = text.split_whitespace().flat_map(|word| word.chars().chain([' ']));
            let opening: String = words.take(80).collect();
            let found = format!("JSON without a weight_map, {}", quote(opening.trim_end()));
            return Err(Cause::found(found, "name the weights, their index or their folder"));
        };
        limits::TENSORS.check(members.len())?;
        let mut names = members.iter().flat_map(|(name, Text(shard))| [name, shard]);
        if is_malformed
            && let Some(name) = names.find(|it| it.contains(char::REPLACEMENT_CHARACTER))
        {
            return Err(damaged!(
                "{} in the index is not UTF-8; save the index as UTF-8",
                quote(name)
            ));
        }
        if members.is_empty() {
            return Err(damaged!("the index's weight_map is empty"));
        }

        let mut spellings: HashMap<&str, PathBuf> = HashMap::new();
        for (_, Text(shard)) in &members {
            if !spellings.contains_key(&**shard) {
                spellings.insert(shard, within_folder(shard)?);
            }
        }
        limits::SHARDS.check(spellings.len())?;
        let mut shards: Vec<PathBuf> = spellings.values().cloned().collect();
        shards.sort();
        shards.dedup();
        let position = |path| shards.partition_point(|shard| *shard < path);
        let positions: HashMap<&str, usize> =
            spellings.into_iter().map(|(spelling, path)| (spelling, position(path))).collect();

        let mut homes = HashMap::with_capacity(members.len());
        let mut counts = vec![0; shards.len()];
        for (name, Text(shard)) in &members {
            let home = positions[&**shard];
            match homes.insert(name.to_string(), home) {
                None => counts[home] += 1,
                Some(earlier) if earlier == home => {}
                Some(_) => return Err(Cause::DuplicateName(name.to_string())),
            }
        }
        Ok(Self { shards, homes, counts })
    }

    /// The shards' paths, if they are all there.
    pub fn locate(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let (mut paths, mut missing) = (Vec::new(), Vec::new());
        let mut listings = HashMap::new();
        for shard in &self.shards {
            match find_in_any_case(folder.join(shard), &mut listings) {
                Some(path) => paths.push(path),
                None => missing.push(shard.to_string_lossy().into_owned()),
            }
        }
        if missing.is_empty() { Ok(paths) } else { Err(Cause::MissingShards(missing)) }
    }

    /// Keeps what the index assigns to this shard. Any other copy of a tensor is stale (F18).
    pub fn select(&self, shard: usize, contents: &mut Contents) -> Result<()> {
        for tensor in std::mem::take(&mut contents.tensors) {
            match self.homes.get(tensor.name()) {
                Some(&home) if home == shard => contents.add(tensor)?,
                Some(_) => {}
                None => contents
                    .skip(tensor.name(), "the index does not list it; name its shard to load it")?,
            }
        }
        let Contents { tensors, skipped } = contents;
        let belongs_here = |name: &&str| self.homes.get(*name) == Some(&shard);
        let names = tensors.iter().map(|it| it.name()).chain(skipped.iter().map(|it| &*it.name));
        memory::require(64 * self.counts[shard])?;
        let present: HashSet<&str> = names.filter(belongs_here).collect();
        if present.len() == self.counts[shard] {
            return Ok(());
        }
        let listed = self.homes.keys().map(String::as_str).filter(belongs_here);
        let absent = listed.filter(|name| !present.contains(name));
        Err(damaged!(
            "the index places {} in this shard, but it is missing from it; they may be of \
             different revisions",
            quote(absent.min().unwrap_or_default())
        ))
    }
}

/// Only the path's text is judged: links may lead anywhere, as those of Hugging Face's cache do.
fn within_folder(shard: &str) -> Result<PathBuf> {
    let leaves = || damaged!("the shard path {} leaves the index's folder", quote(shard));
    let mut path = PathBuf::new();
    // An index that was written on Windows may have backslashes.
    for component in Path::new(&shard.replace('\\', "/")).components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            _ => return Err(leaves()),
        }
    }
    if path.as_os_str().is_empty() || shard.contains('\0') {
        return Err(damaged!("the shard path {} names no file", quote(shard)));
    }
    Ok(path)
}

/// A folder that comes from Windows or macOS may spell a name otherwise than its index does.
fn find_in_any_case(
    path: PathBuf,
    listings: &mut HashMap<PathBuf, HashMap<String, Option<PathBuf>>>,
) -> Option<PathBuf> {
    // Any other error is reported when the file is opened.
    if !fs::symlink_metadata(&path).is_err_and(|e| e.kind() == std::io::ErrorKind::NotFound) {
        return Some(path);
    }
    let folder = path.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
    let listing = listings.entry(folder.into()).or_insert_with(|| {
        let mut by_lowered_name = HashMap::new();
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            by_lowered_name
                .entry(entry.file_name().to_string_lossy().to_lowercase())
                .and_modify(|ambiguous| *ambiguous = None)
                .or_insert(Some(entry.path()));
        }
        by_lowered_name
    });
    listing.get(&path.file_name()?.to_string_lossy().to_lowercase())?.clone()
}
