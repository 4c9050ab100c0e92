//! Which rings are polled, and whose turn it is.
//!
//! A ring that had a frame lately is polled in each pass. An idle one is parked: its sender is
//! asked to ring the doorbell, and one housekeeping period later the ring is no longer polled.

use spinwire_core::Error;
use spinwire_core::fifo::{Corrupt, DOORBELL_GROUPS};
use spinwire_core::transport::{Arrival, Header, LinkEvent, LinkId};

use super::Shm;
use super::link::{RoomWait, State};

/// With so few links, polling them all costs less than a doorbell adds to a message after a pause.
const ALWAYS_POLLED_LINKS: usize = 4;
/// How many links each housekeeping sweeps.
const SWEEP_LINKS: usize = 16;

/// How long after its last frame the transport counts as active.
const ACTIVE_NS: u64 = 10_000_000;

/// In place of a time: the pass took a frame.
const NOT_IDLE: u64 = u64::MAX;

pub(super) const CORRUPT: Error = Error::Protocol("it has damaged the shared ring");

/// The polled rings, served round-robin. A pass that ends early resumes where it stopped.
pub(super) struct PollSet {
    links: Vec<LinkId>,
    cursor: usize,
    /// A copy of the link at the cursor.
    current: LinkId,
    /// How many rings have yet to finish their turn in this pass.
    left: usize,
    /// The worker's clock in the last pass, if that took no frame.
    idle_at_ns: u64,
    /// The worker is spinning with nothing to do, so the next frame is probably awaited, and alone.
    is_spinning: bool,
    /// This pass has taken such a frame.
    took_awaited_frame: bool,
    /// The last pass polled the ring that rang last, and left the doorbell unanswered.
    has_deferred_doorbell: bool,
}

/// An empty list that can take `capacity` links without an allocation, and the first thousand
/// without a page fault.
pub(super) fn prefaulted_list(capacity: usize) -> Vec<LinkId> {
    let mut list = Vec::with_capacity(capacity);
    list.resize(capacity.min(1024), LinkId(u32::MAX));
    std::hint::black_box(&mut list).clear();
    list
}

impl PollSet {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            links: prefaulted_list(capacity),
            cursor: 0,
            current: LinkId(u32::MAX),
            left: 0,
            idle_at_ns: NOT_IDLE,
            is_spinning: false,
            took_awaited_frame: false,
            has_deferred_doorbell: false,
        }
    }

    pub(super) fn links(&self) -> &[LinkId] {
        &self.links
    }

    fn move_to(&mut self, cursor: usize) {
        self.cursor = if cursor < self.links.len() { cursor } else { 0 };
        self.current = self.links.get(self.cursor).copied().unwrap_or(LinkId(u32::MAX));
    }

    #[inline]
    fn advance(&mut self) {
        self.left -= 1;
        if self.links.len() > 1 {
            self.move_to(self.cursor + 1);
        }
    }

    fn insert(&mut self, link: LinkId) {
        self.links.push(link);
        self.move_to(self.cursor);
    }

    fn retain(&mut self, keep: impl FnMut(&LinkId) -> bool) {
        self.links.retain(keep);
        self.left = self.left.min(self.links.len());
        self.move_to(
            self.links.iter().position(|&link| link == self.current).unwrap_or(self.cursor),
        );
    }
}

impl Shm {
    #[inline]
    pub(super) fn begin_pass(&mut self, now_ns: u64) {
        if self.doorbell.is_rung() | self.has_slow_path_work {
            self.run_slow_path();
        }
        (self.burst, self.poll_set.took_awaited_frame) = (0, false);
        self.poll_set.left = self.poll_set.links.len();
        // The clock has a new reading in each pass, unless passes follow each other closely.
        self.poll_set.is_spinning =
            std::mem::replace(&mut self.poll_set.idle_at_ns, now_ns) == now_ns;
    }

    #[inline(always)]
    pub(super) fn next_frame(&mut self) -> Option<Arrival> {
        while self.poll_set.left != 0 {
            let id = self.poll_set.current;
            let link = self.links.get_mut(id)?;
            match link.pair.consumer.take() {
                Ok(Some(frame)) => {
                    self.poll_set.idle_at_ns = NOT_IDLE;
                    if self.poll_set.is_spinning {
                        link.prepare_reply();
                        frame.prefetch();
                        // A look at the next line could cost a miss, so the next pass takes it.
                        (self.poll_set.left, self.poll_set.took_awaited_frame) = (0, true);
                    }
                    let (header, len, body) = (frame.header, frame.len, Some(frame.body));
                    return Some(Arrival { link: id, header, len, body });
                }
                Ok(None) => {
                    // A batch of an earlier pass has ended, which must not cost the ring this turn.
                    if link.end_batch()
                        && self.poll_set.idle_at_ns != NOT_IDLE
                        && !link.pair.consumer.is_empty()
                    {
                        self.poll_set.left += 1;
                    }
                    self.poll_set.advance();
                    if self.poll_set.is_spinning {
                        link.pair.consumer.read_ahead();
                        link.pair.producer.prefetch_while_idle();
                        if self.poll_set.left == 0 {
                            // A line that is polled without a pause is taken back while it is written.
                            std::hint::spin_loop();
                            break;
                        }
                    }
                }
                Err(Corrupt) => self.follow_marker(id),
            }
        }
        None
    }

    /// Takes the frames behind the one just received, and ends the link's turn. So the frames that
    /// `take` refuses wait in the ring for the program's next receives.
    #[inline]
    pub(super) fn take_burst(
        &mut self,
        id: LinkId,
        limit: usize,
        take: impl FnMut(Header, &[u8]) -> bool,
    ) -> usize {
        if std::mem::take(&mut self.poll_set.took_awaited_frame) {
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
            // The turn ends, so that a peer that sends only markers cannot make a pass endless.
            Some(Ok(())) => self.poll_set.advance(),
            _ => self.fail(id, CORRUPT),
        }
    }

