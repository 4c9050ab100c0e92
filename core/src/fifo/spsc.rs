//! The ring that carries frames from one producer to one consumer, without a locked instruction.
//!
//! The producer publishes a frame by writing its position into the slot's mark. The consumer frees
//! a batch by publishing its limits: its own positions plus one lap. Positions start one lap below
//! their wrap, so zeroed memory is an empty ring, and every ring soon crosses the wrap.
//!
//! The other side may be another process. Each number that it wrote is read once and checked.

#![allow(unsafe_code)]

use core::hint::cold_path;
use core::ops::Range;
use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::{Geometry, INLINE_BYTES, LINE_BYTES, Line, RingMemory, Shared, Storage};
use crate::Error;
use crate::memory::{copy_bytes, prefetch_for_read, prefetch_for_write};
use crate::types::Header;

/// The most frames in a batch. A batch also ends after a quarter of the slots or of the payload
/// area, so that the producer refills the ring while the consumer works through the rest.
const MAX_BATCH: u32 = 32;
const MAX_BATCH_BYTES: u32 = 32 * 1024;
/// Far enough ahead to hide a miss between distant processors.
const PREFETCH_SLOTS: u32 = 12;
const PREFETCH_LEAD_BYTES: u32 = 4096;
/// About as many misses as a processor keeps under way. It drops the prefetches beyond those.
const PREFETCH_BYTES: u32 = 8 * LINE_BYTES as u32;

/// Makes a ring in `memory`, which needs [`Geometry::lines`] lines.
///
/// ```
/// use spinwire_core::fifo::{Geometry, Line, ring};
/// use spinwire_core::transport::Header;
///
/// let mut memory = [Line::ZERO; 32];
/// let (mut producer, mut consumer) = ring(&mut memory, Geometry::new(8, 512, 256)?)?;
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

/// The other side wrote something that the protocol forbids. The ring is of no further use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// Why a frame was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PushError {
    /// There is no room until the consumer frees some.
    Full,
    /// The body exceeds [`Geometry::max_body`].
    TooLong,
    /// The consumer's limits make no sense.
    Corrupt,
}

/// A place in the ring: in the slots, and in the payload area.
#[derive(Clone, Copy, Debug, Default)]
struct Position {
    slot: u32,
    payload: u32,
}

impl Position {
    fn start(geometry: Geometry) -> Self {
        Self { slot: geometry.slots.wrapping_neg(), payload: geometry.payload_bytes.wrapping_neg() }
    }
}

/// What a body takes of the payload area.
#[inline]
fn footprint(len: usize) -> u32 {
    if len <= INLINE_BYTES { 0 } else { (len as u32).next_multiple_of(LINE_BYTES as u32) }
}

/// The writing side of a ring.
#[derive(Debug)]
pub struct Producer<S> {
    storage: S,
    next: Position,
    /// A copy of the consumer's limits, which is refreshed only when it leaves no room.
    limit: Position,
    reserved_payload: bool,
    /// The last long body's footprint, and how much of as long a next one is prefetched.
    last_footprint: u32,
    prefetched: u32,
}

impl<S: Storage> Producer<S> {
    /// The writing side of an empty ring.
    pub fn new(storage: S) -> Self {
        let (next, limit) = (Position::start(storage.geometry()), Position::default());
        Self { storage, next, limit, reserved_payload: false, last_footprint: 0, prefetched: 0 }
    }

    /// The ring's dimensions.
    pub fn geometry(&self) -> Geometry {
        self.storage.geometry()
    }

    /// Copies a frame in.
    #[inline]
    pub fn push(&mut self, header: Header, body: &[u8]) -> Result<(), PushError> {
        let room = self.reserve(body.len())?;
        // SAFETY: the room was just reserved with this length.
        unsafe { self.fill(room, header, body) };
        Ok(())
    }

    /// As [`Producer::push`], but only into room that is known to be free.
    #[inline(always)]
    pub fn push_known(&mut self, header: Header, body: &[u8]) -> bool {
        let Some(room) = self.known_room(body.len()) else { return false };
        // SAFETY: the room was just found for this length.
        unsafe { self.fill(room, header, body) };
        true
    }

    /// # Safety
    ///
    /// `room` is the next frame's, for the length of `body`.
    #[inline(always)]
    unsafe fn fill(&mut self, room: NonNull<u8>, header: Header, body: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe {
            copy_bytes(body.as_ptr(), room.as_ptr(), body.len());
            self.publish(header, body.len());
        }
    }

