//! Everything that can go wrong.

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;

use crate::code_object;
use crate::info::{DeviceInfo, Memory};

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller's arguments were refused. Nothing was changed.
    #[error("{0}")]
    Invalid(String),
    /// A device cannot be opened.
    #[error("{cause}. {remedy}")]
    #[non_exhaustive]
    Unavailable {
        /// Which kind of obstacle it is.
        obstacle: Obstacle,
        /// What was found.
        cause: String,
        /// What to do about it.
        remedy: String,
    },
    /// The machine has an AMD GPU, so the virtual one was not chosen in its place.
    #[error(
        "this machine has an AMD GPU, but it is not usable: {0}\n\
         To use the virtual GPU instead, choose the device sim:0"
    )]
    NoUsableGpu(Box<Error>),
    /// The device works, but cannot do this.
    #[error("{0}")]
    Unsupported(String),
    /// An allocation did not fit.
    #[error(
        "{}: cannot allocate {bytes} bytes of {}{}",
        limit.unwrap_or("out of memory"),
        memory.noun(),
        purpose.map(|purpose| format!(" for {purpose}")).unwrap_or_default()
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// The size that was asked for.
        bytes: usize,
        /// Whether the device's memory ran out, or the host's.
        memory: Memory,
        /// What it was for, in words that may change.
        purpose: Option<&'static str>,
        /// The limit that was reached, if it is not the amount of memory, in words that may change.
        limit: Option<&'static str>,
    },
    /// A program has no kernel or global variable of that name.
    #[error("{description}")]
    #[non_exhaustive]
    NotFound {
        /// The name that was asked for.
        name: String,
        /// The whole complaint, with any hints.
        description: String,
    },
    /// Every hardware queue of the kind is taken.
    #[error("no queue is free: {0}")]
    OutOfQueues(String),
    /// The operating system refused a call.
    #[error("{call}({arguments}) failed: {}{}", Errno::from_raw(*errno), limit_behind(*errno))]
    #[non_exhaustive]
    System {
        /// The ioctl or system call.
        call: &'static str,
        /// Its arguments, with numbers in hexadecimal.
        arguments: String,
        /// The error number.
        errno: i32,
    },
    /// A file's data could not be read.
    #[error("cannot read {}: {cause}", path.display().to_string().escape_debug())]
    #[non_exhaustive]
    Read {
        /// The file.
        path: PathBuf,
        /// Why not.
        cause: Arc<io::Error>,
    },
    /// The CUDA driver refused a call. The device still works.
    #[error("{call} failed: {description}")]
    #[non_exhaustive]
    Cuda {
        /// The driver's function.
        call: &'static str,
        /// The `CUresult`.
        code: u32,
        /// CUDA's name and words for it.
        description: String,
    },
    /// A deadline passed. The work may still finish, and nothing was freed.
    #[error("{0}")]
    Timeout(Box<Timeout>),
    /// The GPU has stopped for the rest of this process.
    #[error("{device} has stopped: {fault}{}", circumstances(page_fault, context))]
    #[non_exhaustive]
    Fault {
        /// The name of the device.
        device: String,
        /// What stopped it.
        fault: Fault,
        /// The last page fault that Linux has on record for this process on an AMD GPU.
        page_fault: Option<PageFault>,
        /// The labelled buffer at the faulting address, and the work that was unfinished, as far as
        /// they are known, in words that may change.
        context: Option<String>,
    },
    /// Only part of a list reached this queue, so it takes no more work.
    #[error("the queue holds half a list and takes no more work: {0}")]
    QueueFailed(Box<Error>),
    /// GPU state does not survive `fork`.
    #[error("this process was forked after it opened the GPU; only the parent may use it")]
    Forked,
    /// A code object was refused.
    #[error(transparent)]
    CodeObject(code_object::Error),
    /// A checkpoint was refused, or could not be read.
    #[cfg(feature = "checkpoint")]
    #[error(transparent)]
    Checkpoint(Arc<crate::checkpoint::Error>),
    /// Something wrote just outside a [guarded](crate::Platform::set_guarded) buffer.
    #[error("{buffer} was overrun: something wrote {}", distance(*len, *offset))]
    #[non_exhaustive]
    Overrun {
        /// The buffer's label or size, in words that may change.
        buffer: String,
        /// The buffer's length.
        len: usize,
        /// The first byte that changed, counted from the buffer's start.
        offset: i64,
    },
}

