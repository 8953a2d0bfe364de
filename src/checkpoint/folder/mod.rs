//! Finds the one checkpoint that a model's folder stands for. docs/checkpoints.md has the rules.

mod candidates;
mod numbered;

use std::fs;
use std::path::{Path, PathBuf};

use super::error::{Cause, Result, list};
use candidates::Candidate;
pub(super) use numbered::require_every_number;

/// The names that transformers and diffusers look for, in their order.
const CONVENTIONAL: &[&str] = &[
    "model.safetensors",
    "diffusion_pytorch_model.safetensors",
    "pytorch_model.bin",
    "diffusion_pytorch_model.bin",
];
/// How the names start of what trainers save beside the weights.
const TRAINING_STATE: &[&str] =
    &["training_args", "optimizer", "scheduler", "scaler", "rng_state", "random_states"];

/// Weights in a model's folder that were not taken.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PassedOver {
    /// An index, a file of weights, or numbered shards.
    pub paths: Vec<PathBuf>,
    /// Why something else was taken.
    pub reason: String,
    /// Whether one of the two seems left over from another save, so that the choice needs a look.
    pub is_conflict: bool,
}

#[derive(Default)]
pub(super) struct Choice {
    /// An index, one file of weights, or a set of numbered shards.
    pub files: Vec<PathBuf>,
    pub passed_over: Vec<PassedOver>,
}

/// The candidates that are left, and why each of the others is not.
struct Contest<'a> {
    left: Vec<&'a Candidate>,
    out: Vec<(&'a Candidate, String)>,
}

impl Contest<'_> {
    /// Keeps those that are preferred, if any is.
    fn prefer(&mut self, is_preferred: impl Fn(&Candidate) -> bool, reason: &str) {
        if self.left.iter().any(|one| is_preferred(one)) {
            let others = self.left.extract_if(.., |one| !is_preferred(one));
            self.out.extend(others.map(|one| (one, reason.into())));
        }
    }
}

pub(super) fn choose(folder: &Path) -> Result<Choice> {
    let (folders, files) = entries_of(folder)?;
    let all = candidates::gather(folder, &files)?;
    let mut contest = Contest { left: all.iter().collect(), out: Vec::new() };
    let is_conventional = |one: &Candidate| CONVENTIONAL.contains(&&*one.key);

    contest.prefer(|one| !is_training_state(one), "it is a trainer's state");
    // Beside anything else, such as an adapter, its shards have more likely not been downloaded.
    let has_stand_in = |index: &Candidate| {
        all.iter().any(|one| !one.is_stale && (one.key == index.key || is_conventional(one)))
    };
    contest.prefer(
        |one| !(one.is_stale && has_stand_in(one)),
        "none of the shards that it names is there",
    );
    for name in CONVENTIONAL {
        contest.prefer(|one| one.key == *name, &format!("the name {name} comes first"));
    }
    let indexes: Vec<_> = contest.left.iter().copied().filter(|one| one.is_index).collect();
    let is_shard =
        |one: &Candidate| !one.is_index && indexes.iter().any(|it| it.names(&one.files[0]));
    contest.prefer(|one| !is_shard(one), "the index does not name it");
    contest.prefer(
        |one| is_conventional(one) && one.is_single_file(),
        "a single file of that name comes first, as in transformers",
    );
    contest.prefer(|one| one.is_index, "an index comes first");
    if contest.left.windows(2).all(|pair| stem(&pair[0].key) == stem(&pair[1].key)) {
        contest.prefer(|one| one.key.contains(".safetensors"), "safetensors come first");
    }

    let chosen = match contest.left[..] {
        [] => return Err(nothing_in(&files, &folders)),
        [only] => only,
        _ => {
            return Err(Cause::Ambiguous(
                contest.left.iter().map(|one| name_of(&one.files[0])).collect(),
            ));
        }
    };
    let passed_over = contest.out.into_iter().map(|(one, reason)| PassedOver {
        paths: own_files(one, &all),
        reason,
        is_conflict: one.key == chosen.key || one.is_stale,
    });
    let passed_over = passed_over.filter(|one| !one.paths.is_empty()).collect();
    Ok(Choice { files: chosen.files.clone(), passed_over })
}

/// The weights that a folder has beside `failed`, as far as it can be read.
pub(super) fn alternatives_to(failed: &Path) -> Vec<PathBuf> {
    let folder =
        failed.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let all = entries_of(folder).and_then(|(_, files)| candidates::gather(folder, &files));
    let all = all.unwrap_or_default();
    let has_failed =
        |one: &Candidate| one.files.iter().any(|it| it.file_name() == failed.file_name());
    let others =
        all.iter().filter(|one| !(has_failed(one) || one.is_stale || is_training_state(one)));
    others.flat_map(|one| own_files(one, &all)).collect()
}

/// Those of its files that are not the shards of an index, which stands for them.
fn own_files(candidate: &Candidate, all: &[Candidate]) -> Vec<PathBuf> {
    let is_own = |file: &&PathBuf| !all.iter().any(|index| index.is_index && index.names(file));
    candidate.files.iter().filter(is_own).cloned().collect()
}

/// Its folders and its files, sorted and without hidden ones.
fn entries_of(folder: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        paths.push(entry?.path());
    }
    paths.retain(|path| !name_of(path).starts_with('.'));
    paths.sort();
    Ok(paths.into_iter().partition(|path| path.is_dir()))
}

fn is_training_state(candidate: &Candidate) -> bool {
    TRAINING_STATE.iter().any(|name| candidate.key.starts_with(name))
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn stem(key: &str) -> &str {
    key.rsplit_once('.').map_or(key, |(stem, _)| stem)
}

fn nothing_in(files: &[PathBuf], folders: &[PathBuf]) -> Cause {
    let names =
        |paths: &[PathBuf]| list(&paths.iter().map(|path| name_of(path)).collect::<Vec<_>>());
    match (files, folders) {
        ([], []) => Cause::found("an empty folder", "download the model into it"),
        (_, []) => Cause::found(
            format!("a folder with no checkpoint among {}", names(files)),
            "download the model's safetensors files into it",
        ),
        _ => Cause::found(
            format!("a folder with no checkpoint of its own, and the folders {}", names(folders)),
            "name the one that holds the weights",
        ),
    }
}
