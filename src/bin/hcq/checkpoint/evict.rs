//! `hcq checkpoint evict`

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hcq::checkpoint::{Cause, Checkpoint};
use hcq::internal::page_cache;
use serde::Serialize;

use crate::output::{self, Failure, Output};

/// Pages that are still being read ahead cannot be dropped yet.
const RETRIES: usize = 4;
const PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Options {
    /// Any file, an index of shards, or a model's folder
    path: PathBuf,
}

#[derive(Serialize)]
struct Report {
    evicted: bool,
    files: Vec<EvictedFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize)]
struct EvictedFile {
    path: String,
    /// `None` if Linux does not tell.
    resident_bytes: Option<u64>,
}

pub fn run(options: &Options, output: &Output) -> Result<(), Failure> {
    let (mut files, mut problems) = (Vec::new(), Vec::new());
    for path in files_of(&options.path)? {
        let file =
            open(&path).map_err(|e| Failure::Error(format!("cannot evict {path:?}: {e}")))?;
        let resident = evict(&file);
        match &resident {
            Ok(0) => {
                output.text(format_args!("evicted {path:?}: none of it is in the page cache"))?
            }
            Ok(bytes) => problems.push(format!(
                "eviction failed: {bytes} bytes of {path:?} are still in the page cache; a process \
                 has it mapped, or its file system lives in memory"
            )),
            Err(error) => {
                problems.push(format!("cannot confirm that {path:?} is evicted: {error}"))
            }
        }
        files.push(EvictedFile {
            path: path.to_string_lossy().into(),
            resident_bytes: resident.ok(),
        });
    }
    if problems.is_empty() {
        return output.object(&Report { evicted: true, files, error: None });
    }
    let report = Report { evicted: false, files, error: Some(problems.join("\n")) };
    problems.iter().for_each(output::error);
    output.object(&report).and(Err(Failure::Reported))
}

/// The files of the checkpoint at `path`, or `path` itself if it is some other file.
fn files_of(path: &Path) -> Result<Vec<PathBuf>, Failure> {
    let is_about_shards = |error: &hcq::checkpoint::Error| {
        error.path != path || matches!(error.cause, Cause::MissingShards(_))
    };
    match Checkpoint::open(path) {
        Ok(checkpoint) => Ok(checkpoint.paths().map(Into::into).collect()),
        Err(hcq::Error::Checkpoint(error)) if !path.is_dir() && !is_about_shards(&error) => {
            Ok(vec![path.into()])
        }
        Err(error) => Err(error.into()),
    }
}

fn open(path: &Path) -> io::Result<File> {
    // Opening a pipe would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}

/// Returns the number of bytes that are still in the page cache afterwards.
fn evict(file: &File) -> io::Result<u64> {
    for _ in 0..RETRIES {
        if page_cache::evict(file)? == 0 {
            return Ok(0);
        }
        std::thread::sleep(PAUSE);
    }
    page_cache::evict(file)
}
