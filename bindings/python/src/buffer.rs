//! Memory that a GPU can reach, with a dtype and a shape.

use pyo3::prelude::*;
use pyo3::types::{PySlice, PyTuple};

use crate::array::{Element, HostArray, HostBytes, parse_shape};
use crate::device::Device;
use crate::dlpack;
use crate::error::{Result, invalid};

/// A row-major array in memory that a GPU can reach.
///
/// The memory lives for as long as any buffer, list, unfinished work or other library has it.
/// `numpy`, `read_into` and `write` do not wait for queues, as those of a `Queue` do.
#[pyclass(frozen, module = "hcq")]
pub struct Buffer {
    pub memory: hcq::Buffer,
    pub element: Element,
    pub shape: Vec<usize>,
}

impl Buffer {
    pub fn of_bytes(memory: hcq::Buffer) -> Self {
        Self { shape: vec![memory.len()], element: Element::BYTE, memory }
    }

    /// The bytes of `data`, unless they would be taken for another type.
    pub fn accept<'py>(&self, data: &Bound<'py, PyAny>) -> Result<HostBytes<'py>> {
        let (HostArray { data, element, .. }, own) = (HostArray::of(data)?, &self.element);
        if !element.is_byte() && !own.is_byte() && element.to_string() != own.to_string() {
            return Err(invalid(format!("the data is {element}, and the buffer holds {own}")));
        }
        Ok(data)
    }
}

#[pymethods]
impl Buffer {
    /// Its size in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.memory.len()
    }

    /// The length of each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    /// NumPy's dtype, or a name such as "bfloat16" where NumPy has none. Both equal that name.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        self.element.to_python(py)
    }

    /// Its address as kernels see it.
    #[getter]
    fn address(&self) -> u64 {
        self.memory.address()
    }

    /// Whether it is in the host's memory, and not the GPU's own.
    #[getter]
    fn is_host(&self) -> bool {
        self.memory.memory() == hcq::Memory::Host
    }

    /// The device that made it.
    #[getter]
    fn device(&self) -> Device {
        Device(self.memory.device().clone())
    }

    /// A copy of it, with its dtype and shape.
    fn numpy<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        self.element.new_array(py, &self.shape, |bytes| self.memory.read(0, bytes))
    }

    /// Fills a writable, contiguous object with the buffer's first bytes.
    fn read_into(&self, out: &Bound<'_, PyAny>) -> Result {
        HostBytes::write_into(out, |bytes| self.memory.read(0, bytes))
    }

    /// Copies bytes, or an array of its dtype, to its start. Returns when they have arrived.
    fn write(&self, py: Python<'_>, data: &Bound<'_, PyAny>) -> Result {
        let data = self.accept(data)?;
        let bytes = data.bytes();
        Ok(py.detach(|| self.memory.write(0, bytes))?)
    }

    /// The same bytes as another dtype. Without a shape, the result has one dimension.
    #[pyo3(signature = (dtype, shape = None))]
    fn view(&self, dtype: &Bound<'_, PyAny>, shape: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        let (element, len) = (Element::parse(dtype)?, self.memory.len());
        let shape = match shape {
            Some(shape) => parse_shape(shape)?,
            None => vec![len.saturating_mul(8) / element.bits().max(1)],
        };
        if element.bytes_of(&shape)? != len {
            return Err(invalid(format!("{len} bytes cannot be viewed as {shape:?} of {element}")));
        }
        Ok(Self { memory: self.memory.clone(), element, shape })
    }

    /// Lets another device's lists name it. Raises UnsupportedError for device memory unless the two
    /// GPUs reach each other.
    fn share_with(&self, py: Python<'_>, peer: &Device) -> Result {
        Ok(py.detach(|| self.memory.share_with(&peer.0))?)
    }

    /// Names it in faults and in the virtual GPU's reports.
    fn set_label(&self, label: &str) {
        self.memory.set_label(label);
    }

    fn __getitem__(&self, rows: &Bound<'_, PySlice>) -> Result<Self> {
        let Some((&count, row)) = self.shape.split_first() else {
            return Err(invalid("a buffer with no dimensions cannot be sliced"));
        };
        let rows = rows.indices(count.try_into().unwrap_or(isize::MAX))?;
        if rows.step != 1 {
            return Err(invalid("a buffer is contiguous, so its slices have no step"));
        }
        let with_rows = |count| [&[count], row].concat();
        let start = self.element.bytes_of(&with_rows(rows.start.unsigned_abs()))?;
        let shape = with_rows(rows.slicelength);
        let memory = self.memory.slice(start..start + self.element.bytes_of(&shape)?)?;
        Ok(Self { memory, element: self.element.clone(), shape })
    }

    /// Lends the memory to another library, once the device's queues have finished what they have.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__(
        &self,
        py: Python<'_>,
        stream: Option<&Bound<'_, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> Result<Py<PyAny>> {
        let request = dlpark::python::ExportRequest::parse(stream, max_version, dl_device, copy)?;
        dlpack::export(py, self, &request)
    }

    /// DLPack's type and number of the device that has the memory.
    fn __dlpack_device__(&self) -> Result<(u32, i32)> {
        dlpack::device_of(&self.memory).map(|device| (device.device_type.0, device.device_id))
    }

    fn __repr__(&self) -> String {
        let (Self { element, shape, memory }, is_host) = (self, self.is_host());
        let place = if is_host { "host memory of " } else { "" };
        format!("<hcq.Buffer {shape:?} of {element} in {place}{}>", memory.device().info().name)
    }
}
