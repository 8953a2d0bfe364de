//! Waiting, in a way that lets other threads run and Ctrl-C through.

use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::error::{Result, invalid};

/// In seconds.
pub const DEFAULT_TIMEOUT: f64 = 60.0;
/// Python runs a signal's handler only when asked, so a wait asks this often.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

pub fn duration(seconds: f64) -> Result<Duration> {
    match Duration::try_from_secs_f64(seconds) {
        Ok(duration) => Ok(duration),
        Err(_) if seconds > 0.0 => Ok(Duration::MAX),
        Err(_) => Err(invalid(format!("a timeout cannot be {seconds} seconds"))),
    }
}

/// Calls `attempt` with short timeouts until `seconds` have passed.
pub fn wait<T: Send>(
    py: Python<'_>,
    seconds: f64,
    attempt: impl Fn(Duration) -> hcq::Result<T> + Sync,
) -> Result<T> {
    let (timeout, start) = (duration(seconds)?, Instant::now());
    loop {
        // A wait of zero is a cheap poll, whose error says less.
        let rest =
            timeout.saturating_sub(start.elapsed()).max(timeout.min(Duration::from_nanos(1)));
        match py.detach(|| attempt(rest.min(SIGNAL_INTERVAL))) {
            Err(hcq::Error::Timeout(_)) if rest > SIGNAL_INTERVAL => py.check_signals()?,
            Err(hcq::Error::Timeout(mut details)) => {
                details.after = timeout;
                return Err(hcq::Error::Timeout(details).into());
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// The moment at which a submission has finished, or a signal has reached a value.
///
/// The host can `wait` for it or `await` it, and a queue can be given it among its `waits`.
#[pyclass(frozen, from_py_object, module = "hcq")]
#[derive(Clone)]
pub struct Ticket(pub hcq::Ticket);

pub fn unwrap_all(tickets: Vec<Ticket>) -> Vec<hcq::Ticket> {
    tickets.into_iter().map(|ticket| ticket.0).collect()
}

#[pymethods]
impl Ticket {
    /// Whether it has been reached. This does not notice a fault.
    fn is_reached(&self) -> bool {
        self.0.is_reached()
    }

    /// Waits for up to `timeout` seconds.
    #[pyo3(signature = (timeout = DEFAULT_TIMEOUT))]
    pub fn wait(&self, py: Python<'_>, timeout: f64) -> Result {
        wait(py, timeout, |timeout| self.0.wait(timeout))
    }

    /// Like `wait`, for asyncio. Awaiting the ticket itself takes the default timeout.
    #[pyo3(signature = (timeout = DEFAULT_TIMEOUT))]
    async fn reached(&self, timeout: f64) -> Result {
        Ok(self.0.reached(duration(timeout)?).await?)
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("hcq._awaiting")?.call_method1("reach", (this,))?.call_method0("__await__")
    }
}

/// Waits until one of the tickets is reached, and gives the index of the first that is.
#[pyfunction]
#[pyo3(signature = (tickets, timeout = DEFAULT_TIMEOUT))]
pub fn wait_any(py: Python<'_>, tickets: Vec<Ticket>, timeout: f64) -> Result<usize> {
    let tickets = unwrap_all(tickets);
    wait(py, timeout, |timeout| hcq::Ticket::wait_any(&tickets, timeout))
}

/// Waits for all of the tickets, within one timeout.
#[pyfunction]
#[pyo3(signature = (tickets, timeout = DEFAULT_TIMEOUT))]
pub fn wait_all(py: Python<'_>, tickets: Vec<Ticket>, timeout: f64) -> Result {
    let tickets = unwrap_all(tickets);
    wait(py, timeout, |timeout| hcq::Ticket::wait_all(&tickets, timeout))
}
