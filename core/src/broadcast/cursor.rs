//! What one reader shares with the writer. The writer trusts none of it.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::ring::{LINE_BYTES, Place};
use super::word::Word;

/// Set in the position while the ring's bytes are lent.
const IN_BATCH: u64 = 1;

/// How far a reader has come. Zeroed memory is a cursor at the start of the stream.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Cursor<W = AtomicU64> {
    position: W,
    sequence: W,
    missed: W,
    /// Whether the reader has copied or counted something that its program has not seen.
    undelivered: W,
    evicted: W,
    /// The number of the message that the reader sleeps for, or zero.
    awaited: W,
}

/// The reader's side.
impl<W: Word> Cursor<W> {
    /// Begins a batch, in which the ring's bytes may be lent. `false` if the reader was evicted.
    #[inline(always)]
    pub(super) fn enter(&self, position: u64) -> bool {
        // This and `evict` both modify the word, so one of them sees the other.
        self.position.swap(position | IN_BATCH, Acquire);
        !self.is_evicted()
    }

    /// Ends a batch, and gives up everything before `place`.
    #[inline(always)]
    pub fn advance(&self, place: Place) {
        self.sequence.store(place.sequence, Relaxed);
        // Release: pairs with `position` and `evict`, after which the records are overwritten.
        self.position.store(place.position, Release);
    }

    #[inline(always)]
    pub(super) fn set_undelivered(&self, undelivered: bool) {
        self.undelivered.store(undelivered.into(), Relaxed);
    }

    #[inline]
    pub(super) fn count_missed(&self, count: u64) {
        self.missed.store(self.missed().wrapping_add(count), Relaxed);
    }

    /// Whether the reader has something to deliver, whatever the ring holds.
    pub fn has_undelivered(&self) -> bool {
        self.undelivered.load(Relaxed) != 0
    }

    /// Whether the writer has evicted the reader.
    #[inline(always)]
    pub fn is_evicted(&self) -> bool {
        self.evicted.load(Relaxed) != 0
    }

    /// Asks to be woken for the next message. The reader must look at the ring again afterwards.
    pub fn arm(&self, sleepers: &Sleepers<W>) {
        let sequence = self.sequence.load(Relaxed);
        if self.awaited.load(Relaxed) != sequence {
            self.awaited.store(sequence, Relaxed);
            // Release: pairs with `Sleepers::take`.
            sleepers.0.swap(1, Release);
        }
        // Pairs with the fence in `Sleepers::take`: we see the message, or the writer sees us.
        W::fence(SeqCst);
    }
}

/// The writer's side.
impl<W: Word> Cursor<W> {
    /// The first record that the reader still needs.
    #[inline]
    pub fn place(&self) -> Place {
        let position = self.position.load(Acquire) & !(LINE_BYTES - 1);
        Place { position, sequence: self.sequence.load(Relaxed) }
    }

    /// How many messages the reader has missed or skipped.
    pub fn missed(&self) -> u64 {
        self.missed.load(Relaxed)
    }

    /// Ends the reader's right to the ring. `false` means that it is inside a batch, so what it was
    /// lent must not be overwritten until a later call says `true`.
    #[must_use]
    pub fn evict(&self) -> bool {
        self.evicted.store(1, Relaxed);
        self.position.fetch_or(0, AcqRel) & IN_BATCH == 0
    }

    /// The number of the message that the reader sleeps for.
    pub fn awaited(&self) -> Option<u64> {
        Some(self.awaited.load(Relaxed)).filter(|&sequence| sequence != 0)
    }
}

/// One word for all the readers of a ring, which spares the writer a look at every cursor.
///
/// Any reader can clear it, so it is only a hint: the writer also looks now and then without it.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Sleepers<W = AtomicU64>(W);

impl<W: Word> Sleepers<W> {
    /// Whether a reader has armed since the last call. One that arms later sees every message that
    /// was published before.
    pub fn take(&self) -> bool {
        W::fence(SeqCst);
        self.0.load(Relaxed) != 0 && self.0.swap(0, Acquire) != 0
    }
}
