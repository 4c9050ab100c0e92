//! One reader of a ring.

#![allow(unsafe_code)]

use core::hint::cold_path;
use core::mem;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::IntoBytes;

use super::cursor::Cursor;
use super::ring::{HEADER_BYTES, Header, LINE_BYTES, LOSS, MOVED, OPEN, Place, Ring, record_bytes};
use super::word::{Word, acquire};
use crate::memory::prefetch_for_read;

/// The most records that one poll passes over without delivering them.
const MAX_SKIPPED: u32 = 4096;
/// The most of a record that is fetched ahead of the program's loads.
const MAX_PREFETCH_BYTES: u64 = 2048;

/// What happens when a subscriber falls a ring behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// It hears of the gap, and goes on from the oldest message that the ring holds.
    #[default]
    Lossy,
    /// The publisher is refused until it has caught up, died or been evicted.
    Reliable,
    /// It only ever gets the newest message, with the count of those that it skipped.
    Latest,
}

impl Mode {
    /// Each mode, at the index that stands for it between processes.
    #[doc(hidden)]
    pub const BY_CODE: [Self; 3] = [Self::Lossy, Self::Reliable, Self::Latest];
}

/// Which tags a reader wants. The default takes all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter {
    /// The bits to compare with.
    pub tag: u64,
    /// Which of them count.
    pub mask: u64,
}

impl Filter {
    #[inline(always)]
    fn accepts(self, tag: u64) -> bool {
        (tag ^ self.tag) & self.mask == 0
    }
}

/// What a reader delivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Item<'a> {
    /// `skipped` is zero unless the mode is [`Mode::Latest`].
    Message { sequence: u64, tag: u64, skipped: u64, data: &'a [u8] },
    /// Messages that this reader will never get.
    Gap { first: u64, count: u64 },
}

/// Why a reader will find nothing more in its ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The writer has closed the ring, and everything was read.
    Closed,
    /// The stream goes on in another ring.
    Moved,
    /// The writer has evicted the reader.
    Evicted,
    /// The ring holds what no writer puts there.
    Corrupt,
}

/// Reads a ring. A reliable reader lends the ring's own bytes. Any other copies a message word by
/// word, and then checks that the writer has not overtaken it.
#[derive(Debug)]
pub struct Reader<W = AtomicU64> {
    ring: Ring<W>,
    cursor: NonNull<Cursor<W>>,
    place: Place,
    mode: Mode,
    filter: Filter,
    is_corrupt: bool,
    /// The message that is in `scratch`, and is still to be delivered.
    copied: Option<Header>,
    /// The first message that was missed or skipped since the last delivery.
    missed_from: Option<u64>,
    scratch: NonNull<[u64]>,
}

// SAFETY: the scratch space is the reader's own, and the rest is shared words.
unsafe impl<W: Word> Send for Reader<W> {}

/// Advances the cursor when a batch ends, by panic too.
struct Batch<'a, W: Word> {
    reader: &'a mut Reader<W>,
    place: Place,
}

impl<W: Word> Drop for Batch<'_, W> {
    #[inline(always)]
    fn drop(&mut self) {
        self.reader.place = self.place;
        self.reader.cursor().advance(self.place);
    }
}

impl<W: Word> Reader<W> {
    /// # Safety
    ///
    /// The ring's memory, `cursor` and `scratch` outlive the reader, and only it uses `scratch`. If it is reliable, the
    /// writer overwrites nothing from the cursor on until [`Cursor::evict`] allows it.
    pub unsafe fn new(
        ring: &Ring<W>,
        cursor: NonNull<Cursor<W>>,
        place: Place,
        mode: Mode,
        filter: Filter,
        scratch: NonNull<[u64]>,
    ) -> Self {
        let place = Place { position: place.position & !(LINE_BYTES - 1), ..place };
        let (ring, copied, missed_from) = (ring.alias(), None, None);
        Self { ring, cursor, place, mode, filter, is_corrupt: false, copied, missed_from, scratch }
    }

    /// Goes on in the ring to which the stream has [moved](Stop::Moved).
    ///
    /// # Safety
    ///
    /// The promise made to [`new`](Self::new) holds for that ring too.
    pub unsafe fn move_to(&mut self, ring: &Ring<W>) {
        self.ring = ring.alias();
    }

