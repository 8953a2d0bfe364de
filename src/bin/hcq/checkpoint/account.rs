//! What `list` and `load` both tell of a checkpoint: where it came from, what was left out, and
//! whether its checksums hold.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use hcq::checkpoint::{Checkpoint, Skipped};
use hcq::internal::has_room_for;
use serde::Serialize;

use crate::output::{self, Failure, Output, printable};

const MOST_WARNINGS: usize = 10;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// A safetensors or PyTorch file, an index of shards, or a model's folder
    pub path: PathBuf,
    /// Read all that has a checksum, as a PyTorch file's tensors do, and fail if one is wrong
    #[arg(long)]
    verify: bool,
}

#[derive(Serialize)]
pub struct Account<'a> {
    pub files: Vec<Cow<'a, str>>,
    taken: Vec<Cow<'a, str>>,
    passed_over: Vec<PassedOver<'a>>,
    skipped: Vec<SkippedTensor<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    verified: Option<Verified>,
}

#[derive(Serialize)]
struct PassedOver<'a> {
    files: Vec<Cow<'a, str>>,
    reason: &'a str,
    conflict: bool,
}

#[derive(Serialize)]
struct SkippedTensor<'a> {
    name: &'a str,
    reason: &'a str,
}

#[derive(Serialize)]
struct Verified {
    checked_bytes: u64,
    unchecked_bytes: u64,
}

impl<'a> Account<'a> {
    /// Verifies the checkpoint if that is asked for, and warns of what may be a surprise.
    pub fn of(checkpoint: &'a Checkpoint, options: &Options) -> Result<Self, Failure> {
        let verified = options.verify.then(|| checkpoint.verify()).transpose()?;
        require_room(report_bytes(checkpoint))?;
        let passed_over = checkpoint.passed_over().iter().map(|one| PassedOver {
            files: texts(one.paths.iter().map(PathBuf::as_path)),
            reason: &one.reason,
            conflict: one.is_conflict,
        });
        let skipped = |Skipped { name, reason, .. }: &'a Skipped| SkippedTensor { name, reason };
        let account = Self {
            files: texts(checkpoint.paths()),
            taken: texts(checkpoint.taken().iter().map(PathBuf::as_path)),
            passed_over: passed_over.collect(),
            skipped: checkpoint.skipped().iter().map(skipped).collect(),
            verified: verified.map(|it| Verified {
                checked_bytes: it.checked_bytes,
                unchecked_bytes: it.unchecked_bytes,
            }),
        };
        account.warn();
        Ok(account)
    }

    pub fn print(&self, options: &Options, output: &Output) -> Result<(), Failure> {
        if options.path.is_dir() {
            output.text(format_args!("took {}", span(&self.taken)))?;
        }
        for PassedOver { files, reason, .. } in &self.passed_over {
            output.text(format_args!("passed over {}: {reason}", span(files)))?;
        }
        self.verified.as_ref().map_or(Ok(()), |Verified { checked_bytes, unchecked_bytes }| {
            output.text(format_args!(
                "{checked_bytes} bytes match their checksums, and {unchecked_bytes} have none"
            ))
        })
    }

    fn warn(&self) {
        for PassedOver { files, .. } in self.passed_over.iter().filter(|one| one.conflict) {
            let (taken, other) = (span(&self.taken), span(files));
            output::warn(format_args!(
                "took {taken} and not {other}; if they are of different saves, remove the older"
            ));
        }
        for SkippedTensor { name, reason } in self.skipped.iter().take(MOST_WARNINGS) {
            output::warn(format_args!("skipped `{}`: {reason}", printable(name)));
        }
        if let Some(rest @ 1..) = self.skipped.len().checked_sub(MOST_WARNINGS) {
            output::warn(format_args!("skipped {rest} more, which --json lists"));
        }
        if self.verified.as_ref().is_some_and(|verified| verified.checked_bytes == 0) {
            output::warn("nothing was verified, since the checkpoint has no checksums");
        }
    }
}

fn texts<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<Cow<'a, str>> {
    paths.map(Path::to_string_lossy).collect()
}

/// One file, or the first and the last of numbered shards.
fn span(files: &[Cow<'_, str>]) -> String {
    match files {
        [first, .., last] => format!("{} to {}", printable(first), printable(last)),
        _ => printable(&files.concat()),
    }
}

/// The most memory that a report of it takes.
fn report_bytes(checkpoint: &Checkpoint) -> usize {
    let tensors = checkpoint.tensors().iter().map(|it| it.name().len() + 8 * it.shape().len());
    let skipped = checkpoint.skipped().iter().map(|it| it.name.len() + it.reason.len());
    tensors.chain(skipped).map(|text| 256 + 16 * text).sum()
}

/// A report is built in memory, and a refused allocation would abort the process.
pub fn require_room(bytes: usize) -> Result<(), Failure> {
    if has_room_for(bytes) {
        return Ok(());
    }
    Err(Failure::Error(format!(
        "out of memory: the report needs up to {bytes} more bytes; check `ulimit -v`"
    )))
}
