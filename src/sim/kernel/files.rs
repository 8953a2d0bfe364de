//! A read-only tree of files, directories and links.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::process::host_errno;

/// Where KFD has a directory for each process, named by its id.
pub const KFD_PROCESSES: &str = "/sys/devices/virtual/kfd/kfd/proc";

/// A file's type, permissions and owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stat {
    /// The type and permission bits, as in `st_mode`.
    pub mode: u32,
    /// The owning user.
    pub uid: u32,
    /// The owning group.
    pub gid: u32,
    /// The major and minor number of a device file.
    pub device: (u32, u32),
}

fn memfd_prefix() -> String {
    format!("hcq-sim-{}:", std::process::id())
}

/// An empty close-on-exec memfd that stands for a file. Its name says which, so a descriptor is
/// known in any process that it is passed to.
pub fn memfd_for(path: &Path) -> Result<OwnedFd, Errno> {
    memfd_create(&*format!("{}{}", memfd_prefix(), path.display()), MFdFlags::MFD_CLOEXEC)
}

/// The path given to [`memfd_for`], from the target of a link in `/proc/PID/fd`.
pub fn path_of_memfd(link: &Path) -> Option<PathBuf> {
    let name = link.to_str()?.strip_prefix("/memfd:")?.strip_suffix(" (deleted)")?;
    name.strip_prefix(&memfd_prefix()).map(PathBuf::from)
}

/// What a device file leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Kfd,
    /// The render node of the GPU with this index.
    Render(usize),
}

pub enum Node {
    Directory,
    Text(String),
    /// A file whose text changes, such as a counter.
    Live(Box<dyn Fn() -> String + Send + Sync>),
    /// Gives `EPERM` (K3). Linux does so at `read`; a memfd cannot, so here `open` fails.
    Hidden,
    /// A link to an absolute path that has no links in it.
    Link(PathBuf),
    Device {
        kind: DeviceKind,
        stat: Stat,
        refusal: Option<Errno>,
    },
}

#[derive(Default)]
pub struct FileTree {
    nodes: BTreeMap<PathBuf, Node>,
    claims: Vec<PathBuf>,
}

impl FileTree {
    /// Adds or replaces a node, and makes the directories above it.
    pub fn insert(&mut self, path: impl AsRef<Path>, node: Node) {
        let path = self.resolve(path.as_ref());
        for parent in path.ancestors().skip(1) {
            if let Some(Node::Directory) = self.nodes.insert(parent.into(), Node::Directory) {
                break;
            }
        }
        self.nodes.insert(path, node);
    }

    /// Adds a link, in place of any that is there. `target` has no links in it.
    pub fn insert_link(&mut self, path: impl AsRef<Path>, target: impl Into<PathBuf>) {
        let path = path.as_ref();
        if let (Some(parent), Some(name)) = (path.parent(), path.file_name()) {
            self.nodes.remove(&self.resolve(parent).join(name));
        }
        self.insert(path, Node::Link(target.into()));
    }

    /// Adds a file that holds one line.
    pub fn insert_line(&mut self, path: impl AsRef<Path>, line: impl std::fmt::Display) {
        self.insert(path, Node::Text(format!("{line}\n")));
    }

    /// Marks a path, with all below it, as hiding whatever a host has there.
    pub fn claim(&mut self, path: impl AsRef<Path>) {
        self.claims.push(self.resolve(path.as_ref()));
    }

    pub fn is_claimed(&self, resolved: &Path) -> bool {
        self.claims.iter().any(|claim| resolved.starts_with(claim))
    }

    /// Follows the links in `path`. The working directory is the root.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let mut resolved = PathBuf::from("/");
        for component in path.components() {
            match component {
                // Every process shares one directory there.
                Component::Normal(_) if resolved.as_os_str() == KFD_PROCESSES => {
                    resolved.push(std::process::id().to_string())
                }
                Component::Normal(name) => resolved.push(name),
                Component::ParentDir => drop(resolved.pop()),
                _ => {}
            }
            if let Some(Node::Link(target)) = self.nodes.get(&resolved) {
                resolved.clone_from(target);
            }
        }
        resolved
    }

    pub fn node(&self, path: &Path) -> Result<&Node, Errno> {
        let path = self.resolve(path);
        self.nodes.get(&path).ok_or_else(|| {
            match path.ancestors().find_map(|parent| self.nodes.get(parent)) {
                Some(Node::Directory) => Errno::ENOENT,
                _ => Errno::ENOTDIR,
            }
        })
    }

    /// The target of `path`, if that is itself a link.
    pub fn link(&self, path: &Path) -> Option<&Path> {
        // A final slash or dot asks for the directory behind the link.
        let name = path.to_str()?.rsplit('/').next().filter(|name| !matches!(*name, "" | "."))?;
        match self.nodes.get(&self.resolve(path.parent()?).join(name))? {
            Node::Link(target) => Some(target),
            _ => None,
        }
    }

    /// A descriptor from which the file's text can be read.
    pub fn open_text(&self, path: &Path) -> Result<OwnedFd, Errno> {
        let text = self.read(path)?;
        let file = File::from(memfd_for(&self.resolve(path))?);
        file.write_all_at(text.as_bytes(), 0).map_err(host_errno)?;
        Ok(file.into())
    }

    pub fn read(&self, path: &Path) -> Result<String, Errno> {
        match self.node(path)? {
            Node::Text(text) => Ok(text.clone()),
            Node::Live(text) => Ok(text()),
            Node::Hidden => Err(Errno::EPERM),
            Node::Directory | Node::Link(_) => Err(Errno::EISDIR),
            Node::Device { refusal, .. } => Err(refusal.unwrap_or(Errno::EINVAL)),
        }
    }

    /// The names in a directory, in falling order, which upsets a client that forgets to sort.
    pub fn list(&self, path: &Path) -> Result<Vec<String>, Errno> {
        let Node::Directory = self.node(path)? else { return Err(Errno::ENOTDIR) };
        let directory = self.resolve(path);
        let after = self.nodes.range::<Path, _>((Bound::Excluded(&*directory), Bound::Unbounded));
        let mut names: Vec<String> = after
            .map_while(|(path, _)| path.strip_prefix(&directory).ok())
            .filter(|relative| relative.components().count() == 1)
            .map(|name| name.to_string_lossy().into_owned())
            .collect();
        names.reverse();
        Ok(names)
    }

    pub fn stat(&self, path: &Path) -> Result<Stat, Errno> {
        let of_root = |mode| Stat { mode, ..Stat::default() };
        Ok(match self.node(path)? {
            Node::Directory | Node::Link(_) => of_root(libc::S_IFDIR | 0o755),
            Node::Text(_) | Node::Live(_) | Node::Hidden => of_root(libc::S_IFREG | 0o444),
            Node::Device { stat, .. } => *stat,
        })
    }
}
