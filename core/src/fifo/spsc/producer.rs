//! The writing side of a ring.

use core::hint::cold_path;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{
    Corrupt, Cursor, FULL, FULL_PREFIX_BYTES, MARKER, NEXT_LAP, PREFETCH_BYTES, SHORT_PREFIX_BYTES,
    WRAP, frame_bytes, longest_frame_bytes, take_lines,
};
use crate::fifo::{Geometry, LINE_BYTES, Shared, Storage};
use crate::memory::{
    SHORT_COPY_BYTES, copy_bytes, copy_long, only_stores_take_lines, prefetch_for_read,
    prefetch_for_write, prefetch_for_write_at,
};
use crate::types::Header;

/// How far ahead a stream prefetches: enough to hide a miss between distant processors.
const STREAM_LEAD_BYTES: usize = 24 * LINE_BYTES;

/// Why a frame was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PushError {
    /// There is no room until the consumer frees some.
    Full,
    /// The body exceeds [`Geometry::max_body`].
    TooLong,
    /// The consumer's limit makes no sense.
    Corrupt,
}

/// Whether more frames are likely to follow this one at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// No. Prefetching the next lines would cost the consumer a miss when it looks at them.
    Lone,
    /// Yes, so their lines are prefetched.
    Stream,
}

/// The writing side of a ring.
#[derive(Debug)]
pub struct Producer<S> {
    storage: S,
    next: Cursor,
    /// The offset up to which this lap is known to be free. It is renewed only when it is reached.
    free_end: usize,
    /// The size of the last frame.
    last_bytes: u32,
    /// The offset up to which an idle producer has prefetched.
    prefetched_end: u32,
    /// See [`only_stores_take_lines`].
    pub(super) takes_lines: bool,
}

impl<S: Storage> Producer<S> {
    /// The writing side of an empty ring.
    pub fn new(storage: S) -> Self {
        let (next, free_end) = (Cursor::start(storage.geometry()), storage.geometry().bytes());
        let takes_lines = only_stores_take_lines();
        Self { storage, next, free_end, last_bytes: 0, prefetched_end: 0, takes_lines }
    }

    /// The ring's dimensions.
    #[inline]
    pub fn geometry(&self) -> Geometry {
        self.storage.geometry()
    }

    /// A number that changes with each frame published.
    pub fn position(&self) -> u32 {
        self.next.position()
    }

    /// Whether the consumer has freed every frame.
    pub fn is_all_freed(&self) -> bool {
        self.storage.limit().load(Relaxed).wrapping_sub(self.position()) == self.geometry().bytes
    }

    /// Copies a frame in.
    pub fn push(&mut self, header: Header, body: &[u8]) -> Result<(), PushError> {
        self.push_in(Flow::Lone, header, body)
    }

    /// As [`Producer::push`], for a frame that may be one of a stream.
    #[inline(always)]
    pub fn push_in(&mut self, flow: Flow, header: Header, body: &[u8]) -> Result<(), PushError> {
        let room = self.reserve(body.len())?;
        if body.len() > SHORT_COPY_BYTES {
            // SAFETY: the room was just reserved for this length.
            unsafe {
                copy_first_line_last(body, room);
                self.commit_in(flow, header, body.len());
            }
        } else {
            self.push_reserved(flow, header.rebuilt(), body);
        }
        Ok(())
    }

    /// Out of line, so that the way of a long frame keeps its registers.
    #[inline(never)]
    fn push_reserved(&mut self, flow: Flow, header: Header, short_body: &[u8]) {
        let is_pushed = self.push_short(flow, header, short_body);
        debug_assert!(is_pushed);
    }

    /// Copies in a frame that needs no call: a short one, for which room is known to be free. The
    /// body must not exceed [`Geometry::max_body`], or the consumer finds the ring corrupt.
    #[inline(always)]
    pub fn push_short(&mut self, flow: Flow, header: Header, body: &[u8]) -> bool {
        let Header([first, _, third]) = header;
        let prefix = if first >> 32 | third == 0 { SHORT_PREFIX_BYTES } else { FULL_PREFIX_BYTES };
        let fits = body.len() <= SHORT_COPY_BYTES && self.has_known_room(prefix, body.len());
        if fits {
            // SAFETY: the room was just found for this prefix and length.
            unsafe { self.publish(flow, header, prefix, body.len(), body) };
        }
        fits
    }

