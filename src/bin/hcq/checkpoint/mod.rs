//! `hcq checkpoint`

mod draft;
mod evict;
mod list;
mod load;
pub mod make;

use hcq::checkpoint::{Checkpoint, Skipped};
use serde::{Serialize, Serializer};

use crate::output::{self, Failure, Output, printable};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Write a safetensors file of random bf16 data
    Make(make::Options),
    /// Drop a file, or all files of a checkpoint, from the page cache
    Evict(evict::Options),
    /// List a checkpoint's tensors
    List(list::Options),
    /// Load a checkpoint onto a GPU
    Load(load::Options),
}

pub fn run(action: &Action, output: &Output) -> Result<(), Failure> {
    match action {
        Action::Make(options) => make::run(options, output),
        Action::Evict(options) => evict::run(options, output),
        Action::List(options) => list::run(options, output),
        Action::Load(options) => load::run(options, output),
    }
}

/// A JSON object whose keys are names, and stay in the order that they are given in.
struct ByName<K, V>(Vec<(K, V)>);

impl<K: Serialize, V: Serialize> Serialize for ByName<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

#[derive(Serialize)]
struct SkippedTensor<'a> {
    name: &'a str,
    reason: &'a str,
}

/// Warns of what is left out of the tensors, and returns the same list for the JSON report.
fn report_skipped(checkpoint: &Checkpoint) -> Vec<SkippedTensor<'_>> {
    const MOST_WARNINGS: usize = 10;
    let skipped = checkpoint.skipped();
    for Skipped { name, reason, .. } in skipped.iter().take(MOST_WARNINGS) {
        output::warn(format_args!("skipped `{}`: {reason}", printable(name)));
    }
    if let Some(rest @ 1..) = skipped.len().checked_sub(MOST_WARNINGS) {
        output::warn(format_args!("skipped {rest} more, which --json lists"));
    }
    skipped.iter().map(|one| SkippedTensor { name: &one.name, reason: &one.reason }).collect()
}

/// Such as "1 tensor" and "2 tensors".
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