    /// Finds 8-byte aligned room for the next frame's body. It need not be committed.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Result<NonNull<u8>, PushError> {
        match self.reserve_known(len) {
            Some(room) => Ok(room),
            None => self.reserve_afresh(len),
        }
    }

    /// As [`Producer::reserve`], but only in room that is known to be free.
    #[inline(always)]
    pub fn reserve_known(&mut self, len: usize) -> Option<NonNull<u8>> {
        self.reserved_payload = len > INLINE_BYTES;
        self.known_room(len)
    }

    #[inline(always)]
    fn known_room(&self, len: usize) -> Option<NonNull<u8>> {
        if self.next.slot == self.limit.slot {
            return None;
        }
        if len <= INLINE_BYTES {
            return Some(inline_body(self.storage.slot(self.next.slot)));
        }
        let free = self.limit.payload.wrapping_sub(self.next.payload);
        (len <= self.geometry().max_body() && footprint(len) <= free)
            .then(|| self.storage.payload(self.next.payload))
    }

    #[inline(never)]
    fn reserve_afresh(&mut self, len: usize) -> Result<NonNull<u8>, PushError> {
        let geometry = self.geometry();
        if len > geometry.max_body() {
            return Err(PushError::TooLong);
        }
        // Acquire: pairs with `Consumer::free`, whose reads must end before the room is reused.
        let [slot, payload] = self.storage.limits().each_ref().map(|limit| limit.load(Acquire));
        if slot.wrapping_sub(self.next.slot) > geometry.slots
            || payload.wrapping_sub(self.next.payload) > geometry.payload_bytes
        {
            return Err(PushError::Corrupt);
        }
        self.limit = Position { slot, payload };
        self.reserve_known(len).ok_or(PushError::Full)
    }

    /// Whether there is room for a body of `len` bytes, and most of the slots are free. A producer
    /// that resumes only then sends in long runs, and does not meet a full ring with each frame.
    pub fn has_ample_room(&mut self, len: usize) -> Result<bool, Corrupt> {
        let slots = self.geometry().slots;
        match self.reserve_afresh(len) {
            Ok(_) => Ok(self.limit.slot.wrapping_sub(self.next.slot) >= slots - slots / 4),
            Err(PushError::Full | PushError::TooLong) => Ok(false),
            Err(PushError::Corrupt) => Err(Corrupt),
        }
    }

    /// Starts to take the room that a stream of such bodies will soon fill from the consumer's cache.
    #[inline(always)]
    pub fn prefetch(&self, len: usize) {
        if self.limit.slot.wrapping_sub(self.next.slot) > PREFETCH_SLOTS {
            prefetch_for_write(self.storage.slot(self.next.slot.wrapping_add(PREFETCH_SLOTS)));
        }
        if len > INLINE_BYTES {
            let lead = PREFETCH_LEAD_BYTES;
            self.prefetch_room(lead..lead + footprint(len).min(2 * PREFETCH_BYTES));
        }
    }

    /// Starts to take what is free of this range of the payload area, counted from the next body.
    #[inline(never)]
    fn prefetch_room(&self, range: Range<u32>) {
        let free = self.limit.payload.wrapping_sub(self.next.payload);
        for offset in (range.start..range.end.min(free)).step_by(LINE_BYTES) {
            prefetch_for_write(self.storage.payload(self.next.payload.wrapping_add(offset)));
        }
    }

    /// Starts to take the next slot, for a frame that is about to be made.
    #[inline(always)]
    pub fn prefetch_next(&self) {
        prefetch_for_write(self.storage.slot(self.next.slot));
    }

    /// For a producer that has time: starts to take a few more lines of the next long body's room.
    #[inline(always)]
    pub fn prefetch_payload(&mut self) {
        if self.prefetched != self.last_footprint {
            let end = self.last_footprint.min(self.prefetched + PREFETCH_BYTES);
            self.prefetch_room(self.prefetched..end);
            self.prefetched = end;
        }
    }

    /// A number that changes with each frame published.
    #[inline(always)]
    pub fn position(&self) -> u32 {
        self.next.slot
    }

    /// Publishes a frame whose body is the first `len` bytes of the reserved room.
    ///
    /// # Safety
    ///
    /// The call before this one reserved at least `len` bytes.
    #[inline(always)]
    pub unsafe fn commit(&mut self, header: Header, len: usize) {
        // SAFETY: the slot is reserved; so is at least a line of payload, if the flag says so.
        unsafe {
            if len <= INLINE_BYTES && self.reserved_payload {
                // The consumer tells a body's place by its length.
                let body = inline_body(self.storage.slot(self.next.slot));
                body.copy_from_nonoverlapping(
                    self.storage.payload(self.next.payload),
                    INLINE_BYTES,
                );
            }
            self.publish(header, len);
        }
    }

    /// # Safety
    ///
    /// Room is reserved for `len` bytes, and the body is where its length says.
    #[inline(always)]
    unsafe fn publish(&mut self, header: Header, len: usize) {
        let position = self.next.slot;
        self.next.slot = position.wrapping_add(1);
        if len > INLINE_BYTES {
            (self.last_footprint, self.prefetched) = (footprint(len), 0);
            self.next.payload = self.next.payload.wrapping_add(self.last_footprint);
        }
        let (slot, mark) = (self.storage.slot(position).as_ptr(), self.storage.mark(position));
        // SAFETY: the consumer has freed the slot, and reads only its mark until that changes.
        unsafe {
            (*slot).len = len as u32;
            (*slot).header = header;
        }
        // Release: pairs with `Consumer::is_empty`, which must see the frame before its mark.
        mark.store(position, Release);
    }
}

