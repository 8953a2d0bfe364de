//! Lays the machine's files over the host's, without putting anything on a disk.

use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::caller::Caller;
use super::devices::Devices;
use super::filter::{FileCall, Name};
use super::listener::Reply;
use super::paths::is_virtual;
use super::remote::open_for_update;
use super::status::Status;
use crate::sim::kernel::{FileTree, Node, host_errno, memfd_for};
use crate::sim::memory::Client;

pub struct Overlay<'a> {
    pub files: &'a FileTree,
    pub devices: &'a Devices,
    pub caller: &'a Caller<'a>,
}

impl Overlay<'_> {
    pub fn serve(&self, name: Name, call: FileCall) -> Result<Reply, Errno> {
        let ours = |path: &PathBuf| is_virtual(self.files, path, Path::exists);
        let Some(path) = &self.caller.path(name).filter(ours) else {
            return Ok(Reply::Continue);
        };
        let follow = name.flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        let status = self.status(path, follow)?;
        let done = |()| Reply::Value(0);
        match call {
            FileCall::Open { flags } => self.open(path, flags),
            FileCall::OpenHow { how } => {
                let memory: &dyn Client = &self.caller.memory()?;
                self.open(path, memory.get::<u64>(how)? as i32)
            }
            FileCall::Stat { into } => self.caller.put(into, &status.stat()).map(done),
            FileCall::Statx { into } => self.caller.put(into, &status.statx()).map(done),
            FileCall::Access { mode } => self.check_access(path, mode).map(done),
            FileCall::ReadLink { into, size } => {
                let target = self.files.link(path).ok_or(Errno::EINVAL)?.as_os_str().as_bytes();
                self.give(into, &target[..target.len().min(size as usize)])
            }
            FileCall::List { into, size } => self.list(path, name.directory, into, size),
            FileCall::GetAttribute => Err(Errno::ENODATA),
            FileCall::ListAttributes => Ok(Reply::Value(0)),
        }
    }

    fn status(&self, path: &Path, follow: bool) -> Result<Status, Errno> {
        let mut stat = self.files.stat(path)?;
        if !follow && self.files.link(path).is_some() {
            stat.mode = libc::S_IFLNK | 0o777;
            return Ok(Status::new(path, stat));
        }
        Ok(Status::new(&self.files.resolve(path), stat))
    }

    fn give(&self, address: u64, bytes: &[u8]) -> Result<Reply, Errno> {
        self.caller.put(address, bytes).map(|()| Reply::Value(bytes.len() as u64))
    }

    fn check_access(&self, path: &Path, mode: i32) -> Result<(), Errno> {
        let allowed = match self.files.node(path)? {
            Node::Device { refusal: None, .. } => libc::R_OK | libc::W_OK,
            Node::Device { .. } => libc::F_OK,
            Node::Directory => libc::R_OK | libc::X_OK,
            _ => libc::R_OK,
        };
        if mode & !allowed == 0 { Ok(()) } else { Err(Errno::EACCES) }
    }

    fn open(&self, path: &Path, flags: i32) -> Result<Reply, Errno> {
        if flags & libc::O_NOFOLLOW != 0 && self.files.link(path).is_some() {
            return Err(Errno::ELOOP);
        }
        let writes = flags & libc::O_ACCMODE != libc::O_RDONLY;
        let file = match self.files.node(path)? {
            Node::Directory if writes => return Err(Errno::EISDIR),
            Node::Directory => memfd_for(&self.files.resolve(path))?,
            _ if flags & libc::O_DIRECTORY != 0 => return Err(Errno::ENOTDIR),
            Node::Device { .. } => {
                let file = self.devices.process_of(self.caller)?.open(path)?;
                // Opened anew, so that its flags and position are the client's own.
                open_for_update(&format!("/proc/self/fd/{}", file.as_raw_fd()))?.into()
            }
            _ if writes => return Err(Errno::EACCES),
            _ => self.files.open_text(path)?,
        };
        Ok(Reply::File { file, close_on_exec: flags & libc::O_CLOEXEC != 0 })
    }

    /// The length of a directory's memfd counts the entries that have been listed.
    fn list(&self, path: &Path, fd: i32, into: u64, size: u64) -> Result<Reply, Errno> {
        let names = [vec![".".into(), "..".into()], self.files.list(path)?].concat();
        let directory = open_for_update(&self.caller.link_to(fd))?;
        let mut listed = directory.metadata().map_err(host_errno)?.len();
        let mut entries = Vec::new();
        for name in names.iter().skip(listed as usize) {
            let entry = self.status(&path.join(name), false)?.directory_entry(name, listed + 1);
            if entries.len() + entry.len() > size as u32 as usize {
                if entries.is_empty() {
                    return Err(Errno::EINVAL);
                }
                break;
            }
            entries.extend(entry);
            listed += 1;
        }
        directory.set_len(listed).map_err(host_errno)?;
        self.give(into, &entries)
    }
}
