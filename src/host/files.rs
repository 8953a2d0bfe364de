//! Reading sysfs and procfs, of this machine or of a virtual one.

use std::path::{Path, PathBuf};

use nix::errno::Errno;

pub(crate) trait Files: Send + Sync {
    fn read_file(&self, path: &Path) -> Result<Vec<u8>, Errno>;

    /// The names in a folder, in no order.
    fn list_dir(&self, path: &Path) -> Result<Vec<String>, Errno>;

    fn read_link(&self, path: &Path) -> Result<PathBuf, Errno>;

    /// A text file, without the white space around it.
    fn read_text(&self, path: &str) -> Result<String, Errno> {
        Ok(String::from_utf8_lossy(&self.read_file(path.as_ref())?).trim().to_owned())
    }
}

/// The machine that this process runs on.
pub(crate) struct Linux;

impl Files for Linux {
    fn read_file(&self, path: &Path) -> Result<Vec<u8>, Errno> {
        std::fs::read(path).map_err(errno_of)
    }

    fn list_dir(&self, path: &Path) -> Result<Vec<String>, Errno> {
        let name = |entry: std::fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let entries = std::fs::read_dir(path).map_err(errno_of)?;
        entries.map(|entry| entry.map(name).map_err(errno_of)).collect()
    }

    fn read_link(&self, path: &Path) -> Result<PathBuf, Errno> {
        std::fs::read_link(path).map_err(errno_of)
    }
}

pub(crate) fn errno_of(error: std::io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}