    #[inline(always)]
    fn cursor(&self) -> &Cursor<W> {
        // SAFETY: the promise made to `new`.
        unsafe { self.cursor.as_ref() }
    }

    /// The number of the first message that was neither delivered nor reported as missed.
    pub fn next_sequence(&self) -> u64 {
        self.missed_from.unwrap_or(self.copied.map_or(self.place.sequence, |h| h.sequence))
    }

    /// Shows `visit` up to `limit` items, and returns how many. An item at which it panics counts
    /// as delivered.
    #[inline(always)]
    pub fn poll(&mut self, limit: usize, visit: impl FnMut(Item<'_>)) -> usize {
        match self.mode {
            Mode::Reliable => self.lend(limit, visit),
            _ => self.copy(limit, visit),
        }
    }

    /// Whether a poll would find nothing.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.copied.is_none()
            && self.ring.mark(self.place.position) != self.place.sequence
            && self.ring.tail() <= self.place.position
    }

    /// Why no more will come from this ring, if that is so.
    #[inline(always)]
    pub fn stop(&self) -> Option<Stop> {
        let state = acquire(&self.ring.control().state);
        if self.cursor().is_evicted() {
            Some(Stop::Evicted)
        } else if self.is_corrupt {
            Some(Stop::Corrupt)
        } else if state == OPEN || !self.is_drained() {
            None
        } else {
            Some(if state == MOVED { Stop::Moved } else { Stop::Closed })
        }
    }

