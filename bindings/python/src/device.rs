//! An open GPU, from which everything else is made.

use std::hash::{DefaultHasher, Hash, Hasher};

use hcq::{Memory, Platform, Priority, QueueOptions, Vendor};
use pyo3::prelude::*;

use crate::array::{Element, HostArray, HostBytes, parse_shape};
use crate::buffer::Buffer;
use crate::dlpack;
use crate::error::{Result, invalid};
use crate::kernel::Program;
use crate::list::{Commands, List};
use crate::queue::Queue;
use crate::signal::{Kind, Signal, Timestamp};
use crate::wait::duration;

/// Opens the device called "amd:N", "cuda:N" or "sim:N".
///
/// With no name it opens the machine's best GPU, or the virtual one if it has none.
#[pyfunction]
#[pyo3(signature = (name = None))]
pub fn open(py: Python<'_>, name: Option<&str>) -> Result<Device> {
    Ok(Device(py.detach(|| name.map_or_else(hcq::Device::open_default, hcq::Device::open))?))
}

/// The names of the devices of a family: "amd", "cuda" or "sim".
#[pyfunction]
pub fn devices(py: Python<'_>, family: &str) -> Result<Vec<String>> {
    let listed = py.detach(|| Platform::locate(family)?.0.devices())?;
    Ok(listed.into_iter().map(|device| device.name).collect())
}

/// Keeps hcq from installing its SIGBUS handler. Call it before opening a device.
///
/// Without the handler, a submission just after Linux has reset an AMD GPU kills the process.
#[pyfunction]
pub fn decline_sigbus_handler() -> Result {
    Ok(hcq::decline_sigbus_handler()?)
}

/// An open GPU, from which buffers, programs, signals, lists and queues are made.
#[pyclass(frozen, eq, module = "hcq")]
#[derive(PartialEq)]
pub struct Device(pub hcq::Device);

#[pymethods]
impl Device {
    /// What it is.
    #[getter]
    fn info(&self) -> DeviceInfo {
        let info = self.0.info().clone();
        DeviceInfo {
            name: info.name,
            target: info.target,
            vendor: if info.vendor == Vendor::Nvidia { "nvidia" } else { "amd" },
            pci_address: info.pci_address,
            is_virtual: info.is_virtual,
            has_compute: info.has_compute,
            memory_bytes: info.memory_bytes,
            compute_units: info.compute_units,
            wave_size: info.wave_size,
            max_lds_bytes: info.max_lds_bytes,
            max_group_size: info.max_group_size,
            max_groups: info.max_groups.into(),
            copy_engines: info.copy_engines,
        }
    }

    /// Allocates a buffer with unspecified contents. Without a dtype its elements are bytes.
    ///
    /// With `host`, it is in pinned host memory. In a steady state this makes no call to the driver.
    #[pyo3(signature = (shape, dtype = None, *, host = false))]
    fn alloc(
        &self,
        shape: &Bound<'_, PyAny>,
        dtype: Option<&Bound<'_, PyAny>>,
        host: bool,
    ) -> Result<Buffer> {
        let (py, element) = (shape.py(), dtype.map_or(Ok(Element::BYTE), Element::parse)?);
        let shape = parse_shape(shape)?;
        let len = element.bytes_of(&shape)?;
        Ok(Buffer { memory: py.detach(|| self.0.alloc(len, memory(host)))?, element, shape })
    }

    /// Copies an array, or bytes, to a new buffer of the same dtype and shape.
    #[pyo3(signature = (data, *, host = false))]
    fn upload(&self, py: Python<'_>, data: &Bound<'_, PyAny>, host: bool) -> Result<Buffer> {
        let HostArray { data, element, shape } = HostArray::of(data)?;
        let bytes = data.bytes();
        let memory = py.detach(|| {
            let buffer = self.0.alloc(bytes.len(), memory(host))?;
            buffer.write(0, bytes).map(|()| buffer)
        })?;
        Ok(Buffer { memory, element, shape })
    }

    /// Makes a buffer of another library's contiguous array, without copying it.
    ///
    /// The array is on the host, or on this CUDA device. There the call waits for that library's work.
    /// With `queue` it returns at once, and only that queue is ordered after the work.
    #[pyo3(name = "from_dlpack", signature = (array, *, queue = None))]
    fn borrow_array(&self, array: &Bound<'_, PyAny>, queue: Option<&Queue>) -> Result<Buffer> {
        dlpack::import(&self.0, array, queue)
    }

    /// Loads the bytes of a code object, or on an NVIDIA GPU, of PTX, a cubin or a fatbin.
    fn load(&self, py: Python<'_>, code: &Bound<'_, PyAny>) -> Result<Program> {
        let code = HostBytes::of(code)?;
        let bytes = code.bytes();
        Ok(Program(py.detach(|| self.0.load(bytes))?))
    }

    /// Starts an empty list of kernel launches, which can also copy between them.
    fn compute_list(&self) -> List {
        List(Commands::Compute(self.0.compute_list()).into())
    }

    /// Starts an empty list for a copy engine, which works beside the kernels.
    fn copy_list(&self) -> List {
        List(Commands::Copy(self.0.copy_list()).into())
    }

