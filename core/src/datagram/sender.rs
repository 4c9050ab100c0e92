//! One connection's outgoing packets: filled, sent, and retransmitted until they are acknowledged.
//!
//! A packet counts as lost once a later transmission has arrived without it. When nothing is
//! acknowledged in time, the oldest packet goes again as a probe, whose answer shows what else is
//! missing. A probe leaves the congestion window alone, since the peer may only be busy.

use arrayvec::ArrayVec;

use super::black_hole::BlackHoleDetector;
use super::congestion::Congestion;
use super::connection::Output;
use super::pool::{List, Slot};
use super::send_pool::SendPool;
use super::wire::{
    BASE_WINDOW, FIRST_SEQUENCE, FIRST_TRANSMISSION, Fallback, Fragment, HEAD_BYTES, Kind,
    Parameters, SelectiveAck,
};
use super::{Carrier, MAX_BURST, Storage};
use crate::transport::Refusal;

/// How many transmissions may overtake a packet before it counts as lost.
const REORDERING_THRESHOLD: i16 = 3;
/// The packets that may wait beyond the congestion window.
const BACKLOG_PACKETS: u32 = 64;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    /// It can still take more frames.
    #[default]
    Unsent,
    /// To be retransmitted, or to be finished after the carrier refused a fragment.
    Due,
    InFlight,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Transmission {
    number: u16,
    sent_ns: u64,
}

/// What is known of a packet that is not yet acknowledged.
#[derive(Default)]
pub(super) struct Outgoing {
    sequence: u32,
    stage: Stage,
    /// Never lowered, so that the receiver can tell stale fragments.
    fallback: Fallback,
    /// The fragments that have left in the current transmission.
    fragments_sent: u8,
    len: usize,
    /// The first and the latest.
    transmissions: Option<[Transmission; 2]>,
}

pub(super) struct Sender {
    /// In order of sequence.
    packets: List,
    first_unsent: Option<Slot>,
    next_sequence: u32,
    /// The sequence after the newest packet that has begun to leave.
    sent_until: u32,
    last_transmission: u16,
    in_flight: u32,
    due: u32,
    pub congestion: Congestion,
    pub black_hole: BlackHoleDetector,
    /// Probes in a row that brought no progress.
    probes: u8,
    /// The last progress or probe, or when the link ceased to be idle.
    waiting_since_ns: u64,
    /// Until when the last acknowledgement shows that the peer is making progress.
    acknowledging_until_ns: u64,
    /// A frame was refused, and the core has not yet been told that there is room again.
    pub has_refused: bool,
    /// The last period in which the pool counted it among the links that compete.
    rival_in: Option<u32>,
}