/// Which kind of failure an [`Error`] is, without its details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// [`Error::Invalid`].
    Invalid,
    /// [`Error::Unavailable`] and [`Error::NoUsableGpu`].
    Unavailable,
    /// [`Error::Unsupported`].
    Unsupported,
    /// [`Error::OutOfMemory`].
    OutOfMemory,
    /// [`Error::NotFound`].
    NotFound,
    /// [`Error::OutOfQueues`].
    OutOfQueues,
    /// [`Error::System`] and [`Error::Cuda`].
    System,
    /// [`Error::Read`].
    Read,
    /// [`Error::Timeout`].
    Timeout,
    /// [`Error::Fault`].
    Fault,
    /// [`Error::QueueFailed`].
    QueueFailed,
    /// [`Error::Forked`].
    Forked,
    /// [`Error::CodeObject`].
    CodeObject,
    /// A checkpoint was refused, or could not be read.
    Checkpoint,
    /// [`Error::Overrun`].
    Overrun,
}

impl Error {
    /// Which kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Invalid(_) => ErrorKind::Invalid,
            Self::Unavailable { .. } | Self::NoUsableGpu(_) => ErrorKind::Unavailable,
            Self::Unsupported(_) => ErrorKind::Unsupported,
            Self::OutOfMemory { .. } => ErrorKind::OutOfMemory,
            Self::NotFound { .. } => ErrorKind::NotFound,
            Self::OutOfQueues(_) => ErrorKind::OutOfQueues,
            Self::System { .. } | Self::Cuda { .. } => ErrorKind::System,
            Self::Read { .. } => ErrorKind::Read,
            Self::Timeout(_) => ErrorKind::Timeout,
            Self::Fault { .. } => ErrorKind::Fault,
            Self::QueueFailed(_) => ErrorKind::QueueFailed,
            Self::Forked => ErrorKind::Forked,
            Self::CodeObject(_) => ErrorKind::CodeObject,
            #[cfg(feature = "checkpoint")]
            Self::Checkpoint(_) => ErrorKind::Checkpoint,
            Self::Overrun { .. } => ErrorKind::Overrun,
        }
    }

    /// Whether work missed its deadline or stopped its device. On a real GPU, more work after such
    /// an error can end in a reset.
    pub fn is_hang_or_fault(&self) -> bool {
        matches!(self, Self::Timeout(_) | Self::Fault { .. } | Self::QueueFailed(_))
    }

    pub(crate) fn out_of(memory: Memory, bytes: usize) -> Self {
        Self::OutOfMemory { bytes, memory, purpose: None, limit: None }
    }

    /// Says what the memory was for, if it is memory that ran out.
    pub(crate) fn needed_for(mut self, what: &'static str) -> Self {
        if let Self::OutOfMemory { purpose, .. } = &mut self {
            *purpose = Some(what);
        }
        self
    }

    /// Names the caller's own request, where a pool failed to get a larger block for it.
    pub(crate) fn asked_for(mut self, len: usize) -> Self {
        if let Self::OutOfMemory { bytes, .. } = &mut self {
            *bytes = len;
        }
        self
    }

    pub(crate) fn no_compute(DeviceInfo { name, target, .. }: &DeviceInfo) -> Self {
        Self::Unsupported(format!("{name} is a {target}, on which hcq copies but runs no kernels"))
    }

    pub(crate) fn unimportable(pages: std::ptr::NonNull<[u8]>) -> Self {
        Self::Invalid(format!(
            "cannot import the {} bytes at {:#x}: they must be ordinary memory that is mapped for \
             both reading and writing (`import_read_only` takes memory that is not writable)",
            pages.len(),
            pages.addr()
        ))
    }

    pub(crate) fn no_thread(cause: &io::Error) -> Self {
        let errno = cause.raw_os_error().unwrap_or(libc::EAGAIN);
        Self::System { call: "pthread_create", arguments: String::new(), errno }
    }

    pub(crate) fn read(path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Read { path: path.into(), cause: cause.into() }
    }
}

