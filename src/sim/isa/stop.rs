//! Why a dispatch cannot finish, and where.

use std::fmt;
use std::sync::OnceLock;

use super::memory::{Access, PageFault};

/// The end of a dispatch that did not finish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stop {
    /// The kernel's entry point.
    pub kernel: u64,
    /// The wave at fault; `None` if the dispatch was refused before any wave ran.
    pub site: Option<Site>,
    pub cause: Cause,
}

/// An instruction in one wave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub pc: u64,
    /// The mnemonic; `None` if the instruction could not be fetched or decoded.
    pub instruction: Option<&'static str>,
    pub group: [u32; 3],
    /// The wave's index in its work-group.
    pub wave: u32,
    /// `None` if the whole wave is at fault.
    pub lane: Option<u32>,
}

/// What stopped a dispatch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    /// Raises the memory event (E9).
    #[error("page fault ({fault:?}) on {access:?} of {address:#x}")]
    PageFault { address: u64, access: Access, fault: PageFault },
    /// The kernel trapped: it sent this interrupt message, doorbell id | 0x400 (E12).
    #[error("the kernel trapped (message {message:#x})")]
    Abort { message: u32 },
    /// The wave halted, and only a debugger could resume it. Hardware says nothing and hangs.
    #[error("the wave halted for good")]
    Halted,
    /// Not an instruction of this chip. Linux only logs it (E11).
    #[error("illegal instruction {word:#010x}: {reason}")]
    IllegalInstruction { word: u32, reason: &'static str },
    /// An address that no page table is asked about. Linux only logs it (E11).
    #[error("illegal address {address:#x}: {reason}")]
    IllegalAddress { address: u64, reason: &'static str },
    /// A real instruction that the virtual GPU leaves out.
    #[error("the virtual GPU does not run {family}")]
    Refused { family: &'static str },
    /// The dispatch breaks a rule of docs/hardware-rules.md, which the report names.
    #[error("{detail}")]
    Rule { rule: &'static str, detail: String },
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, in the kernel at {:#x}", self.cause, self.kernel)?;
        let Some(site) = &self.site else { return Ok(()) };
        write!(f, ", pc {:#x}", site.pc)?;
        if let Some(instruction) = site.instruction {
            write!(f, " ({instruction})")?;
        }
        // A function that the kernel calls may lie before it.
        let sign = if site.pc < self.kernel { '-' } else { '+' };
        write!(f, " at offset {sign}{:#x}", site.pc.abs_diff(self.kernel))?;
        write!(f, ", work-group {:?}, wave {}", site.group, site.wave)?;
        site.lane.map_or(Ok(()), |lane| write!(f, ", lane {lane}"))
    }
}

impl std::error::Error for Stop {}

/// A cause as an instruction reports it; the work-group adds where it happened.
#[derive(Debug)]
pub struct Fault {
    pub cause: Cause,
    pub lane: Option<u32>,
}

/// The result of executing something. The box keeps the common case in a register.
pub type Executed<T = ()> = Result<T, Box<Fault>>;

impl Cause {
    /// Blames one lane of the half of the wave that is executing.
    #[cold]
    pub(super) fn in_lane(self, lane: usize) -> Box<Fault> {
        Box::new(Fault { cause: self, lane: Some(lane as u32) })
    }
}

impl From<Cause> for Box<Fault> {
    #[cold]
    fn from(cause: Cause) -> Self {
        Box::new(Fault { cause, lane: None })
    }
}

/// The first rule that a dispatch broke and ran on from. Every wave would repeat it, so the checks
/// end there.
#[derive(Default)]
pub struct Finding {
    first: OnceLock<Box<Stop>>,
    taken: bool,
}

impl Finding {
    pub fn exists(&self) -> bool {
        self.first.get().is_some()
    }

    pub fn offer(&self, finding: Stop) {
        self.first.get_or_init(|| Box::new(finding));
    }

    /// Gives it out once.
    pub fn take(&mut self) -> Option<Stop> {
        let first = self.first.get().filter(|_| !self.taken)?;
        self.taken = true;
        Some(Stop::clone(first))
    }
}
