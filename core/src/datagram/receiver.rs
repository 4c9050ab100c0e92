//! One connection's incoming packets: put together, put in order, and acknowledged.

use super::{
    Storage,
    pool::{List, Pool, Slot},
    wire::{self, Ack, FIRST_SEQUENCE, FIRST_STAMP, Part, WINDOW},
};

/// How long a lone packet's acknowledgement waits for a reply to ride on.
pub(super) const ACK_DELAY_NS: u64 = 250_000;

/// What is known of a packet that has arrived, perhaps only in part.
#[derive(Default)]
pub(super) struct Incoming {
    sequence: u32,
    count: u8,
    /// A bit for each part that is still to come.
    missing: u8,
    len: usize,
}

/// What became of a datagram.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Kept,
    Duplicate,
    /// Dropped for want of a buffer; it will be sent again.
    NoRoom,
    Malformed,
}

pub(super) struct Receiver {
    /// In order of sequence. Those before `ack.next` wait to be delivered.
    packets: List,
    pub ack: Ack,
    /// When the peer must be told of `ack`. Zero means at once.
    pub ack_due_ns: Option<u64>,
}

impl Receiver {
    pub fn new() -> Self {
        let ack = Ack { next: FIRST_SEQUENCE, beyond: 0, echo: FIRST_STAMP };
        Self { packets: List::default(), ack, ack_due_ns: None }
    }

    pub fn accept<S: Storage>(
        &mut self,
        pool: &mut Pool<Incoming, S>,
        part: Part,
        payload: &[u8],
        part_bytes: usize,
        now_ns: u64,
    ) -> Verdict {
        if self.ack.covers(part.sequence) {
            self.note_arrival(part, false, now_ns);
            return Verdict::Duplicate;
        }
        let ahead = part.sequence.wrapping_sub(self.ack.next);
        let start = usize::from(part.index) * part_bytes;
        let end = start + payload.len();
        let is_last = part.index + 1 == part.count;
        let fits = payload.len() == part_bytes || (is_last && payload.len() < part_bytes);
        if ahead >= WINDOW || !fits || end > wire::packet_bytes(part_bytes) {
            return Verdict::Malformed;
        }
        let Some(slot) = self.slot_for(pool, part) else { return Verdict::NoRoom };
        let packet = pool.note_mut(slot);
        if packet.count != part.count {
            return Verdict::Malformed;
        }
        packet.missing &= !(1 << part.index);
        packet.len = packet.len.max(end);
        if packet.missing == 0 {
            self.ack.beyond |= 1 << ahead;
            let run = self.ack.beyond.trailing_ones();
            self.ack.next = self.ack.next.wrapping_add(run);
            self.ack.beyond = self.ack.beyond.unbounded_shr(run);
            self.note_arrival(part, run == 1 && self.ack.beyond == 0, now_ns);
        }
        pool.bytes_mut(slot)[start..end].copy_from_slice(payload);
        Verdict::Kept
    }

    /// Only a lone packet in order waits for its acknowledgement: anything else means that the
    /// sender is busy or has lost something.
    fn note_arrival(&mut self, part: Part, in_order: bool, now_ns: u64) {
        if part.stamp.wrapping_sub(self.ack.echo) as i16 > 0 {
            self.ack.echo = part.stamp;
        }
        let may_wait = in_order && self.ack_due_ns.is_none();
        self.ack_due_ns = Some(if may_wait { now_ns + ACK_DELAY_NS } else { 0 });
    }

    /// Finds the buffer of a packet, or takes one.
    fn slot_for<S: Storage>(&mut self, pool: &mut Pool<Incoming, S>, part: Part) -> Option<Slot> {
        let mut previous = None;
        while let Some(slot) = pool.after(&self.packets, previous) {
            match pool.note(slot).sequence.wrapping_sub(part.sequence) as i32 {
                0 => return Some(slot),
                1.. => break,
                _ => previous = Some(slot),
            }
        }
        // Packets behind a gap must leave room for those that close gaps.
        if part.sequence != self.ack.next && pool.free_count() <= pool.capacity() / 2 {
            return None;
        }
        let missing = u8::MAX >> (8 - part.count);
        let packet = Incoming { sequence: part.sequence, count: part.count, missing, len: 0 };
        pool.insert(&mut self.packets, previous, packet)
    }

    /// The oldest packet, if it is whole and none before it is missing.
    pub fn front<'a, S: Storage>(&self, pool: &'a Pool<Incoming, S>) -> Option<&'a [u8]> {
        let slot = self.packets.first?;
        let packet = pool.note(slot);
        let in_order = (packet.sequence.wrapping_sub(self.ack.next) as i32) < 0;
        in_order.then(|| &pool.bytes(slot)[..packet.len])
    }

    pub fn pop<S: Storage>(&mut self, pool: &mut Pool<Incoming, S>) {
        pool.remove(&mut self.packets, None);
    }

    pub fn clear<S: Storage>(&mut self, pool: &mut Pool<Incoming, S>) {
        pool.clear(&mut self.packets);
    }
}
