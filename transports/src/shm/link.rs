//! One link, and the table of them.

use std::sync::atomic::Ordering::Relaxed;

use spinwire_core::fifo::Corrupt;
use spinwire_core::transport::LinkId;
use spinwire_linux::LocalSocket;

use super::pair::Pair;
use super::peer::Peer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Set up, but the core has not heard so yet.
    New,
    /// Polled in each pass.
    Hot,
    /// Still polled, while the peer learns that it must ring the doorbell.
    Cooling,
    /// Looked at only on the doorbell, or by the sweep.
    Cold,
    /// Its `Down` event is queued or taken.
    Down,
    Closed,
}

/// How a link whose ring is full learns of room. It moves a step down with each housekeeping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RoomWait {
    /// Looked at in each pass.
    Polled,
    /// Still polled, while the peer learns that it must ring the doorbell.
    Parking,
    /// Looked at only on the doorbell, or by the sweep.
    Parked,
}

#[repr(C, align(64))]
pub(super) struct Link {
    pub(super) pair: Pair,
    pub(super) state: State,
    /// The consumer's position at the last housekeeping.
    pub(super) seen_position: u32,
    /// The producer's position when an awaited frame last came.
    answered_position: u32,
    /// The length that was refused, while the core waits for `Writable`.
    pub(super) refused_len: Option<usize>,
    pub(super) room_wait: RoomWait,
    /// A copy was refused, and the core waits for `Writable`.
    pub(super) deferred_copy: bool,
    pub(super) peer: Box<Peer>,
}

impl Link {
    pub(super) fn new(pair: Pair, peer: Box<Peer>) -> Self {
        pair.own().cannot_copy.store(peer.memory.is_none().into(), Relaxed);
        let seen_position = pair.consumer.position();
        Self {
            pair,
            state: State::New,
            seen_position,
            answered_position: 0,
            refused_len: None,
            room_wait: RoomWait::Polled,
            deferred_copy: false,
            peer,
        }
    }

    /// Follows each frame that is published.
    #[inline(always)]
    pub(super) fn announce_frame(&mut self) {
        if self.pair.ringer.is_needed() {
            self.notify_peer();
        }
    }

    #[inline(never)]
    #[cold]
    fn notify_peer(&mut self) {
        if self.pair.ringer.announce_frame() {
            self.peer.wake();
        }
    }

    /// An awaited frame has come. If the last one was answered, this one will be, and the answer's
    /// line can cross while the program works on it.
    #[inline(always)]
    pub(super) fn prepare_answer(&mut self) {
        let position = self.pair.producer.position();
        if std::mem::replace(&mut self.answered_position, position) != position {
            self.pair.producer.prefetch_next();
        }
    }

    /// Gives the room of the frames taken back to the peer.
    #[inline(always)]
    pub(super) fn end_batch(&mut self) {
        if self.pair.consumer.free() && self.pair.ringer.announce_room() {
            self.peer.wake();
        }
    }

    /// Whether the send that was refused is worth another try.
    pub(super) fn has_room(&mut self) -> Result<bool, Corrupt> {
        self.pair.producer.has_ample_room(self.refused_len.unwrap_or(0))
    }

    /// Whether the core can be told anything more about this link.
    pub(super) fn is_live(&self) -> bool {
        !matches!(self.state, State::Down | State::Closed)
    }
}

/// Indexed by the core's numbers. Those of other transports stay vacant.
pub(super) struct Links {
    open: Box<[Option<Link>]>,
    /// Sockets that have said hello, and wait for the answer.
    connecting: Box<[Option<LocalSocket>]>,
    count: usize,
    /// No link has had this number or a higher one.
    bound: usize,
}

impl Links {
    pub(super) fn new(capacity: usize) -> Self {
        let (open, connecting) = ((0..capacity).map(|_| None), (0..capacity).map(|_| None));
        Self { open: open.collect(), connecting: connecting.collect(), count: 0, bound: 0 }
    }

    pub(super) fn bound(&self) -> usize {
        self.bound
    }

    /// How many are open.
    pub(super) fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub(super) fn get(&self, link: LinkId) -> Option<&Link> {
        self.open.get(link.index())?.as_ref()
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, link: LinkId) -> Option<&mut Link> {
        self.open.get_mut(link.index())?.as_mut()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        self.open.iter_mut().flatten()
    }

    pub(super) fn insert(&mut self, id: LinkId, link: Link) {
        self.bound = self.bound.max(id.index() + 1);
        self.count += usize::from(self.open[id.index()].replace(link).is_none());
    }

    pub(super) fn remove(&mut self, id: LinkId) {
        self.count -= usize::from(self.open[id.index()].take().is_some());
    }

    pub(super) fn connecting(&mut self, link: LinkId) -> &mut Option<LocalSocket> {
        &mut self.connecting[link.index()]
    }
}
