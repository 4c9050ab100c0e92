//! Copies, and hints to the caches, for data that crosses between processors.

#![allow(unsafe_code)]

use core::ptr;

/// From just above this length, glibc copies by a string instruction, which waits longer than its
/// vector loop does for lines that another processor has.
const PIECE_BYTES: usize = 2048;

/// Copies `len` bytes, without a call for the short lengths that most messages have.
///
/// # Safety
///
/// As for [`ptr::copy_nonoverlapping`].
#[inline]
pub(crate) unsafe fn copy_bytes(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise, and each arm's lower bound is the size of its word.
    unsafe {
        if (8..=16).contains(&len) {
            copy_ends::<u64>(from, to, len);
        } else if (32..=64).contains(&len) {
            copy_ends::<[u128; 2]>(from, to, len);
        } else if (64..=128).contains(&len) {
            copy_ends::<[u128; 4]>(from, to, len);
        } else if (16..=32).contains(&len) {
            copy_ends::<u128>(from, to, len);
        } else {
            ptr::copy_nonoverlapping(from, to, len);
        }
    }
}

/// Covers one to two words with two moves that may overlap. The start, which a reader polls, is last.
///
/// # Safety
///
/// As for [`copy_bytes`], and `len` is at least a word.
#[inline]
unsafe fn copy_ends<Word>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: both moves lie inside the caller's ranges.
    unsafe {
        for at in [len - size_of::<Word>(), 0] {
            ptr::copy_nonoverlapping(from.add(at), to.add(at), size_of::<Word>());
        }
    }
}

/// Like [`copy_bytes`], for bytes that another processor may just have written.
///
/// # Safety
///
/// As for [`copy_bytes`].
#[inline]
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
#[inline]
pub(crate) fn prefetch_for_write<T>(_line: *const T) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch changes nothing and cannot fault. A processor without this one skips it.
    unsafe {
        core::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
    }
}

/// Starts to fetch a line, ahead of a load from it.
#[inline]
pub(crate) fn prefetch_for_read<T>(_line: *const T) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: as in `prefetch_for_write`.
    unsafe {
        core::arch::asm!("prefetcht0 [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
    }
}
