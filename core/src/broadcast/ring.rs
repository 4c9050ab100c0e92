//! The layout of a ring.
//!
//! A position counts bytes since the stream began, and never wraps. A record starts on a cache line
//! with three little-endian words: its mark, which is its sequence number, its length, and its tag.
//! The payload follows. The writer stores the mark last. Before that it looks at the word where
//! the next mark will be, and zeroes it if old payload there would pass for that record.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::word::{Word, acquire};
use crate::types::Error;

pub(super) const LINE_BYTES: u64 = crate::memory::LINE_BYTES as u64;
pub(super) const HEADER_BYTES: u64 = 24;
/// The writer gives up old records, and looks at the readers, so many times in a lap.
pub(super) const SEGMENTS: usize = 32;

/// In place of a length: the rest of the lap is unused, and the same number follows.
pub(super) const PADDING: u64 = u64::MAX;
/// In place of a length: messages were lost on the way here, and the tag is the next number.
pub(super) const LOSS: u64 = u64::MAX - 1;

pub(super) const OPEN: u64 = 0;
pub(super) const CLOSED: u64 = 1;
/// The stream goes on in a copy of this ring, at the same positions.
pub(super) const MOVED: u64 = 2;

/// The bytes that a message of `len` takes in a ring.
#[inline(always)]
pub(super) const fn record_bytes(len: u64) -> u64 {
    (HEADER_BYTES + len + LINE_BYTES - 1) & !(LINE_BYTES - 1)
}

/// The words before a ring's records. Zeroed, they are those of an empty ring.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub struct Control<W = AtomicU64> {
    /// The oldest record. It moves on before anything is overwritten.
    pub(super) tail: W,
    pub(super) state: W,
    /// The start of a record near each segment's end: where the tail can go, and a search begin.
    pub(super) checkpoints: [W; SEGMENTS],
    pub(super) newest: Newest<W>,
}

/// The last record. It changes with each message, so it is kept from the lines that readers poll.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub(super) struct Newest<W>(pub W);

/// Where a record is or will be, and its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Bytes since the stream began.
    pub position: u64,
    /// The first message has 1.
    pub sequence: u64,
}

impl Place {
    /// Where every stream begins.
    pub const FIRST: Self = Self { position: 0, sequence: 1 };
}

/// The message from which a subscriber starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// The first that is published after it has joined.
    #[default]
    Next,
    /// The oldest that the ring holds.
    Oldest,
    /// The one with this number. If that is gone, the oldest; if it is still to come, the next.
    Sequence(u64),
}

impl Start {
    /// The number that means the same.
    #[doc(hidden)]
    pub fn sequence(self) -> u64 {
        match self {
            Self::Next => u64::MAX,
            Self::Oldest => 0,
            Self::Sequence(sequence) => sequence,
        }
    }
}

/// The first three words of a record, as they were read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub sequence: u64,
    pub len: u64,
    pub tag: u64,
}

impl Header {
    /// The place after this record, unless no writer could have put it at `position`.
    pub fn next(self, position: u64, capacity: u64) -> Option<Place> {
        let rest = capacity - (position & (capacity - 1));
        let (bytes, sequence) = match self.len {
            PADDING => (rest, self.sequence),
            LOSS if self.tag > self.sequence => (LINE_BYTES, self.tag),
            len if len <= capacity / 8 => (record_bytes(len), self.sequence.checked_add(1)?),
            _ => return None,
        };
        Some(Place { position: position.checked_add(bytes).filter(|_| bytes <= rest)?, sequence })
    }
}

/// A view of a ring's memory.
#[derive(Debug)]
pub struct Ring<W = AtomicU64> {
    control: NonNull<Control<W>>,
    words: NonNull<W>,
    /// The capacity, less one.
    mask: u64,
}

// A copy could outlive the memory, for which only the maker of this view has vouched.
static_assertions::assert_not_impl_any!(Ring: Clone);

// SAFETY: it stands for shared references to words, which are `Sync`.
unsafe impl<W: Word> Send for Ring<W> {}
// SAFETY: as above.
unsafe impl<W: Word> Sync for Ring<W> {}

impl Ring {
    /// The bytes before the records.
    pub const CONTROL_BYTES: usize = size_of::<Control>();

    /// `bytes`, if a ring can have that capacity.
    pub fn check_capacity(bytes: u64) -> Result<usize, Error> {
        match bytes.is_power_of_two() && (4 << 10..=1 << 30).contains(&bytes) {
            true => Ok(bytes as usize),
            false => Err(Error::Invalid(
                "a topic's `ring_bytes` must be a power of two from 4 KiB to 1 GiB",
            )),
        }
    }

    /// The ring that fills `memory`.
    ///
    /// # Safety
    ///
    /// `memory` is aligned to 128 bytes, and the rest is as for [`from_parts`](Self::from_parts).
    pub unsafe fn in_memory(memory: NonNull<[u8]>) -> Result<Self, Error> {
        let capacity = memory.len().saturating_sub(Self::CONTROL_BYTES);
        Self::check_capacity(capacity as u64)?;
        // SAFETY: the memory has room for both parts.
        unsafe {
            let words = memory.cast::<u8>().add(Self::CONTROL_BYTES).cast();
            Ok(Self::from_parts(memory.cast(), words, capacity))
        }
    }
}