    /// Makes a queue for compute lists.
    ///
    /// `priority` is "low", "normal" or "high". `timeout` is how many seconds a submission waits for
    /// room in the ring, and the queue's deletion for its work.
    #[pyo3(signature = (*, priority = "normal", timeout = 10.0))]
    fn compute_queue(&self, py: Python<'_>, priority: &str, timeout: f64) -> Result<Queue> {
        let options = options(priority, timeout)?;
        Ok(Queue::compute(py.detach(|| self.0.compute_queue_with(options))?))
    }

    /// Makes a queue for copy lists, on a chosen copy engine or on any. See `compute_queue`.
    #[pyo3(signature = (*, priority = "normal", timeout = 10.0, engine = None))]
    fn copy_queue(
        &self,
        py: Python<'_>,
        priority: &str,
        timeout: f64,
        engine: Option<u32>,
    ) -> Result<Queue> {
        let options = options(priority, timeout)?;
        let options = engine.map_or(options, |engine| options.engine(engine));
        Ok(Queue::copy(py.detach(|| self.0.copy_queue_with(options))?))
    }

    /// Makes a signal of up to 2**31 - 1, which can be lowered while no unfinished work names it.
    #[pyo3(signature = (value = 0))]
    fn signal(&self, py: Python<'_>, value: u64) -> Result<Signal> {
        Ok(Signal(Kind::Signal(py.detach(|| self.0.signal(value))?)))
    }

    /// Makes a signal of 64 bits that only rises.
    #[pyo3(signature = (value = 0))]
    fn timeline(&self, py: Python<'_>, value: u64) -> Result<Signal> {
        Ok(Signal(Kind::Timeline(py.detach(|| self.0.timeline(value))?)))
    }

    /// Makes a place for a list to write the time.
    fn timestamp(&self, py: Python<'_>) -> Result<Timestamp> {
        Ok(Timestamp(py.detach(|| self.0.timestamp())?))
    }

    /// Raises FaultError if the device has stopped. Call it before you trust final results.
    fn check(&self, py: Python<'_>) -> Result {
        Ok(py.detach(|| self.0.check())?)
    }

    /// What an AMD device's kernels have printed since the last call, and whether some was lost.
    fn take_printed(&self, py: Python<'_>) -> Result<(String, bool)> {
        let printed = py.detach(|| self.0.take_printed())?;
        Ok((printed.text, printed.is_truncated))
    }

    /// The bytes of device memory that can still be allocated.
    fn available_memory(&self, py: Python<'_>) -> Result<u64> {
        Ok(py.detach(|| self.0.available_memory())?)
    }

    /// Gives back the memory of deleted buffers, which is otherwise kept for the next ones.
    fn trim(&self, py: Python<'_>) {
        py.detach(|| self.0.trim());
    }

    /// What a virtual machine has found wrong so far, such as a race. A real GPU has no reports.
    fn reports(&self) -> Vec<String> {
        let reports = self.0.platform().machine().map(|machine| machine.reports());
        reports.iter().flatten().map(ToString::to_string).collect()
    }

    fn __hash__(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.0.info().name.hash(&mut hasher);
        hasher.finish()
    }

    fn __repr__(&self) -> String {
        format!("<hcq.Device {} ({})>", self.0.info().name, self.0.info().target)
    }
}

fn memory(host: bool) -> Memory {
    if host { Memory::Host } else { Memory::Device }
}

fn options(priority: &str, timeout: f64) -> Result<QueueOptions> {
    let priority = match priority {
        "low" => Priority::Low,
        "normal" => Priority::Normal,
        "high" => Priority::High,
        _ => return Err(invalid(format!("the priority is low, normal or high, not {priority:?}"))),
    };
    Ok(QueueOptions::default().priority(priority).timeout(duration(timeout)?))
}

/// What an open device is.
#[pyclass(frozen, get_all, module = "hcq")]
#[derive(Debug)]
pub struct DeviceInfo {
    /// The name that opens it, such as "amd:0".
    name: String,
    /// Its instruction set, such as "gfx1100" or "sm_90".
    target: String,
    /// "amd" or "nvidia", which decides the kind of code that it loads.
    vendor: &'static str,
    /// Its place on the PCI bus.
    pci_address: String,
    /// Whether it is simulated. No time from such a device describes a card.
    is_virtual: bool,
    /// Whether it runs kernels. Otherwise it only copies.
    has_compute: bool,
    /// The size of device memory.
    memory_bytes: u64,
    /// The number of compute units.
    compute_units: u32,
    /// The work-items of a wave, or of a warp.
    wave_size: u32,
    /// The most LDS, or shared memory, that a group can have.
    max_lds_bytes: u32,
    /// The most work-items of a group.
    max_group_size: u32,
    /// The most groups along each axis.
    max_groups: (u32, u32, u32),
    /// The number of copy engines that a queue can be given.
    copy_engines: u32,
}

#[pymethods]
impl DeviceInfo {
    fn __repr__(&self) -> String {
        format!("{self:?}")
    }
}
