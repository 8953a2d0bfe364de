//! The command processor and the SDMA engines.
//!
//! The [`Scheduler`] gives each [`Queue`] short turns. In a turn its processor takes packets from
//! a source (such as a ring or an indirect buffer), decodes them and carries them out. Nothing
//! blocks within a turn: a wait, a long copy or a running kernel is state that the next turn
//! resumes.

mod aql;
mod backoff;
mod clock;
mod doorbell;
mod fields;
mod mec;
mod packet_source;
mod pm4;
mod queue;
mod ring;
mod scheduler;
mod sdma;
mod shuffle;
mod transfers;
mod turn;
mod wait;

use std::sync::Arc;

pub use clock::QueueClock;
pub use doorbell::{DOORBELL_BYTES, Doorbell};
pub use mec::{Mec, MecSlot};
pub use queue::Queue;
pub use scheduler::{Pause, Scheduler};
pub use shuffle::Shuffle;

use super::config::Rejected;
use super::fabric::Fabric;
use super::gpu::Gpu;
use super::hazard::Watch;
use super::memory::{Fault, Vm};
use super::monitor::Monitor;

/// Where flat addresses reach LDS and scratch (`kfd_init_apertures_v9`).
pub const SHARED_APERTURE: u64 = 1 << 48;
pub const PRIVATE_APERTURE: u64 = 2 << 48;

/// One of a GPU's engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineId {
    Compute,
    Sdma(u32),
}

/// The codes of a queue's error cell (E11).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueError {
    WaveAbort = 1,
    UnsupportedPacket = 20,
    InvalidDispatch = 22,
}

/// How a GPU gets the kernel's attention.
pub trait Interrupts: Send + Sync {
    /// An end-of-pipe, trap or wave interrupt, whose context may be an event's id (E4).
    fn signal(&self, context: u32);

    /// A fault in `vm`, whose table the caller does not hold.
    fn page_fault(&self, gpu: &Gpu, engine: EngineId, vm: &Vm, fault: &Fault);

    /// An error on the compute queue that has this save area.
    fn queue_error(&self, gpu: &Gpu, save_area: u64, error: QueueError);

    /// The whole GPU has hung, and is reset.
    fn reset(&self, gpu: &Gpu);
}

/// What the kernel tells the hardware about a queue. Addresses are the GPU's.
pub struct QueueSetup {
    pub id: u32,
    pub engine: EngineId,
    /// Whether a compute queue takes AQL packets instead of PM4.
    pub aql: bool,
    /// Whether it is given time from the start. `UPDATE_QUEUE` can change that (Q2, Q24).
    pub active: bool,
    pub ring: u64,
    pub ring_bytes: u32,
    pub write_pointer: u64,
    pub read_pointer: u64,
    pub eop_buffer: u64,
    pub save_area: u64,
    pub doorbell: Doorbell,
    pub fault_at_dispatch: Option<u64>,
    pub hang_at_dispatch: Option<u64>,
    /// `None` if hazards are not checked.
    pub watch: Option<Watch>,
    pub check_lds: bool,
    /// `None` if the queue finishes each packet before it takes the next.
    pub shuffle: Option<Shuffle>,
    /// The choices of a driver on which this machine hangs.
    pub rejected: Rejected,
    pub clock: QueueClock,
    /// `None` for an SDMA queue.
    pub mec_slot: Option<MecSlot>,
    pub fabric: Arc<Fabric>,
    pub gpu: Arc<Gpu>,
    pub vm: Arc<Vm>,
    pub interrupts: Arc<dyn Interrupts>,
    pub monitor: Arc<Monitor>,
}
