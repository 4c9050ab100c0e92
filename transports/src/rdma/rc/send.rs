//! Posting requests within the queues' limits, and taking their completions.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use log::Level;
use spinwire_core::Error;
use spinwire_core::transport::{Header, LinkEvent, LinkId, Refusal, Token};
use spinwire_linux::verbs::{Capacity, Operation, Remote, Segment, Status, Work};

use super::connection::{Fetch, Hold, Pin, State};
use super::links::{Links, SEND_COMPLETIONS, SEND_SLOTS};
use crate::common::{report, system};
use crate::rdma::{Batch, REQUEST_FAILED};

pub(super) const INLINE_BYTES: usize = 128;
pub(super) const SEND_QUEUE: Capacity =
    Capacity { depth: 64, segments: 2, inline_bytes: INLINE_BYTES as u32 };
/// A request that holds nothing is signalled this many times in a send queue's length.
const SIGNALS_PER_QUEUE: u32 = 4;
/// These last slots go only to links that hold none, so that stalled links cannot take them all.
const RESERVED_SLOTS: usize = SEND_SLOTS as usize / 2;

/// Where a request's bytes go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Room {
    Inline,
    /// The last of the free slots, which stays there until the request is posted.
    Slot(u32),
}

pub(super) fn failure(status: Status) -> Error {
    match status {
        Status::Denied => Error::StaleKey,
        Status::Unanswered | Status::Flushed => Error::PeerLost,
        Status::Success | Status::Failed(_) => {
            report!(
                Level::Warn,
                "an RDMA request ended with {status:?} (see `enum ibv_wc_status`)"
            );
            REQUEST_FAILED
        }
    }
}

impl Links {
    pub(super) fn has_shared_room(&self) -> bool {
        self.outstanding < SEND_COMPLETIONS && !self.free_slots.is_empty()
    }

    /// Checks that a link can post one more request.
    #[inline]
    pub(super) fn find_place(&mut self, link: LinkId) -> Result<(), Refusal> {
        let connection = self.connection(link).ok_or(Refusal::Link)?;
        if !connection.has_room() {
            connection.has_refused = true;
            return Err(Refusal::Link);
        }
        if self.outstanding == SEND_COMPLETIONS {
            self.was_full = true;
            return Err(Refusal::Transport);
        }
        Ok(())
    }

    /// Finds a slot for a link's next request.
    #[inline]
    pub(super) fn find_slot(&mut self, link: LinkId) -> Result<u32, Refusal> {
        let is_scarce = self.free_slots.len() <= RESERVED_SLOTS;
        let connection = self.connection(link).ok_or(Refusal::Link)?;
        if is_scarce && connection.slots_held > 0 {
            connection.has_refused = true;
            return Err(Refusal::Link);
        }
        self.was_full |= self.free_slots.is_empty();
        self.free_slots.last().copied().ok_or(Refusal::Transport)
    }

    /// Checks that a link can send a frame, and returns the most bytes that go inline.
    #[inline]
    fn find_credit(&mut self, link: LinkId) -> Result<usize, Refusal> {
        let connection = self.connection(link).ok_or(Refusal::Link)?;
        if !connection.credit.can_send() {
            connection.has_refused = true;
            self.counters.credit_stalls += 1;
            return Err(Refusal::Link);
        }
        let inline_bytes = connection.inline_bytes();
        self.find_place(link).map(|()| inline_bytes)
    }

    #[inline]
    pub(super) fn reserve(&mut self, link: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        let len = Header::BYTES + len;
        let is_inline = len <= self.find_credit(link)?;
        self.reserved = if is_inline { Room::Inline } else { Room::Slot(self.find_slot(link)?) };
        // SAFETY: the room is at least a header long.
        Ok(unsafe { self.room_bytes(self.reserved, len).cast().add(Header::BYTES) })
    }

