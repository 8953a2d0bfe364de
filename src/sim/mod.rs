//! A virtual Linux machine with AMD GPUs, by default two of the gfx1100.
//!
//! A driver talks to it as to Linux, through the system calls of a [`Process`], and rings plain
//! memory doorbells. It refuses what Linux refuses, with the same errno, and leaves a [`Report`]
//! for every rule of `docs/hardware-rules.md` that it sees broken. `docs/simulator.md` says what
//! is modelled.
//!
//! ```
//! use std::os::fd::AsFd;
//! use hcq::sim::{Config, Machine};
//!
//! const GET_VERSION: u32 = 0x8008_4B01;
//! let machine = Machine::new(Config::from_spec("kernel=6.12")?)?;
//! let process = machine.process();
//! let kfd = process.open("/dev/kfd".as_ref())?;
//! let mut version = [0u32; 2];
//! // SAFETY: GET_VERSION writes two words.
//! unsafe { process.ioctl(kfd.as_fd(), GET_VERSION, version.as_mut_ptr().cast())? };
//! assert_eq!(version, [1, 17]);
//! assert_eq!(machine.reports(), []);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This module uses nothing else in the crate and has its own constants, so that one mistake
//! cannot be made on both sides and pass.

mod bits;
mod chip;
mod config;
mod engine;
mod fabric;
mod gpu;
mod hazard;
mod isa;
mod kernel;
mod machine;
mod memory;
mod monitor;
mod process;
mod random;
mod supervisor;
mod sync;

pub use config::{Access, Config, ConfigError, GpuConfig, Linux};
pub use kernel::Stat;
pub use machine::{EngineHold, Machine};
pub use monitor::{Counters, Report, Severity};
pub use process::Process;
pub use supervisor::{SpawnError, Supervisor};
