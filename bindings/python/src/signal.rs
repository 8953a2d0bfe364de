//! Signals and timestamps.

use hcq::SignalRef;
use pyo3::prelude::*;

use crate::error::Result;
use crate::wait::{DEFAULT_TIMEOUT, Ticket};

/// A number that queues and the host set and wait for.
///
/// What was written before it was set is visible after a wait for it. `Device.signal` and
/// `Device.timeline` make the two kinds.
#[pyclass(frozen, module = "hcq")]
pub struct Signal(pub Kind);

pub enum Kind {
    Signal(hcq::Signal),
    Timeline(hcq::Timeline),
}

macro_rules! forward {
    ($signal:ident.$method:ident($($arg:expr)?)) => {
        match &$signal.0 {
            Kind::Signal(signal) => signal.$method($($arg)?),
            Kind::Timeline(timeline) => timeline.$method($($arg)?),
        }
    };
}

impl<'a> From<&'a Signal> for SignalRef<'a> {
    fn from(signal: &'a Signal) -> Self {
        forward!(signal.into())
    }
}

#[pymethods]
impl Signal {
    /// Its value now.
    #[getter]
    fn value(&self) -> u64 {
        forward!(self.value())
    }

    /// Sets it from the host.
    fn set(&self, py: Python<'_>, value: u64) -> Result {
        Ok(py.detach(|| forward!(self.set(value)))?)
    }

    /// The moment at which it is at least `value`.
    fn at(&self, value: u64) -> Ticket {
        Ticket(forward!(self.at(value)))
    }

    /// Waits until it is at least `value`, for up to `timeout` seconds.
    #[pyo3(signature = (value, timeout = DEFAULT_TIMEOUT))]
    fn wait(&self, py: Python<'_>, value: u64, timeout: f64) -> Result {
        self.at(value).wait(py, timeout)
    }

    /// Names it in timeouts and in the virtual GPU's reports.
    fn set_label(&self, label: &str) {
        forward!(self.set_label(label));
    }
}

/// A place for a list to write the time.
#[pyclass(frozen, module = "hcq")]
pub struct Timestamp(pub hcq::Timestamp);

#[pymethods]
impl Timestamp {
    /// What a finished list wrote, on the device's clock. Only differences mean anything.
    #[getter]
    fn nanoseconds(&self) -> Result<u64> {
        Ok(self.0.nanoseconds()?)
    }
}
