//! The send buffers of all links, and how many of them one link may hold.
//!
//! A buffer stays taken until its packet is acknowledged, so a stopped peer keeps what it has. Each
//! link therefore has one buffer to itself, and the shared ones are given out in three tiers.
//! Links that compete for them get about the same number, however soon their peers answer.

use super::Storage;
use super::pool::{List, Pool, Slot};
use super::sender::Outgoing;
use super::wire::HEAD_BYTES;
use crate::Error;

pub(super) struct SendPool<S: Storage> {
    /// Each buffer starts with room for a datagram's header, so that it can leave without a copy.
    pub packets: Pool<Outgoing, S>,
    shared: usize,
    shared_free: usize,
    open_links: usize,
    rivals: Rivals,
}

/// Counts the links that have been full lately. Time is measured in acknowledged packets,
/// so a link whose peer has stopped is soon left out, and one that waits for its turn is not.
#[derive(Default)]
struct Rivals {
    period: u32,
    acknowledged: usize,
    /// In this period, and in the one before.
    counts: [usize; 2],
}

impl<S: Storage> SendPool<S> {
    pub fn new(storage: &mut S, links: usize, shared: usize, bytes: usize) -> Result<Self, Error> {
        let packets = Pool::new(storage, links + shared, HEAD_BYTES + bytes)?;
        Ok(Self { packets, shared, shared_free: shared, open_links: 0, rivals: Rivals::default() })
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
    /// is acknowledging, and above two thirds of the pool if that is not known. It must
    /// also keep to its part of three eighths of the pool, while other links are full too.
    pub fn next_for(&self, holds: usize, is_acknowledging: bool) -> Option<Slot> {
        let reserve = self.shared / 4;
        let floor = if is_acknowledging { reserve } else { self.shared * 2 / 3 };
        let others = || self.rivals.counts[0].max(self.rivals.counts[1]).saturating_sub(1);
        let may_take = holds == 0
            || (self.shared_free >= floor + holds && holds * others() <= reserve * 3 / 2)
            || (self.shared_free > 0 && holds * self.open_links <= reserve);
        self.packets.next_free().filter(|_| may_take)
    }

    /// Counts a link that was full, once in each period. `counted_in` is the link's own note.
    pub fn note_rival(&mut self, counted_in: &mut Option<u32>) {
        if counted_in.replace(self.rivals.period) != Some(self.rivals.period) {
            self.rivals.counts[0] += 1;
        }
    }

    pub fn note_acknowledged(&mut self, packets: usize) {
        let Rivals { period, acknowledged, counts } = &mut self.rivals;
        *acknowledged += packets;
        if *acknowledged >= self.shared / 2 {
            (*period, *acknowledged, *counts) = (period.wrapping_add(1), 0, [0, counts[0]]);
        }
    }

    /// Takes the buffer that `next_for` has offered.
    pub fn push(&mut self, list: &mut List, packet: Outgoing) {
        self.shared_free -= usize::from(list.len > 0);
        self.packets.insert(list, list.last, packet);
    }

    /// Frees the packet that follows `previous`, or the first one.
    pub fn remove(&mut self, list: &mut List, previous: Option<Slot>) {
        self.packets.remove(list, previous);
        self.shared_free += usize::from(list.len > 0);
    }

    /// A packet's bytes, after the room for the header.
    pub fn payload_mut(&mut self, slot: Slot) -> &mut [u8] {
        &mut self.packets.bytes_mut(slot)[HEAD_BYTES..]
    }
}
