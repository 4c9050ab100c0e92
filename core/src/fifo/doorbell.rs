//! How a producer gets the attention of a consumer that has stopped polling its ring, or sleeps.
//!
//! A consumer that never sleeps costs its producers one load for each frame, and no fence. Its
//! doorbell is then only a hint, which a sweep of the unpolled rings must back. For one that may
//! sleep, each side writes, fences, and then reads what the other wrote, so at least one sees the
//! other.

use core::array;
use core::sync::atomic::Ordering::{AcqRel, Relaxed, Release, SeqCst};

use super::{Atomics, Native, Shared, atomics::CachePadded};

/// A consumer's rings are divided into this many groups, which with the summary fill one line.
pub const DOORBELL_GROUPS: usize = 60;

/// One for each consumer, shared with all its producers.
#[derive(Debug)]
#[repr(C)]
pub struct Doorbell<A: Atomics = Native, const GROUPS: usize = DOORBELL_GROUPS> {
    /// One more than the number of the ring that rang last, or zero.
    summary: A::Word,
    groups: [A::Byte; GROUPS],
    /// Names the consumer's current sleep; zero while it is awake.
    epoch: CachePadded<A::Word>,
}

impl<A: Atomics, const GROUPS: usize> Default for Doorbell<A, GROUPS> {
    fn default() -> Self {
        let groups = array::from_fn(|_| A::Byte::default());
        Self { summary: A::Word::default(), groups, epoch: CachePadded::default() }
    }
}

impl<A: Atomics, const GROUPS: usize> Doorbell<A, GROUPS> {
    /// Whether an unpolled ring may have a frame.
    #[inline]
    pub fn is_rung(&self) -> bool {
        self.summary.load(Relaxed) != 0
    }

    /// The number of the ring that rang last. Others may have rung before it.
    #[inline]
    pub fn last_rung(&self) -> Option<u32> {
        self.summary.load(Relaxed).checked_sub(1)
    }

    /// Silences the doorbell, and calls `visit` with each group that rang.
    pub fn answer(&self, mut visit: impl FnMut(usize)) {
        // Acquire, twice: pairs with `Ringer::ring`. Swaps, so that the reads come after them.
        self.summary.swap(0, AcqRel);
        for (index, group) in self.groups.iter().enumerate() {
            if group.load(Relaxed) != 0 && group.swap(0, AcqRel) != 0 {
                visit(index);
            }
        }
    }

    /// Announces a sleep, and returns its epoch, which the next call takes as `previous`.
    ///
    /// The consumer may then sleep if the doorbell is silent, the rings that it polls are empty, and
    /// those in which it wants room are still full.
    pub fn arm(&self, previous: u32) -> u32 {
        let epoch = previous.wrapping_add(1).max(1);
        self.epoch.0.store(epoch, Relaxed);
        A::fence(SeqCst);
        epoch
    }

    /// Says that the consumer is awake.
    pub fn disarm(&self) {
        self.epoch.0.store(0, Relaxed);
    }
}

/// What one side of a pair of rings asks of the other. It seldom changes, so reading it is cheap.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub struct Attention<A: Atomics = Native> {
    cold: A::Word,
    wants_room: A::Word,
}

impl<A: Atomics> Attention<A> {
    /// Asks for the doorbell to be rung for each frame, or no longer. After asking, this side must
    /// find the ring empty once more before it stops polling.
    pub fn set_cold(&self, cold: bool) {
        self.cold.store(cold.into(), Relaxed);
        if cold {
            A::fence(SeqCst);
        }
    }

    /// Asks for the doorbell to be rung when the other side frees room, or no longer. After asking,
    /// this side must find the ring full once more before it stops polling, or sleeps.
    pub fn set_wants_room(&self, wants_room: bool) {
        self.wants_room.store(wants_room.into(), Relaxed);
        if wants_room {
            A::fence(SeqCst);
        }
    }
}

/// One side's means of calling its peer.
#[derive(Debug)]
pub struct Ringer<'a, A: Atomics = Native, const GROUPS: usize = DOORBELL_GROUPS> {
    doorbell: &'a Doorbell<A, GROUPS>,
    attention: &'a Attention<A>,
    /// The peer's number for the ring.
    number: u32,
    /// One if the peer may sleep: a word, so that one test covers it and the cold flag.
    may_sleep: u32,
    woken_epoch: u32,
}

impl<'a, A: Atomics, const GROUPS: usize> Ringer<'a, A, GROUPS> {
    /// For a peer with this doorbell and these flags, whose `number` for the ring, modulo the
    /// number of groups, is its group.
    pub fn new(
        doorbell: &'a Doorbell<A, GROUPS>,
        attention: &'a Attention<A>,
        number: u32,
        may_sleep: bool,
    ) -> Self {
        Self { doorbell, attention, number, may_sleep: may_sleep.into(), woken_epoch: 0 }
    }

    /// After publishing a frame: whether [`Ringer::announce_frame`] has anything to do.
    #[inline]
    pub fn is_needed(&self) -> bool {
        self.attention.cold.load(Relaxed) | self.may_sleep != 0
    }

    /// After publishing a frame. `true` means that the caller must wake the peer.
    #[must_use]
    pub fn announce_frame(&mut self) -> bool {
        if self.may_sleep != 0 {
            A::fence(SeqCst);
        }
        if self.attention.cold.load(Relaxed) != 0 {
            self.ring();
        }
        self.may_sleep != 0 && self.must_wake()
    }

    /// After freeing room. `true` means that the caller must wake the peer.
    #[inline]
    #[must_use]
    pub fn announce_room(&mut self) -> bool {
        if self.may_sleep != 0 {
            A::fence(SeqCst);
        }
        self.attention.wants_room.load(Relaxed) != 0 && self.ring_for_room()
    }

    #[cold]
    fn ring_for_room(&mut self) -> bool {
        self.ring();
        self.may_sleep != 0 && self.must_wake()
    }

    fn ring(&self) {
        let group = &self.doorbell.groups[self.number as usize % GROUPS];
        let (summary, rung) = (&self.doorbell.summary, self.number.saturating_add(1));
        if self.may_sleep == 0 {
            group.store(1, Release);
            summary.store(rung, Release);
        } else {
            // A plain store would hide another producer's Release from the consumer.
            group.swap(1, AcqRel);
            summary.swap(rung, AcqRel);
            A::fence(SeqCst);
        }
    }

    /// One wake for each sleep is enough.
    fn must_wake(&mut self) -> bool {
        let epoch = self.doorbell.epoch.0.load(Relaxed);
        epoch != 0 && core::mem::replace(&mut self.woken_epoch, epoch) != epoch
    }
}
