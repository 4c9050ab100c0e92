//! Where a single-producer ring lives, and its dimensions.

#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;

use super::spsc::{LONGEST_BODY_BYTES, longest_frame_bytes};
use super::{Atomics, Native};
use crate::Error;

/// The size of a cache line. Each frame starts on one.
pub const LINE_BYTES: usize = crate::memory::LINE_BYTES;
/// The consumer's limit has a pair of lines to itself.
const LIMIT_BYTES: usize = 2 * LINE_BYTES;

/// One cache line of a ring's memory.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub struct Line([u8; LINE_BYTES]);

impl Line {
    /// A line of zeros.
    pub const ZERO: Self = Self([0; LINE_BYTES]);
}

/// A ring's dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub(super) bytes: u32,
    pub(super) max_body: u32,
}

impl Geometry {
    /// A ring whose frames share `bytes`.
    pub const fn new(bytes: usize, max_body: usize) -> Result<Self, Error> {
        if !bytes.is_multiple_of(LINE_BYTES) || bytes > 1 << 28 {
            Err(Error::Invalid("a ring's bytes must be a multiple of 64, up to 256 MiB"))
        } else if max_body > LONGEST_BODY_BYTES || bytes < Self::smallest_bytes(max_body) {
            Err(Error::Invalid("a ring must hold its longest frame twice, and that up to 256 KiB"))
        } else {
            Ok(Self { bytes: bytes as u32, max_body: max_body as u32 })
        }
    }

    /// The smallest ring for bodies of this length. A frame is in one piece, and is followed by a
    /// free line; so wherever an empty ring stands, one fits before that place or after it.
    pub const fn smallest_bytes(max_body: usize) -> usize {
        2 * (longest_frame_bytes(max_body) + LINE_BYTES)
    }

    /// The room for frames.
    pub const fn bytes(self) -> usize {
        self.bytes as usize
    }

    /// The longest body.
    pub const fn max_body(self) -> usize {
        self.max_body as usize
    }

    /// The memory that the ring takes.
    pub const fn lines(self) -> usize {
        (LIMIT_BYTES + self.bytes()) / LINE_BYTES
    }
}

/// One side's view of a ring.
///
/// # Safety
///
/// Every answer is the same each time, and is valid while the storage lives. The memory starts as
/// zeros. One producer and one consumer use the ring, and nothing else does.
pub unsafe trait Storage {
    /// The atomics that marks and the limit are made of.
    type Atomics: Atomics;

    /// The ring's dimensions.
    fn geometry(&self) -> Geometry;

    /// The position up to which the consumer lets the producer write.
    fn limit(&self) -> &<Self::Atomics as Atomics>::Word;

    /// The first word of the line at `offset`.
    ///
    /// # Safety
    ///
    /// `offset` is that of a line of the ring.
    unsafe fn mark(&self, offset: usize) -> &<Self::Atomics as Atomics>::Word;

    /// The `bytes` at `offset`, which the caller is about to read or write.
    ///
    /// # Safety
    ///
    /// They are whole lines of the ring.
    unsafe fn lines(&self, offset: usize, bytes: usize) -> NonNull<u8>;

    /// The first line, only to prefetch by.
    fn start(&self) -> *const u8;
}

/// A ring in consecutive lines: of a mapping, or of a static array.
#[derive(Debug)]
pub struct RingMemory<'a> {
    frames: NonNull<u8>,
    geometry: Geometry,
    memory: PhantomData<&'a [Line]>,
}

// SAFETY: the memory is not tied to a thread, and the ring's protocol orders each access to it.
unsafe impl Send for RingMemory<'_> {}

impl RingMemory<'_> {
    /// One side's view of the ring at `start`.
    ///
    /// # Safety
    ///
    /// [`Geometry::lines`] lines at `start` were zero when the first view was made, and stay valid
    /// while this one is used. One producer and one consumer use them, with this geometry.
    pub unsafe fn new(start: NonNull<Line>, geometry: Geometry) -> Self {
        // SAFETY: `lines` counts the limit.
        let frames = unsafe { start.byte_add(LIMIT_BYTES).cast() };
        Self { frames, geometry, memory: PhantomData }
    }
}

// SAFETY: the promise made to `new`.
unsafe impl Storage for RingMemory<'_> {
    type Atomics = Native;

    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn limit(&self) -> &AtomicU32 {
        // SAFETY: the limit lies just before the frames, and is only ever accessed atomically.
        unsafe { self.frames.byte_sub(LIMIT_BYTES).cast().as_ref() }
    }

    unsafe fn mark(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the caller's promise. Plain writes of the word, as part of a body, are ordered
        // with these accesses by the ring's protocol.
        unsafe { self.frames.add(offset).cast().as_ref() }
    }

    unsafe fn lines(&self, offset: usize, _bytes: usize) -> NonNull<u8> {
        // SAFETY: the caller's promise.
        unsafe { self.frames.add(offset) }
    }

    fn start(&self) -> *const u8 {
        self.frames.as_ptr()
    }
}