impl Sender {
    pub fn new(now_ns: u64) -> Self {
        Self {
            packets: List::default(),
            first_unsent: None,
            next_sequence: FIRST_SEQUENCE,
            sent_until: FIRST_SEQUENCE,
            last_transmission: FIRST_TRANSMISSION,
            in_flight: 0,
            due: 0,
            congestion: Congestion::new(),
            black_hole: BlackHoleDetector::default(),
            probes: 0,
            waiting_since_ns: now_ns,
            acknowledging_until_ns: 0,
            has_refused: false,
            rival_in: None,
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
        parameters: Parameters,
        now_ns: u64,
    ) -> Option<(Slot, usize)> {
        let is_acknowledging = now_ns < self.acknowledging_until_ns;
        if let Some((first, last)) = self.packets.first.zip(self.packets.last) {
            let newest = pool.packets.state(last);
            if newest.stage == Stage::Unsent
                && newest.len + bytes <= parameters.fragment_bytes(self.black_hole.fallback())
            {
                return Some((last, newest.len));
            }
            let span = self.next_sequence.wrapping_sub(pool.packets.state(first).sequence);
            let most = match is_acknowledging {
                true => self.congestion.window().saturating_add(BACKLOG_PACKETS),
                false => BASE_WINDOW,
            };
            if span >= parameters.max_window() || self.packets.len >= most as usize {
                return None;
            }
        }
        Some((pool.next_for(self.packets.len, is_acknowledging)?, 0))
    }

    /// Takes `bytes` of what `room` has just offered.
    pub fn fill<S: Storage>(&mut self, pool: &mut SendPool<S>, at: (Slot, usize), bytes: usize) {
        let (slot, offset) = at;
        if offset == 0 {
            let packet = Outgoing { sequence: self.next_sequence, ..Outgoing::default() };
            pool.push(&mut self.packets, packet);
            self.first_unsent.get_or_insert(slot);
            self.next_sequence = self.next_sequence.wrapping_add(1);
        }
        pool.packets.state_mut(slot).len = offset + bytes;
    }

    /// Sends what the congestion window allows, oldest first.
    pub fn transmit<C: Carrier, S: Storage>(
        &mut self,
        pool: &mut SendPool<S>,
        output: &mut Output<'_, C>,
        parameters: Parameters,
        now_ns: u64,
    ) -> Result<(), Refusal> {
        let mut burst = ArrayVec::<Slot, MAX_BURST>::new();
        let mut next = if self.due > 0 { self.packets.first } else { self.first_unsent };
        while let Some(slot) = next {
            next = pool.packets.after(&self.packets, Some(slot));
            let packet = pool.packets.state_mut(slot);
            if packet.stage == Stage::InFlight {
                continue;
            }
            // The oldest packet holds up all others, so it goes even if the window has shrunk.
            let is_full = self.in_flight + burst.len() as u32 >= self.congestion.window();
            if is_full && self.packets.first != Some(slot) {
                break;
            }
            if packet.fallback < self.black_hole.fallback() {
                (packet.fallback, packet.fragments_sent) = (self.black_hole.fallback(), 0);
            }
            let fragment_bytes = parameters.fragment_bytes(packet.fallback);
            let is_whole = packet.len <= fragment_bytes;
            if !is_whole || burst.is_full() {
                self.send_burst(pool, output, &burst, now_ns)?;
                burst.clear();
            }
            match is_whole {
                true => burst.push(slot),
                false => self.send_fragments(pool, output, slot, fragment_bytes, now_ns)?,
            }
        }
        self.send_burst(pool, output, &burst, now_ns)
    }

    /// Sends packets of one datagram each, straight from their buffers.
    fn send_burst<C: Carrier, S: Storage>(
        &mut self,
        pool: &mut SendPool<S>,
        output: &mut Output<'_, C>,
        burst: &[Slot],
        now_ns: u64,
    ) -> Result<(), Refusal> {
        if burst.is_empty() {
            return Ok(());
        }
        for (&slot, ahead) in burst.iter().zip(1..) {
            let &Outgoing { sequence, fallback, .. } = pool.packets.state(slot);
            let transmission = self.last_transmission.wrapping_add(ahead);
            let kind =
                Kind::Data(Fragment { sequence, transmission, index: 0, count: 1, fallback });
            pool.packets.bytes_mut(slot)[..HEAD_BYTES].copy_from_slice(&output.header(kind));
        }
        let packets = &pool.packets;
        let datagram = |&slot| &packets.bytes(slot)[..HEAD_BYTES + packets.state(slot).len];
        let sent =
            output.send_burst(&burst.iter().map(datagram).collect::<ArrayVec<_, MAX_BURST>>());
        for &slot in burst.iter().take(sent) {
            self.mark_started(pool, slot);
            self.mark_in_flight(pool, slot, now_ns);
        }
        if sent < burst.len() { Err(Refusal::Transport) } else { Ok(()) }
    }

    /// Sends what is left of a packet that takes several datagrams.
    fn send_fragments<C: Carrier, S: Storage>(
        &mut self,
        pool: &mut SendPool<S>,
        output: &mut Output<'_, C>,
        slot: Slot,
        fragment_bytes: usize,
        now_ns: u64,
    ) -> Result<(), Refusal> {
        let &Outgoing { sequence, fallback, fragments_sent, len, .. } = pool.packets.state(slot);
        let transmission = self.last_transmission.wrapping_add(1);
        let count = len.div_ceil(fragment_bytes) as u8;
        for index in fragments_sent..count {
            let rest = &pool.payload_mut(slot)[usize::from(index) * fragment_bytes..len];
            let kind = Kind::Data(Fragment { sequence, transmission, index, count, fallback });
            output.send(kind, &rest[..rest.len().min(fragment_bytes)])?;
            pool.packets.state_mut(slot).fragments_sent = index + 1;
            self.mark_started(pool, slot);
        }
        self.mark_in_flight(pool, slot, now_ns);
        Ok(())
    }

    /// Closes a packet to further frames, since some of it has left.
    fn mark_started<S: Storage>(&mut self, pool: &mut SendPool<S>, slot: Slot) {
        if self.first_unsent == Some(slot) {
            pool.packets.state_mut(slot).stage = Stage::Due;
            self.first_unsent = pool.packets.after(&self.packets, Some(slot));
            (self.sent_until, self.due) = (self.sent_until.wrapping_add(1), self.due + 1);
        }
    }

    fn mark_in_flight<S: Storage>(&mut self, pool: &mut SendPool<S>, slot: Slot, now_ns: u64) {
        self.last_transmission = self.last_transmission.wrapping_add(1);
        let latest = Transmission { number: self.last_transmission, sent_ns: now_ns };
        let packet = pool.packets.state_mut(slot);
        let first = packet.transmissions.map_or(latest, |[first, _]| first);
        packet.transmissions = Some([first, latest]);
        (packet.stage, packet.fragments_sent) = (Stage::InFlight, 0);
        if self.in_flight == 0 {
            self.waiting_since_ns = now_ns;
        }
        (self.due, self.in_flight) = (self.due - 1, self.in_flight + 1);
    }

    fn mark_due(&mut self, packet: &mut Outgoing) {
        packet.stage = Stage::Due;
        (self.due, self.in_flight) = (self.due + 1, self.in_flight - 1);
    }

    /// Whether `sack` names only packets that have left.
    pub fn is_plausible(&self, sack: &SelectiveAck<'_>) -> bool {
        self.sent_until.wrapping_sub(sack.end()) as i32 >= 0
    }

    /// Frees what has arrived, and marks what was lost. Returns how many packets that was.
    pub fn acknowledge<S: Storage>(
        &mut self,
        pool: &mut SendPool<S>,
        sack: &SelectiveAck<'_>,
        parameters: Parameters,
        now_ns: u64,
    ) -> u64 {
        let (held, is_window_limited) = (self.packets.len, self.has_backlog());
        let (mut previous, mut lost, echo) = (None, 0, sack.ack.echo);
        while let Some(slot) = pool.packets.after(&self.packets, previous)
            && let packet = pool.packets.state_mut(slot)
            && packet.stage != Stage::Unsent
            && let Some(has_arrived) = sack.covers(packet.sequence)
        {
            if has_arrived {
                if let Some(sent) =
                    packet.transmissions.iter().flatten().find(|it| it.number == echo)
                {
                    self.congestion.sample_round_trip(now_ns - sent.sent_ns);
                }
                let max_window = parameters.max_window();
                self.congestion.on_acknowledged(packet.sequence, is_window_limited, max_window);
                if previous.is_none() {
                    self.black_hole.on_oldest_acknowledged(now_ns);
                }
                *(if packet.stage == Stage::Due { &mut self.due } else { &mut self.in_flight }) -=
                    1;
                pool.remove(&mut self.packets, previous);
                continue;
            }
            if let (Stage::InFlight, Some([first, latest])) = (packet.stage, packet.transmissions) {
                let overtaken_by = echo.wrapping_sub(latest.number) as i16;
                if overtaken_by <= 0 && first == latest {
                    // Every later packet left later still, so the peer has seen none of them.
                    break;
                }
                let is_late = now_ns - latest.sent_ns >= self.congestion.timeout_ns();
                if overtaken_by >= REORDERING_THRESHOLD || (overtaken_by > 0 && is_late) {
                    if previous.is_none() {
                        self.black_hole.on_oldest_lost(packet.len, parameters, now_ns);
                    }
                    self.mark_due(packet);
                    self.congestion.on_lost(self.sent_until);
                    lost += 1;
                }
            }
            previous = Some(slot);
        }
        if self.packets.len < held {
            if self.has_refused {
                pool.note_rival(&mut self.rival_in);
            }
            pool.note_acknowledged(held - self.packets.len);
            self.restart_timer(now_ns);
            self.acknowledging_until_ns = now_ns.saturating_add(2 * self.congestion.timeout_ns());
        }
        lost
    }

    pub fn restart_timer(&mut self, now_ns: u64) {
        (self.probes, self.waiting_since_ns) = (0, now_ns);
    }

    /// When the next probe is due, if an answer is awaited.
    pub fn probe_due_ns(&self, longest_wait_ns: u64) -> u64 {
        let wait_ns = self.congestion.timeout_ns().saturating_mul(1 << (self.probes / 2));
        self.waiting_since_ns.saturating_add(wait_ns.min(longest_wait_ns))
    }

    pub fn awaits_answer(&self) -> bool {
        self.in_flight > 0
    }

    /// Whether a probe has had no effect.
    pub fn has_probed(&self) -> bool {
        self.probes > 0
    }

    /// Marks the oldest packet to be sent again, and doubles the wait after each second probe.
    pub fn probe<S: Storage>(
        &mut self,
        pool: &mut SendPool<S>,
        parameters: Parameters,
        now_ns: u64,
    ) {
        (self.probes, self.waiting_since_ns) = ((self.probes + 1).min(60), now_ns);
        let oldest = self.packets.first.map(|slot| pool.packets.state_mut(slot));
        if let Some(packet) = oldest.filter(|packet| packet.stage == Stage::InFlight) {
            self.black_hole.on_probe(packet.len, parameters, now_ns);
            self.mark_due(packet);
        }
    }

    pub fn clear<S: Storage>(&mut self, pool: &mut SendPool<S>) {
        while !self.is_idle() {
            pool.remove(&mut self.packets, None);
        }
        (self.first_unsent, self.in_flight, self.due) = (None, 0, 0);
    }
}
