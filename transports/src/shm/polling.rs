//! Which rings are polled, and whose turn it is.
//!
//! Rings that were active lately are hot, and are polled in each pass. An idle one cools for a
//! housekeeping period, in which its sender learns to ring the doorbell, and then costs nothing.

use std::hint::cold_path;

use spinwire_core::Error;
use spinwire_core::fifo::{Corrupt, DOORBELL_GROUPS};
use spinwire_core::transport::{Arrival, LinkEvent, LinkId};

use super::Shm;
use super::link::{RoomWait, State};

/// With so few links, polling them all costs less than a doorbell adds to a message after a pause.
const ALWAYS_HOT: usize = 4;
/// How many links each housekeeping looks at, in case a doorbell was missed.
const SWEEP_LINKS: usize = 16;

/// How long after its last frame the transport counts as active.
const ACTIVE_NS: u64 = 10_000_000;

/// No reading of the clock.
const BUSY: u64 = u64::MAX;

pub(super) const CORRUPT: Error = Error::Protocol("it has damaged the shared ring");

/// The hot rings, served round-robin. A pass that ends early resumes where it stopped.
pub(super) struct PollSet {
    hot: Vec<LinkId>,
    cursor: usize,
    /// A copy of the link at the cursor.
    current: LinkId,
    /// How many rings have yet to finish their turn in this pass.
    left: usize,
    /// The worker's clock in the last pass, if that took no frame.
    idle_at_ns: u64,
    /// The worker is spinning with nothing to do, so a frame is probably alone and awaited.
    awaits: bool,
}

impl PollSet {
    pub(super) fn new(capacity: usize) -> Self {
        // Filled once, so that its pages are present.
        let mut hot = vec![LinkId(u32::MAX); capacity];
        hot.clear();
        Self { hot, cursor: 0, current: LinkId(u32::MAX), left: 0, idle_at_ns: BUSY, awaits: false }
    }

    #[inline(always)]
    fn move_to(&mut self, cursor: usize) {
        self.cursor = if cursor < self.hot.len() { cursor } else { 0 };
        self.current = self.hot.get(self.cursor).copied().unwrap_or(LinkId(u32::MAX));
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.left -= 1;
        if self.hot.len() > 1 {
            self.move_to(self.cursor + 1);
        }
    }

    fn insert(&mut self, link: LinkId) {
        self.hot.push(link);
        self.move_to(self.cursor);
    }

    fn retain(&mut self, keep: impl FnMut(&LinkId) -> bool) {
        self.hot.retain(keep);
        self.left = self.left.min(self.hot.len());
        self.move_to(self.hot.iter().position(|&link| link == self.current).unwrap_or(self.cursor));
    }
}

impl Shm {
    #[inline(always)]
    pub(super) fn begin_pass(&mut self, now_ns: u64) {
        if self.doorbell.is_rung() || !self.waiting.is_empty() {
            self.attend();
        }
        self.burst = 0;
        self.poll_set.left = self.poll_set.hot.len();
        // The clock has a new reading in each pass, unless passes follow each other closely.
        self.poll_set.awaits = std::mem::replace(&mut self.poll_set.idle_at_ns, now_ns) == now_ns;
        if self.poll_set.awaits && self.poll_set.left != 0 {
            // A slot that is polled without a pause is snatched back while its sender writes it.
            std::hint::spin_loop();
        }
    }

    #[inline(always)]
    pub(super) fn next_frame(&mut self) -> Option<Arrival> {
        while self.poll_set.left != 0 {
            let id = self.poll_set.current;
            let link = self.links.get_mut(id)?;
            match link.pair.consumer.take() {
                Ok(Some(frame)) => {
                    self.poll_set.idle_at_ns = BUSY;
                    if self.poll_set.awaits {
                        cold_path();
                        link.prepare_answer();
                        frame.prefetch();
                        // A look at the next slot would cost a miss, so the next pass takes it.
                        self.poll_set.left = 0;
                    }
                    let (header, len, body) = (frame.header, frame.len, Some(frame.body));
                    return Some(Arrival { link: id, header, len, body });
                }
                Ok(None) => {
                    cold_path();
                    link.end_batch();
                    if self.poll_set.awaits {
                        link.pair.producer.prefetch_payload();
                    }
                    self.poll_set.advance();
                }
                Err(Corrupt) => self.fail(id, CORRUPT),
            }
        }
        None
    }

    #[inline(never)]
    fn attend(&mut self) {
        if self.doorbell.is_rung() {
            let mut groups = 0u64;
            self.doorbell.answer(|group| groups |= 1 << group);
            for group in (0..DOORBELL_GROUPS).filter(|group| groups >> group & 1 != 0) {
                for index in (group..self.links.bound()).step_by(DOORBELL_GROUPS) {
                    self.check_unpolled(LinkId(index as u32));
                }
            }
        }
        let mut index = 0;
        while let Some(&id) = self.waiting.get(index) {
            if self.still_waits(id) {
                index += 1;
            } else {
                self.waiting.swap_remove(index);
            }
        }
    }

    /// Watches a link in each pass: for room, for staged reads, or for the last frame of a peer that has left.
    pub(super) fn wait_on(&mut self, id: LinkId) {
        if !self.waiting.contains(&id) {
            self.waiting.push(id);
        }
    }

