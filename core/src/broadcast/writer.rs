//! The one writer of a ring.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::history::History;
use super::ring::{
    CLOSED, HEADER_BYTES, Header, LINE_BYTES, LOSS, MOVED, PADDING, Place, Ring, SEGMENTS,
    record_bytes,
};
use super::word::Word;
use crate::memory::{copy_words, gains_by_early_stores, prefetch_for_write};
use crate::types::Error;

/// The payload that shares a line with the mark.
const FIRST_LINE_BYTES: usize = (LINE_BYTES - HEADER_BYTES) as usize;
/// How far ahead of its stores the writer takes lines back from the readers.
const PREFETCH_BYTES: u64 = 4096;
/// The processor's own prefetcher takes over in longer records.
const MAX_PREFETCH_BYTES: u64 = 2048;
/// How much the writer takes by stores in one go: about half of what a store queue holds.
const BLOCK_BYTES: u64 = 32 * LINE_BYTES;

/// Appends records to a ring.
///
/// It writes freely up to a limit at a segment's end. Only [`make_room`](Self::make_room) moves the
/// tail, so whoever excludes that call may read everything that the ring holds.
#[derive(Debug)]
pub struct Writer<W = AtomicU64> {
    ring: Ring<W>,
    head: Place,
    /// Records may end here, and the mark here may be cleared.
    limit: u64,
    /// See [`gains_by_early_stores`].
    takes_lines: bool,
}

impl<W: Word> Writer<W> {
    /// A writer whose first message has the number `sequence`, which is not zero.
    ///
    /// # Safety
    ///
    /// The ring is empty and writable, and has no other writer. Its memory outlives this one.
    pub unsafe fn new(ring: &Ring<W>, sequence: u64) -> Self {
        let head = Place { position: 0, sequence };
        Self { ring: ring.alias(), head, limit: 0, takes_lines: gains_by_early_stores() }
    }

    /// The ring.
    #[inline(always)]
    pub fn ring(&self) -> &Ring<W> {
        &self.ring
    }

    /// The place of the next message.
    #[inline(always)]
    pub fn head(&self) -> Place {
        self.head
    }

    /// Whether a message of `len` bytes can be written without [`make_room`](Self::make_room).
    #[inline(always)]
    pub fn has_room(&self, len: usize) -> bool {
        len <= self.ring.max_message_bytes()
            && self.head.position + record_bytes(len as u64) <= self.limit
    }

    /// Gives up old records until a message of `len` bytes fits. `may_release` is asked whether
    /// everything before a position may be overwritten; if not, the answer is [`Error::Full`].
    pub fn make_room(
        &mut self,
        len: usize,
        may_release: impl FnOnce(u64) -> bool,
    ) -> Result<(), Error> {
        let (ring, position) = (self.ring.alias(), self.head.position);
        if len > ring.max_message_bytes() {
            return Err(Error::TooLong { limit: ring.max_message_bytes() });
        }
        let (bytes, rest) = (record_bytes(len as u64), ring.rest_of_lap(position));
        let start = if bytes > rest { position + rest } else { position };
        let segment_bytes = ring.capacity() / SEGMENTS as u64;
        let limit = (start + bytes).next_multiple_of(segment_bytes);

        let control = ring.control();
        let overwritten = (limit + LINE_BYTES).saturating_sub(ring.capacity());
        if overwritten > control.tail.load(Relaxed) {
            let checkpoints = control.checkpoints.iter().map(|word| word.load(Relaxed));
            let tail = checkpoints.filter(|&at| at >= overwritten).fold(position, u64::min);
            if !may_release(tail) {
                return Err(Error::Full);
            }
            control.tail.store(tail, Release);
            // Release: pairs with `Ring::still_holds`, and keeps the overwriting stores behind.
            W::fence(Release);
        }
        let segment = position.saturating_sub(1) / segment_bytes;
        control.checkpoints[segment as usize % SEGMENTS].store(position, Relaxed);

        if start != position {
            let header = Header { sequence: self.head.sequence, len: PADDING, tag: 0 };
            ring.write_header(position, Place { position: start, ..self.head }, header);
        }
        (self.head.position, self.limit) = (start, limit);
        Ok(())
    }

    /// Where the next message's payload goes.
    #[inline(always)]
    pub fn payload_words(&self) -> NonNull<W> {
        self.ring.payload(self.head.position)
    }

    /// Publishes the first `len` bytes of the payload, and returns the message's number. Panics
    /// unless there is room.
    #[inline(always)]
    pub fn commit(&mut self, tag: u64, len: usize) -> u64 {
        assert!(self.has_room(len));
        self.append_message(tag, len)
    }

