//! One connection's outgoing packets: filled, paced, and repeated until they are acknowledged.
//!
//! A packet counts as lost once a later transmission has arrived without it. When nothing is
//! acknowledged in time, the oldest packet goes again as a probe, whose answer shows what else is
//! missing. A probe leaves the congestion window alone, since the peer may only be busy.

use super::{
    Storage,
    pool::{List, Pool, Slot},
    receiver::ACK_DELAY_NS,
    wire::{Ack, FIRST_SEQUENCE, FIRST_STAMP, Part, WINDOW},
};
use crate::transport::Refusal;

const FIRST_WINDOW: u32 = 16;
const LEAST_WINDOW: u32 = 4;
/// How many transmissions may overtake a packet before it counts as lost.
const REORDERING: i16 = 3;
const LEAST_TIMEOUT_NS: u64 = 1_000_000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    /// Never sent, so it can take more frames.
    #[default]
    Open,
    /// To be sent again, or to be finished after the carrier refused a part.
    Due,
    InFlight,
}

/// What is known of a packet that is not yet acknowledged.
#[derive(Default)]
pub(super) struct Outgoing {
    sequence: u32,
    stamp: u16,
    stage: Stage,
    /// The parts that have left in the current transmission.
    parts_sent: u8,
    len: usize,
    sent_ns: u64,
}

/// The send buffers. Each link has one to itself, so that stopped peers cannot block the others.
pub(super) struct SendPool<S: Storage> {
    pub packets: Pool<Outgoing, S>,
    /// The buffers that no link has a right to.
    pub spare: usize,
}

/// A smoothed round-trip time.
#[derive(Clone, Copy)]
struct RoundTrip {
    mean_ns: u64,
    deviation_ns: u64,
    least_ns: u64,
}

impl RoundTrip {
    fn with(estimate: Option<Self>, sample_ns: u64) -> Self {
        let first = Self { mean_ns: sample_ns, deviation_ns: sample_ns / 2, least_ns: sample_ns };
        estimate.map_or(first, |old| Self {
            mean_ns: (7 * old.mean_ns + sample_ns) / 8,
            deviation_ns: (3 * old.deviation_ns + old.mean_ns.abs_diff(sample_ns)) / 4,
            least_ns: old.least_ns.min(sample_ns),
        })
    }

    /// Samples include whatever the peer did between two passes, so the best one sets a ceiling:
    /// a peer that once computed for a second must not slow recovery afterwards.
    fn timeout_ns(self) -> u64 {
        let usual_ns = self.mean_ns + 4 * self.deviation_ns + ACK_DELAY_NS;
        usual_ns.clamp(LEAST_TIMEOUT_NS, 2 * self.least_ns + LEAST_TIMEOUT_NS)
    }
}

pub(super) struct Sender {
    /// In order of sequence.
    packets: List,
    next_sequence: u32,
    /// The sequence after the newest packet that has begun to leave.
    sent_until: u32,
    last_stamp: u16,
    in_flight: u32,
    /// The congestion window, in packets.
    window: u32,
    /// The window doubles each round trip below this, and grows by one above.
    threshold: u32,
    acknowledged_since_growth: u32,
    /// Losses before this sequence have already shrunk the window.
    recovering_until: Option<u32>,
    round_trip: Option<RoundTrip>,
    /// Probes in a row that brought no progress.
    probes: u8,
    /// The last progress or probe, or when the link ceased to be idle.
    waiting_since_ns: u64,
}

