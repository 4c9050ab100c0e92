//! One connection's incoming packets: reassembled, put in order, and acknowledged.

use arrayvec::ArrayVec;

use super::Storage;
use super::pool::{List, Pool, Slot};
use super::wire::{
    Ack, BASE_WINDOW, FIRST_SEQUENCE, FIRST_TRANSMISSION, Fallback, Fragment, MAX_WINDOW,
    Parameters,
};

/// How long a lone packet's acknowledgement waits for a reply to carry it.
pub(super) const ACK_DELAY_NS: u64 = 250_000;
const WINDOW_WORDS: usize = (MAX_WINDOW / u64::BITS) as usize;

/// What is known of a packet that has arrived, perhaps only in part.
#[derive(Default)]
pub(super) struct Incoming {
    sequence: u32,
    fallback: Fallback,
    count: u8,
    /// A bit for each fragment that is here.
    fragments: [u64; 4],
    len: usize,
}

/// What became of a datagram.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    /// It is the next packet, and its frames are to be delivered from where it lies.
    InPlace,
    Buffered,
    Duplicate,
    /// Dropped for want of a buffer; it will be sent again.
    NoRoom,
    Malformed,
}

pub(super) struct Receiver {
    /// In order of sequence. Those before `next` wait to be delivered.
    packets: List,
    /// The oldest packet that is missing.
    next: u32,
    /// The sequence after the newest packet that is here.
    end: u32,
    /// A bit for each whole packet after `next`, at its sequence modulo the window.
    arrived: [u64; WINDOW_WORDS],
    /// The newest transmission that has arrived.
    echo: u16,
    /// When the peer must be told of all this. Zero means at once.
    pub ack_due_ns: Option<u64>,
}

/// The word of `Receiver::arrived` that holds a packet's bit, and the bit's number.
fn position(sequence: u32) -> (usize, u32) {
    ((sequence / u64::BITS) as usize % WINDOW_WORDS, sequence % u64::BITS)
}

impl Receiver {
    pub fn new() -> Self {
        Self {
            packets: List::default(),
            next: FIRST_SEQUENCE,
            end: FIRST_SEQUENCE,
            arrived: [0; WINDOW_WORDS],
            echo: FIRST_TRANSMISSION,
            ack_due_ns: None,
        }
    }

    /// The bits of the 64 packets from `sequence` on.
    fn arrived_from(&self, sequence: u32) -> u64 {
        let (word, bit) = position(sequence);
        let following = self.arrived[(word + 1) % WINDOW_WORDS];
        self.arrived[word] >> bit | following.unbounded_shl(u64::BITS - bit)
    }

    pub fn ack(&self) -> Ack {
        Ack { next: self.next, selective: self.arrived_from(self.next), echo: self.echo }
    }

    /// Whether some packet that is here lies beyond the bitmap of an [`Ack`].
    pub fn exceeds_ack(&self) -> bool {
        self.end.wrapping_sub(self.next) > BASE_WINDOW
    }

    /// The rest of that bitmap, as little-endian words.
    pub fn rest_of_ack(&self) -> ArrayVec<u64, WINDOW_WORDS> {
        let starts = (BASE_WINDOW..self.end.wrapping_sub(self.next)).step_by(u64::BITS as usize);
        starts.map(|ahead| self.arrived_from(self.next.wrapping_add(ahead)).to_le()).collect()
    }

    /// `is_retained` says that `payload` is aligned, and stays where it is during delivery.
    pub fn accept<S: Storage>(
        &mut self,
        pool: &mut Pool<Incoming, S>,
        (fragment, payload): (Fragment, &[u8]),
        is_retained: bool,
        parameters: Parameters,
        now_ns: u64,
    ) -> Outcome {
        let is_next = fragment.sequence == self.next && self.packets.len == 0;
        let fits = payload.len() <= parameters.fragment_bytes(fragment.fallback);
        if is_retained && is_next && fragment.count == 1 && fits {
            self.next = self.next.wrapping_add(1);
            self.end = self.next;
            self.schedule_ack(fragment, true, now_ns);
            return Outcome::InPlace;
        }
        self.buffer(pool, fragment, payload, parameters, now_ns)
    }

