//! Cuts typed arrays out of raw memory.

#![allow(unsafe_code)]

use core::{mem, slice};

use crate::types::{Error, Memory, MemoryLimit};

/// The bytes that [`Arena::take`] may need for `count` values, wherever they start.
pub const fn footprint<T>(count: usize) -> usize {
    size_of::<T>().saturating_mul(count).saturating_add(align_of::<T>())
}

/// A bump allocator that never frees, and never drops what it holds.
pub struct Arena(Memory);

impl Arena {
    /// Hands out `memory` from its start.
    pub fn new(memory: Memory) -> Self {
        Self(memory)
    }

    /// The same, if it has the `bytes` that will be taken.
    pub fn with_room(memory: Memory, bytes: usize) -> Result<Self, Error> {
        let (wanted, kind, limit) = (bytes as u64, MemoryLimit::Available, memory.len() as u64);
        (limit >= wanted).then_some(Self(memory)).ok_or(Error::OutOfMemory { wanted, kind, limit })
    }

    /// An array of `count` values made by `make`.
    ///
    /// # Panics
    ///
    /// If less than the [`footprint`] is left: callers add those up before they ask for memory.
    pub fn take<T>(&mut self, count: usize, mut make: impl FnMut() -> T) -> &'static mut [T] {
        let padding = self.0.as_ptr().addr().wrapping_neg() % align_of::<T>();
        let (bytes, rest) =
            mem::take(&mut self.0)[padding..].split_at_mut(size_of::<T>().saturating_mul(count));
        self.0 = rest;
        let start = bytes.as_mut_ptr().cast::<T>();
        for index in 0..count {
            // SAFETY: `bytes` is aligned for `T`, has room for `count` of them, and is ours alone.
            unsafe { start.add(index).write(make()) };
        }
        // SAFETY: all `count` values are initialised, and the arena has given these bytes up.
        unsafe { slice::from_raw_parts_mut(start, count) }
    }

    /// An arena on leaked heap memory.
    #[cfg(test)]
    pub(crate) fn leaked(bytes: usize) -> Self {
        Self(Box::leak(Box::new_uninit_slice(bytes)))
    }
}