    /// Finds 8-byte aligned room for the next frame's body. It need not be committed.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Result<NonNull<u8>, PushError> {
        if let Some(room) = self.reserve_known(len) {
            return Ok(room);
        }
        cold_path();
        self.make_room(len)?;
        self.reserve_known(len).ok_or(PushError::Full)
    }

    /// As [`Producer::reserve`], but only in room that is known to be free.
    #[inline]
    pub fn reserve_known(&mut self, len: usize) -> Option<NonNull<u8>> {
        let fits = len <= self.geometry().max_body() && self.has_known_room(FULL_PREFIX_BYTES, len);
        // SAFETY: the room is in the ring, and includes the prefix.
        fits.then(|| unsafe {
            self.storage.lines(self.next.offset, longest_frame_bytes(len)).add(FULL_PREFIX_BYTES)
        })
    }

    /// Publishes a frame whose body is the first `len` bytes of the reserved room.
    ///
    /// # Safety
    ///
    /// The call before this one reserved at least `len` bytes.
    #[inline]
    pub unsafe fn commit(&mut self, header: Header, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.commit_in(Flow::Lone, header, len) };
    }

    /// As [`Producer::commit`], for a frame that may be one of a stream.
    ///
    /// # Safety
    ///
    /// As for that.
    #[inline]
    pub unsafe fn commit_in(&mut self, flow: Flow, header: Header, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.publish(flow, header, FULL_PREFIX_BYTES, len, &[]) };
    }

    /// Publishes a marker, which the consumer finds with [`take_marker`](super::Consumer::take_marker).
    pub fn push_marker(&mut self) -> Result<(), PushError> {
        self.reserve(0)?;
        // SAFETY: a line was just reserved.
        unsafe { self.advance(Flow::Lone, MARKER, LINE_BYTES, |_| {}) };
        Ok(())
    }

    /// The line after the frame must be free too, for the next mark. `free_end` is never past the
    /// end of the ring.
    #[inline]
    fn has_known_room(&self, prefix: usize, len: usize) -> bool {
        self.next.offset + frame_bytes(prefix, len) < self.free_end
    }

    /// Publishes a frame whose body is `len` bytes long, after copying `bytes` to that.
    ///
    /// # Safety
    ///
    /// There is known room for this prefix and length, and `bytes` is no longer.
    #[inline(always)]
    unsafe fn publish(
        &mut self,
        flow: Flow,
        Header([first, second, third]): Header,
        prefix: usize,
        len: usize,
        bytes: &[u8],
    ) {
        let is_full = prefix == FULL_PREFIX_BYTES;
        let mark = 2 * len as u32 + if is_full { FULL } else { 0 };
        // SAFETY: the consumer has freed the lines, and reads only the mark until that changes.
        unsafe {
            self.advance(
                flow,
                mark,
                frame_bytes(prefix, len),
                #[inline(always)]
                |frame| {
                    copy_bytes(bytes.as_ptr(), frame.add(prefix).as_ptr(), bytes.len());
                    frame.add(4).cast().write(first as u32);
                    frame.add(8).cast().write(second);
                    if is_full {
                        frame.add(16).cast().write((first >> 32) as u32);
                        frame.add(24).cast().write(third);
                    }
                },
            );
        }
    }

    /// Has `write` fill the next `bytes`, and stores their mark. All that it needs of the producer
    /// is read before that, since the compiler would read it again after each store to the ring.
    ///
    /// # Safety
    ///
    /// The next `bytes`, and the line after them, are free.
    #[inline(always)]
    unsafe fn advance(
        &mut self,
        flow: Flow,
        mark: u32,
        bytes: usize,
        write: impl FnOnce(NonNull<u8>),
    ) {
        let (Cursor { offset, lap, .. }, storage) = (self.next, &self.storage);
        let end = offset + bytes;
        // SAFETY: the caller's promise.
        let (frame, own, following) =
            unsafe { (storage.lines(offset, bytes), storage.mark(offset), storage.mark(end)) };
        if flow == Flow::Stream && end + STREAM_LEAD_BYTES + 2 * PREFETCH_BYTES <= self.free_end {
            prefetch_stream(storage.start().wrapping_add(end), bytes);
        }
        (self.next.offset, self.last_bytes) = (end, bytes as u32);
        write(frame);
        // A store each time would take that line from a consumer that is about to poll it.
        if following.load(Relaxed) ^ lap < NEXT_LAP {
            cold_path();
            following.store(!lap, Relaxed);
        }
        // Release: pairs with `Consumer::mark`, which must see the frame and that store first.
        own.store(lap | mark, Release);
    }

    /// Ends the lap if a body of `len` bytes does not fit in it, and reads the consumer's limit.
    /// Returns how much of the ring is free.
    #[inline(never)]
    fn make_room(&mut self, len: usize) -> Result<usize, PushError> {
        let geometry = self.geometry();
        if len > geometry.max_body() {
            return Err(PushError::TooLong);
        }
        let bytes = frame_bytes(FULL_PREFIX_BYTES, len);
        if self.next.offset + bytes >= geometry.bytes() {
            // The first line holds a mark of this lap, so nothing there can pass for the next's.
            // SAFETY: the offset is that of a line, which the last frame has left free.
            unsafe { self.storage.mark(self.next.offset) }.store(self.next.lap | WRAP, Release);
            self.next.wrap(geometry);
            (self.free_end, self.prefetched_end) = (0, 0);
        }
        // Acquire: pairs with `Consumer::free`, whose reads must end before the room is reused.
        let free = self.storage.limit().load(Acquire).wrapping_sub(self.position()) as i32;
        if free.unsigned_abs() > geometry.bytes {
            return Err(PushError::Corrupt);
        }
        // Less than nothing is free while the lines that a wrap has skipped are not.
        let free = usize::try_from(free).unwrap_or(0);
        self.free_end = geometry.bytes().min(self.next.offset + (free & !(LINE_BYTES - 1)));
        if self.next.offset + bytes < self.free_end { Ok(free) } else { Err(PushError::Full) }
    }

    /// Whether there is room for a body of `len` bytes, and half the ring is free. A producer that
    /// resumes only then sends in long runs, and does not meet a full ring with each frame.
    pub fn has_ample_room(&mut self, len: usize) -> Result<bool, Corrupt> {
        match self.make_room(len) {
            Ok(free) => Ok(free >= self.geometry().bytes() / 2),
            Err(PushError::Full | PushError::TooLong) => Ok(false),
            Err(PushError::Corrupt) => Err(Corrupt),
        }
    }

    /// Starts to take the first lines of the next frame, which is about to be made.
    #[inline]
    pub fn prefetch_next(&self) {
        let bytes = (self.last_bytes as usize).min(PREFETCH_BYTES);
        self.prefetch(self.next.offset..self.next.offset + bytes);
    }

    /// For a producer that has time: starts to take a few more lines of a next frame as long as the
    /// last. The consumer polls the first few, so those are left to it.
    #[inline]
    pub fn prefetch_while_idle(&mut self) {
        let end = self.next.offset as u32 + self.last_bytes;
        if end > self.prefetched_end {
            self.prefetch_some(end as usize);
        }
    }

    fn prefetch_some(&mut self, end: usize) {
        let polled =
            if end - self.next.offset > PREFETCH_BYTES { LINE_BYTES } else { PREFETCH_BYTES };
        let start = (self.prefetched_end as usize).max(self.next.offset + polled);
        let stop = end.min(start + PREFETCH_BYTES);
        if start < stop && stop <= self.free_end {
            self.prefetch(start..stop);
        }
        if stop == end {
            prefetch_for_read(self.storage.start().wrapping_add(end));
        }
        self.prefetched_end = stop as u32;
    }

    /// Starts to take lines from the next frame's on.
    #[inline]
    fn prefetch(&self, Range { start, end }: Range<usize>) {
        if self.takes_lines {
            // SAFETY: those lines are free, and no reservation is open.
            return unsafe { take_lines(&self.storage, start..end.min(self.free_end)) };
        }
        let [mut line, end] = [start, end].map(|offset| self.storage.start().wrapping_add(offset));
        loop {
            prefetch_for_write(line);
            line = line.wrapping_add(LINE_BYTES);
            if line >= end {
                return;
            }
        }
    }
}

