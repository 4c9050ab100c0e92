//! Memory that moves into an operation and comes back with its completion.

#![allow(unsafe_code)]

use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::{fmt, slice};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Error;

/// Frees a buffer's memory, given its first byte and its capacity.
pub type Release = unsafe fn(start: NonNull<u8>, capacity: usize);

/// Owned bytes, whatever allocated them.
///
/// It dereferences to its first `len` bytes: those that a send takes, or that a receive may fill.
pub struct Buffer {
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
    release: Option<Release>,
}

// SAFETY: a buffer owns its bytes, and `from_raw_parts` demands a release that suits any thread.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer only lends its bytes for reading.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A buffer of no bytes.
    #[inline]
    pub const fn empty() -> Self {
        Self { start: NonNull::<u64>::dangling().cast(), len: 0, capacity: 0, release: None }
    }

    /// Wraps any memory. With no `release` function, this lends memory that the caller manages.
    ///
    /// # Safety
    ///
    /// `capacity` bytes at `start` are initialised, and nothing else frees or changes them while the
    /// buffer or an operation that took it exists. They are writable and unaliased too, unless the
    /// buffer is only ever sent. `release` may be called once, on any thread.
    pub const unsafe fn from_raw_parts(
        start: NonNull<u8>,
        capacity: usize,
        release: Option<Release>,
    ) -> Self {
        Self { start, len: capacity, capacity, release }
    }

    /// Takes the buffer apart without freeing it: first byte, capacity and release function.
    pub fn into_raw_parts(self) -> (NonNull<u8>, usize, Option<Release>) {
        let this = ManuallyDrop::new(self);
        (this.start, this.capacity, this.release)
    }

    /// The most that [`Buffer::set_len`] allows.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Chooses how many bytes take part in an operation. The others keep their values.
    pub fn set_len(&mut self, len: usize) -> Result<(), Error> {
        if len > self.capacity {
            return Err(Error::TooLong { limit: self.capacity });
        }
        self.len = len;
        Ok(())
    }

    /// The bytes as plain data, if their length and alignment fit `E`.
    pub fn as_slice_of<E: FromBytes + Immutable>(&self) -> Option<&[E]> {
        <[E]>::ref_from_bytes(self).ok()
    }

    /// Like [`Buffer::as_slice_of`], for writing.
    pub fn as_mut_slice_of<E: FromBytes + IntoBytes>(&mut self) -> Option<&mut [E]> {
        <[E]>::mut_from_bytes(self).ok()
    }

    /// Undoes [`Buffer::into_raw_parts`].
    ///
    /// # Safety
    ///
    /// The parts and the length are those of one buffer, and are used once.
    pub(crate) unsafe fn reassemble(
        start: NonNull<u8>,
        len: usize,
        capacity: usize,
        release: Option<Release>,
    ) -> Self {
        Self { start, len, capacity, release }
    }

    /// The bytes, without a reference that would promise that no peer is writing them.
    pub(crate) fn raw(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.len)
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::empty()
    }
}

impl<E: FromBytes + IntoBytes> From<&'static mut [E]> for Buffer {
    fn from(elements: &'static mut [E]) -> Self {
        let bytes = NonNull::from(elements.as_mut_bytes());
        // SAFETY: the slice was exclusive and lives for ever, and any bytes are a valid `E`.
        unsafe { Self::from_raw_parts(bytes.cast(), bytes.len(), None) }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `len <= capacity`, and those bytes are initialised and ours.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the one call that `from_raw_parts` allows, with the values that it was given.
            unsafe { release(self.start, self.capacity) }
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).field("capacity", &self.capacity).finish()
    }
}
