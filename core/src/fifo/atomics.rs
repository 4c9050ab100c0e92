//! The atomic types that the queues are built on.

#![allow(unsafe_code)]

use core::sync::atomic::{self, AtomicU8, AtomicU32, Ordering};

/// A family of atomic types: the processor's, or a model checker's.
///
/// # Safety
///
/// The types and the fence behave as those of [`core::sync::atomic`] do, and start at zero.
pub unsafe trait Atomics {
    /// A shared `u32`.
    type Word: Shared<u32>;
    /// A shared `u8`.
    type Byte: Shared<u8>;

    /// As [`atomic::fence`].
    fn fence(order: Ordering);
}

/// The operations of [`AtomicU32`] that the queues use.
#[allow(missing_docs)]
pub trait Shared<T>: core::fmt::Debug + Default + Send + Sync {
    fn load(&self, order: Ordering) -> T;
    fn store(&self, value: T, order: Ordering);
    fn swap(&self, value: T, order: Ordering) -> T;
    fn fetch_or(&self, bits: T, order: Ordering) -> T;
    fn fetch_and(&self, bits: T, order: Ordering) -> T;
    /// A strong compare-and-swap, which is relaxed when it fails.
    fn compare_swap(&self, expected: T, new: T, order: Ordering) -> Result<T, T>;
}

/// The processor's own atomics.
#[derive(Clone, Copy, Debug, Default)]
pub struct Native;

// SAFETY: these are the types of `core`.
unsafe impl Atomics for Native {
    type Word = AtomicU32;
    type Byte = AtomicU8;

    #[inline]
    fn fence(order: Ordering) {
        atomic::fence(order);
    }
}

macro_rules! share {
    ($atomic:ty, $value:ty) => {
        impl Shared<$value> for $atomic {
            #[inline]
            fn load(&self, order: Ordering) -> $value {
                self.load(order)
            }
            #[inline]
            fn store(&self, value: $value, order: Ordering) {
                self.store(value, order);
            }
            #[inline]
            fn swap(&self, value: $value, order: Ordering) -> $value {
                self.swap(value, order)
            }
            #[inline]
            fn fetch_or(&self, bits: $value, order: Ordering) -> $value {
                self.fetch_or(bits, order)
            }
            #[inline]
            fn fetch_and(&self, bits: $value, order: Ordering) -> $value {
                self.fetch_and(bits, order)
            }
            #[inline]
            fn compare_swap(
                &self,
                expected: $value,
                new: $value,
                order: Ordering,
            ) -> Result<$value, $value> {
                self.compare_exchange(expected, new, order, Ordering::Relaxed)
            }
        }
    };
}

share!(AtomicU32, u32);
share!(AtomicU8, u8);

/// Keeps a value off its neighbours' cache lines. Processors fetch lines in pairs.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub(super) struct CachePadded<T>(pub(super) T);
