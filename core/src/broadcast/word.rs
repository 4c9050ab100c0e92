//! The shared word that rings and cursors are made of.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::{self, AtomicU64, Ordering};

/// A shared `u64`: the processor's, or a model checker's.
///
/// # Safety
///
/// The operations and the fence behave as those of [`core::sync::atomic`] do.
#[allow(missing_docs)]
pub unsafe trait Word: Default + Sync + 'static {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn swap(&self, value: u64, order: Ordering) -> u64;
    fn fetch_or(&self, bits: u64, order: Ordering) -> u64;
    fn fence(order: Ordering);

    /// The `len` bytes from `first` on.
    ///
    /// # Safety
    ///
    /// They lie in one ring, and nobody writes them during `'a`.
    unsafe fn lend<'a>(first: NonNull<Self>, len: usize) -> &'a [u8];
}

// SAFETY: these are the operations of `core`.
unsafe impl Word for AtomicU64 {
    #[inline(always)]
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline(always)]
    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    #[inline(always)]
    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }

    #[inline(always)]
    fn fetch_or(&self, bits: u64, order: Ordering) -> u64 {
        self.fetch_or(bits, order)
    }

    #[inline(always)]
    fn fence(order: Ordering) {
        atomic::fence(order);
    }

    #[inline(always)]
    unsafe fn lend<'a>(first: NonNull<Self>, len: usize) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(first.as_ptr().cast(), len) }
    }
}

/// An acquiring load in the one form that is allowed on read-only memory.
#[inline(always)]
pub(super) fn acquire<W: Word>(word: &W) -> u64 {
    let value = word.load(Ordering::Relaxed);
    W::fence(Ordering::Acquire);
    value
}
