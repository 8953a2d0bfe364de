//! `hcq checkpoint`

mod account;
mod draft;
mod evict;
mod list;
mod load;
pub mod make;

use crate::output::{Failure, Output};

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

/// Such as "1 tensor" and "2 tensors".
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