    fn still_waits(&mut self, id: LinkId) -> bool {
        let Some(link) = self.links.get_mut(id).filter(|link| link.is_live()) else { return false };
        let events = &mut self.events;
        match link.pump(|token| events.push(LinkEvent::Finished { link: id, token, fetched: 0 })) {
            Ok(true) => events.push(LinkEvent::Writable(id)),
            Ok(false) => {}
            Err(Corrupt) => {
                self.fail(id, CORRUPT);
                return false;
            }
        }
        link.needs_pumping() | self.waits_for_peer(id)
    }

    fn waits_for_peer(&mut self, id: LinkId) -> bool {
        let Some(link) = self.links.get_mut(id) else { return false };
        if link.peer.is_gone {
            if !link.pair.consumer.is_empty() {
                self.heat_if_active(id);
                return true;
            }
            self.fail(id, Error::PeerLost);
            return false;
        }
        if link.refused_len.is_none() {
            return false;
        }
        match link.has_room() {
            Ok(false) => return true,
            Err(Corrupt) => self.fail(id, CORRUPT),
            Ok(true) => {
                (link.refused_len, link.room_wait) = (None, RoomWait::Polled);
                link.pair.own().attention.set_wants_room(false);
                self.events.push(LinkEvent::Writable(id));
            }
        }
        false
    }

    #[cold]
    pub(super) fn fail(&mut self, id: LinkId, cause: Error) {
        if self.links.get(id).is_some_and(|link| link.is_live()) {
            self.stop_polling(id, State::Down);
            self.events.push(LinkEvent::Down(id, cause));
        }
    }

    pub(super) fn start_polling(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(id).filter(|link| link.state == State::New) {
            link.state = State::Hot;
            self.poll_set.insert(id);
        }
    }

    pub(super) fn stop_polling(&mut self, id: LinkId, state: State) {
        if let Some(link) = self.links.get_mut(id) {
            link.state = state;
            self.poll_set.retain(|&hot| hot != id);
        }
    }

    /// Polls a link again if a frame has come to its cold ring, or its full ring has room.
    fn check_unpolled(&mut self, id: LinkId) {
        self.heat_if_active(id);
        if self.links.get(id).is_some_and(|it| it.room_wait == RoomWait::Parked && it.is_live()) {
            self.waits_for_peer(id);
        }
    }

    /// Stops polling for room in the rings that stay full, so that a stopped peer costs nothing.
    pub(super) fn park_full_rings(&mut self) {
        self.waiting.retain(|&id| {
            let Some(link) = self.links.get_mut(id) else { return false };
            if link.refused_len.is_none() || link.peer.is_gone || link.needs_pumping() {
                return true;
            }
            link.pair.own().attention.set_wants_room(true);
            link.room_wait = match link.room_wait {
                RoomWait::Polled => RoomWait::Parking,
                _ => RoomWait::Parked,
            };
            link.room_wait != RoomWait::Parked || link.has_room() != Ok(false)
        });
    }

    fn heat_if_active(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id) else { return };
        let consumer = &link.pair.consumer;
        if matches!(link.state, State::Cooling | State::Cold)
            && (consumer.position() != link.seen_position || !consumer.is_empty())
        {
            link.pair.own().attention.set_cold(false);
            if std::mem::replace(&mut link.state, State::Hot) == State::Cold {
                self.poll_set.insert(id);
            }
        }
    }

    /// Moves each idle ring one step toward cold, and sweeps a few cold ones.
    pub(super) fn cool_and_sweep(&mut self, now_ns: u64) {
        let may_cool = self.links.count() > ALWAYS_HOT;
        self.poll_set.retain(|&id| {
            let Some(link) = self.links.get_mut(id) else { return false };
            let position = link.pair.consumer.position();
            let moved = std::mem::replace(&mut link.seen_position, position) != position;
            if moved {
                self.active_until_ns = now_ns.saturating_add(ACTIVE_NS);
            }
            let idle = may_cool && !moved && link.pair.consumer.is_empty();
            let state = match link.state {
                _ if !idle => State::Hot,
                State::Hot => State::Cooling,
                _ => State::Cold,
            };
            if std::mem::replace(&mut link.state, state) != state {
                link.pair.own().attention.set_cold(state != State::Hot);
            }
            if state == State::Cold {
                link.end_batch();
            }
            state != State::Cold
        });
        if self.links.count() != 0 {
            for _ in 0..SWEEP_LINKS.min(self.links.bound()) {
                self.swept = (self.swept + 1) % self.links.bound();
                self.check_unpolled(LinkId(self.swept as u32));
            }
        }
    }

    /// Whether it is safe to sleep. The doorbell stays armed either way.
    pub(super) fn prepare_sleep(&mut self) -> bool {
        for link in self.waiting.iter().filter_map(|&id| self.links.get(id)) {
            link.pair.own().attention.set_wants_room(true);
        }
        // A pass that ran out of budget may have left a sender waiting for room.
        for &id in &self.poll_set.hot {
            if let Some(link) = self.links.get_mut(id) {
                link.end_batch();
            }
        }
        self.epoch = self.doorbell.arm(self.epoch);
        self.attend();
        let is_empty = |&id| self.links.get(id).is_none_or(|link| link.pair.consumer.is_empty());
        self.poll_set.hot.iter().all(is_empty)
            && self.events.is_empty()
            && self.acceptor.incoming.is_empty()
    }
}