    #[inline(always)]
    fn append_message(&mut self, tag: u64, len: usize) -> u64 {
        let (sequence, bytes) = (self.head.sequence, record_bytes(len as u64));
        self.append(Header { sequence, len: len as u64, tag }, bytes, sequence + 1);
        if self.takes_lines && (self.head.position - bytes) ^ self.head.position >= BLOCK_BYTES {
            self.take_block();
        }
        // The next record is likely as long as this one.
        let ahead = self.head.position + PREFETCH_BYTES;
        prefetch_for_write(self.ring.pointer(ahead).as_ptr());
        let mut offset = LINE_BYTES;
        while offset < bytes.min(MAX_PREFETCH_BYTES) {
            prefetch_for_write(self.ring.pointer(ahead + offset).as_ptr());
            offset += LINE_BYTES;
        }
        sequence
    }

    /// Takes the lines behind the one that readers poll, by a store to each. These misses overlap.
    /// Those of messages do not, since a program makes many other stores between two of them.
    #[cold]
    #[inline(never)]
    fn take_block(&self) {
        let (mut line, end) = (self.head.position, self.head.position + BLOCK_BYTES);
        while line + LINE_BYTES < end.min(self.limit) {
            line += LINE_BYTES;
            // No record is there yet, and this word of it would be no mark.
            self.ring.header_words(line)[2].store(0, Relaxed);
        }
    }

    /// Records that the messages before `sequence` will never come. It needs room for an empty one.
    pub fn skip_to(&mut self, sequence: u64) {
        assert!(self.has_room(0) && sequence > self.head.sequence);
        let header = Header { sequence: self.head.sequence, len: LOSS, tag: sequence };
        self.append(header, LINE_BYTES, sequence);
    }

    #[inline(always)]
    fn append(&mut self, header: Header, bytes: u64, next_sequence: u64) {
        let (ring, position) = (self.ring.alias(), self.head.position);
        self.head = Place { position: position + bytes, sequence: next_sequence };
        ring.write_header(position, self.head, header);
        ring.control().newest.0.store(position, Release);
    }

    /// Tells the readers that no more will come. The caller must not make room again.
    pub fn close(&mut self) {
        self.limit = 0;
        self.ring.control().state.store(CLOSED, Release);
    }
}

impl Writer {
    /// What the ring holds.
    pub fn history(&self) -> History<'_> {
        // SAFETY: the tail only moves while the writer is borrowed mutably.
        unsafe { History::new(&self.ring) }
    }

    /// Publishes a copy of `data`, and returns its number. Panics unless there is room.
    #[inline(always)]
    pub fn write(&mut self, tag: u64, data: &[u8]) -> u64 {
        assert!(self.has_room(data.len()));
        let (from, to) = (data.as_ptr(), self.payload_words().as_ptr().cast::<u8>());
        // SAFETY: there is room, and no reader relies on those bytes before the commit.
        unsafe {
            if let Some(rest) = data.len().checked_sub(FIRST_LINE_BYTES) {
                // Stores become visible in order, so the miss of the last ones starts now.
                prefetch_for_write(to);
                // Readers poll the first line, so it is written last.
                from.add(FIRST_LINE_BYTES).copy_to_nonoverlapping(to.add(FIRST_LINE_BYTES), rest);
                copy_words(from, to, FIRST_LINE_BYTES);
            } else {
                copy_words(from, to, data.len());
            }
        }
        self.append_message(tag, data.len())
    }

    /// The first `len` bytes of the next message. Panics unless there is room.
    #[inline(always)]
    pub fn payload(&self, len: usize) -> &[u8] {
        assert!(self.has_room(len));
        // SAFETY: there is room, and only this writer changes those bytes.
        unsafe { Word::lend(self.payload_words(), len) }
    }

    /// Like [`payload`](Self::payload), to be written in place.
    #[inline(always)]
    pub fn payload_mut(&mut self, len: usize) -> &mut [u8] {
        assert!(self.has_room(len));
        // SAFETY: as in `write`; and a ring's bytes are always initialized.
        unsafe { slice::from_raw_parts_mut(self.payload_words().as_ptr().cast(), len) }
    }

    /// Goes on in `fresh`, and never writes the present ring again.
    ///
    /// # Safety
    ///
    /// `fresh` is writable, has the same capacity, and outlives the writer. It holds what [`History::copy_to`] put there,
    /// which returned `copied`, and nobody reads it before the present ring has moved.
    pub unsafe fn move_to(&mut self, fresh: &Ring, copied: u64) {
        // SAFETY: the caller's promise.
        let end = unsafe { self.history().copy_to(fresh, copied) };
        if end != self.head.position {
            let header = Header { sequence: self.head.sequence, len: PADDING, tag: 0 };
            fresh.write_header(end, self.head, header);
        }
        fresh.clear_mark(self.head);
        let (from, to) = (self.ring.control(), fresh.control());
        let words = [(&from.tail, &to.tail), (&from.newest.0, &to.newest.0)];
        for (from, to) in words.into_iter().chain(from.checkpoints.iter().zip(&to.checkpoints)) {
            to.store(from.load(Relaxed), Relaxed);
        }
        // Release: pairs with `Ring::has_moved`, after which readers turn to the copy.
        from.state.store(MOVED, Release);
        self.ring = fresh.alias();
    }
}