impl Sender {
    pub fn new(now_ns: u64) -> Self {
        Self {
            packets: List::default(),
            next_sequence: FIRST_SEQUENCE,
            sent_until: FIRST_SEQUENCE,
            last_stamp: FIRST_STAMP,
            in_flight: 0,
            window: FIRST_WINDOW,
            threshold: WINDOW,
            acknowledged_since_growth: 0,
            recovering_until: None,
            round_trip: None,
            probes: 0,
            waiting_since_ns: now_ns,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.packets.len == 0
    }

    /// Whether some packet waits to be sent.
    pub fn has_backlog(&self) -> bool {
        self.packets.len > self.in_flight as usize
    }

    /// The buffer and offset for a frame of `bytes`, without taking them.
    pub fn room<S: Storage>(
        &self,
        pool: &SendPool<S>,
        bytes: usize,
        part_bytes: usize,
    ) -> Option<(Slot, usize)> {
        if let Some((first, last)) = self.packets.first.zip(self.packets.last) {
            let newest = pool.packets.note(last);
            if newest.stage == Stage::Open && newest.len + bytes <= part_bytes {
                return Some((last, newest.len));
            }
            // The more a link holds, the more it must leave to the others.
            let span = self.next_sequence.wrapping_sub(pool.packets.note(first).sequence);
            if span >= WINDOW || pool.spare < self.packets.len {
                return None;
            }
        }
        Some((pool.packets.next_free()?, 0))
    }

    /// Takes `bytes` of what `room` has just offered.
    pub fn fill<S: Storage>(&mut self, pool: &mut SendPool<S>, at: (Slot, usize), bytes: usize) {
        let (slot, offset) = at;
        if offset == 0 {
            pool.spare -= usize::from(!self.is_idle());
            let packet = Outgoing { sequence: self.next_sequence, ..Outgoing::default() };
            let last = self.packets.last;
            pool.packets.insert(&mut self.packets, last, packet);
            self.next_sequence = self.next_sequence.wrapping_add(1);
        }
        pool.packets.note_mut(slot).len = offset + bytes;
    }

    /// Sends what the congestion window allows, oldest first.
    pub fn transmit<S: Storage>(
        &mut self,
        pool: &mut SendPool<S>,
        part_bytes: usize,
        now_ns: u64,
        mut send: impl FnMut(Part, &[u8]) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let pool = &mut pool.packets;
        let mut previous = None;
        while let Some(slot) = pool.after(&self.packets, previous).filter(|_| self.has_backlog()) {
            // The oldest packet holds up all others, so it goes even if the window has shrunk.
            if previous.replace(slot).is_some() && self.in_flight >= self.window {
                break;
            }
            let &Outgoing { sequence, stage, parts_sent, len, .. } = pool.note(slot);
            if stage == Stage::InFlight {
                continue;
            }
            let (stamp, count) = (self.last_stamp.wrapping_add(1), len.div_ceil(part_bytes) as u8);
            for index in parts_sent..count {
                let rest = &pool.bytes(slot)[usize::from(index) * part_bytes..len];
                send(Part { sequence, stamp, index, count }, &rest[..rest.len().min(part_bytes)])?;
                let packet = pool.note_mut(slot);
                (packet.stage, packet.parts_sent) = (Stage::Due, index + 1);
                if sequence == self.sent_until {
                    self.sent_until = sequence.wrapping_add(1);
                }
            }
            let stage = Stage::InFlight;
            *pool.note_mut(slot) =
                Outgoing { sequence, stamp, stage, parts_sent: 0, len, sent_ns: now_ns };
            self.last_stamp = stamp;
            if self.in_flight == 0 {
                self.waiting_since_ns = now_ns;
            }
            self.in_flight += 1;
        }
        Ok(())
    }

    /// Whether `ack` names only packets that have left.
    pub fn is_plausible(&self, ack: &Ack) -> bool {
        let end = ack.next.wrapping_add(WINDOW - ack.beyond.leading_zeros());
        self.sent_until.wrapping_sub(end) as i32 >= 0
    }

    /// Frees what has arrived, and marks what was lost. Returns how many packets that was.
    pub fn acknowledge<S: Storage>(
        &mut self,
        pool: &mut SendPool<S>,
        ack: &Ack,
        now_ns: u64,
    ) -> u64 {
        let (mut previous, mut lost) = (None, 0);
        while let Some(slot) = pool.packets.after(&self.packets, previous) {
            let packet = pool.packets.note_mut(slot);
            let (in_flight, age_ns) =
                (packet.stage == Stage::InFlight, now_ns.saturating_sub(packet.sent_ns));
            let overtaken_by = ack.echo.wrapping_sub(packet.stamp) as i16;
            if packet.stage != Stage::Open && ack.covers(packet.sequence) {
                if in_flight && overtaken_by == 0 {
                    self.round_trip = Some(RoundTrip::with(self.round_trip, age_ns));
                }
                self.in_flight -= u32::from(in_flight);
                self.grow_window(packet.sequence);
                self.restart_timer(now_ns);
                self.remove(pool, previous);
                continue;
            }
            let is_late = overtaken_by > 0 && age_ns >= self.timeout_ns();
            if in_flight && (overtaken_by >= REORDERING || is_late) {
                packet.stage = Stage::Due;
                self.in_flight -= 1;
                self.shrink_window();
                lost += 1;
            }
            previous = Some(slot);
        }
        lost
    }

    fn grow_window(&mut self, acknowledged: u32) {
        self.recovering_until.take_if(|until| acknowledged.wrapping_sub(*until) as i32 >= 0);
        if self.recovering_until.is_none() {
            self.acknowledged_since_growth += 1;
            if self.window < self.threshold || self.acknowledged_since_growth >= self.window {
                self.window = (self.window + 1).min(WINDOW);
                self.acknowledged_since_growth = 0;
            }
        }
    }

    fn shrink_window(&mut self) {
        if self.recovering_until.is_none() {
            self.recovering_until = Some(self.sent_until);
            self.window = (self.window / 2).max(LEAST_WINDOW);
            self.threshold = self.window;
        }
    }

    /// Lets everything leave at once, because there will be no later.
    pub fn open_window(&mut self) {
        self.window = WINDOW;
    }

    fn timeout_ns(&self) -> u64 {
        self.round_trip.map_or(LEAST_TIMEOUT_NS, RoundTrip::timeout_ns)
    }

    pub fn restart_timer(&mut self, now_ns: u64) {
        (self.probes, self.waiting_since_ns) = (0, now_ns);
    }

    /// When the next probe is due, if an answer is awaited.
    pub fn probe_due_ns(&self, longest_wait_ns: u64) -> u64 {
        let wait_ns = self.timeout_ns().saturating_mul(1 << (self.probes / 2));
        self.waiting_since_ns + wait_ns.min(longest_wait_ns)
    }

    pub fn awaits_answer(&self) -> bool {
        self.in_flight > 0
    }

    /// Marks the oldest packet to be sent again, and doubles the wait after each second probe.
    pub fn probe<S: Storage>(&mut self, pool: &mut SendPool<S>, now_ns: u64) {
        (self.probes, self.waiting_since_ns) = ((self.probes + 1).min(60), now_ns);
        let oldest = self.packets.first.map(|slot| pool.packets.note_mut(slot));
        if let Some(packet) = oldest.filter(|packet| packet.stage == Stage::InFlight) {
            packet.stage = Stage::Due;
            self.in_flight -= 1;
        }
    }

    pub fn clear<S: Storage>(&mut self, pool: &mut SendPool<S>) {
        while !self.is_idle() {
            self.remove(pool, None);
        }
        self.in_flight = 0;
    }

    fn remove<S: Storage>(&mut self, pool: &mut SendPool<S>, previous: Option<Slot>) {
        pool.packets.remove(&mut self.packets, previous);
        pool.spare += usize::from(!self.is_idle());
    }
}
