//! Memory that is `'static` for one run.

#![allow(unsafe_code)]

use std::any::Any;

use spinwire_core::Memory;

/// Frees what it has lent when it is dropped.
#[derive(Default)]
pub struct Scratch(Vec<Box<dyn FnOnce()>>);

impl Scratch {
    /// # Safety
    ///
    /// Whatever uses the value is dropped before this scratch is.
    pub unsafe fn lend<T: Any + ?Sized>(&mut self, value: Box<T>) -> &'static mut T {
        let value = Box::into_raw(value);
        // SAFETY: it came from a box, and by the caller's promise nothing uses it any more.
        self.0.push(Box::new(move || drop(unsafe { Box::from_raw(value) })));
        // SAFETY: this is the only reference.
        unsafe { &mut *value }
    }

    /// # Safety
    ///
    /// As for [`Scratch::lend`].
    pub unsafe fn memory(&mut self, bytes: usize) -> Memory {
        // SAFETY: the caller's promise.
        unsafe { self.lend(Box::new_uninit_slice(bytes)) }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|free| free());
    }
}