/// The limit that an error number usually stands for, as the end of a message.
fn limit_behind(errno: i32) -> &'static str {
    match Errno::from_raw(errno) {
        Errno::EAGAIN => " (see the limits on threads and address space, `ulimit -u` and `-v`)",
        Errno::ENOMEM => " (see the free memory of the GPU and the host, and `ulimit -v`)",
        Errno::EMFILE => " (see the limit on open files, `ulimit -n`)",
        _ => "",
    }
}

fn distance(len: usize, offset: i64) -> String {
    match offset {
        ..0 => format!("{} bytes before its start", -offset),
        _ => format!("byte {offset}, which is {} bytes past its end", offset - len as i64),
    }
}

fn circumstances(page_fault: &Option<PageFault>, context: &Option<String>) -> String {
    let engine = page_fault.iter().map(|fault| format!(", by {}", fault.engine));
    engine.chain(context.iter().map(|context| format!("; {context}"))).collect()
}

impl From<code_object::Error> for Error {
    fn from(error: code_object::Error) -> Self {
        use code_object::Error::{NoSuchGlobal, NoSuchKernel};
        match &error {
            NoSuchKernel { name, .. } | NoSuchGlobal { name, .. } => {
                Self::NotFound { name: name.clone(), description: error.to_string() }
            }
            _ => Self::CodeObject(error),
        }
    }
}

/// Returns [`Error::Invalid`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::error::Error::Invalid(format!($($message)*)))
    };
}
pub(crate) use refuse;

/// What keeps a device from being opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// The device, its driver or its device file is not there.
    Absent,
    /// It is there, but this process may not use it.
    Denied,
    /// The chip or the kernel is not one that hcq drives.
    Unsupported,
    /// Another runtime in this process, or a reset, has it.
    Busy,
}

/// An event after which a GPU runs no more of this process's work.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The GPU touched a page that it may not.
    #[non_exhaustive]
    Memory {
        /// The start of the page.
        page: u64,
        /// Whether the access was a write.
        write: bool,
    },
    /// The kernel reset the GPU.
    #[non_exhaustive]
    Reset {
        /// Whether the contents of device memory may be gone.
        memory_lost: bool,
    },
    /// A kernel trapped, as a failed assertion does.
    #[non_exhaustive]
    Trap {
        /// The queue that ran it.
        queue: String,
    },
    /// A queue met a packet that it cannot run.
    #[non_exhaustive]
    Queue {
        /// The queue.
        queue: String,
        /// KFD's exception code.
        code: u32,
    },
    /// CUDA has given up its context, as it does after a kernel's bad access or trap.
    #[non_exhaustive]
    Cuda {
        /// The `CUresult`.
        code: u32,
        /// CUDA's name and words for it.
        description: String,
    },
    /// An assertion failed in a HIP or Triton kernel on an AMD GPU.
    #[non_exhaustive]
    Assertion {
        /// What the kernel said of it, with its file and line.
        message: String,
    },
    /// A kernel called the host for something that hcq does not provide.
    #[non_exhaustive]
    Unserved {
        /// What it was, in words that may change.
        service: String,
    },
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory { page, write } => {
                let access = if *write { "write to" } else { "read of" };
                write!(f, "memory fault on a {access} the page at {page:#x}")
            }
            Self::Reset { memory_lost: true } => {
                write!(f, "it was reset, and may have lost its memory")
            }
            Self::Reset { memory_lost: false } => write!(f, "it was reset"),
            Self::Trap { queue } => write!(f, "a kernel trapped on {queue}"),
            Self::Queue { queue, code } => {
                write!(f, "{queue} refused a packet (KFD exception code {code})")
            }
            Self::Cuda { description, .. } => f.write_str(description),
            Self::Assertion { message } => {
                let escape =
                    |c: char| if c.is_control() { c.escape_debug().collect() } else { vec![c] };
                f.write_str(&message.chars().flat_map(escape).collect::<String>())
            }
            Self::Unserved { service } => {
                write!(f, "a kernel asked for {service}, which hcq does not provide")
            }
        }
    }
}

