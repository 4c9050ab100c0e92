//! One link, and the table of them.

use std::sync::atomic::Ordering::Relaxed;

use spinwire_core::fifo::Corrupt;
use spinwire_core::transport::LinkId;
use spinwire_linux::LocalSocket;

use super::large::LargeRings;
use super::pair::Pair;
use super::peer::Peer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Polled for frames in each pass.
    Polled,
    /// Still polled, while the peer learns that it must ring the doorbell.
    Parking,
    /// Looked at only on the doorbell, or by the sweep.
    Parked,
    /// Set up, but the core has not taken its `Up` event yet.
    New,
    /// Its `Down` event is queued or taken.
    Down,
    Closed,
}

/// How a link whose ring is full learns of room. Each housekeeping moves it to the next variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RoomWait {
    /// Looked at in each pass.
    Polled,
    /// Still polled, while the peer learns that it must ring the doorbell.
    Parking,
    /// Looked at only on the doorbell, or by the sweep.
    Parked,
}

/// The fields that each frame touches come first, so that they share cache lines.
#[repr(C, align(256))]
pub(super) struct Link {
    pub(super) state: State,
    pub(super) room_wait: RoomWait,
    /// A copy was refused, and the core waits for `Writable`.
    pub(super) deferred_copy: bool,
    /// The producer's position when an awaited frame last came.
    replied_position: u32,
    pub(super) pair: Pair,
    /// The consumer's position at the last housekeeping.
    pub(super) seen_position: u32,
    /// The length that was refused, while the core waits for `Writable`.
    pub(super) refused_len: Option<u32>,
    /// The bytes in long frames since the last housekeeping.
    long_bytes: u32,
    /// The bytes in long frames and in reads since the budget's last review.
    pub(super) bulk_bytes: usize,
    pub(super) large: Option<Box<LargeRings>>,
    pub(super) peer: Box<Peer>,
}

impl Link {
    pub(super) fn new(pair: Pair, large: Option<Box<LargeRings>>, peer: Box<Peer>) -> Self {
        pair.own().cannot_copy.store(peer.memory.is_none().into(), Relaxed);
        Self {
            state: State::New,
            room_wait: RoomWait::Polled,
            deferred_copy: false,
            replied_position: 0,
            seen_position: pair.consumer.position(),
            pair,
            refused_len: None,
            long_bytes: 0,
            bulk_bytes: 0,
            large,
            peer,
        }
    }

    /// Rings the doorbell if the peer asks for that. Call it after publishing a frame.
    #[inline]
    pub(super) fn announce_frame(&mut self) {
        if self.pair.ringer.is_needed() {
            self.notify_peer();
        }
    }

    #[inline(never)]
    fn notify_peer(&mut self) {
        if self.pair.ringer.announce_frame() {
            self.peer.wake();
        }
    }

    /// Wakes a peer that waits for room. Call it after freeing some.
    #[inline]
    pub(super) fn announce_room(&mut self) {
        if self.pair.ringer.announce_room() {
            self.peer.wake();
        }
    }

    /// Called when a frame ends a spin. If the last such frame got a reply, this one probably will,
    /// so the reply's cache lines are prefetched while the program works.
    #[inline]
    pub(super) fn prepare_reply(&mut self) {
        let position = self.pair.producer.position();
        if std::mem::replace(&mut self.replied_position, position) != position {
            self.pair.producer.prefetch_next();
        }
    }

    /// Frees the room of the frames that were taken, and says whether there were any.
    #[inline]
    pub(super) fn end_batch(&mut self) -> bool {
        let is_freed = self.pair.consumer.free();
        if is_freed {
            self.announce_room();
        }
        is_freed
    }

    pub(super) fn count_long_frame(&mut self, len: usize) {
        self.bulk_bytes = self.bulk_bytes.wrapping_add(len);
        self.long_bytes = self.long_bytes.wrapping_add(len as u32);
    }

    /// Long frames that lap the small ring between two housekeepings go on in the large one.
    pub(super) fn enter_large_ring_if_fast(&mut self) {
        if self.long_bytes as usize >= self.pair.producer.geometry().bytes()
            && let Some(large) = &mut self.large
        {
            large.start_sending(&mut self.pair);
        }
    }

    /// In the large ring, short frames would only push the program's data out of the caches.
    pub(super) fn leave_large_ring_if_slow(&mut self) {
        const SLOW_BYTES: u32 = 64 * 1024;
        if std::mem::take(&mut self.long_bytes) < SLOW_BYTES
            && self.refused_len.is_none()
            && let Some(large) = &mut self.large
        {
            large.stop_sending(&mut self.pair);
        }
    }

    /// Called when the consumer finds no valid frame: it is a marker to change rings, or damage.
    pub(super) fn follow_marker(&mut self) -> Result<(), Corrupt> {
        self.large.as_mut().ok_or(Corrupt)?.follow_marker(&mut self.pair)?;
        self.announce_room();
        Ok(())
    }

    /// Whether the send that was refused is worth another try.
    pub(super) fn has_room(&mut self) -> Result<bool, Corrupt> {
        self.pair.producer.has_ample_room(self.refused_len.unwrap_or(0) as usize)
    }

    /// Whether the core can be told anything more about this link.
    pub(super) fn is_live(&self) -> bool {
        !matches!(self.state, State::Down | State::Closed)
    }

    /// Whether the core can be given its frames.
    pub(super) fn is_up(&self) -> bool {
        matches!(self.state, State::Polled | State::Parking | State::Parked)
    }
}

/// Indexed by `LinkId`, up to the highest so far. Entries of other transports' links stay vacant.
pub(super) struct Links {
    open: Vec<Option<Link>>,
    /// Sockets that have sent their hello, and wait for the reply.
    connecting: Vec<Option<LocalSocket>>,
    count: usize,
}

fn entry<T>(table: &mut Vec<Option<T>>, link: LinkId) -> &mut Option<T> {
    table.resize_with(table.len().max(link.index() + 1), || None);
    &mut table[link.index()]
}

impl Links {
    /// Spare capacity costs only address space until it is used, and no pass has to reallocate.
    pub(super) fn new(capacity: usize) -> Self {
        Self { open: Vec::with_capacity(capacity), connecting: Vec::new(), count: 0 }
    }

    /// No link has had this number or a higher one.
    pub(super) fn bound(&self) -> usize {
        self.open.len()
    }

    /// How many are open.
    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn get(&self, link: LinkId) -> Option<&Link> {
        self.open.get(link.index())?.as_ref()
    }

    pub(super) fn get_mut(&mut self, link: LinkId) -> Option<&mut Link> {
        self.open.get_mut(link.index())?.as_mut()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        self.open.iter_mut().flatten()
    }

    pub(super) fn insert(&mut self, id: LinkId, link: Link) {
        self.count += usize::from(entry(&mut self.open, id).replace(link).is_none());
    }

    pub(super) fn remove(&mut self, id: LinkId) -> Option<Link> {
        self.open.get_mut(id.index())?.take().inspect(|_| self.count -= 1)
    }

    pub(super) fn connecting(&mut self, link: LinkId) -> &mut Option<LocalSocket> {
        entry(&mut self.connecting, link)
    }
}
