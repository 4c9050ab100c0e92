//! Copies, and hints to the caches, for data that crosses between processors.

#![allow(unsafe_code)]

use core::hint::cold_path;
use core::ptr::{self, NonNull};

/// From just above this length, glibc copies by a string instruction, which waits longer than its
/// vector loop does for lines that another processor has.
const PIECE_BYTES: usize = 2048;

/// Copies `len` bytes, without a call for the short lengths that most messages have.
///
/// # Safety
///
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy_bytes(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise, and each arm's lower bound is the size of its word.
    unsafe {
        if (8..=16).contains(&len) {
            return copy_ends::<u64>(from, to, len);
        }
        cold_path();
        match len {
            17..=32 => copy_ends::<u128>(from, to, len),
            _ => ptr::copy_nonoverlapping(from, to, len),
        }
    }
}

/// Covers one to two words with two moves that may overlap.
///
/// # Safety
///
/// As for [`copy_bytes`], and `len` is at least a word.
#[inline(always)]
unsafe fn copy_ends<Word>(from: *const u8, to: *mut u8, len: usize) {
    let last_at = len - size_of::<Word>();
    // SAFETY: both moves lie inside the caller's ranges.
    unsafe {
        let [first, last] = [0, last_at].map(|at| from.add(at).cast::<Word>().read_unaligned());
        to.cast::<Word>().write_unaligned(first);
        to.add(last_at).cast::<Word>().write_unaligned(last);
    }
}

/// Like [`copy_bytes`], for bytes that another processor may just have written.
///
/// # Safety
///
/// As for [`copy_bytes`].
#[inline(always)]
pub(crate) unsafe fn copy_arrived(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each piece lies inside the caller's ranges.
    unsafe {
        if len <= PIECE_BYTES {
            return copy_bytes(from, to, len);
        }
        for at in (0..len).step_by(PIECE_BYTES) {
            ptr::copy_nonoverlapping(from.add(at), to.add(at), PIECE_BYTES.min(len - at));
        }
    }
}

/// Starts to take a line from the other processors, ahead of a store to it.
#[inline(always)]
pub(crate) fn prefetch_for_write<T>(_line: NonNull<T>) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch changes nothing and cannot fault. A processor without this one skips it.
    unsafe {
        core::arch::asm!("prefetchw [{}]", in(reg) _line.as_ptr(), options(nostack, readonly, preserves_flags));
    }
}

/// Starts to fetch a line, ahead of a load from it.
#[inline(always)]
pub(crate) fn prefetch_for_read<T>(_line: *const T) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: as in `prefetch_for_write`.
    unsafe {
        core::arch::asm!("prefetcht0 [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
    }
}
