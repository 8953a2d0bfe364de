//! Hardware queues, which run lists.

use std::ptr::with_exposed_provenance_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use hcq::{ComputeList, ComputeQueue, CopyQueue};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::args::{self, with_args};
use crate::array::Element;
use crate::buffer::Buffer;
use crate::error::{Result, invalid};
use crate::kernel::Kernel;
use crate::list::{Commands, List};
use crate::wait::{DEFAULT_TIMEOUT, Ticket, unwrap_all, wait};

/// Every queue of the process, since DLPack must order a consumer after them.
static ALL: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// Runs lists in the order of their submission.
///
/// Queues run side by side, and only signals and tickets order them. A queue is costly to make.
/// Deleting one waits up to its timeout for its work, and then cancels the rest.
#[pyclass(frozen, module = "hcq")]
pub struct Queue {
    /// Only the drop takes it.
    shared: Option<Arc<Shared>>,
}

pub struct Shared {
    device: hcq::Device,
    engine: Mutex<Engine>,
}

#[allow(clippy::large_enum_variant, reason = "it is made once, and then lives on the heap")]
enum Engine {
    /// With the list that `launch` reuses.
    Compute(ComputeQueue, ComputeList),
    Copy(CopyQueue),
}

/// Calls a method that both kinds of queue have. The GIL must be released.
macro_rules! forward {
    ($shared:expr, $method:ident($($arg:expr),*)) => {
        match &mut *lock(&$shared.engine) {
            Engine::Compute(queue, _) => queue.$method($($arg),*),
            Engine::Copy(queue) => queue.$method($($arg),*),
        }
    };
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    /// The queues of `device` that have unfinished work.
    pub fn busy_on(py: Python<'_>, device: &hcq::Device) -> Vec<Arc<Self>> {
        py.detach(|| {
            let mut queues: Vec<_> = lock(&ALL).iter().filter_map(Weak::upgrade).collect();
            queues.retain(|queue| queue.device == *device && !forward!(queue, is_idle()));
            queues
        })
    }

    pub fn synchronize(&self, py: Python<'_>, timeout: f64) -> Result {
        wait(py, timeout, |timeout| forward!(self, synchronize(timeout)))
    }

    /// `stream` must be a CUDA stream of this device.
    pub unsafe fn wait_for_stream(&self, py: Python<'_>, stream: usize) -> Result {
        let stream = || with_exposed_provenance_mut(stream);
        // SAFETY: as the caller promises.
        Ok(py.detach(|| unsafe { forward!(self, wait_for_stream(stream())) })?)
    }

    /// `stream` must be a CUDA stream of this device.
    pub unsafe fn make_stream_wait(&self, py: Python<'_>, stream: usize) -> Result {
        let stream = || with_exposed_provenance_mut(stream);
        // SAFETY: as the caller promises.
        Ok(py.detach(|| unsafe { forward!(self, make_stream_wait(stream())) })?)
    }
}

impl Queue {
    pub fn compute(queue: ComputeQueue) -> Self {
        let device = queue.device().clone();
        Self::new(Engine::Compute(queue, device.compute_list()), device)
    }

    pub fn copy(queue: CopyQueue) -> Self {
        let device = queue.device().clone();
        Self::new(Engine::Copy(queue), device)
    }

    fn new(engine: Engine, device: hcq::Device) -> Self {
        let shared = Arc::new(Shared { device, engine: engine.into() });
        let mut all = lock(&ALL);
        all.retain(|queue| queue.strong_count() > 0);
        all.push(Arc::downgrade(&shared));
        Self { shared: Some(shared) }
    }

    pub fn shared(&self) -> &Shared {
        self.shared.as_ref().expect("only the drop takes it")
    }

    pub fn is_on(&self, device: &hcq::Device) -> bool {
        self.shared().device == *device
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Its work may be waiting for a signal that another thread needs the GIL to set.
        let shared = self.shared.take();
        Python::try_attach(|py| py.detach(|| drop(shared)));
    }
}

