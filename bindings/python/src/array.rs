//! The types of elements, and arrays in the host's memory.

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use dlpark::ffi::{DLDataType, DLDataTypeCode as Code};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyMemoryView, PyString};
use pyo3::{ffi, intern};

use crate::error::{Result, exception, invalid};

/// A type under the name that NumPy, ml_dtypes and PyTorch share.
pub struct Named {
    pub name: &'static str,
    pub bits: usize,
    pub dlpack: Option<DLDataType>,
}

const fn named(name: &'static str, code: Code, bits: u8) -> Named {
    Named { name, bits: bits as usize, dlpack: Some(DLDataType::scalar(code, bits)) }
}

static NAMED: [Named; 30] = [
    named("uint8", Code::UINT, 8),
    named("uint16", Code::UINT, 16),
    named("uint32", Code::UINT, 32),
    named("uint64", Code::UINT, 64),
    named("int8", Code::INT, 8),
    named("int16", Code::INT, 16),
    named("int32", Code::INT, 32),
    named("int64", Code::INT, 64),
    named("bool", Code::BOOL, 8),
    named("float16", Code::FLOAT, 16),
    named("float32", Code::FLOAT, 32),
    named("float64", Code::FLOAT, 64),
    named("bfloat16", Code::BFLOAT, 16),
    named("complex32", Code::COMPLEX, 32),
    named("complex64", Code::COMPLEX, 64),
    named("complex128", Code::COMPLEX, 128),
    named("float8_e3m4", Code::FLOAT8_E3M4, 8),
    named("float8_e4m3", Code::FLOAT8_E4M3, 8),
    named("float8_e4m3b11fnuz", Code::FLOAT8_E4M3B11FNUZ, 8),
    named("float8_e4m3fn", Code::FLOAT8_E4M3FN, 8),
    named("float8_e4m3fnuz", Code::FLOAT8_E4M3FNUZ, 8),
    named("float8_e5m2", Code::FLOAT8_E5M2, 8),
    named("float8_e5m2fnuz", Code::FLOAT8_E5M2FNUZ, 8),
    named("float8_e8m0fnu", Code::FLOAT8_E8M0FNU, 8),
    named("float6_e2m3fn", Code::FLOAT6_E2M3FN, 6),
    named("float6_e3m2fn", Code::FLOAT6_E3M2FN, 6),
    named("float4_e2m1fn", Code::FLOAT4_E2M1FN, 4),
    Named {
        name: "float4_e2m1fn_x2",
        bits: 8,
        dlpack: Some(DLDataType::new(Code::FLOAT4_E2M1FN, 4, 2)),
    },
    Named { name: "float8_e5m3fnu", bits: 8, dlpack: None },
    Named { name: "bcomplex32", bits: 32, dlpack: None },
];

/// The type of a buffer's elements.
#[derive(Clone)]
pub enum Element {
    Named(&'static Named),
    /// Any other dtype of NumPy, such as a structure, with its size in bytes.
    Numpy(Arc<Py<PyAny>>, usize),
}

impl Element {
    pub const BYTE: Self = Self::Named(&NAMED[0]);

    pub fn find(is_it: impl Fn(&Named) -> bool) -> Option<Self> {
        NAMED.iter().find(|named| is_it(named)).map(Self::Named)
    }

    /// From one of our names, or from whatever `numpy.dtype` takes.
    pub fn parse(dtype: &Bound<'_, PyAny>) -> Result<Self> {
        let py = dtype.py();
        let name = dtype.extract::<&str>().ok();
        if let Some(element) = Self::find(|named| Some(named.name) == name) {
            return Ok(element);
        }
        let dtype = numpy(py)?.call_method1(intern!(py, "dtype"), (dtype,))?;
        if dtype.getattr(intern!(py, "hasobject"))?.is_truthy()? {
            return Err(invalid("a GPU cannot hold Python objects; give an array of numbers"));
        }
        if !dtype.getattr(intern!(py, "isnative"))?.is_truthy()? {
            return Err(invalid(format!("a GPU is little-endian, and {dtype} is not")));
        }
        let name: String = dtype.getattr(intern!(py, "name"))?.extract()?;
        let bytes: usize = dtype.getattr(intern!(py, "itemsize"))?.extract()?;
        let known = Self::find(|named| named.name == name && named.bits == 8 * bytes);
        Ok(known.unwrap_or_else(|| Self::Numpy(Arc::new(dtype.unbind()), bytes)))
    }

    pub fn bits(&self) -> usize {
        match self {
            Self::Named(named) => named.bits,
            Self::Numpy(_, bytes) => 8 * bytes,
        }
    }

    pub fn is_byte(&self) -> bool {
        matches!(self, Self::Named(named) if named.name == "uint8")
    }

    pub fn bytes_of(&self, shape: &[usize]) -> Result<usize> {
        let bits = shape.iter().try_fold(self.bits() as u128, |it, &n| it.checked_mul(n as u128));
        match bits.map(|bits| (usize::try_from(bits / 8), bits % 8)) {
            _ if shape.contains(&0) => Ok(0),
            Some((Ok(bytes), 0)) => Ok(bytes),
            Some((Ok(_), _)) => Err(invalid(format!("{shape:?} of {self} ends inside a byte"))),
            _ => Err(invalid(format!("the size of {shape:?} of {self} overflows"))),
        }
    }