impl<W: Word> Ring<W> {
    /// # Safety
    ///
    /// `capacity` has passed [`Ring::check_capacity`], and `words` has an eighth as many. Both parts
    /// began as zeros, and stay readable while the result is used.
    pub unsafe fn from_parts(
        control: NonNull<Control<W>>,
        words: NonNull<W>,
        capacity: usize,
    ) -> Self {
        Self { control, words, mask: capacity as u64 - 1 }
    }

    /// A second view, for a writer or a reader whose maker has vouched for the memory.
    #[inline(always)]
    pub(super) fn alias(&self) -> Self {
        Self { ..*self }
    }

    /// The bytes that hold records.
    #[inline(always)]
    pub fn capacity(&self) -> u64 {
        self.mask + 1
    }

    /// The longest message.
    #[inline(always)]
    pub fn max_message_bytes(&self) -> usize {
        (self.capacity() / 8) as usize
    }

    #[inline(always)]
    pub(super) fn control(&self) -> &Control<W> {
        // SAFETY: the promise made to `from_parts`.
        unsafe { self.control.as_ref() }
    }

    #[inline(always)]
    pub(super) fn rest_of_lap(&self, position: u64) -> u64 {
        self.capacity() - (position & self.mask)
    }

    /// The first word of the line that holds `position`.
    #[inline(always)]
    pub(super) fn pointer(&self, position: u64) -> NonNull<W> {
        // SAFETY: the mask keeps it inside the ring.
        unsafe { self.words.add((position & self.mask & !(LINE_BYTES - 1)) as usize / 8) }
    }

    /// The first word of the payload of the record at `position`.
    #[inline(always)]
    pub(super) fn payload(&self, position: u64) -> NonNull<W> {
        // SAFETY: it is in the same line.
        unsafe { self.pointer(position).add(HEADER_BYTES as usize / 8) }
    }

    #[inline(always)]
    pub(super) fn header_words(&self, position: u64) -> &[W; 3] {
        // SAFETY: they are in one line of the ring.
        unsafe { self.pointer(position).cast().as_ref() }
    }

    /// Acquire: pairs with the Release in `write_header`, which follows the record's other stores.
    #[inline(always)]
    pub fn mark(&self, position: u64) -> u64 {
        u64::from_le(acquire(&self.header_words(position)[0]))
    }

    /// The header whose mark was read as `sequence`.
    #[inline(always)]
    pub(super) fn header(&self, position: u64, sequence: u64) -> Header {
        let [_, len, tag] = self.header_words(position);
        let [len, tag] = [len, tag].map(|word| u64::from_le(word.load(Relaxed)));
        Header { sequence, len, tag }
    }

    /// Makes the record at `position` visible. It is followed by `next`.
    #[inline(always)]
    pub(super) fn write_header(&self, position: u64, next: Place, header: Header) {
        let [mark, len, tag] = self.header_words(position);
        self.clear_mark(next);
        len.store(header.len.to_le(), Relaxed);
        tag.store(header.tag.to_le(), Relaxed);
        mark.store(header.sequence.to_le(), Release);
    }

    /// A store each time would take the line from the readers that are about to poll it.
    #[inline(always)]
    pub(super) fn clear_mark(&self, place: Place) {
        let mark = &self.header_words(place.position)[0];
        if mark.load(Relaxed) == place.sequence.to_le() {
            mark.store(0, Relaxed);
        }
    }

    /// The position of the oldest record.
    #[inline(always)]
    pub fn tail(&self) -> u64 {
        acquire(&self.control().tail)
    }

    /// Whether what was just read at `position` was still that record's.
    #[inline(always)]
    pub(super) fn still_holds(&self, position: u64) -> bool {
        // Acquire: pairs with the fence in `Writer::make_room`. Whoever has read an overwriting
        // store sees the tail that was moved for it.
        W::fence(Acquire);
        self.control().tail.load(Relaxed) <= position
    }

    /// The position of the newest record, or zero.
    #[inline(always)]
    pub fn newest(&self) -> u64 {
        acquire(&self.control().newest.0)
    }

    /// The number after that of the newest record, or zero if that cannot be told just now.
    pub fn next_sequence(&self) -> u64 {
        let newest = self.newest();
        let mark = self.mark(newest);
        if mark != 0 && self.still_holds(newest) { mark.wrapping_add(1) } else { 0 }
    }

    /// Whether a reader at `place` would find something: a record, a gap, or the ring's end.
    pub fn is_readable_at(&self, place: Place) -> bool {
        self.mark(place.position) == place.sequence
            || self.tail() > place.position
            || self.control().state.load(Relaxed) == CLOSED
    }

    /// Whether the stream goes on in another ring.
    pub fn has_moved(&self) -> bool {
        acquire(&self.control().state) == MOVED
    }
}
