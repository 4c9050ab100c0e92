//! Python's buffers, which cannot be freed or resized while they are exported.
//!
//! A [`Buffer`] has no room for an owner, and is dropped without the GIL or under the worker's lock.
//! So a lent export waits in a table under its address, its buffer's release function only marks it
//! as returned, and [`release_returned`] ends it. One whose buffer the worker leaks, since a stopped
//! peer may still write it, stays for ever.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::{ffi, intern};
use spinwire::Buffer;

use crate::engine::lock;

/// A filled `Py_buffer`. It is boxed since an exporter may point into it.
struct View(Box<ffi::Py_buffer>);

// SAFETY: it is only moved without the GIL, and neither read nor released.
unsafe impl Send for View {}

struct Table {
    /// By first byte and length, then by the view's own address. Views of the same bytes keep the
    /// same memory alive, so any of them may be returned for another.
    lent: BTreeMap<(usize, usize, usize), View>,
    returned: Vec<View>,
}

static TABLE: Mutex<Table> = Mutex::new(Table { lent: BTreeMap::new(), returned: Vec::new() });
static HAS_RETURNED: AtomicBool = AtomicBool::new(false);

/// The bytes of an object that are in one piece, in C's order or Fortran's.
pub struct Export<'py> {
    view: ManuallyDrop<View>,
    _attached: Python<'py>,
}

impl<'py> Export<'py> {
    #[inline]
    fn new(object: &Bound<'py, PyAny>, flags: c_int) -> PyResult<Self> {
        let (mut view, flags) =
            (Box::new(ffi::Py_buffer::new()), flags | ffi::PyBUF_ANY_CONTIGUOUS);
        // SAFETY: the thread is attached, and both pointers are valid.
        if unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, flags) } != 0 {
            return Err(PyErr::fetch(object.py()));
        }
        Ok(Self { view: ManuallyDrop::new(View(view)), _attached: object.py() })
    }

    #[inline]
    pub fn readable(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        Self::new(object, 0)
    }

    /// Refuses an array of Python objects, whose pointers a peer's bytes would replace.
    #[inline]
    pub fn writable(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        let export = match Self::new(object, ffi::PyBUF_WRITABLE | ffi::PyBUF_FORMAT) {
            Ok(export) => Some(export).filter(|export| !export.holds_objects()),
            // NumPy has no format for some types, such as `datetime64`.
            Err(_) => {
                let (export, py) = (Self::new(object, ffi::PyBUF_WRITABLE)?, object.py());
                let dtype = object.getattr(intern!(py, "dtype"))?;
                (!dtype.getattr(intern!(py, "hasobject"))?.is_truthy()?).then_some(export)
            }
        };
        export.ok_or_else(|| PyTypeError::new_err("cannot write into an array of Python objects"))
    }

    fn holds_objects(&self) -> bool {
        let format = self.view.0.format;
        // SAFETY: a format is a C string that lives as long as its view.
        let format = if format.is_null() { c"" } else { unsafe { CStr::from_ptr(format) } };
        // The names of a record's fields stand between colons.
        format.to_bytes().split(|&byte| byte == b':').step_by(2).any(|codes| codes.contains(&b'O'))
    }

    #[inline]
    fn parts(&self) -> Option<(NonNull<u8>, usize)> {
        let len = usize::try_from(self.view.0.len).ok().filter(|&len| len != 0)?;
        Some((NonNull::new(self.view.0.buf.cast())?, len))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: an export keeps this many bytes in place, and no Python code runs while this
        // thread, which has the GIL, reads them.
        self.parts()
            .map_or(&[], |(start, len)| unsafe { std::slice::from_raw_parts(start.as_ptr(), len) })
    }

    /// Keeps the export for as long as the buffer exists. A readable one may only be sent or put.
    #[inline]
    pub fn lend(self) -> Buffer {
        let Some((start, len)) = self.parts() else { return Buffer::empty() };
        // SAFETY: the export is forgotten, so its view is taken only here.
        let view = unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).view) };
        let key = (start.addr().get(), len, (&raw const *view.0).addr());
        lock(&TABLE).lent.insert(key, view);
        // SAFETY: the table keeps the bytes in place until `give_back`. A program that changes them
        // meanwhile changes only what is copied, as it would under `socket.recv_into`.
        unsafe { Buffer::from_raw_parts(start, len, Some(give_back)) }
    }
}

impl Drop for Export<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the view is filled and taken only here, and the thread is attached.
        unsafe { ffi::PyBuffer_Release(&mut *ManuallyDrop::take(&mut self.view).0) }
    }
}

fn give_back(start: NonNull<u8>, len: usize) {
    let (Table { lent, returned }, start) = (&mut *lock(&TABLE), start.addr().get());
    let mut views = lent.extract_if((start, len, 0)..=(start, len, usize::MAX), |_, _| true);
    returned.extend(views.next().map(|(_, view)| view));
    HAS_RETURNED.store(true, Ordering::Relaxed);
}

/// Ends the exports whose buffers have been dropped. That can run any Python code, so the caller
/// holds no lock.
#[inline]
pub fn release_returned(py: Python<'_>) {
    while HAS_RETURNED.load(Ordering::Relaxed) {
        let mut table = lock(&TABLE);
        let view = table.returned.pop();
        HAS_RETURNED.store(!table.returned.is_empty(), Ordering::Relaxed);
        drop(table);
        drop(view.map(|view| Export { view: ManuallyDrop::new(view), _attached: py }));
    }
}
