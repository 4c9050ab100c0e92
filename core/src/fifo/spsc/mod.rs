//! The ring that carries frames from one producer to one consumer, without a locked instruction.
//!
//! A frame is one run of adjacent cache lines:
//!
//! | Bytes | Content |
//! |---|---|
//! | 0 to 3 | The mark: the lap (11 bits), the body's length (20), and whether the header is full (1) |
//! | 4 to 15 | The low half of the header's first word, and its second word |
//! | 16 to 31, if the header is full | The high half of its first word, four unused bytes, and its third word |
//! | Then | The body |
//!
//! The producer publishes a frame by storing its mark. Where the next frame will start there may be
//! an old body that looks like a mark of this lap, so the producer checks that word first. A frame
//! that does not fit before the end goes to the start, after a mark that says so.
//!
//! The consumer frees room by publishing its limit: its position, counted in bytes, plus one lap.
//! Positions start one lap below their wrap, so zeroed memory is an empty ring, and every ring soon
//! crosses the wrap.
//!
//! The other side may be another process. Each number that it wrote is read once and checked.

#![allow(unsafe_code)]

mod consumer;
mod producer;
#[cfg(test)]
mod tests;

use core::ops::Range;
use core::ptr::NonNull;

pub use consumer::{Consumer, Frame};
pub use producer::{Flow, Producer, PushError};

use super::{Geometry, LINE_BYTES, Line, RingMemory, Storage};
use crate::Error;

pub(super) const LONGEST_BODY_BYTES: usize = 256 * 1024;
/// The mark and a header whose other 12 bytes are zero, as those of most messages are.
const SHORT_PREFIX_BYTES: usize = 16;
const FULL_PREFIX_BYTES: usize = 32;

// What a mark holds below its lap: twice the body's length, plus `FULL`; or one of two signs.
const FULL: u32 = 1;
/// The next frame is at the start of the ring.
const WRAP: u32 = NEXT_LAP - 1;
/// A marker, whose meaning is up to the ring's user.
const MARKER: u32 = NEXT_LAP - 2;
const NEXT_LAP: u32 = 1 << 21;

/// About as many misses as a processor keeps under way. It drops the prefetches beyond those.
const PREFETCH_BYTES: usize = 8 * LINE_BYTES;

/// The lines that a frame takes, in bytes.
#[inline]
const fn frame_bytes(prefix_bytes: usize, len: usize) -> usize {
    (prefix_bytes + len + LINE_BYTES - 1) & !(LINE_BYTES - 1)
}

pub(super) const fn longest_frame_bytes(len: usize) -> usize {
    frame_bytes(FULL_PREFIX_BYTES, len)
}

/// Takes lines out of the other side's cache by a store to each, where a prefetch cannot. The last
/// byte of a line is no part of a mark.
///
/// # Safety
///
/// The range is of whole lines of the ring, of which the other side may only read the marks.
#[inline(never)]
unsafe fn take_lines(storage: &impl Storage, offsets: Range<usize>) {
    for offset in offsets.step_by(LINE_BYTES) {
        // SAFETY: the caller's promise.
        unsafe { storage.lines(offset, LINE_BYTES).add(LINE_BYTES - 1).write_volatile(0) };
    }
}

/// One side's place in the ring.
#[derive(Clone, Copy, Debug)]
struct Cursor {
    /// Always that of a line of the ring.
    offset: usize,
    /// The top bits of this lap's marks.
    lap: u32,
    /// The position of the ring's first byte in this lap.
    lap_position: u32,
}

impl Cursor {
    fn start(geometry: Geometry) -> Self {
        let (lap, lap_position) = (NEXT_LAP.wrapping_neg(), geometry.bytes.wrapping_neg());
        Self { offset: 0, lap, lap_position }
    }

    fn position(&self) -> u32 {
        self.lap_position.wrapping_add(self.offset as u32)
    }

    fn wrap(&mut self, geometry: Geometry) {
        self.offset = 0;
        self.lap = self.lap.wrapping_add(NEXT_LAP);
        self.lap_position = self.lap_position.wrapping_add(geometry.bytes);
    }
}

/// The other side wrote something that the protocol forbids. The ring is of no further use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// Makes a ring in `memory`, which needs [`Geometry::lines`] lines.
///
/// ```
/// use spinwire_core::fifo::{Geometry, Line, ring};
/// use spinwire_core::transport::Header;
///
/// let mut memory = [Line::ZERO; 32];
/// let (mut producer, mut consumer) = ring(&mut memory, Geometry::new(1024, 256)?)?;
/// producer.push(Header([1, 2, 3]), b"hello").unwrap();
/// assert_eq!(consumer.pop_with(|header, body| (header.0[0], body.len())), Ok(Some((1, 5))));
/// # Ok::<(), spinwire_core::Error>(())
/// ```
pub fn ring(
    memory: &mut [Line],
    geometry: Geometry,
) -> Result<(Producer<RingMemory<'_>>, Consumer<RingMemory<'_>>), Error> {
    let memory = memory.get_mut(..geometry.lines());
    let memory = memory.ok_or(Error::Invalid("the memory is too small for the ring"))?;
    memory.fill(Line::ZERO);
    let start = NonNull::from(memory).cast();
    // SAFETY: the lines are zero, and are borrowed by these two views alone.
    let view = || unsafe { RingMemory::new(start, geometry) };
    Ok((Producer::new(view()), Consumer::new(view())))
}
