//! Buffers on the heap, of which the core knows nothing.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};

use spinwire_core::{Buffer, Release};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// Makes a [`Buffer`] from heap memory, and turns it back.
pub trait HeapBuffer: Sized + sealed::Sealed {
    /// `len` zero bytes that start on a cache line and cause no page fault.
    ///
    /// # Panics
    ///
    /// If `len` exceeds `isize::MAX`, as a vector does.
    fn zeroed(len: usize) -> Self;

    /// A copy of plain data.
    fn copy_of<D: IntoBytes + zerocopy::Immutable + ?Sized>(data: &D) -> Self;

    /// Takes a vector of plain data, which is copied only if it has spare capacity.
    fn from_vec<E: FromBytes + IntoBytes>(elements: Vec<E>) -> Self;

    /// Takes a box of plain data.
    fn from_box<D: FromBytes + IntoBytes>(data: Box<D>) -> Self;

    /// The whole elements within the buffer's length. They are copied only if the buffer did not
    /// come from a vector of their kind.
    fn into_vec<E: FromBytes + IntoBytes>(self) -> Vec<E>;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for spinwire_core::Buffer {}
}

#[repr(align(64))]
struct CacheLine;

/// Frees memory that has the alignment of `E`.
unsafe fn release<E>(start: NonNull<u8>, capacity: usize) {
    // SAFETY: `adopt` was given memory from the global allocator with exactly this layout.
    unsafe {
        alloc::dealloc(start.as_ptr(), Layout::from_size_align_unchecked(capacity, align_of::<E>()))
    }
}

/// # Safety
///
/// `len` initialised bytes at `start` are ours, and unless there are none, they came from the global
/// allocator with the alignment of `E`.
unsafe fn adopt<E>(start: *mut E, len: usize) -> Buffer {
    match NonNull::new(start.cast()).filter(|_| len != 0) {
        // SAFETY: the caller's promise, which is what `release` needs.
        Some(start) => unsafe { Buffer::from_raw_parts(start, len, Some(release::<E>)) },
        None => Buffer::empty(),
    }
}

impl HeapBuffer for Buffer {
    fn zeroed(len: usize) -> Self {
        let layout = Layout::from_size_align(len, align_of::<CacheLine>())
            .expect("a buffer's length fits `isize`");
        if len == 0 {
            return Self::empty();
        }
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })
            .unwrap_or_else(|| alloc::handle_alloc_error(layout));
        // SAFETY: the memory is new and `len` bytes long. `black_box` makes the zeros really be
        // written, and not left to the kernel and a page fault.
        unsafe {
            std::hint::black_box(start).write_bytes(0, len);
            adopt(start.cast::<CacheLine>().as_ptr(), len)
        }
    }

    fn copy_of<D: IntoBytes + zerocopy::Immutable + ?Sized>(data: &D) -> Self {
        let mut buffer = Self::zeroed(size_of_val(data));
        buffer.copy_from_slice(data.as_bytes());
        buffer
    }

    fn from_vec<E: FromBytes + IntoBytes>(elements: Vec<E>) -> Self {
        let len = size_of_val(&*elements);
        // SAFETY: a boxed slice has no spare capacity, and plain data has no padding.
        unsafe { adopt(Box::into_raw(elements.into_boxed_slice()).cast::<E>(), len) }
    }

    fn from_box<D: FromBytes + IntoBytes>(data: Box<D>) -> Self {
        // SAFETY: a box is an allocation of its type's layout, and plain data has no padding.
        unsafe { adopt(Box::into_raw(data), size_of::<D>()) }
    }

    fn into_vec<E: FromBytes + IntoBytes>(self) -> Vec<E> {
        let (size, count) = (size_of::<E>(), self.len().checked_div(size_of::<E>()).unwrap_or(0));
        let (start, capacity, frees) = self.into_raw_parts();
        let ours: Release = release::<E>;
        let fits = count != 0 && capacity.is_multiple_of(size) && start.cast::<E>().is_aligned();
        if fits && frees.is_some_and(|frees| ptr::fn_addr_eq(frees, ours)) {
            // SAFETY: equal addresses mean equal code, so the vector frees it as `frees` would. That
            // code may ignore alignment, which is why that is checked apart.
            return unsafe { Vec::from_raw_parts(start.cast().as_ptr(), count, capacity / size) };
        }
        // SAFETY: these are the parts of the buffer that was just taken apart.
        let buffer = unsafe { Self::from_raw_parts(start, capacity, frees) };
        let mut elements: Vec<E> = (0..count).map(|_| FromZeros::new_zeroed()).collect();
        elements.as_mut_bytes().copy_from_slice(&buffer[..count * size]);
        elements
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heap_data_survives_the_trip_through_a_buffer() {
        assert_eq!(Buffer::from_vec(vec![1.5f64, 2.5]).into_vec::<f64>(), [1.5, 2.5]);
        assert_eq!(Buffer::from_box(Box::new([7u32; 3])).into_vec::<u32>(), [7; 3]);
        assert_eq!(Buffer::copy_of(&[1u8, 0, 1, 0, 9]).into_vec::<[u8; 2]>(), [[1, 0]; 2]);
        assert_eq!(Buffer::from_vec(Vec::<u64>::new()).into_vec::<u64>(), []);
        let mut shortened = Buffer::from_vec(vec![1u16, 2, 3]);
        shortened.set_len(4).unwrap();
        assert_eq!(shortened.into_vec::<u16>(), [1, 2]);
    }
}
