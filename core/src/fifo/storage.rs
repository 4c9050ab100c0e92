//! Where a single-producer ring lives, and how it is laid out.

#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;

use super::{Atomics, Native};
use crate::Error;
use crate::types::Header;

/// The size of a cache line, and of a slot.
pub const LINE_BYTES: usize = 64;
/// The longest body that travels in its slot.
pub const INLINE_BYTES: usize = 32;
/// The consumer's two limits have a pair of lines to themselves.
const LIMITS_BYTES: usize = 2 * LINE_BYTES;

/// One cache line of a ring's memory.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub struct Line([u8; LINE_BYTES]);

impl Line {
    /// A line of zeros.
    pub const ZERO: Self = Self([0; LINE_BYTES]);
}

/// One frame's line: a short message and its ready mark cross between processors together.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct Slot {
    mark: u32,
    pub(super) len: u32,
    pub(super) header: Header,
    pub(super) body: [u8; INLINE_BYTES],
}

static_assertions::assert_eq_size!(Slot, Line);

/// A ring's dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub(super) slots: u32,
    pub(super) payload_bytes: u32,
    pub(super) max_body: u32,
}

impl Geometry {
    /// A ring of `slots` frames, whose bodies above [`INLINE_BYTES`] share `payload_bytes`.
    pub const fn new(slots: usize, payload_bytes: usize, max_body: usize) -> Result<Self, Error> {
        if !slots.is_power_of_two() || slots > 1 << 20 {
            Err(Error::Invalid("a ring's slots must be a power of two, up to 1,048,576"))
        } else if !payload_bytes.is_power_of_two() || payload_bytes > 1 << 28 {
            Err(Error::Invalid("a ring's bytes must be a power of two, up to 256 MiB"))
        } else if max_body < INLINE_BYTES || payload_bytes < LINE_BYTES || max_body > payload_bytes
        {
            Err(Error::Invalid("a ring must hold its longest body, which is at least 32 bytes"))
        } else {
            let (slots, payload_bytes) = (slots as u32, payload_bytes as u32);
            Ok(Self { slots, payload_bytes, max_body: max_body as u32 })
        }
    }

    /// How many frames fit.
    pub const fn slots(self) -> usize {
        self.slots as usize
    }

    /// How many bytes of longer bodies fit, when each is rounded up to whole lines.
    pub const fn payload_bytes(self) -> usize {
        self.payload_bytes as usize
    }

    /// The longest body.
    pub const fn max_body(self) -> usize {
        self.max_body as usize
    }

    /// The memory that the ring takes.
    ///
    /// A body that starts near the end of the payload area runs on into a margin. So it is in one
    /// piece, and its place follows from the lengths of the bodies before it.
    pub const fn lines(self) -> usize {
        let margin = self.max_body().div_ceil(LINE_BYTES) - 1;
        (LIMITS_BYTES + self.payload_bytes()) / LINE_BYTES + self.slots() + margin
    }
}

/// One side's view of a ring. Positions count up without end, and the storage wraps them.
///
/// # Safety
///
/// Every answer is the same each time, and is valid while the storage lives. Marks and limits start
/// at zero. One producer and one consumer use the ring, and nothing else does.
pub unsafe trait Storage {
    /// The atomics that marks and limits are made of.
    type Atomics: Atomics;

    /// The ring's dimensions.
    fn geometry(&self) -> Geometry;

    /// The slot and payload positions up to which the consumer lets the producer write.
    fn limits(&self) -> &[<Self::Atomics as Atomics>::Word; 2];

    /// The position of the frame that was last published in a slot.
    fn mark(&self, position: u32) -> &<Self::Atomics as Atomics>::Word;

    /// A slot, which the caller is about to read or write.
    fn slot(&self, position: u32) -> NonNull<Slot>;

    /// Line-aligned room for the longest body, which the caller is about to read or write.
    fn payload(&self, position: u32) -> NonNull<u8>;
}

/// A ring in consecutive lines: of a mapping, or of a static array.
#[derive(Debug)]
pub struct RingMemory<'a> {
    slots: NonNull<Slot>,
    payload: NonNull<u8>,
    slot_mask: u32,
    payload_mask: u32,
    max_body: u32,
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
        // SAFETY: `lines` counts the limits and the slots.
        let (slots, payload) = unsafe {
            let slots = start.byte_add(LIMITS_BYTES).cast::<Slot>();
            (slots, slots.add(geometry.slots()).cast())
        };
        Self {
            slots,
            payload,
            slot_mask: geometry.slots - 1,
            payload_mask: geometry.payload_bytes - 1,
            max_body: geometry.max_body,
            memory: PhantomData,
        }
    }
}

// SAFETY: the promise made to `new`; the masks keep each answer inside the memory.
unsafe impl Storage for RingMemory<'_> {
    type Atomics = Native;

    #[inline]
    fn geometry(&self) -> Geometry {
        let (slots, payload_bytes) = (self.slot_mask + 1, self.payload_mask + 1);
        Geometry { slots, payload_bytes, max_body: self.max_body }
    }

    #[inline]
    fn limits(&self) -> &[AtomicU32; 2] {
        // SAFETY: the limits lie just before the slots, and are only ever accessed atomically.
        unsafe { self.slots.byte_sub(LIMITS_BYTES).cast().as_ref() }
    }

    #[inline]
    fn mark(&self, position: u32) -> &AtomicU32 {
        // SAFETY: the slot is valid, and its mark is only ever accessed atomically.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.slot(position).as_ptr()).mark) }
    }

    #[inline]
    fn slot(&self, position: u32) -> NonNull<Slot> {
        // SAFETY: the index is below the number of slots.
        unsafe { self.slots.add((position & self.slot_mask) as usize) }
    }

    #[inline]
    fn payload(&self, position: u32) -> NonNull<u8> {
        // SAFETY: the offset is inside the payload area.
        unsafe { self.payload.add((position & self.payload_mask) as usize) }
    }
}
