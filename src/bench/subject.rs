//! The file that is measured, and its state in the page cache.

use std::fmt;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use crate::error::refuse;
use crate::host::page_cache;
use crate::{Error, Result};

const CHUNK_BYTES: usize = 16 << 20;
/// Linux may reclaim a few pages at any time.
const LEAST_WARM_SHARE: f64 = 0.99;

#[derive(Clone, Copy)]
pub(super) enum Cache {
    Cold,
    Warm,
}

impl fmt::Display for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cold => "cold",
            Self::Warm => "warm",
        })
    }
}

pub(super) struct Subject<'a> {
    pub file: File,
    pub len: usize,
    path: &'a Path,
}

impl<'a> Subject<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        // Opening a FIFO would wait for a writer.
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let file = file.map_err(|cause| Error::read(path, cause))?;
        let metadata = file.metadata().map_err(|cause| Error::read(path, cause))?;
        if !metadata.is_file() {
            refuse!("{path:?} is not a regular file");
        }
        if metadata.len() == 0 {
            refuse!("{path:?} is empty");
        }
        Ok(Self { file, len: metadata.len() as usize, path })
    }

    pub fn error(&self, cause: io::Error) -> Error {
        Error::read(self.path, cause)
    }

    /// Gives [`Error::Unsupported`] if the state cannot be brought about.
    pub fn prepare(&self, cache: Cache) -> Result<()> {
        let obstacle = match cache {
            Cache::Cold if self.has_other_cache() => {
                "its file system has a cache of its own, as ZFS does".into()
            }
            Cache::Cold => match page_cache::evict(&self.file) {
                Ok(0) => return Ok(()),
                Ok(left) => format!(
                    "{left} bytes stay in the page cache: the file is mapped, or lives in memory"
                ),
                Err(error) => format!("eviction cannot be checked: {error}"),
            },
            Cache::Warm => {
                self.each_chunk(|_, _| Ok(true))?;
                match page_cache::resident_bytes(&self.file) {
                    Ok(bytes) if (bytes as f64) < self.len as f64 * LEAST_WARM_SHARE => {
                        format!("the page cache keeps only {bytes} bytes of the file")
                    }
                    _ => return Ok(()),
                }
            }
        };
        Err(Error::Unsupported(obstacle))
    }

    fn has_other_cache(&self) -> bool {
        self.file.read_exact_at(&mut [0], 0).is_ok()
            && page_cache::resident_bytes(&self.file).is_ok_and(|bytes| bytes == 0)
    }

    /// Whether `holds` is true of each chunk of the file, given its offset.
    pub fn each_chunk(&self, mut holds: impl FnMut(usize, &[u8]) -> Result<bool>) -> Result<bool> {
        let mut chunk = vec![0; CHUNK_BYTES.min(self.len)];
        for offset in (0..self.len).step_by(CHUNK_BYTES) {
            let chunk = &mut chunk[..CHUNK_BYTES.min(self.len - offset)];
            self.file.read_exact_at(chunk, offset as u64).map_err(|cause| self.error(cause))?;
            if !holds(offset, chunk)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
