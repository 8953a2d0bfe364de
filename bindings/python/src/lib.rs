//! hcq for Python: the module `hcq._native`, which the package in src/hcq exports.
//!
//! Doc comments on classes and methods are their docstrings. Every call that can block releases the
//! GIL, and no lock is ever waited for with the GIL held.

mod args;
mod array;
mod buffer;
mod checkpoint;
mod device;
mod dlpack;
mod error;
mod kernel;
mod list;
mod queue;
mod signal;
mod wait;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        buffer::Buffer,
        checkpoint::load_checkpoint,
        device::{Device, DeviceInfo, decline_sigbus_handler, devices, open},
        kernel::{Kernel, Program},
        list::{List, Slot},
        queue::{Queue, Readback},
        signal::{Signal, Timestamp},
        wait::{Ticket, wait_all, wait_any},
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals, reason = "it is Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
