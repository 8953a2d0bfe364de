//! What in a folder might be a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::name_of;
use super::numbered::Numbered;
use crate::checkpoint::error::{Cause, Result};
use crate::checkpoint::format::{self, Format};
use crate::checkpoint::shards::Index;
use crate::checkpoint::source::Source;

/// A file with one of these counts even if its content is wrong, so that the error is about it.
const WEIGHT_EXTENSIONS: &[&str] = &["safetensors", "sft", "bin", "pt", "pth", "ckpt"];
/// What browsers and download tools call a file that is not whole yet.
const UNFINISHED: &[&str] = &["part", "partial", "incomplete", "crdownload", "tmp"];

/// An index, a file of weights, or numbered shards.
#[derive(Default)]
pub(super) struct Candidate {
    /// In lower case, and without an index's suffix or the shards' numbers.
    pub key: String,
    pub files: Vec<PathBuf>,
    pub is_index: bool,
    /// The shards that an index names, in lower case.
    shards: BTreeSet<String>,
    /// Whether it is an index of which no shard is there.
    pub is_stale: bool,
}

impl Candidate {
    pub fn names(&self, file: &Path) -> bool {
        self.shards.contains(&name_of(file).to_lowercase())
    }

    pub fn is_single_file(&self) -> bool {
        !self.is_index && Numbered::parse(&name_of(&self.files[0])).is_none()
    }

    fn read_index(&mut self, folder: &Path) -> Result<()> {
        let index = match Source::open(&self.files[0]).and_then(|source| Index::read(&source)) {
            Ok(index) => index,
            Err(cause @ Cause::OutOfMemory { .. }) => return Err(cause),
            // If it is chosen, its fault is reported then.
            Err(_) => return Ok(()),
        };
        let lacks_all =
            |cause| matches!(cause, Cause::MissingShards(it) if it.len() == index.shards.len());
        self.is_stale = index.locate(folder).is_err_and(lacks_all);
        self.shards = index.shards.iter().map(|it| it.to_string_lossy().to_lowercase()).collect();
        Ok(())
    }
}

pub(super) fn gather(folder: &Path, files: &[PathBuf]) -> Result<Vec<Candidate>> {
    let mut candidates = Vec::new();
    let mut sets: BTreeMap<(String, u64), Vec<PathBuf>> = BTreeMap::new();
    for path in files {
        let name = name_of(path).to_lowercase();
        let Some(role) = role_of(path, &name) else { continue };
        match Numbered::parse(&name) {
            Some(shard) if role == Role::Weights => {
                let key = format!("{}{}", shard.prefix, shard.suffix);
                sets.entry((key, shard.total)).or_default().push(path.clone());
            }
            _ => candidates.push(Candidate {
                key: name.trim_end_matches(".index.json").into(),
                files: vec![path.clone()],
                is_index: role == Role::Index,
                ..Candidate::default()
            }),
        }
    }
    candidates.iter_mut().filter(|one| one.is_index).try_for_each(|one| one.read_index(folder))?;
    let set = |((key, _), files)| Candidate { key, files, ..Candidate::default() };
    candidates.extend(sets.into_iter().map(set));
    Ok(candidates)
}

#[derive(PartialEq)]
enum Role {
    Index,
    Weights,
}

fn role_of(path: &Path, name: &str) -> Option<Role> {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    if UNFINISHED.contains(&extension) || name.contains(".h5.") || name.contains(".msgpack.") {
        return None;
    }
    if WEIGHT_EXTENSIONS.contains(&extension) {
        return Some(Role::Weights);
    }
    if extension == "json" && name.contains(".index.") {
        return Some(Role::Index);
    }
    let start = Source::open(path).and_then(|source| format::start_of(&source)).ok()?;
    let mentions = |word| format::decode(&start).0.contains(word);
    match format::identify(&start).ok()? {
        Format::Safetensors | Format::Legacy => Some(Role::Weights),
        Format::Zip => mentions("data.pkl").then_some(Role::Weights),
        Format::Json => mentions("\"weight_map\"").then_some(Role::Index),
    }
}
