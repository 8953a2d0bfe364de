//! Tells whether a file has been written to, from what Linux records of it.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// A file's state at one time.
#[derive(Debug)]
pub(crate) struct Version {
    pub metadata: Metadata,
    name: Option<PathBuf>,
}

/// What has happened to a file since.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Change {
    #[error("it changed after it was opened, and has shrunk from {from} bytes to {to}")]
    Shrunk { from: u64, to: u64 },
    #[error("it changed after it was opened")]
    Written,
}

impl Version {
    pub fn of(file: &File) -> io::Result<Self> {
        Ok(Self { metadata: file.metadata()?, name: name_of(file) })
    }

    /// Linux sets a file's times before it changes any byte. So if this finds no change, all that
    /// was read before the call is of this version.
    pub fn change_in(&self, file: &File) -> io::Result<Option<Change>> {
        let (old, new) = (&self.metadata, &file.metadata()?);
        if new.len() < old.len() {
            return Ok(Some(Change::Shrunk { from: old.len(), to: new.len() }));
        }
        let contents = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
        let status_time = |file: &Metadata| (file.ctime(), file.ctime_nsec());
        let status = |file: &Metadata| (file.nlink(), file.mode(), file.uid(), file.gid());
        // A writer can put the modification time back, as `cp -p` does, but not the status time.
        // That also moves when the file is renamed, replaced, linked or given another mode, all of
        // which leave its bytes alone.
        let is_disguised = status_time(new) != status_time(old)
            && status(new) == status(old)
            && name_of(file) == self.name;
        Ok((contents(new) != contents(old) || is_disguised).then_some(Change::Written))
    }
}

fn name_of(file: &File) -> Option<PathBuf> {
    super::link_to(file).read_link().ok()
}
