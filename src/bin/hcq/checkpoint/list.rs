//! `hcq checkpoint list`

use std::borrow::Cow;
use std::path::PathBuf;

use hcq::checkpoint::{Checkpoint, TensorInfo};
use serde::Serialize;

use super::{ByName, SkippedTensor, counted, report_skipped};
use crate::output::{self, Failure, Output, printable};

#[derive(clap::Args)]
pub struct Options {
    /// A safetensors or PyTorch file, an index of shards, or a model's folder
    path: PathBuf,
}

#[derive(Serialize)]
struct Report<'a> {
    files: Vec<Cow<'a, str>>,
    bytes: usize,
    tensors: ByName<&'a str, ListedTensor<'a>>,
    skipped: Vec<SkippedTensor<'a>>,
}

#[derive(Serialize)]
struct ListedTensor<'a> {
    dtype: &'static str,
    shape: &'a [usize],
    bytes: usize,
    extent: Option<Extent>,
}

#[derive(Serialize)]
struct Extent {
    file: usize,
    offset: u64,
}

pub fn run(options: &Options, output: &Output) -> Result<(), Failure> {
    let checkpoint = Checkpoint::open(&options.path)?;
    let (tensors, bytes) = (checkpoint.tensors(), checkpoint.bytes());
    let files: Vec<_> = checkpoint.paths().map(|path| path.to_string_lossy()).collect();
    let skipped = report_skipped(&checkpoint);
    if output.json {
        let tensors = ByName(tensors.iter().map(member).collect());
        return output.object(&Report { files, bytes, tensors, skipped });
    }
    let header = ["name", "dtype", "shape", "bytes"];
    output.text(output::table(&header, &[3], tensors.iter().map(row)))?;
    let place = match &files[..] {
        [only] => printable(only),
        several => counted(several.len(), "file"),
    };
    output.text(format_args!("\n{}, {bytes} bytes, in {place}", counted(tensors.len(), "tensor")))
}

fn row(tensor: &TensorInfo) -> Vec<String> {
    let (dtype, shape) = (tensor.dtype().to_string(), format!("{:?}", tensor.shape()));
    vec![printable(tensor.name()), dtype, shape, tensor.bytes().to_string()]
}

fn member(tensor: &TensorInfo) -> (&str, ListedTensor<'_>) {
    let extent = tensor.extent().map(|at| Extent { file: at.file, offset: at.offset });
    let (dtype, shape, bytes) = (tensor.dtype().name(), tensor.shape(), tensor.bytes());
    (tensor.name(), ListedTensor { dtype, shape, bytes, extent })
}