#[pymethods]
impl Queue {
    /// Hands a list to the GPU, and gives the moment at which it has finished.
    ///
    /// It starts once all of `waits` are reached. `signals` are tickets from `Signal.at`, which it
    /// reaches when it has finished. The call blocks only while the queue's ring is full.
    #[pyo3(signature = (commands, *, waits = Vec::new(), signals = Vec::new()))]
    fn submit(
        &self,
        py: Python<'_>,
        commands: &List,
        waits: Vec<Ticket>,
        signals: Vec<Ticket>,
    ) -> Result<Ticket> {
        let (waits, signals) = (&unwrap_all(waits), &unwrap_all(signals));
        let ticket =
            py.detach(|| match (&mut *lock(&self.shared().engine), &mut *lock(&commands.0)) {
                (Engine::Compute(queue, _), Commands::Compute(list)) => {
                    Some(queue.submit_with(list, waits, signals))
                }
                (Engine::Copy(queue), Commands::Copy(list)) => {
                    Some(queue.submit_with(list, waits, signals))
                }
                _ => None,
            });
        let mismatch =
            || invalid("a compute list needs a compute queue, and a copy list a copy queue");
        Ok(Ticket(ticket.ok_or_else(mismatch)??))
    }

    /// Launches one kernel at once, on a compute queue. The arguments are those of `List.exec`.
    #[pyo3(signature = (kernel, groups, group_size, *args, lds = 0))]
    fn launch(
        &self,
        kernel: &Kernel,
        groups: &Bound<'_, PyAny>,
        group_size: &Bound<'_, PyAny>,
        args: &Bound<'_, PyTuple>,
        lds: u32,
    ) -> Result {
        let (py, grid) = (args.py(), args::grid(groups, group_size, lds)?);
        with_args(&kernel.0, args, |args| {
            let outcome = py.detach(|| {
                let Engine::Compute(queue, list) = &mut *lock(&self.shared().engine) else {
                    return None;
                };
                // SAFETY: the program vouches for its kernel, as with any launch from Python.
                let recorded = unsafe { list.exec(&kernel.0, grid, args) };
                let outcome = recorded.and_then(|_| queue.submit(list));
                list.clear();
                Some(outcome)
            });
            Ok(outcome.ok_or_else(|| invalid("only a compute queue launches kernels"))??)
        })
    }

    /// Writes to the start of a buffer, after the queue's work so far and before any that follows.
    /// Returns once it has taken the data, without waiting for the queue.
    fn write(&self, py: Python<'_>, to: &Buffer, data: &Bound<'_, PyAny>) -> Result {
        let data = to.accept(data)?;
        let bytes = data.bytes();
        Ok(py.detach(|| forward!(self.shared(), write(&to.memory, 0, bytes)))?)
    }

    /// Takes a copy of a buffer, after the queue's work so far and before any that follows.
    /// Returns at once.
    fn read(&self, py: Python<'_>, source: &Buffer) -> Result<Readback> {
        let copy = py.detach(|| forward!(self.shared(), read(&source.memory)))?;
        Ok(Readback { copy, element: source.element.clone(), shape: source.shape.clone() })
    }

    /// Waits until all that it was given has finished, for up to `timeout` seconds.
    #[pyo3(signature = (timeout = DEFAULT_TIMEOUT))]
    fn synchronize(&self, py: Python<'_>, timeout: f64) -> Result {
        self.shared().synchronize(py, timeout)
    }

    /// Whether all that it was given has finished. This does not notice a fault.
    fn is_idle(&self, py: Python<'_>) -> bool {
        py.detach(|| forward!(self.shared(), is_idle()))
    }

    /// Holds back its later work until a CUDA stream has finished what it has now.
    /// `stream` is the handle of a stream on the same GPU, such as `torch.cuda.Stream.cuda_stream`.
    fn wait_for_stream(&self, py: Python<'_>, stream: usize) -> Result {
        // SAFETY: the program vouches for the handle.
        unsafe { self.shared().wait_for_stream(py, stream) }
    }

    /// Holds back a CUDA stream's later work until this queue has finished what it has now.
    fn make_stream_wait(&self, py: Python<'_>, stream: usize) -> Result {
        // SAFETY: the program vouches for the handle.
        unsafe { self.shared().make_stream_wait(py, stream) }
    }
}

/// What a buffer held at one point of a queue.
#[pyclass(frozen, module = "hcq")]
pub struct Readback {
    copy: hcq::Readback,
    element: Element,
    shape: Vec<usize>,
}

#[pymethods]
impl Readback {
    /// The moment from which the data is there.
    #[getter]
    fn ticket(&self) -> Ticket {
        Ticket(self.copy.ticket().clone())
    }

    /// Waits for the data, and gives it with the buffer's dtype and shape.
    #[pyo3(signature = (timeout = DEFAULT_TIMEOUT))]
    fn numpy<'py>(&self, py: Python<'py>, timeout: f64) -> Result<Bound<'py, PyAny>> {
        self.ticket().wait(py, timeout)?;
        self.element.new_array(py, &self.shape, |bytes| self.copy.read(0, bytes, Duration::ZERO))
    }
}