    #[inline(always)]
    fn lend(&mut self, limit: usize, mut visit: impl FnMut(Item<'_>)) -> usize {
        let (ring, filter, place) = (self.ring.alias(), self.filter, self.place);
        if ring.mark(place.position) != place.sequence {
            return 0;
        }
        self.prefetch_rest(ring.header(place.position, place.sequence).len);
        let mut batch = Batch { reader: self, place };
        if !batch.reader.cursor().enter(place.position) {
            return 0;
        }
        let (mut delivered, mut skipped) = (0, 0);
        while delivered < limit && ring.mark(batch.place.position) == batch.place.sequence {
            let Place { position, sequence } = batch.place;
            let header @ Header { len, tag, .. } = ring.header(position, sequence);
            let item = if len <= ring.rest_of_lap(position) - HEADER_BYTES {
                let position_after = position.wrapping_add(record_bytes(len));
                batch.place =
                    Place { position: position_after, sequence: sequence.wrapping_add(1) };
                // SAFETY: the bytes end with the ring, and the writer keeps off them in a batch.
                let data = unsafe { W::lend(ring.payload(position), len as usize) };
                filter.accepts(tag).then_some(Item::Message { sequence, tag, skipped: 0, data })
            } else {
                cold_path();
                let Some(next) = header.next(position, ring.capacity()) else {
                    batch.reader.is_corrupt = true;
                    break;
                };
                batch.place = next;
                let count = next.sequence - sequence;
                batch.reader.cursor().count_missed(count);
                (len == LOSS).then_some(Item::Gap { first: sequence, count })
            };
            if let Some(item) = item {
                delivered += 1;
                visit(item);
            } else {
                skipped += 1;
                if skipped == MAX_SKIPPED {
                    break;
                }
            }
        }
        delivered
    }

    /// Asks for all the lines of the record that has just arrived at once.
    #[inline(always)]
    fn prefetch_rest(&self, len: u64) {
        let (first, end) = (self.ring.pointer(self.place.position), len.min(MAX_PREFETCH_BYTES));
        let mut offset = LINE_BYTES;
        while offset < end + HEADER_BYTES {
            prefetch_for_read(first.as_ptr().wrapping_byte_add(offset as usize));
            offset += LINE_BYTES;
        }
    }

    #[inline]
    fn copy(&mut self, limit: usize, mut visit: impl FnMut(Item<'_>)) -> usize {
        let mut delivered = 0;
        if self.missed_from.is_none() && self.is_drained() {
            return 0;
        }
        let mut budget = MAX_SKIPPED;
        while delivered < limit && !self.cursor().is_evicted() {
            let Some(item) = self.next_copy(&mut budget) else { break };
            delivered += 1;
            visit(item);
            if self.mode == Mode::Latest {
                break;
            }
        }
        delivered
    }

    /// A gap is only reported once the message after it is safe in `scratch`. Otherwise a reader
    /// that is slow enough would get nothing but gaps.
    #[inline]
    fn next_copy(&mut self, budget: &mut u32) -> Option<Item<'_>> {
        if self.mode == Mode::Latest {
            self.skip_to_newest();
        }
        if self.copied.is_none() {
            self.copied = self.fetch(budget);
        }
        let end = self.copied.map_or(self.place.sequence, |header| header.sequence);
        let reports_missed = self.mode != Mode::Latest || self.copied.is_some();
        let missed =
            self.missed_from.take_if(|_| reports_missed).map(|first| end.wrapping_sub(first));
        missed.inspect(|&count| self.cursor().count_missed(count));
        let item = match missed {
            Some(count) if self.mode != Mode::Latest => {
                Some(Item::Gap { first: end.wrapping_sub(count), count })
            }
            _ => self.copied.take().map(|Header { sequence, len, tag }| {
                // SAFETY: the promise made to `new`; the borrow of `self` guards the contents.
                let data = &unsafe { self.scratch.as_ref() }.as_bytes()[..len as usize];
                Item::Message { sequence, tag, skipped: missed.unwrap_or(0), data }
            }),
        };
        self.cursor().set_undelivered(self.copied.is_some());
        self.cursor().advance(self.place);
        item
    }

    /// Copies the next message that is wanted.
    #[inline]
    fn fetch(&mut self, budget: &mut u32) -> Option<Header> {
        while *budget > 0 {
            let (ring, Place { position, sequence }) = (self.ring.alias(), self.place);
            let is_marked = ring.mark(position) == sequence;
            let header = ring.header(position, sequence);
            let next = header.next(position, ring.capacity()).filter(|_| is_marked);
            let is_wanted = next.is_some()
                && header.len <= self.scratch.len() as u64 * 8
                && self.filter.accepts(header.tag);
            if is_wanted {
                self.prefetch_rest(header.len);
                self.copy_payload(header.len as usize);
            }
            if !ring.still_holds(position) {
                self.jump(ring.tail());
            } else if let Some(next) = next {
                self.place = next;
                if is_wanted {
                    return Some(header);
                } else if header.len == LOSS {
                    self.missed_from.get_or_insert(sequence);
                }
            } else {
                self.is_corrupt |= is_marked;
                return None;
            }
            *budget -= 1;
        }
        None
    }

    /// The caller has checked that `len` bytes lie in the ring and fit in `scratch`.
    #[inline(always)]
    fn copy_payload(&mut self, len: usize) {
        let from = self.ring.payload(self.place.position);
        // SAFETY: the promise made to `new`.
        let scratch = unsafe { self.scratch.as_mut() };
        for (index, word) in scratch[..len.div_ceil(8)].iter_mut().enumerate() {
            // SAFETY: a record ends on a line, so the last word is in the ring too.
            *word = unsafe { from.add(index).as_ref() }.load(Relaxed);
        }
    }

    /// Goes on from the later record at `position`, unless it is gone already.
    fn jump(&mut self, position: u64) {
        let sequence = self.ring.mark(position);
        if !self.ring.still_holds(position) {
            return;
        }
        if sequence < self.place.sequence || !position.is_multiple_of(LINE_BYTES) {
            self.is_corrupt = true;
            return;
        }
        let left = mem::replace(&mut self.place, Place { position, sequence });
        if sequence > left.sequence {
            self.missed_from.get_or_insert(left.sequence);
        }
    }

    /// Goes to the newest message that is wanted, or else to the newest.
    fn skip_to_newest(&mut self) {
        let (ring, newest) = (self.ring.alias(), self.ring.newest());
        let (mut position, mut target) = (self.place.position.max(ring.tail()), newest);
        let mut budget = ring.capacity() / LINE_BYTES;
        while self.filter.mask != 0 && position <= newest && budget > 0 {
            let header = ring.header(position, ring.mark(position));
            if !ring.still_holds(position) {
                (position, target) = (ring.tail(), newest);
            } else if let Some(next) = header.next(position, ring.capacity()) {
                if header.len < LOSS && self.filter.accepts(header.tag) {
                    target = position;
                }
                position = next.position;
            }
            budget -= 1;
        }
        if target > self.place.position {
            self.jump(target);
        }
    }
}
