//! The files that a command writes beside what it prints. A full disk leaves an old one as it was.
//!
//! They are written in place, as `cp` does, so that links, owners, pipes and a container's bind
//! mounts keep working.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::resource::{Resource, getrlimit};

use crate::output::Failure;

pub struct Destination<'a>(&'a Path);

impl<'a> Destination<'a> {
    /// Finds out before the work that the file can be written, and leaves it as it is.
    pub fn claim(path: &'a Path) -> Result<Self, Failure> {
        let destination = Self(path);
        // A FIFO's reader would see the end of the file when a trial opening is closed.
        if !destination.is_stream() {
            destination.open(|_| Ok(false))?;
        }
        Ok(destination)
    }

    /// Whether it is a pipe or a device, whose contents cannot be replaced.
    pub fn is_stream(&self) -> bool {
        fs::metadata(self.0).is_ok_and(|found| !found.is_file() && !found.is_dir())
    }

    /// Replaces the file with what `render` gives, once there is room for all of it.
    pub fn write(
        &self,
        render: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let mut bytes = Vec::new();
        render(&mut bytes).map_err(|error| self.failure(&error))?;
        self.replace(&mut &bytes[..], bytes.len() as u64)
    }

    /// For output that is too long to keep in memory: a file to write it to, and then to give to
    /// [`Self::finish`]. That is a temporary file, or the destination itself if it is a stream.
    #[cfg(feature = "sim")]
    pub fn begin(&self) -> Result<File, Failure> {
        let file = if self.is_stream() {
            File::create(self.0)
        } else {
            let folder = self.0.parent().unwrap_or(self.0).join(".");
            tempfile::tempfile_in(folder).or_else(|_| tempfile::tempfile())
        };
        file.map_err(|error| self.failure(&error))
    }

    /// Replaces the file with all that was written to the one from [`Self::begin`].
    #[cfg(feature = "sim")]
    pub fn finish(&self, mut written: &File) -> Result<(), Failure> {
        if self.is_stream() {
            return Ok(());
        }
        io::Seek::rewind(&mut written).map_err(|error| self.failure(&error))?;
        let len = written.metadata().map(|found| found.len());
        self.replace(&mut written, len.map_err(|error| self.failure(&error))?)
    }

    fn replace(&self, contents: &mut impl Read, len: u64) -> Result<(), Failure> {
        let is_stream = self.is_stream();
        self.open(|mut file| {
            if is_stream {
                return io::copy(contents, &mut file).map(|_| true);
            }
            reserve(file, len)?;
            io::copy(contents, &mut file)?;
            file.set_len(len)?;
            // The next thing that the command does may freeze the machine.
            file.sync_data().map(|()| true)
        })
    }

    /// A file that had to be created is removed again, unless `keep` succeeds and says to keep it.
    fn open(&self, keep: impl FnOnce(&File) -> io::Result<bool>) -> Result<(), Failure> {
        let is_new = !self.0.exists();
        let file = OpenOptions::new().write(true).create(true).truncate(false).open(self.0);
        let kept = file.and_then(|file| {
            let kept = keep(&file);
            if is_new && !matches!(kept, Ok(true)) {
                fs::remove_file(self.0.canonicalize()?)?;
            }
            kept
        });
        kept.map(drop).map_err(|error| self.failure(&error))
    }

    pub fn failure(&self, error: &io::Error) -> Failure {
        Failure::Error(format!("cannot write {:?}: {error}", self.0))
    }
}

/// Makes sure that the first `len` bytes of `file` can be written, and changes none of them.
pub fn reserve(file: &File, len: u64) -> io::Result<()> {
    // Linux does not apply `ulimit -f` to a reservation that leaves the file's size as it is.
    if len > getrlimit(Resource::RLIMIT_FSIZE)?.0 {
        return Err(Errno::EFBIG.into());
    }
    match fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, len as _) {
        Err(full @ (Errno::ENOSPC | Errno::EDQUOT | Errno::EFBIG)) => Err(full.into()),
        // Not every file system can reserve space.
        _ => Ok(()),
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