    #[inline(never)]
    fn run_slow_path(&mut self) {
        // The frame that rang goes first. Clearing the doorbell, and looking through its groups,
        // take several cache misses, which can wait for one pass.
        let may_defer = !std::mem::take(&mut self.poll_set.has_deferred_doorbell);
        if may_defer && self.poll_last_rung() {
            self.poll_set.has_deferred_doorbell = true;
        } else {
            self.check_unpolled_links();
        }
        if !self.background.is_idle() {
            self.work_in_background();
        }
        self.has_slow_path_work = !self.pending.is_empty() || !self.background.is_idle();
    }

    /// Makes the ring that rang last the next to be polled, if it is parked.
    fn poll_last_rung(&mut self) -> bool {
        let Some(id) = self.doorbell.last_rung().map(LinkId) else { return false };
        let Some(link) = self.links.get_mut(id).filter(|link| link.state == State::Parked) else {
            return false;
        };
        (link.state, link.bulk_bytes) = (State::Parking, 0);
        self.poll_set.links.push(id);
        self.poll_set.move_to(self.poll_set.links.len() - 1);
        true
    }

    /// Looks at the links whose group of the doorbell has rung, and at the pending ones.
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
        while let Some(&id) = self.pending.get(index) {
            if self.serve_pending(id) {
                index += 1;
            } else {
                self.pending.swap_remove(index);
            }
        }
    }

    /// Has each pass check a link, until `serve_pending` says that nothing is left to wait for.
    pub(super) fn mark_pending(&mut self, id: LinkId) {
        if !self.pending.contains(&id) {
            self.pending.push(id);
            self.has_slow_path_work = true;
        }
    }

    /// Advances a link's staged reads and checks its peer. Says whether it is still pending.
    fn serve_pending(&mut self, id: LinkId) -> bool {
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
        link.has_staged_work() | self.check_peer(id)
    }

    /// Reports new room, or a peer that has left once its ring is drained. Says whether either is
    /// still awaited.
    fn check_peer(&mut self, id: LinkId) -> bool {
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
            link.state = State::Polled;
            self.poll_set.insert(id);
        }
    }

    pub(super) fn stop_polling(&mut self, id: LinkId, state: State) {
        if let Some(link) = self.links.get_mut(id) {
            link.state = state;
            self.poll_set.retain(|&polled| polled != id);
        }
    }

    /// Polls a link again if a frame has come to its parked ring, or its full ring has room.
    fn check_unpolled(&mut self, id: LinkId) {
        self.resume_polling_if_active(id);
        if self.links.get(id).is_some_and(|it| it.room_wait == RoomWait::Parked && it.is_live()) {
            self.check_peer(id);
        }
    }

    /// Stops polling for room in the rings that stay full, so that a stopped peer costs nothing.
    pub(super) fn park_full_rings(&mut self) {
        self.pending.retain(|&id| {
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
        if matches!(link.state, State::Parking | State::Parked)
            && (consumer.position() != link.seen_position || !consumer.is_empty())
        {
            link.pair.own().attention.set_cold(false);
            if std::mem::replace(&mut link.state, State::Polled) == State::Parked {
                link.bulk_bytes = 0;
                self.poll_set.insert(id);
            }
        }
    }

    /// Moves each idle ring one step toward `Parked`.
    pub(super) fn park_idle_rings(&mut self, now_ns: u64) {
        let may_park = self.links.count() > ALWAYS_POLLED_LINKS;
        self.poll_set.retain(|&id| {
            let Some(link) = self.links.get_mut(id) else { return false };
            let position = link.pair.consumer.position();
            let moved = std::mem::replace(&mut link.seen_position, position) != position;
            if moved {
                self.active_until_ns = now_ns.saturating_add(ACTIVE_NS);
            }
            let idle = may_park && !moved && link.pair.consumer.is_empty();
            let state = match link.state {
                _ if !idle => State::Polled,
                State::Polled => State::Parking,
                _ => State::Parked,
            };
            if std::mem::replace(&mut link.state, state) != state {
                link.pair.own().attention.set_cold(state != State::Polled);
            }
            if state == State::Parked {
                link.end_batch();
            }
            state != State::Parked
        });
    }

    /// Checks a few links in turn, in case a doorbell was missed.
    pub(super) fn sweep_parked_rings(&mut self) {
        if self.links.count() != 0 {
            for _ in 0..SWEEP_LINKS.min(self.links.bound()) {
                self.sweep_cursor = (self.sweep_cursor + 1) % self.links.bound();
                self.check_unpolled(LinkId(self.sweep_cursor as u32));
            }
        }
    }

    /// Whether it is safe to sleep. The doorbell stays armed either way.
    pub(super) fn prepare_sleep(&mut self) -> bool {
        for link in self.pending.iter().filter_map(|&id| self.links.get(id)) {
            link.pair.own().attention.set_wants_room(true);
        }
        // A pass that ran out of budget may have left a sender waiting for room.
        for &id in &self.poll_set.links {
            if let Some(link) = self.links.get_mut(id) {
                link.end_batch();
            }
        }
        self.sleep_epoch = self.doorbell.arm(self.sleep_epoch);
        self.check_unpolled_links();
        let is_empty = |&id| self.links.get(id).is_none_or(|link| link.pair.consumer.is_empty());
        self.poll_set.links.iter().all(is_empty)
            && self.background.is_idle()
            && self.events.is_empty()
            && self.acceptor.incoming.is_empty()
    }
}
