//! The send buffers of all links, and how many of them one link may hold.
//!
//! A buffer stays taken until its packet is acknowledged, so a stopped peer keeps what it has. Each
//! link therefore has one buffer to itself, and the shared ones are given out in three tiers.

use super::{
    Storage,
    pool::{List, Pool, Slot},
    sender::Outgoing,
    wire::HEAD_BYTES,
};
use crate::Error;

pub(super) struct SendPool<S: Storage> {
    /// Each buffer starts with room for a datagram's header, so that it can leave without a copy.
    pub packets: Pool<Outgoing, S>,
    shared: usize,
    shared_free: usize,
    open_links: usize,
}

impl<S: Storage> SendPool<S> {
    pub fn new(storage: &mut S, links: usize, shared: usize, bytes: usize) -> Result<Self, Error> {
        let packets = Pool::new(storage, links + shared, HEAD_BYTES + bytes)?;
        Ok(Self { packets, shared, shared_free: shared, open_links: 0 })
    }

    pub fn add_link(&mut self) {
        self.open_links += 1;
    }

    pub fn remove_link(&mut self) {
        self.open_links -= 1;
    }

    /// The buffer that a link takes next, if it may have one more than those that it `holds`.
    ///
    /// The last quarter of the shared buffers is divided evenly among the open links. Beyond that
    /// share, a link must leave as many as it holds to the others: above that quarter if its peer
    /// is acknowledging, and above two thirds of the pool if that is not known.
    #[inline]
    pub fn next_for(&self, holds: usize, is_acknowledging: bool) -> Option<Slot> {
        let reserve = self.shared / 4;
        let floor = if is_acknowledging { reserve } else { self.shared * 2 / 3 };
        let may_take = holds == 0
            || self.shared_free >= floor + holds
            || (self.shared_free > 0 && holds * self.open_links <= reserve);
        self.packets.next_free().filter(|_| may_take)
    }

    /// Takes the buffer that `next_for` has offered.
    #[inline]
    pub fn push(&mut self, list: &mut List, packet: Outgoing) {
        self.shared_free -= usize::from(list.len > 0);
        self.packets.insert(list, list.last, packet);
    }

    /// Frees the packet that follows `previous`, or the first one.
    #[inline]
    pub fn remove(&mut self, list: &mut List, previous: Option<Slot>) {
        self.packets.remove(list, previous);
        self.shared_free += usize::from(list.len > 0);
    }

    /// A packet's bytes, after the room for the header.
    #[inline]
    pub fn payload_mut(&mut self, slot: Slot) -> &mut [u8] {
        &mut self.packets.bytes_mut(slot)[HEAD_BYTES..]
    }
}
