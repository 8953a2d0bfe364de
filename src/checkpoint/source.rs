//! A regular file, open for reading.

use std::fs::{self, File, FileType};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, OFlag, PosixFadviseAdvice, fcntl, posix_fadvise};

use super::error::{Cause, Result};
use super::memory;
use crate::staging::{Change, Version, is_cached_at};

#[derive(Debug)]
pub(super) struct Source {
    pub file: File,
    pub path: PathBuf,
    /// Its size when it was opened.
    pub bytes: u64,
    version: Version,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        // Merely opening a device can act on it, and opening a pipe blocks.
        match fs::metadata(path) {
            Ok(metadata) => require_regular(metadata.file_type())?,
            Err(error) if error.kind() == ErrorKind::NotFound && path.is_symlink() => {
                let found = format!("a broken link to {:?}", fs::read_link(path)?);
                return Err(Cause::found(
                    found,
                    "copy the model with `cp -L`, or download it again",
                ));
            }
            Err(error) => return Err(error.into()),
        }
        // The path may have changed since.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let version = Version::of(&file)?;
        require_regular(version.metadata.file_type())?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::empty())).map_err(std::io::Error::from)?;
        Ok(Self { file, path: path.into(), bytes: version.metadata.len(), version })
    }

    /// Fails if it has been written to since it was opened.
    pub fn expect_unchanged(&self) -> Result<()> {
        match self.version.change_in(&self.file)? {
            None => Ok(()),
            Some(Change::Written) => Err(Cause::Changed),
            Some(shrunk) => Err(Cause::Truncated(shrunk.to_string())),
        }
    }

    /// Passes on the outcome of reading it, unless it has changed. Then that is the cause, whether
    /// what was read seemed right or wrong.
    pub fn vouch_for<T>(&self, outcome: Result<T>) -> Result<T> {
        self.expect_unchanged().and(outcome)
    }

    /// Has Linux start to fetch bytes that will soon be read, unless it seems to have them.
    pub fn prefetch(&self, range: Range<u64>) {
        // One call fetches no more than the disk's read-ahead, which is seldom less than this.
        const STEP: usize = 128 << 10;
        if is_cached_at(&self.file, range.start.midpoint(range.end)) == Some(true) {
            return;
        }
        for offset in (range.start..range.end.min(self.bytes)).step_by(STEP) {
            let advice = PosixFadviseAdvice::POSIX_FADV_WILLNEED;
            // Without it the reads are only slower.
            let _ = posix_fadvise(&self.file, offset as i64, STEP as i64, advice);
        }
    }

    /// Reads bytes that were in the file when it was opened.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(out, offset).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => Cause::Truncated(format!(
                "it had {} bytes when it was opened, and has shrunk since",
                self.bytes
            )),
            _ => error.into(),
        })
    }

    /// Up to `most` bytes from `offset`.
    pub fn read_up_to(&self, offset: u64, most: u64) -> Result<Vec<u8>> {
        let mut bytes = memory::zeros(most.min(self.bytes.saturating_sub(offset)) as usize)?;
        self.read(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Checks that `what`, which ends at `end`, is all there.
    pub fn require(&self, what: &str, end: u64) -> Result<()> {
        if end > self.bytes { Err(Cause::ends_before(what, end, self.bytes)) } else { Ok(()) }
    }
}

fn require_regular(kind: FileType) -> Result<()> {
    let found = match kind {
        _ if kind.is_file() => return Ok(()),
        _ if kind.is_dir() => "a folder",
        _ if kind.is_fifo() => "a pipe",
        _ if kind.is_socket() => "a socket",
        _ => "a device",
    };
    Err(Cause::found(found, "only a regular file can be read out of order"))
}
