//! `hcq checkpoint list`

use hcq::checkpoint::{Checkpoint, TensorInfo};
use serde::Serialize;

pub use super::account::Options;
use super::account::{Account, require_room};
use super::counted;
use crate::output::{self, Failure, Members, Output, printable};

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    account: Account<'a>,
    bytes: usize,
    tensors: Members<&'a str, ListedTensor<'a>>,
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
    let account = Account::of(&checkpoint, options)?;
    if output.json {
        let tensors = Members(tensors.iter().map(member).collect());
        return output.object(&Report { account, bytes, tensors });
    }
    // The table keeps several copies of each cell, and pads every row to the widest.
    let widest = tensors.iter().map(|it| it.name().len() + 8 * it.shape().len()).max();
    require_room(tensors.len() * (2048 + 8 * widest.unwrap_or(0)))?;
    let header = ["name", "dtype", "shape", "bytes"];
    output.text(output::table(&header, &[3], tensors.iter().map(row)))?;
    output.text("")?;
    account.print(options, output)?;
    let place = match &account.files[..] {
        [only] => printable(only),
        several => counted(several.len(), "file"),
    };
    output.text(format_args!("{}, {bytes} bytes, in {place}", counted(tensors.len(), "tensor")))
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
