//! hcq's errors as the exceptions of src/hcq/_errors.py.

use hcq::ErrorKind;
use pyo3::prelude::*;

/// An exception. It has a type of its own so that `?` works on hcq's errors too.
pub struct Exception(PyErr);

pub type Result<T = ()> = std::result::Result<T, Exception>;

pub fn exception(class: &str, message: impl Into<String>) -> Exception {
    Python::attach(|py| {
        let made = || py.import("hcq._errors")?.call_method1(class, (message.into(),));
        Exception(made().map_or_else(|error| error, PyErr::from_value))
    })
}

pub fn invalid(message: impl Into<String>) -> Exception {
    exception("InvalidError", message)
}

impl From<hcq::Error> for Exception {
    fn from(error: hcq::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::Invalid => "InvalidError",
            ErrorKind::Unavailable => "UnavailableError",
            ErrorKind::Unsupported => "UnsupportedError",
            ErrorKind::OutOfMemory => "OutOfMemoryError",
            ErrorKind::NotFound => "NotFoundError",
            ErrorKind::OutOfQueues => "OutOfQueuesError",
            ErrorKind::System => "DriverError",
            ErrorKind::Read => "ReadError",
            ErrorKind::Timeout => "TimeoutError",
            ErrorKind::Fault => "FaultError",
            ErrorKind::QueueFailed => "QueueFailedError",
            ErrorKind::Forked => "ForkedError",
            ErrorKind::CodeObject => "CodeObjectError",
            ErrorKind::Checkpoint => "CheckpointError",
            ErrorKind::Overrun => "OverrunError",
            _ => "Error",
        };
        exception(class, error.to_string())
    }
}

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Exception> for PyErr {
    fn from(Exception(error): Exception) -> Self {
        error
    }
}