/// An access by an AMD GPU to a page that it may not touch. Linux records it from version 6.7 on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageFault {
    /// The start of the page.
    pub page: u64,
    /// Whether the access was a write.
    pub write: bool,
    /// The part of the GPU that made the access, such as `a copy engine`, in words that may change.
    pub engine: &'static str,
}

impl PageFault {
    pub(crate) fn as_fault(&self) -> Fault {
        Fault::Memory { page: self.page, write: self.write }
    }
}

/// The state of things when a deadline passed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timeout {
    /// What did not happen.
    pub awaited: Awaited,
    /// How long the wait was.
    pub after: Duration,
    /// Every queue of the process that still had work.
    pub queues: Vec<QueueState>,
    /// A page fault that Linux has on record for the AMD GPU that was waited for, or for one with a
    /// busy queue. It is the likely cause.
    pub page_fault: Option<PageFault>,
    /// The label of the signal or timeline that was waited for, if it has one.
    pub label: Option<String>,
}

/// What a wait was for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Awaited {
    /// A signal or timeline reaching a value.
    #[non_exhaustive]
    Value {
        /// The value that was waited for.
        wanted: u64,
        /// The value that it had.
        current: u64,
    },
    /// Room in a queue's ring, or for another version of a patched list.
    RingSpace,
    /// A queue finishing its work.
    Idle,
}

/// How far a queue has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueState {
    /// Its device, kind and number.
    pub name: String,
    /// The bytes of commands that the engine has read.
    pub read_pointer: u64,
    /// The bytes of commands that it was given.
    pub write_pointer: u64,
    /// The lists that it was given.
    pub submitted: u64,
    /// The lists that it has finished.
    pub completed: u64,
    /// The fault that stopped its device.
    pub fault: Option<Fault>,
    /// The packets of an AMD queue's ring around the read pointer, in order. The engine may be
    /// stuck on one that it has already read. A wait with no time, which is a mere poll, has none.
    pub packets: Vec<Packet>,
    /// Its oldest unfinished list, by its first kernel and label, in words that may change.
    pub work: Option<String>,
}

/// A packet in a queue's ring.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet {
    /// Where it starts, counted as the [read pointer](QueueState::read_pointer) is. The packets of
    /// an indirect buffer follow its call, and have the call's offset.
    pub offset: u64,
    /// Its name and operands, for people to read.
    pub text: String,
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "timed out after {:?} waiting for ", self.after)?;
        match self.awaited {
            Awaited::Value { wanted, current } => {
                match &self.label {
                    Some(label) => write!(f, "the signal {label:?}")?,
                    None => write!(f, "a signal")?,
                }
                write!(f, " to reach {wanted}; it is at {current}")?;
            }
            Awaited::RingSpace => write!(f, "room in a queue's ring")?,
            Awaited::Idle => write!(f, "a queue to finish")?,
        }
        if let Some(fault) = &self.page_fault {
            write!(f, "; Linux has recorded a {}, by {}", fault.as_fault(), fault.engine)?;
        }
        if self.queues.is_empty() {
            write!(f, "; every queue is idle")?;
        }
        self.queues.iter().try_for_each(|queue| write!(f, "; {queue}"))
    }
}

impl fmt::Display for QueueState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} has finished {} of {} lists (read pointer {:#x}, write pointer {:#x})",
            self.name, self.completed, self.submitted, self.read_pointer, self.write_pointer
        )?;
        if let Some(work) = &self.work {
            write!(f, ", is on {work}")?;
        }
        match &self.fault {
            Some(fault) => write!(f, " and its device has stopped: {fault}"),
            None => Ok(()),
        }
    }
}
