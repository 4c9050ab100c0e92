//! Which rings are polled, and whose turn it is.
//!
//! Rings that were active lately are hot, and are polled in each pass. An idle one cools for a
//! housekeeping period, in which its sender learns to ring the doorbell, and then costs nothing.

use spinwire_core::Error;
use spinwire_core::fifo::{Corrupt, DOORBELL_GROUPS};
use spinwire_core::transport::{Arrival, Header, LinkEvent, LinkId};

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
    /// This pass has taken such a frame.
    is_lone: bool,
    /// The last pass left the doorbell ringing.
    has_deferred_doorbell: bool,
}

/// An empty list that can take `capacity` links without an allocation, and the first thousand
/// without a page fault.
pub(super) fn resident_list(capacity: usize) -> Vec<LinkId> {
    let mut list = Vec::with_capacity(capacity);
    list.resize(capacity.min(1024), LinkId(u32::MAX));
    std::hint::black_box(&mut list).clear();
    list
}

impl PollSet {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            hot: resident_list(capacity),
            cursor: 0,
            current: LinkId(u32::MAX),
            left: 0,
            idle_at_ns: BUSY,
            awaits: false,
            is_lone: false,
            has_deferred_doorbell: false,
        }
    }

    pub(super) fn links(&self) -> &[LinkId] {
        &self.hot
    }

    #[inline]
    fn move_to(&mut self, cursor: usize) {
        self.cursor = if cursor < self.hot.len() { cursor } else { 0 };
        self.current = self.hot.get(self.cursor).copied().unwrap_or(LinkId(u32::MAX));
    }

    #[inline]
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
    #[inline]
    pub(super) fn begin_pass(&mut self, now_ns: u64) {
        if self.doorbell.is_rung() | self.has_slow_path_work {
            self.run_slow_path();
        }
        (self.burst, self.poll_set.is_lone) = (0, false);
        self.poll_set.left = self.poll_set.hot.len();
        // The clock has a new reading in each pass, unless passes follow each other closely.
        self.poll_set.awaits = std::mem::replace(&mut self.poll_set.idle_at_ns, now_ns) == now_ns;
        if self.poll_set.awaits && self.poll_set.left != 0 {
            // A line that is polled without a pause is taken back while its sender writes it.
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
                        link.prepare_reply();
                        frame.prefetch();
                        // A look at the next line could cost a miss, so the next pass takes it.
                        (self.poll_set.left, self.poll_set.is_lone) = (0, true);
                    }
                    let (header, len, body) = (frame.header, frame.len, Some(frame.body));
                    return Some(Arrival { link: id, header, len, body });
                }
                Ok(None) => {
                    // A batch of an earlier pass has ended, which must not cost the ring this turn.
                    if link.end_batch() && self.poll_set.idle_at_ns != BUSY {
                        self.poll_set.left += 1;
                    }
                    if self.poll_set.awaits {
                        link.pair.consumer.read_ahead();
                        link.pair.producer.prefetch_while_idle();
                    }
                    self.poll_set.advance();
                }
                Err(Corrupt) => self.follow_marker(id),
            }
        }
        None
    }

    /// It ends the link's turn, so that the frames behind wait in the ring for the program's next receives.
    #[inline]
    pub(super) fn take_burst(
        &mut self,
        id: LinkId,
        limit: usize,
        take: impl FnMut(Header, &[u8]) -> bool,
    ) -> usize {
        if std::mem::take(&mut self.poll_set.is_lone) {
            return 0;
        }
        let Some(link) = self.links.get_mut(id).filter(|link| link.is_up()) else { return 0 };
        let count = link.pair.consumer.take_burst(limit, take);
        if self.poll_set.left != 0 && self.poll_set.current == id {
            link.end_batch();
            self.poll_set.advance();
        } else if count != 0 {
            link.announce_room();
        }
        count
    }

    #[cold]
    #[inline(never)]
    fn follow_marker(&mut self, id: LinkId) {
        match self.links.get_mut(id).map(|link| link.follow_marker()) {
            Some(Ok(())) if self.events.is_empty() => self.events.push(LinkEvent::Worked),
            // Or a peer that sent nothing but markers could make a pass endless.
            Some(Ok(())) => self.poll_set.advance(),
            _ => self.fail(id, CORRUPT),
        }
    }

    #[inline(never)]
    fn run_slow_path(&mut self) {
        // The frame that rang goes first. Silencing the doorbell, and looking through the groups,
        // take several misses, which can wait for one pass.
        let may_defer = !std::mem::take(&mut self.poll_set.has_deferred_doorbell);
        if may_defer && self.poll_last_rung() {
            self.poll_set.has_deferred_doorbell = true;
        } else {
            self.check_unpolled_links();
        }
        if !self.background.is_idle() {
            self.work_in_background();
        }
        self.has_slow_path_work = !self.waiting.is_empty() || !self.background.is_idle();
    }

    /// Makes the ring that rang last the next to be polled, if it is cold.
    fn poll_last_rung(&mut self) -> bool {
        let Some(id) = self.doorbell.last_rung().map(LinkId) else { return false };
        let Some(link) = self.links.get_mut(id).filter(|link| link.state == State::Cold) else {
            return false;
        };
        (link.state, link.bulk_bytes) = (State::Cooling, 0);
        self.poll_set.hot.push(id);
        self.poll_set.move_to(self.poll_set.hot.len() - 1);
        true
    }

    /// Looks at the links whose group of the doorbell has rung, and at those that wait.
    fn check_unpolled_links(&mut self) {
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
            self.has_slow_path_work = true;
        }
    }

    fn still_waits(&mut self, id: LinkId) -> bool {
        let Some(link) = self.links.get_mut(id).filter(|link| link.is_live()) else { return false };
        let events = &mut self.events;
        match link.advance_staging(|token| {
            events.push(LinkEvent::Finished { link: id, token, fetched: 0 })
        }) {
            Ok(true) => events.push(LinkEvent::Writable(id)),
            Ok(false) => {}
            Err(Corrupt) => {
                self.fail(id, CORRUPT);
                return false;
            }
        }
        link.has_staged_work() | self.waits_for_peer(id)
    }

    fn waits_for_peer(&mut self, id: LinkId) -> bool {
        let Some(link) = self.links.get_mut(id) else { return false };
        if link.peer.is_gone {
            if !link.pair.consumer.is_empty() {
                self.resume_polling_if_active(id);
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
        self.resume_polling_if_active(id);
        if self.links.get(id).is_some_and(|it| it.room_wait == RoomWait::Parked && it.is_live()) {
            self.waits_for_peer(id);
        }
    }

    /// Stops polling for room in the rings that stay full, so that a stopped peer costs nothing.
    pub(super) fn park_full_rings(&mut self) {
        self.waiting.retain(|&id| {
            let Some(link) = self.links.get_mut(id) else { return false };
            if link.refused_len.is_none() || link.peer.is_gone || link.has_staged_work() {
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

    fn resume_polling_if_active(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id) else { return };
        let consumer = &link.pair.consumer;
        if matches!(link.state, State::Cooling | State::Cold)
            && (consumer.position() != link.seen_position || !consumer.is_empty())
        {
            link.pair.own().attention.set_cold(false);
            if std::mem::replace(&mut link.state, State::Hot) == State::Cold {
                link.bulk_bytes = 0;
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
        self.check_unpolled_links();
        let is_empty = |&id| self.links.get(id).is_none_or(|link| link.pair.consumer.is_empty());
        self.poll_set.hot.iter().all(is_empty)
            && self.background.is_idle()
            && self.events.is_empty()
            && self.acceptor.incoming.is_empty()
    }
}
