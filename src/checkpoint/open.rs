//! Puts a checkpoint together from its files.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;
use std::sync::Arc;

use super::error::{Cause, quote};
use super::folder::{self, Choice};
use super::format::{self, Format};
use super::shards::Index;
use super::source::Source;
use super::tensor::{Contents, Rank};
use super::view::Caches;
use super::{Checkpoint, limits, memory, pytorch, safetensors};
use crate::{Error, Result};

/// The files so far, and what they hold.
#[derive(Default)]
struct Parts {
    sources: Vec<Source>,
    contents: Contents,
}

pub(super) fn open(path: &Path) -> Result<Checkpoint> {
    let (here, is_folder) = (|cause: Cause| cause.at(path), path.is_dir());
    let choice = match is_folder {
        true => folder::choose(path).map_err(here)?,
        false => Choice { files: vec![path.into()], passed_over: Vec::new() },
    };
    let (mut parts, first) = (Parts::default(), &choice.files[0]);
    let is_whole = if is_folder { folder::require_every_number(&choice.files) } else { Ok(()) };
    let add = |()| choice.files.iter().try_for_each(|file| parts.add_file_or_index(file));
    if let Err(mut error) = is_whole.map_err(here).and_then(add) {
        if let Error::Checkpoint(shared) = &mut error
            && let Some(own) = Arc::get_mut(shared)
            && (is_folder || matches!(own.cause, Cause::MissingShards(_)))
        {
            own.alternatives = folder::alternatives_to(first);
        }
        return Err(error);
    }
    let by_name = parts.settle_names(first)?;
    let bytes = parts.total_bytes().map_err(|cause| cause.at(first))?;
    let Parts { sources, contents: Contents { tensors, skipped } } = parts;
    Ok(Checkpoint { choice, sources, tensors, by_name, skipped, bytes, caches: Caches::default() })
}

impl Parts {
    fn add_file_or_index(&mut self, path: &Path) -> Result<()> {
        let here = |cause: Cause| cause.at(path);
        let (source, format) = open_file(path).map_err(here)?;
        if format != Format::Json {
            let contents = contents_of(&source, format).map_err(here)?;
            return self.add(source, contents).map_err(here);
        }
        let index = source.vouch_for(Index::read(&source)).map_err(here)?;
        let shards = index.locate(path.parent().unwrap_or(path)).map_err(here)?;
        shards.iter().enumerate().try_for_each(|(position, shard)| {
            self.add_shard(&index, position, shard).map_err(|cause| cause.at(shard))
        })
    }

    fn add_shard(&mut self, index: &Index, position: usize, path: &Path) -> Result<(), Cause> {
        let (source, format) = open_file(path)?;
        let mut contents = contents_of(&source, format)?;
        index.select(position, &mut contents)?;
        self.add(source, contents)
    }

    fn add(&mut self, source: Source, mut contents: Contents) -> Result<(), Cause> {
        let Contents { tensors, skipped } = &mut self.contents;
        limits::TENSORS.check(tensors.len() + contents.tensors.len())?;
        contents.tensors.iter_mut().for_each(|tensor| tensor.file = self.sources.len());
        memory::reserve(tensors, contents.tensors.len())?;
        tensors.extend(contents.tensors);
        memory::reserve(skipped, contents.skipped.len())?;
        skipped.extend(contents.skipped);
        memory::push(&mut self.sources, source)
    }

    /// Gives each name to one tensor, and returns their positions. A module's member or a NumPy
    /// array never takes the name of a plain tensor, nor makes its file unreadable.
    fn settle_names(&mut self, path: &Path) -> Result<HashMap<Arc<str>, usize>> {
        let here = |cause: Cause| cause.at(path);
        let (tensors, mut by_name) = (&self.contents.tensors, HashMap::new());
        memory::require_for_map(&by_name, tensors.len()).map_err(here)?;
        by_name.reserve(tensors.len());
        for (position, tensor) in tensors.iter().enumerate() {
            match by_name.entry(tensor.name.clone()) {
                Entry::Vacant(free) => drop(free.insert(position)),
                Entry::Occupied(mut taken) => match (tensor.rank, tensors[*taken.get()].rank) {
                    (Rank::Tensor, Rank::Tensor) => {
                        let path = &self.sources[tensor.file].path;
                        return Err(Cause::DuplicateName(tensor.name().into()).at(path));
                    }
                    (own, other) if own < other => drop(taken.insert(position)),
                    _ => {}
                },
            }
        }
        if by_name.len() == tensors.len() {
            return Ok(by_name);
        }
        for (position, tensor) in std::mem::take(&mut self.contents.tensors).into_iter().enumerate()
        {
            match by_name[tensor.name()] == position {
                true => self.contents.add(tensor),
                false => self.contents.skip(
                    tensor.name(),
                    "another tensor has that name; save it under a different key",
                ),
            }
            .map_err(here)?;
        }
        self.settle_names(path)
    }

    fn total_bytes(&self) -> Result<usize, Cause> {
        let Contents { tensors, skipped } = &self.contents;
        if let ([], [first, ..]) = (&tensors[..], &skipped[..]) {
            return Err(Cause::Unsupported(format!(
                "it has no tensors that can be read; the first is {}, but {}",
                quote(&first.name),
                first.reason
            )));
        }
        let bytes = tensors.iter().fold(0usize, |sum, tensor| sum.saturating_add(tensor.bytes));
        limits::DATA.check(bytes).map(|()| bytes)
    }
}

fn open_file(path: &Path) -> Result<(Source, Format), Cause> {
    let source = Source::open(path)?;
    let format = format::identify(&format::start_of(&source)?)?;
    Ok((source, format))
}

fn contents_of(source: &Source, format: Format) -> Result<Contents, Cause> {
    source.vouch_for(match format {
        Format::Safetensors => safetensors::read(source),
        Format::Zip => pytorch::archive::read(source),
        Format::Legacy => pytorch::legacy::read(source),
        Format::Json => Err(Cause::found("JSON in place of a shard", "download it again")),
    })
}
