//! `hcq checkpoint make`

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use nix::sys::statvfs::fstatvfs;
use serde::Serialize;

use super::counted;
use super::draft::{Draft, path_to};
use crate::output::{self, Failure, Members, Output};
use crate::size;

const ELEMENT_BYTES: usize = 2;
const DEFAULT_TENSORS: usize = 64;
/// With this many tensors, the header still fits the size limit of the safetensors library.
const MOST_TENSORS: u64 = 500_000;
const COLUMNS: usize = 4096;
const CHUNK_BYTES: usize = 4 << 20;
/// In each bf16 of a word, the sign, the fraction and the exponent's low bits are random, and its
/// high bits fixed. So magnitudes are from 2⁻⁷ to 2, and none is infinite or not a number.
const RANDOM_BITS: u64 = 0x83FF_83FF_83FF_83FF;
const FIXED_BITS: u64 = 0x3C00_3C00_3C00_3C00;

#[derive(clap::Args)]
pub struct Options {
    file: PathBuf,
    /// Of the tensors together, such as 64M, 2G or 1.5GB
    #[arg(long, default_value = "2G", value_parser = size::parse)]
    size: usize,
    /// How many tensors share that size [default: 64]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(1..=MOST_TENSORS))]
    tensors: Option<usize>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    path: &'a str,
    bytes: usize,
    tensors: usize,
}

/// A member of a safetensors header.
#[derive(Serialize)]
#[serde(untagged)]
enum Member {
    Metadata { format: &'static str },
    Tensor { dtype: &'static str, shape: Vec<usize>, data_offsets: [usize; 2] },
}

pub fn run(options: &Options, output: &Output) -> Result<(), Failure> {
    let path = &options.file;
    let plan = Plan::new(options.size, options.tensors)?;
    let made = Draft::new(path, options.force)
        .and_then(|draft| plan.write(&draft.file).and_then(|()| draft.finish()));
    made.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Failure::Error(format!("{path:?} exists; --force replaces it")),
        _ => Failure::Error(format!("cannot write {path:?}: {error}")),
    })?;
    let (bytes, tensors) = (plan.bytes(), plan.tensors);
    let size = size::exact(bytes as u64);
    output.text(format_args!("wrote {path:?}: {}, {size} of BF16", counted(tensors, "tensor")))?;
    output.object(&Report { path: &path.to_string_lossy(), bytes, tensors })
}

/// Writes a checkpoint that is deleted when the file is closed. Returns the file and a path to it.
pub fn temporary(size: usize) -> Result<(File, PathBuf), Failure> {
    let plan = Plan::new(size, None)?;
    let file = match std::env::var_os("TMPDIR") {
        Some(_) => tempfile::tempfile(),
        // /tmp is often a tmpfs, whose files cannot be evicted for a cold measurement.
        None => tempfile::tempfile_in("/var/tmp").or_else(|_| tempfile::tempfile()),
    };
    let file = file.and_then(|file| plan.write(&file).map(|()| file)).map_err(|error| {
        Failure::Error(format!(
            "cannot write a temporary file: {error}; name a file, or set TMPDIR"
        ))
    })?;
    let path = path_to(&file);
    Ok((file, path))
}

struct Plan {
    elements: usize,
    tensors: usize,
}

impl Plan {
    fn new(size: usize, tensors: Option<usize>) -> Result<Self, Failure> {
        let elements = size / ELEMENT_BYTES;
        let tensors = tensors.unwrap_or(elements.clamp(1, DEFAULT_TENSORS));
        if elements < tensors {
            let (least, wanted) = (tensors * ELEMENT_BYTES, counted(tensors, "tensor"));
            return Err(Failure::Usage(format!("--size must be at least {least} for {wanted}")));
        }
        Ok(Self { elements, tensors })
    }

    fn bytes(&self) -> usize {
        self.elements * ELEMENT_BYTES
    }

    /// The JSON header with its length before it, padded to 8 bytes as safetensors pads it.
    fn header(&self) -> io::Result<Vec<u8>> {
        let mut members = vec![("__metadata__".into(), Member::Metadata { format: "pt" })];
        let mut end = 0;
        for index in 0..self.tensors {
            let count =
                self.elements / self.tensors + usize::from(index < self.elements % self.tensors);
            let shape = if count.is_multiple_of(COLUMNS) {
                vec![count / COLUMNS, COLUMNS]
            } else {
                vec![count]
            };
            let data_offsets = [end, end + count * ELEMENT_BYTES];
            end = data_offsets[1];
            let tensor = Member::Tensor { dtype: "BF16", shape, data_offsets };
            members.push((format!("layers.{index}.weight"), tensor));
        }
        let mut text = serde_json::to_vec(&Members(members))?;
        text.resize(text.len().next_multiple_of(8), b' ');
        Ok([&(text.len() as u64).to_le_bytes()[..], &text].concat())
    }

    fn write(&self, mut file: &File) -> io::Result<()> {
        let total = self.bytes();
        require_room(file, total as u64)?;
        file.write_all(&self.header()?)?;
        let (mut random, mut words) = (fastrand::Rng::new(), vec![0u64; CHUNK_BYTES / 8]);
        for done in (0..total).step_by(CHUNK_BYTES) {
            output::progress(format_args!("writing, {:.0}%", done as f64 * 100.0 / total as f64));
            words.fill_with(|| random.u64(..) & RANDOM_BITS | FIXED_BITS);
            file.write_all(&bytemuck::cast_slice(&words)[..CHUNK_BYTES.min(total - done)])?;
        }
        Ok(())
    }
}

/// A mistyped size should not fill the disk before it fails.
fn require_room(file: &File, bytes: u64) -> io::Result<()> {
    // Not every file system knows its size.
    let Some(disk) = fstatvfs(file).ok().filter(|disk| disk.blocks() > 0) else { return Ok(()) };
    match disk.blocks_available().saturating_mul(disk.fragment_size()) {
        free if free < bytes => {
            Err(io::Error::other(format!("no space for {bytes} bytes; the disk has {free} free")))
        }
        _ => Ok(()),
    }
}