#[inline(always)]
fn inline_body(slot: NonNull<super::Slot>) -> NonNull<u8> {
    // SAFETY: the field lies inside the slot.
    unsafe { slot.byte_add(core::mem::offset_of!(super::Slot, body)).cast() }
}

/// A frame that was taken from a ring.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// A private copy of its header.
    pub header: Header,
    /// The length of its body.
    pub len: usize,
    /// The body, 8-byte aligned. It stays in the ring until [`Consumer::free`].
    pub body: NonNull<u8>,
}

impl Frame {
    /// Starts to fetch the first lines of a long body, while its header is being looked at.
    #[inline(always)]
    pub fn prefetch(&self) {
        if self.len > INLINE_BYTES {
            for offset in (0..self.len.min(2 * PREFETCH_BYTES as usize)).step_by(LINE_BYTES) {
                prefetch_for_read(self.body.as_ptr().wrapping_add(offset));
            }
        }
    }
}

/// The reading side of a ring.
#[derive(Debug)]
pub struct Consumer<S> {
    storage: S,
    next: Position,
    /// Where the current batch began.
    freed: Position,
    batch_end: u32,
}

impl<S: Storage> Consumer<S> {
    /// The reading side of an empty ring.
    pub fn new(storage: S) -> Self {
        let next = Position::start(storage.geometry());
        let mut consumer = Self { storage, next, freed: next, batch_end: 0 };
        consumer.begin_batch();
        consumer
    }

    /// A number that changes with each frame taken.
    #[inline]
    pub fn position(&self) -> u32 {
        self.next.slot
    }

    /// Whether no frame waits.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        let position = self.next.slot;
        // Acquire: pairs with `Producer::publish`.
        self.storage.mark(position).load(Acquire) != position
    }

    /// The next frame; or `None` if there is none, or if the batch is over and must be freed.
    #[inline(always)]
    pub fn take(&mut self) -> Result<Option<Frame>, Corrupt> {
        let position = self.next.slot;
        if position == self.batch_end || self.is_empty() {
            return Ok(None);
        }
        let slot = self.storage.slot(position);
        // SAFETY: the mark has handed the slot over. Volatile, so that what is checked is a copy.
        let (len, header) = unsafe {
            let words = (&raw const (*slot.as_ptr()).header).cast::<u64>();
            let word = |index| words.add(index).read_volatile();
            let len = (&raw const (*slot.as_ptr()).len).read_volatile();
            (len as usize, Header([word(0), word(1), word(2)]))
        };
        let body = if len <= INLINE_BYTES {
            inline_body(slot)
        } else {
            cold_path();
            self.take_payload(len)?
        };
        self.next.slot = position.wrapping_add(1);
        Ok(Some(Frame { header, len, body }))
    }

    #[inline(always)]
    fn take_payload(&mut self, len: usize) -> Result<NonNull<u8>, Corrupt> {
        let geometry = self.storage.geometry();
        if len > geometry.max_body() {
            return Err(Corrupt);
        }
        let body = self.storage.payload(self.next.payload);
        self.next.payload = self.next.payload.wrapping_add(footprint(len));
        if self.next.payload.wrapping_sub(self.freed.payload)
            >= (geometry.payload_bytes / 4).min(MAX_BATCH_BYTES)
        {
            self.batch_end = self.next.slot.wrapping_add(1);
        }
        Ok(body)
    }

    /// Gives the room of every frame taken back to the producer, and says whether there was any.
    #[inline(always)]
    pub fn free(&mut self) -> bool {
        if self.next.slot == self.freed.slot {
            return false;
        }
        let (geometry, [slot, payload]) = (self.storage.geometry(), self.storage.limits());
        // Release: pairs with `Producer::reserve_afresh`. Each limit stands on its own.
        payload.store(self.next.payload.wrapping_add(geometry.payload_bytes), Release);
        slot.store(self.next.slot.wrapping_add(geometry.slots), Release);
        self.begin_batch();
        true
    }

    #[inline(always)]
    fn begin_batch(&mut self) {
        let frames = (self.storage.geometry().slots / 4).clamp(1, MAX_BATCH);
        self.freed = self.next;
        self.batch_end = self.next.slot.wrapping_add(frames);
    }

    /// Lends the next frame to `read`. Room is freed after each batch, and when no frame waits.
    #[inline]
    pub fn pop_with<R>(
        &mut self,
        read: impl FnOnce(Header, &[u8]) -> R,
    ) -> Result<Option<R>, Corrupt> {
        let result = self.take()?.map(|frame| {
            // SAFETY: the body is inside the ring, and is not freed while `read` runs.
            read(frame.header, unsafe { slice::from_raw_parts(frame.body.as_ptr(), frame.len) })
        });
        if result.is_none() || self.next.slot == self.batch_end {
            self.free();
        }
        Ok(result)
    }
}

#[cfg(test)]
mod tests;
