//! A file that gets its name only when it is whole. Until then, one of that name is untouched.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;
use tempfile::{Builder, TempPath};

pub struct Draft {
    pub file: File,
    path: PathBuf,
    replace: bool,
    /// A temporary name, for file systems without `O_TMPFILE`. A killed process leaves it behind.
    working_name: Option<TempPath>,
}

impl Draft {
    pub fn new(path: &Path, replace: bool) -> io::Result<Self> {
        let old = match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
            Ok(_) if !path.is_file() => return Err(io::Error::other("it is not a regular file")),
            Ok(_) if !replace => return Err(ErrorKind::AlreadyExists.into()),
            Ok(_) => Some(fs::metadata(path)?),
        };
        // A symbolic link is kept, and the file that it points to is replaced.
        let path = if old.is_some() { path.canonicalize()? } else { std::path::absolute(path)? };
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::Error::other("it names a folder"));
        }
        let nameless =
            File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder_of(&path));
        let (file, working_name) = match nameless {
            Ok(file) if path_to(&file).exists() => (file, None),
            _ => {
                let create = |name: &Path| File::create_new(name);
                let (file, name) = Builder::new().make_in(folder_of(&path), create)?.into_parts();
                (file, Some(name))
            }
        };
        if let Some(old) = old {
            // Not every file system has permissions.
            let _ = file.set_permissions(old.permissions());
        }
        Ok(Self { file, path, replace, working_name })
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.sync_data()?;
        let link = |name: &Path| {
            Ok(linkat(AT_FDCWD, &path_to(&self.file), AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?)
        };
        let name = match self.working_name {
            Some(name) => name,
            None => Builder::new().make_in(folder_of(&self.path), link)?.into_temp_path(),
        };
        Ok(if self.replace {
            name.persist(&self.path)
        } else {
            name.persist_noclobber(&self.path)
        }?)
    }
}

fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

/// A path that opens `file` again, even if it has no name.
pub fn path_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
