//! Drives AMD GPUs straight through `/dev/kfd`, with no ROCm.
//!
//! Record commands in a [`List`], submit it to a [`Queue`], and order queues and the host with a
//! [`Signal`] or a [`Timeline`]. Everything is made from a [`Device`].
//!
//! ```
//! use std::time::Duration;
//!
//! use hcq::{Device, Grid};
//!
//! let gpu = Device::open("sim:0")?; // or "amd:0"
//! let numbers = gpu.upload(&[0f32, 1.0])?;
//! # let code_object = include_bytes!("../kernels/suite.hsaco");
//! let add_one = gpu.load(code_object)?.kernel("add_one")?;
//! let (done, mut queue) = (gpu.timeline(0)?, gpu.compute_queue()?);
//!
//! let mut step = gpu.compute_list();
//! // SAFETY: two work-items each touch one of the two floats.
//! unsafe { step.exec(&add_one, Grid::linear(1, 2), (&numbers, &numbers)) }?;
//! let slot = step.signal(&done, 1)?;
//!
//! for round in 1..=3 {
//!     step.patch_signal(slot, &done, round)?;
//!     queue.submit(&mut step)?;
//! }
//! done.wait(3, Duration::from_secs(10))?;
//! assert_eq!(numbers.to_vec::<f32>()?, [3.0, 4.0]);
//! # Ok::<(), hcq::Error>(())
//! ```
//!
//! # The contract
//!
//! - **Order.** A queue runs its commands in order, and each sees what the earlier ones wrote.
//!   Between queues, and with the host, only signals give order: what was written before a signal
//!   is visible after a wait for it. The driver does the cache operations for both.
//! - **Lifetimes.** A list keeps alive what it names, and a queue keeps a submitted list's contents
//!   until they have run. Anything can be dropped, patched or recorded again at any time.
//! - **Safety.** Only launching or re-aiming a kernel, raw packets, and taking in foreign
//!   memory or streams are `unsafe`. No reference to memory that a GPU can write is ever handed out.
//! - **Deadlines.** Every wait has one, but for those inside NVIDIA's driver. A timeout tells the
//!   state of the queues and frees nothing. A fault is a typed error, and is final for that device
//!   in that process.
//! - **Cost.** In a steady state, recording, patching and submitting allocate nothing and make no
//!   system call.
//!
//! The library prints nothing. It sends ioctls (`hcq::ioctl`, debug level) and decoded packets
//! (`hcq::packet`, trace level) to [`tracing`]. A panic in a subscriber, or in the drop of an
//! [import](Device::import)'s owner, ends there: the call that it interrupted goes on.
//!
//! What these docs show is the API, and stays compatible. Items hidden from them serve the `hcq`
//! command and its tests, and may change.

mod amd;
mod api;
mod backend;
#[cfg(feature = "cli")]
mod bench;
#[cfg(feature = "cli")]
mod check;
#[cfg(feature = "checkpoint")]
pub mod checkpoint;
pub mod code_object;
pub mod conformance;
#[cfg(feature = "cuda")]
mod cuda;
pub mod doctor;
mod error;
mod host;
mod info;
#[doc(hidden)]
pub mod internal;
mod probe;
pub mod profile;
#[cfg(feature = "sim")]
pub mod sim;
mod staging;

pub use amd::decline_sigbus_handler;
pub use api::args::{Arg, Args, AsArg, Packed};
pub use api::buffer::Buffer;
pub use api::device::{Device, Route};
pub use api::list::{
    ComputeEngine, ComputeList, CopyEngine, CopyList, CopySlot, ExecSlot, FillSlot, List,
    SignalRef, SignalSlot, TimestampSlot, UpdateSlot, WaitSlot,
};
pub use api::platform::Platform;
pub use api::program::{Kernel, Program};
pub use api::queue::{ComputeQueue, CopyQueue, Queue, QueueOptions, Readback};
pub use api::signal::Signal;
pub use api::ticket::{Reached, Ticket};
pub use api::timeline::Timeline;
pub use api::timestamp::Timestamp;
pub use backend::Listing;
pub use backend::grid::Grid;
pub use backend::recording::{Number, Parameter};
/// Its traits say which types a [`Buffer`] can hold, and an [`Arg`] can be.
pub use bytemuck;
pub use error::{
    Awaited, Error, ErrorKind, Fault, Obstacle, Packet, PageFault, QueueState, Result, Timeout,
};
pub use info::{Attribute, DeviceInfo, Link, Memory, Printed, Priority, UnlistedGpu, Vendor};
pub use staging::LoadReport;
