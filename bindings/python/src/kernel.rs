//! Loaded code.

use pyo3::prelude::*;

use crate::args;
use crate::buffer::Buffer;
use crate::error::Result;

/// A code object in a device's memory.
#[pyclass(frozen, module = "hcq")]
pub struct Program(pub hcq::Program);

#[pymethods]
impl Program {
    /// Finds a kernel by name. `stack_bytes` is each work-item's stack, for a kernel that recurses.
    #[pyo3(signature = (name, *, stack_bytes = None))]
    fn kernel(&self, py: Python<'_>, name: &str, stack_bytes: Option<u32>) -> Result<Kernel> {
        Ok(Kernel(py.detach(|| match stack_bytes {
            Some(bytes) => self.0.kernel_with_stack(name, bytes),
            None => self.0.kernel(name),
        })?))
    }

    /// The names of its kernels, in alphabetical order.
    fn kernel_names(&self) -> Result<Vec<String>> {
        Ok(self.0.kernel_names()?)
    }

    /// The bytes of a global variable.
    fn variable(&self, py: Python<'_>, name: &str) -> Result<Buffer> {
        Ok(Buffer::of_bytes(py.detach(|| self.0.global(name))?))
    }
}

/// A kernel of a program, which it keeps loaded.
#[pyclass(frozen, module = "hcq")]
pub struct Kernel(pub hcq::Kernel);

#[pymethods]
impl Kernel {
    /// Its name.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The description, offset and size of each argument, or None if its code object has none.
    #[getter]
    fn parameters(&self) -> Option<Vec<(&str, usize, usize)>> {
        Some(self.0.parameters()?.iter().map(|it| (&*it.label, it.offset, it.size)).collect())
    }

    /// The most work-items that a group may have.
    #[getter]
    fn max_group_size(&self) -> u32 {
        self.0.max_group_size()
    }

    /// The bytes of LDS that it declares.
    #[getter]
    fn static_lds_bytes(&self) -> u32 {
        self.0.static_lds_bytes()
    }

    /// The work-items of one of its waves.
    #[getter]
    fn wave_size(&self) -> u32 {
        self.0.wave_size()
    }

    /// The 32-bit registers of each work-item.
    #[getter]
    fn registers(&self) -> u32 {
        self.0.registers()
    }

    /// The private memory of each work-item.
    #[getter]
    fn scratch_bytes(&self) -> u32 {
        self.0.scratch_bytes()
    }

    /// How many groups of this size and dynamic LDS the whole device can run at once.
    #[pyo3(signature = (group_size, *, lds = 0))]
    fn occupancy(&self, group_size: &Bound<'_, PyAny>, lds: u32) -> Result<u32> {
        let one_group = pyo3::types::PyTuple::empty(group_size.py());
        Ok(self.0.occupancy(args::grid(&one_group, group_size, lds)?)?)
    }

    fn __repr__(&self) -> String {
        format!("<hcq.Kernel {:?}>", self.0.name())
    }
}
