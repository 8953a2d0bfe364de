//! A file that a command writes at its end, beside what it prints.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::output::Failure;

pub struct Destination<'a>(&'a Path);

impl<'a> Destination<'a> {
    /// Finds out before the work that the file can be written, and leaves it as it is.
    pub fn claim(path: &'a Path) -> Result<Self, Failure> {
        let destination = Self(path);
        let is_new = fs::symlink_metadata(path).is_err();
        // A FIFO's reader would take a first opening for the whole.
        if fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
            return Ok(destination);
        }
        let opened = OpenOptions::new().create(true).append(true).open(path);
        opened
            .and_then(|_| if is_new { fs::remove_file(path) } else { Ok(()) })
            .map_err(|error| destination.failure(&error))?;
        Ok(destination)
    }

    pub fn write(&self, write: impl FnOnce(File) -> io::Result<()>) -> Result<(), Failure> {
        File::create(self.0).and_then(write).map_err(|error| self.failure(&error))
    }

    fn failure(&self, error: &io::Error) -> Failure {
        Failure::Error(format!("cannot write {:?}: {error}", self.0))
    }
}

/// Refuses to write a file that the command also reads, or writes for another purpose.
pub fn expect_apart<'a>(
    written: Option<&Path>,
    others: impl IntoIterator<Item = &'a Path>,
) -> Result<(), Failure> {
    let Some((written, identity)) = written.and_then(|path| Some((path, Identity::of(path)?)))
    else {
        return Ok(());
    };
    match others.into_iter().find(|other| Identity::of(other).as_ref() == Some(&identity)) {
        Some(other) => Err(Failure::Usage(format!(
            "writing {written:?} would destroy {other:?}, which this command also names"
        ))),
        None => Ok(()),
    }
}

/// What tells a regular file from others, whatever links lead to it.
#[derive(PartialEq)]
enum Identity {
    Existing { device: u64, inode: u64 },
    New(PathBuf),
}

impl Identity {
    fn of(path: &Path) -> Option<Self> {
        if let Ok(found) = fs::metadata(path) {
            return found
                .is_file()
                .then(|| Self::Existing { device: found.dev(), inode: found.ino() });
        }
        let folder = std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?;
        Some(Self::New(folder.join(path.file_name()?)))
    }
}
