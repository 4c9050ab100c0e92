//! The library's buffers, as Python's `memoryview`.

#![allow(unsafe_code)]

use std::ffi::c_int;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;
use spinwire::Buffer;

/// A buffer that becomes a writable `memoryview`, without a copy.
pub struct Data(pub Buffer);

#[pyclass(frozen, module = "spinwire._native")]
struct Memory {
    /// Taken from the buffer for writing. From then on only Python touches the bytes.
    address: usize,
    len: usize,
    _owner: Buffer,
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let &Self { address, len, .. } = this.get();
        let start = std::ptr::with_exposed_provenance_mut(address);
        // SAFETY: Python gave the view to be filled. It then holds `this`, which owns the bytes.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len as isize, 0, flags) }
        {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

impl<'py> IntoPyObject<'py> for Data {
    type Target = PyMemoryView;
    type Output = Bound<'py, PyMemoryView>;
    type Error = PyErr;

    fn into_pyobject(mut self, py: Python<'py>) -> PyResult<Self::Output> {
        let (address, len) = (self.0.as_mut_ptr().expose_provenance(), self.0.len());
        PyMemoryView::from(Bound::new(py, Memory { address, len, _owner: self.0 })?.as_any())
    }
}