    #[inline]
    fn room_bytes(&mut self, room: Room, len: usize) -> NonNull<[u8]> {
        match room {
            Room::Inline => {
                NonNull::slice_from_raw_parts(NonNull::from(&mut *self.scratch).cast(), len)
            }
            Room::Slot(slot) => self.fabric.outgoing.bytes(slot, len),
        }
    }

    /// Writes a header at the start of a room, and spends the frame's credit.
    #[inline]
    fn seal(&mut self, link: LinkId, room: Room, header: Header) -> Operation<'static> {
        // SAFETY: a room is longer than a header, and not the device's until it is posted.
        unsafe { self.room_bytes(room, Header::BYTES).cast().write(header.to_bytes()) };
        Operation::Send(self.connection(link).map_or(0, |connection| {
            connection.credit.spend();
            connection.credit.announce()
        }))
    }

    /// # Safety
    ///
    /// As for `Transport::commit`.
    #[inline]
    pub(super) unsafe fn commit(&mut self, link: LinkId, header: Header, len: usize) {
        let (room, len) = (self.reserved, Header::BYTES + len);
        let send = self.seal(link, room, header);
        let (segment, slot) = match room {
            Room::Inline => {
                self.counters.inline_sends += 1;
                (Segment::inline(self.room_bytes(room, len)), None)
            }
            Room::Slot(slot) => {
                self.counters.copied_sends += 1;
                (self.fabric.outgoing.segment(slot, len), Some(slot))
            }
        };
        // SAFETY: the bytes go inline, or their slot is held.
        unsafe { self.post(link, send, &[segment], Hold { slot, ..Hold::default() }) };
    }

    /// Sends a frame whose body lies in a region.
    ///
    /// # Safety
    ///
    /// As for `Transport::send_gathered`.
    pub(super) unsafe fn send_pinned(
        &mut self,
        link: LinkId,
        header: Header,
        (body, pin): (NonNull<[u8]>, Pin),
        token: Token,
    ) -> Result<(), Refusal> {
        self.find_credit(link)?;
        let slot = self.find_slot(link)?;
        let send = self.seal(link, Room::Slot(slot), header);
        let segments =
            [self.fabric.outgoing.segment(slot, Header::BYTES), pin.region().segment(body)];
        let hold = Hold { slot: Some(slot), pin: Some(pin), token: Some(token), ..Hold::default() };
        self.counters.zero_copy_sends += 1;
        // SAFETY: the slot and the pin are held, and the rest is the caller's promise.
        unsafe { self.post(link, send, &segments, hold) };
        Ok(())
    }

    /// Posts a request for which `find_place` has just succeeded. It goes inline unless `hold` has
    /// a slot, which is the one from `find_slot`, or a pin. A failure takes the link down.
    ///
    /// # Safety
    ///
    /// The segments lie in that slot or pin. Pinned memory and the destination of a fetch stay valid
    /// until the request finishes or the link is closed; inline memory is readable now.
    #[inline]
    pub(super) unsafe fn post(
        &mut self,
        link: LinkId,
        operation: Operation<'_>,
        segments: &[Segment],
        hold: Hold,
    ) {
        let Some(connection) = self.connections[link.index()].as_deref_mut() else { return };
        let Some(pair) = &connection.pair else { return };
        let holds_memory = hold.slot.is_some() || hold.pin.is_some();
        connection.outstanding += 1;
        connection.unsignalled += 1;
        self.outstanding += 1;
        // Idle links keep their unsignalled requests for ever, so those get only half the queue.
        let signalled = holds_memory
            || hold.token.is_some()
            || connection.unsignalled * SIGNALS_PER_QUEUE >= pair.capacity().depth
            || self.outstanding > SEND_COMPLETIONS / 2;
        if hold.slot.is_some() {
            self.free_slots.pop();
            connection.slots_held += 1;
        }
        if signalled {
            connection.signalled.push_back((std::mem::take(&mut connection.unsignalled), hold));
        }
        let inline = !holds_memory && !segments.is_empty();
        let work = Work { id: 0, operation, segments, signalled, inline };
        // SAFETY: the caller's promise. `close` ends the device's use of what is still held.
        if let Err(error) = unsafe { pair.post(&work) } {
            self.fail(link, system(error));
        }
    }

    /// Sends a grant on its own, or remembers to.
    pub(super) fn grant(&mut self, link: LinkId) {
        let has_place = self.outstanding < SEND_COMPLETIONS;
        let Some(connection) = self.connection(link) else { return };
        if connection.has_ended() || !connection.credit.owes_grant() {
            return;
        }
        if has_place && connection.has_room() {
            let send = Operation::Send(connection.credit.announce());
            self.counters.grants += 1;
            // SAFETY: the request has no memory.
            unsafe { self.post(link, send, &[], Hold::default()) };
        } else if !std::mem::replace(&mut connection.is_owing, true) {
            self.owing.push_back(link);
        }
    }

    /// Runs between `reap` and the core's sends, so that grants pass queued data.
    #[inline]
    pub(super) fn pay_grants(&mut self) {
        for _ in 0..self.owing.len() {
            let Some(link) = self.owing.pop_front() else { break };
            if let Some(connection) = self.connection(link) {
                connection.is_owing = false;
            }
            self.grant(link);
        }
    }

    /// Writes no bytes to a quiet peer. Its device answers whatever its process is doing, and a
    /// host that has died without a word runs the request out of retries.
    pub(super) fn probe(&mut self, link: LinkId) {
        let has_place = self.outstanding < SEND_COMPLETIONS;
        let Some(connection) = self.connection(link) else { return };
        if !std::mem::take(&mut connection.was_heard) && has_place && connection.has_room() {
            let write = Operation::Write(Remote { address: 0, key: 0 });
            // SAFETY: the request has no memory.
            unsafe { self.post(link, write, &[], Hold::default()) };
        }
    }

    /// Takes one batch of send completions, and returns their number.
    #[inline]
    pub(super) fn reap(&mut self) -> usize {
        let mut batch = Batch::new();
        if self.outstanding > 0
            && let Err(error) = self.fabric.sent.poll(&mut batch)
        {
            self.break_down(system(error));
        }
        for completion in &batch {
            match (self.by_queue_pair.get(&completion.queue_pair()), completion.status()) {
                (Some(&link), Status::Success) => self.complete(link),
                (Some(&link), status) => self.fail(link, failure(status)),
                (None, _) => {}
            }
        }
        batch.len()
    }

    /// A send queue completes in order, and nothing succeeds after a failure.
    fn complete(&mut self, link: LinkId) {
        let Some(connection) = self.connections[link.index()].as_deref_mut() else { return };
        let Some((requests, hold)) = connection.signalled.pop_front() else { return };
        connection.outstanding -= requests;
        self.outstanding -= requests;
        let mut fetched = 0;
        if let Some(slot) = hold.slot {
            let start = self.fabric.outgoing.bytes(slot, 8).cast::<u8>();
            // SAFETY: the device has filled the slot, and the link is not closed, so the
            // destination is still valid.
            unsafe {
                match hold.fetch {
                    Fetch::Nothing => {}
                    Fetch::Word => fetched = start.cast().read(),
                    Fetch::Bytes(to) => start.copy_to_nonoverlapping(to.cast(), to.len()),
                }
            }
            connection.slots_held -= 1;
            self.free_slots.push(slot);
        }
        if let Some(token) = hold.token.filter(|_| connection.state != State::Down) {
            self.events.push(LinkEvent::Finished { link, token, fetched });
        }
        self.wake(link);
    }

    /// Tells the core that a link which refused something is worth trying again.
    #[inline]
    pub(super) fn wake(&mut self, link: LinkId) {
        if let Some(connection) = self.connection(link)
            && connection.has_refused
            && connection.has_room()
        {
            connection.has_refused = false;
            self.events.push(LinkEvent::Writable(link));
        }
    }
}