    /// NumPy's dtype, if it has one that is laid out the same. Importing ml_dtypes gives it more.
    pub fn to_numpy<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyAny>> {
        match self {
            Self::Numpy(dtype, _) => Some(dtype.bind(py).clone()),
            Self::Named(Named { bits: ..8, .. }) => None,
            Self::Named(named) => numpy(py).ok()?.call_method1("dtype", (named.name,)).ok(),
        }
    }

    pub fn to_python<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        self.to_numpy(py).unwrap_or_else(|| PyString::new(py, &self.to_string()).into_any())
    }

    /// A new array, which `read` fills with the GIL released.
    pub fn new_array<'py>(
        &self,
        py: Python<'py>,
        shape: &[usize],
        read: impl FnOnce(&mut [u8]) -> hcq::Result<()> + Send,
    ) -> Result<Bound<'py, PyAny>> {
        let dtype = self.to_numpy(py).ok_or_else(|| {
            let remedy = "import ml_dtypes if that has it, or take `.view(\"uint8\")`";
            exception("UnsupportedError", format!("NumPy has no {self}; {remedy}"))
        })?;
        let array = numpy(py)?.call_method1(intern!(py, "empty"), (shape, dtype))?;
        HostBytes::write_into(&array, read)?;
        Ok(array)
    }
}

impl std::fmt::Display for Element {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Named(named) => f.write_str(named.name),
            Self::Numpy(dtype, _) => dtype.fmt(f),
        }
    }
}

fn numpy(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import(intern!(py, "numpy"))
}

/// The contiguous bytes of a Python object. PyO3's own type for this asks for the elements' format,
/// which NumPy cannot give for bfloat16 or a date.
pub struct HostBytes<'py> {
    /// An exporter may point into the view, so it must not move.
    view: Box<ffi::Py_buffer>,
    py: Python<'py>,
}

impl<'py> HostBytes<'py> {
    pub fn of(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        Self::request(object, ffi::PyBUF_SIMPLE)
    }

    /// Has `write` fill an object's bytes, with the GIL released.
    pub fn write_into(
        object: &Bound<'py, PyAny>,
        write: impl FnOnce(&mut [u8]) -> hcq::Result<()> + Send,
    ) -> Result {
        let target = Self::request(object, ffi::PyBUF_WRITABLE)?;
        // SAFETY: as for `bytes`, and the exporter has agreed to writes.
        let bytes = unsafe { target.pointer().as_mut() };
        Ok(target.py.detach(|| write(bytes))?)
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: they last until the view is released. As with any extension that releases the
        // GIL, the program must not have another thread change them meanwhile.
        unsafe { self.pointer().as_ref() }
    }

    fn pointer(&self) -> NonNull<[u8]> {
        let start = NonNull::new(self.view.buf.cast()).unwrap_or(NonNull::dangling());
        NonNull::slice_from_raw_parts(start, self.view.len.unsigned_abs())
    }

    fn request(object: &Bound<'py, PyAny>, flags: std::ffi::c_int) -> PyResult<Self> {
        let (py, mut view) = (object.py(), Box::new(MaybeUninit::uninit()));
        // SAFETY: the call fills in the view if it succeeds.
        match unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), view.as_mut_ptr(), flags) } {
            // SAFETY: it has succeeded.
            0 => Ok(Self { view: unsafe { view.assume_init() }, py }),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

impl Drop for HostBytes<'_> {
    fn drop(&mut self) {
        // SAFETY: the view was filled, and `py` shows that the GIL is held.
        unsafe { ffi::PyBuffer_Release(&mut *self.view) };
    }
}

/// Data on its way to a GPU: plain bytes, or whatever NumPy can make an array of.
pub struct HostArray<'py> {
    pub data: HostBytes<'py>,
    pub element: Element,
    pub shape: Vec<usize>,
}

impl<'py> HostArray<'py> {
    pub fn of(object: &Bound<'py, PyAny>) -> Result<Self> {
        let py = object.py();
        if object.is_exact_instance_of::<PyBytes>()
            || object.is_instance_of::<PyByteArray>()
            || object.is_instance_of::<PyMemoryView>()
        {
            let data = HostBytes::of(object)?;
            return Ok(Self { shape: vec![data.bytes().len()], element: Element::BYTE, data });
        }
        let array = numpy(py)?.call_method1(intern!(py, "asarray"), (object, py.None(), "C"))?;
        let element = Element::parse(&array.getattr(intern!(py, "dtype"))?)?;
        let shape = array.getattr(intern!(py, "shape"))?.extract()?;
        Ok(Self { data: HostBytes::of(&array)?, element, shape })
    }
}

/// A shape, from one length or a sequence of them.
pub fn parse_shape(shape: &Bound<'_, PyAny>) -> Result<Vec<usize>> {
    let lengths = shape.extract::<usize>().map(|length| vec![length]).or_else(|_| shape.extract());
    lengths.map_err(|_| invalid(format!("{shape:?} is not a length, nor a sequence of lengths")))
}