/// Starts to take from the consumer's cache the room that frames of `bytes` will soon fill, from
/// `next` on. Long frames gain nothing by it.
#[inline(always)]
fn prefetch_stream(next: *const u8, bytes: usize) {
    if bytes > 2 * PREFETCH_BYTES {
        return;
    }
    // A consumer that has caught up reads past the last frame, by its processor's own prefetching.
    // Unless those lines are taken back, each frame then has a miss.
    prefetch_for_write_at::<{ 2 * LINE_BYTES }>(next);
    prefetch_for_write_at::<{ 4 * LINE_BYTES }>(next);
    prefetch_for_write_at::<{ 7 * LINE_BYTES }>(next);
    prefetch_for_write_at::<{ 9 * LINE_BYTES }>(next);
    prefetch_for_write_at::<STREAM_LEAD_BYTES>(next);
    let mut offset = LINE_BYTES;
    while offset < bytes {
        prefetch_for_write_at::<STREAM_LEAD_BYTES>(next.wrapping_add(offset));
        offset += LINE_BYTES;
    }
}

/// Copies a long body so that the stores to the frame's first line come together, just before its mark.
/// The consumer polls that line, and would take it back in between.
///
/// # Safety
///
/// `to` is writable for the length of `body`, which is at least a line.
#[inline(always)]
unsafe fn copy_first_line_last(body: &[u8], to: NonNull<u8>) {
    const FIRST_BYTES: usize = LINE_BYTES - FULL_PREFIX_BYTES;
    let (from, to, len) = (body.as_ptr(), to.as_ptr(), body.len());
    // SAFETY: the caller's promise.
    unsafe {
        copy_long(from.add(FIRST_BYTES), to.add(FIRST_BYTES), len - FIRST_BYTES);
        ptr::copy_nonoverlapping(from, to, FIRST_BYTES);
    }
}
