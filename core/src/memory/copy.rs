//! Copies, and hints to the caches, for data that crosses between processors.

#![allow(unsafe_code)]

use core::ptr;

use super::processor::has_fast_string_copy;

/// The size of a cache line.
pub(crate) const LINE_BYTES: usize = 64;

/// From just above this length, glibc may copy by a string instruction. On most processors that
/// waits longer than a vector loop does for lines that another processor has.
const PIECE_BYTES: usize = 2048;

/// The longest copy that needs no call.
pub const SHORT_COPY_BYTES: usize = 256;

/// Copies `len` bytes, without a call for the short lengths that most messages have.
///
/// # Safety
///
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy_bytes(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise, and each arm's lower bound is the size of its word.
    unsafe {
        if len <= 16 {
            match len {
                8.. => copy_ends::<u64>(from, to, len),
                4.. => copy_ends::<u32>(from, to, len),
                2.. => copy_ends::<u16>(from, to, len),
                1 => to.write(from.read()),
                0 => {}
            }
        } else if len <= 32 {
            copy_ends::<u128>(from, to, len);
        } else if len <= 64 {
            copy_ends::<[u128; 2]>(from, to, len);
        } else if len <= SHORT_COPY_BYTES {
            let mut at = len;
            while at > 64 {
                at -= 64;
                ptr::copy_nonoverlapping(from.add(at), to.add(at), 64);
            }
            ptr::copy_nonoverlapping(from, to, 64);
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

/// Like [`copy_bytes`], for a few bytes whose fields the program may just have written. A load that
/// is wider than such a store waits for all earlier stores, and so for the misses of the last message.
///
/// # Safety
///
/// As for [`copy_bytes`].
#[inline(always)]
pub(crate) unsafe fn copy_words(from: *const u8, to: *mut u8, len: usize) {
    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Unaligned(u64);

    // SAFETY: each move lies inside the caller's ranges. Volatile loads are not merged.
    unsafe {
        let Some(last) = len.checked_sub(8) else { return copy_bytes(from, to, len) };
        let copy = |at| {
            to.add(at).cast::<Unaligned>().write(from.add(at).cast::<Unaligned>().read_volatile())
        };
        let mut at = 0;
        while at < last {
            copy(at);
            at += 8;
        }
        copy(last);
    }
}

/// Like [`copy_bytes`], for bytes that another processor may just have written.
///
/// # Safety
///
/// As for [`copy_bytes`].
#[inline(always)]
pub(crate) unsafe fn copy_arrived(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if len <= SHORT_COPY_BYTES { copy_bytes(from, to, len) } else { copy_long(from, to, len) }
    }
}

/// Whether [`copy_long`] uses the string instruction for so many bytes.
#[inline]
pub(crate) fn is_copied_by_string(len: usize) -> bool {
    len > PIECE_BYTES && has_fast_string_copy()
}

/// A long copy from or to lines that another processor has.
///
/// # Safety
///
/// As for [`ptr::copy_nonoverlapping`].
#[inline(never)]
pub unsafe fn copy_long(mut from: *const u8, mut to: *mut u8, mut len: usize) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    if is_copied_by_string(len) {
        // SAFETY: the caller's promise. Its stores are all visible before any later one.
        return unsafe {
            core::arch::asm!(
                "rep movsb",
                inout("rcx") len => _,
                inout("rsi") from => _,
                inout("rdi") to => _,
                options(nostack, preserves_flags),
            )
        };
    }
    // Hidden from the compiler, which would unroll a loop that mostly runs once or twice.
    let piece = core::hint::black_box(PIECE_BYTES);
    // SAFETY: each piece lies inside the caller's ranges.
    unsafe {
        while len > piece {
            ptr::copy_nonoverlapping(from, to, piece);
            (from, to, len) = (from.add(piece), to.add(piece), len - piece);
        }
        ptr::copy_nonoverlapping(from, to, len);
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

/// Like [`prefetch_for_write`], for the line `OFFSET` bytes further on, in one instruction.
#[inline]
pub(crate) fn prefetch_for_write_at<const OFFSET: usize>(_start: *const u8) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: as in `prefetch_for_write`.
    unsafe {
        core::arch::asm!("prefetchw [{} + {}]", in(reg) _start, const OFFSET, options(nostack, readonly, preserves_flags));
    }
}

/// Starts to fetch a line, ahead of a load from it.
#[inline]
pub(crate) fn prefetch_for_read<T>(_line: *const T) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse", not(miri)))]
    // SAFETY: as in `prefetch_for_write`.
    unsafe {
        core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T0 }>(_line.cast());
    }
}