    fn buffer<S: Storage>(
        &mut self,
        pool: &mut Pool<Incoming, S>,
        fragment: Fragment,
        payload: &[u8],
        parameters: Parameters,
        now_ns: u64,
    ) -> Outcome {
        let Fragment { sequence, index, count, fallback, .. } = fragment;
        let ahead = sequence.wrapping_sub(self.next);
        if (ahead as i32) < 0 || (ahead < MAX_WINDOW && self.arrived_from(sequence) & 1 == 1) {
            self.schedule_ack(fragment, false, now_ns);
            return Outcome::Duplicate;
        }
        let fragment_bytes = parameters.fragment_bytes(fallback);
        let start = usize::from(index) * fragment_bytes;
        let end = start + payload.len();
        let is_short_tail = index + 1 == count && payload.len() < fragment_bytes;
        let fits = payload.len() == fragment_bytes || is_short_tail;
        if ahead >= parameters.max_window() || !fits || end > parameters.packet_bytes() {
            return Outcome::Malformed;
        }
        let fresh = || Incoming { sequence, fallback, count, ..Incoming::default() };
        let Some(slot) = self.slot_for(pool, fresh()) else { return Outcome::NoRoom };
        let packet = pool.state_mut(slot);
        if fallback < packet.fallback {
            return Outcome::Duplicate;
        } else if fallback > packet.fallback {
            *packet = fresh();
        } else if count != packet.count {
            return Outcome::Malformed;
        }
        packet.fragments[usize::from(index / 64)] |= 1 << (index % 64);
        packet.len = packet.len.max(end);
        if packet.fragments.iter().map(|word| word.count_ones()).sum::<u32>() >= count.into() {
            let is_in_order = ahead == 0 && self.end == self.next;
            self.mark_arrived(sequence);
            self.schedule_ack(fragment, is_in_order, now_ns);
        }
        pool.bytes_mut(slot)[start..end].copy_from_slice(payload);
        Outcome::Buffered
    }

    fn mark_arrived(&mut self, sequence: u32) {
        let (word, bit) = position(sequence);
        self.arrived[word] |= 1 << bit;
        if sequence.wrapping_sub(self.end) as i32 >= 0 {
            self.end = sequence.wrapping_add(1);
        }
        while let (word, bit) = position(self.next)
            && self.arrived[word] >> bit & 1 == 1
        {
            self.arrived[word] ^= 1 << bit;
            self.next = self.next.wrapping_add(1);
        }
    }

    /// Only a lone packet in order waits for its acknowledgement: anything else means that the
    /// sender is busy or has lost something.
    fn schedule_ack(&mut self, fragment: Fragment, is_in_order: bool, now_ns: u64) {
        if fragment.transmission.wrapping_sub(self.echo) as i16 > 0 {
            self.echo = fragment.transmission;
        }
        let may_wait = is_in_order && self.ack_due_ns.is_none();
        self.ack_due_ns = Some(if may_wait { now_ns.saturating_add(ACK_DELAY_NS) } else { 0 });
    }

    /// Finds the buffer of a packet, or takes one for it.
    fn slot_for<S: Storage>(
        &mut self,
        pool: &mut Pool<Incoming, S>,
        new: Incoming,
    ) -> Option<Slot> {
        let order = |slot| pool.state(slot).sequence.wrapping_sub(new.sequence) as i32;
        let mut previous = self.packets.last.filter(|&last| order(last) < 0);
        while let Some(slot) = pool.after(&self.packets, previous) {
            match order(slot) {
                0 => return Some(slot),
                1.. => break,
                _ => previous = Some(slot),
            }
        }
        // Packets behind a gap must leave room for those that close gaps, and for other links.
        if new.sequence != self.next
            && pool.free_count() <= pool.capacity() / 4 + self.packets.len / 2
        {
            return None;
        }
        pool.insert(&mut self.packets, previous, new)
    }

    /// The oldest buffered packet, if it is whole and none before it is missing.
    pub fn front<'a, S: Storage>(&self, pool: &'a Pool<Incoming, S>) -> Option<&'a [u8]> {
        let slot = self.packets.first?;
        let packet = pool.state(slot);
        let is_in_order = (packet.sequence.wrapping_sub(self.next) as i32) < 0;
        is_in_order.then(|| &pool.bytes(slot)[..packet.len])
    }

    pub fn pop<S: Storage>(&mut self, pool: &mut Pool<Incoming, S>) {
        pool.remove(&mut self.packets, None);
    }

    pub fn clear<S: Storage>(&mut self, pool: &mut Pool<Incoming, S>) {
        pool.clear(&mut self.packets);
    }
}
