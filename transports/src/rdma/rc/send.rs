//! Posting requests within the queues' limits, and taking their completions.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use log::Level;
use spinwire_core::Error;
use spinwire_core::transport::{Header, LinkEvent, LinkId, Refusal, Token};
use spinwire_linux::verbs::{Capacity, Operation, Remote, Segment, Status, Work};

use super::connection::{Fetch, InFlight, State};
use super::links::{Links, SEND_SLOTS};
use super::regions::Registration;
use crate::common::{report, system};
use crate::rdma::{Batch, REQUEST_FAILED};

pub(super) const INLINE_BYTES: usize = 128;
pub(super) const SEND_QUEUE: Capacity =
    Capacity { depth: 64, segments: 2, inline_bytes: INLINE_BYTES as u32 };
/// A request that holds nothing is signalled this many times in a send queue's length.
const SIGNALS_PER_QUEUE: u32 = 4;
/// These last slots go only to links that hold none, so that stalled links cannot take them all.
const RESERVED_SLOTS: usize = SEND_SLOTS as usize / 2;

/// Likewise, once half the completion queue is taken, a link may have so many signalled requests.
const SIGNALLED_WHEN_SCARCE: usize = 4;
/// The id of a signalled request. After a failure the others complete too.
const SIGNALLED: u64 = 1;

/// Where a request's bytes go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SendBuffer {
    Inline,
    /// The last of the free slots, which stays there until the request is posted.
    Slot(u32),
}

pub(super) fn failure(status: Status) -> Error {
    match status {
        // Memory stays registered while a peer may use it, and a stale key is found before that. But
        // the kernel deregisters a dying process's memory before it destroys the queue pairs.
        Status::Denied => {
            report!(Level::Warn, "an RDMA device refused an access, as that of a dying peer does");
            Error::PeerLost
        }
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
        self.outstanding < self.max_outstanding && !self.free_slots.is_empty()
    }

    /// Checks that a link can post one more request.
    pub(super) fn check_queue_room(&mut self, link: LinkId) -> Result<(), Refusal> {
        let is_scarce = self.outstanding >= self.max_outstanding / 2;
        let connection = self.connection(link).ok_or(Refusal::Link)?;
        if !connection.has_room()
            || is_scarce && connection.signalled.len() >= SIGNALLED_WHEN_SCARCE
        {
            connection.has_refused = true;
            return Err(Refusal::Link);
        }
        if self.outstanding >= self.max_outstanding {
            self.was_full = true;
            return Err(Refusal::Transport);
        }
        Ok(())
    }

    /// Finds a slot for a link's next request.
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
    fn check_credit(&mut self, link: LinkId) -> Result<usize, Refusal> {
        let connection = self.connection(link).ok_or(Refusal::Link)?;
        if !connection.credit.can_send() {
            connection.has_refused = true;
            self.counters.credit_stalls += 1;
            return Err(Refusal::Link);
        }
        let inline_bytes = connection.inline_bytes();
        self.check_queue_room(link).map(|()| inline_bytes)
    }

    pub(super) fn reserve(&mut self, link: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        let len = Header::BYTES + len;
        let is_inline = len <= self.check_credit(link)?;
        self.reserved =
            if is_inline { SendBuffer::Inline } else { SendBuffer::Slot(self.find_slot(link)?) };
        // SAFETY: the buffer is at least a header long.
        Ok(unsafe { self.buffer_bytes(self.reserved, len).cast().add(Header::BYTES) })
    }

    fn buffer_bytes(&mut self, buffer: SendBuffer, len: usize) -> NonNull<[u8]> {
        match buffer {
            SendBuffer::Inline => {
                NonNull::slice_from_raw_parts(NonNull::from(&mut *self.scratch).cast(), len)
            }
            SendBuffer::Slot(slot) => self.shared.outgoing.bytes(slot, len),
        }
    }

    /// Writes a header at the start of a send buffer, and spends the frame's credit.
    fn write_header(
        &mut self,
        link: LinkId,
        buffer: SendBuffer,
        header: Header,
    ) -> Operation<'static> {
        // SAFETY: a buffer is longer than a header, and not the device's until it is posted.
        unsafe { self.buffer_bytes(buffer, Header::BYTES).cast().write(header.to_bytes()) };
        Operation::Send(self.connection(link).map_or(0, |connection| {
            connection.credit.spend();
            connection.credit.announce()
        }))
    }

    /// # Safety
    ///
    /// As for `Transport::commit`.
    pub(super) unsafe fn commit(&mut self, link: LinkId, header: Header, len: usize) {
        let (buffer, len) = (self.reserved, Header::BYTES + len);
        let send = self.write_header(link, buffer, header);
        let (segment, slot) = match buffer {
            SendBuffer::Inline => {
                self.counters.inline_sends += 1;
                (Segment::inline(self.buffer_bytes(buffer, len)), None)
            }
            SendBuffer::Slot(slot) => {
                self.counters.copied_sends += 1;
                (self.shared.outgoing.segment(slot, len), Some(slot))
            }
        };
        // SAFETY: the bytes go inline, or their slot is held.
        unsafe { self.post(link, send, &[segment], InFlight { slot, ..InFlight::default() }) };
    }

    /// Sends a frame whose body lies in registered memory.
    ///
    /// # Safety
    ///
    /// As for `Transport::send_gathered`.
    pub(super) unsafe fn send_registered(
        &mut self,
        link: LinkId,
        header: Header,
        (body, registration): (NonNull<[u8]>, Registration),
        token: Token,
    ) -> Result<(), Refusal> {
        self.check_credit(link)?;
        let slot = self.find_slot(link)?;
        let send = self.write_header(link, SendBuffer::Slot(slot), header);
        let segments = [
            self.shared.outgoing.segment(slot, Header::BYTES),
            registration.region().segment(body),
        ];
        let in_flight = InFlight {
            slot: Some(slot),
            registration: Some(registration),
            token: Some(token),
            ..InFlight::default()
        };
        self.counters.zero_copy_sends += 1;
        // SAFETY: the slot and the registration are held, and the rest is the caller's promise.
        unsafe { self.post(link, send, &segments, in_flight) };
        Ok(())
    }

    /// Posts a request for which `check_queue_room` has just succeeded. It goes inline unless `in_flight` has
    /// a slot, which is the one from `find_slot`, or a registration. A failure takes the link down.
    ///
    /// # Safety
    ///
    /// The segments lie in that slot or registration. Registered memory and the destination of a fetch stay valid
    /// until the request finishes or the link is closed; inline memory is readable now.
    pub(super) unsafe fn post(
        &mut self,
        link: LinkId,
        operation: Operation<'_>,
        segments: &[Segment],
        in_flight: InFlight,
    ) {
        let Some(connection) = self.connections[link.index()].as_deref_mut() else { return };
        let Some(pair) = &connection.pair else { return };
        let holds_memory = in_flight.slot.is_some() || in_flight.registration.is_some();
        connection.outstanding += 1;
        connection.unsignalled += 1;
        self.outstanding += 1;
        // Idle links keep their unsignalled requests for ever, so those get only half the queue.
        let signalled = holds_memory
            || in_flight.token.is_some()
            || connection.unsignalled * SIGNALS_PER_QUEUE >= pair.capacity().depth
            || self.outstanding > self.max_outstanding / 2;
        if in_flight.slot.is_some() {
            self.free_slots.pop();
            connection.slots_held += 1;
        }
        if signalled {
            connection
                .signalled
                .push_back((std::mem::take(&mut connection.unsignalled), in_flight));
        }
        let inline = !holds_memory && !segments.is_empty();
        let work = Work {
            id: if signalled { SIGNALLED } else { 0 },
            operation,
            segments,
            signalled,
            inline,
        };
        // SAFETY: the caller's promise. `close` ends the device's use of what is still held.
        if let Err(error) = unsafe { pair.post(&work) } {
            self.fail(link, system(error));
        }
    }

    /// Sends a grant on its own, or remembers to.
    pub(super) fn grant(&mut self, link: LinkId) {
        let has_completion_room = self.outstanding < self.max_outstanding;
        let Some(connection) = self.connection(link) else { return };
        if connection.has_ended() || !connection.credit.needs_grant() {
            return;
        }
        if has_completion_room && connection.has_room() {
            let send = Operation::Send(connection.credit.announce());
            self.counters.grants += 1;
            // SAFETY: the request has no memory.
            unsafe { self.post(link, send, &[], InFlight::default()) };
        } else if !std::mem::replace(&mut connection.has_pending_grant, true) {
            self.pending_grants.push_back(link);
        }
    }

    /// Runs between `poll_sends` and the core's sends, so that grants pass queued data.
    pub(super) fn send_pending_grants(&mut self) {
        for _ in 0..self.pending_grants.len() {
            let Some(link) = self.pending_grants.pop_front() else { break };
            if let Some(connection) = self.connection(link) {
                connection.has_pending_grant = false;
            }
            self.grant(link);
        }
    }

    /// Writes no bytes to a quiet peer. Its device answers whatever its process is doing, and a
    /// host that has died without a word runs the request out of retries.
    pub(super) fn send_keepalive(&mut self, link: LinkId) {
        let has_completion_room = self.outstanding < self.max_outstanding;
        let Some(connection) = self.connection(link) else { return };
        if !std::mem::take(&mut connection.has_received)
            && has_completion_room
            && connection.has_room()
        {
            let write = Operation::Write(Remote { address: 0, key: 0 });
            // SAFETY: the request has no memory.
            unsafe { self.post(link, write, &[], InFlight::default()) };
        }
    }

    /// Takes one batch of send completions, and returns their number.
    pub(super) fn poll_sends(&mut self) -> usize {
        let mut batch = Batch::new();
        if self.outstanding > 0
            && let Err(error) = self.shared.sent.poll(&mut batch)
        {
            self.fail_device(system(error));
        }
        for completion in &batch {
            let Some(&link) = self.by_queue_pair.get(&completion.queue_pair()) else { continue };
            let has_succeeded = completion.status() == Status::Success;
            if !has_succeeded {
                self.fail(link, failure(completion.status()));
            }
            if completion.id() == SIGNALLED {
                self.complete(link, has_succeeded);
            }
        }
        batch.len()
    }

    /// A send queue completes in order, and nothing succeeds after a failure.
    fn complete(&mut self, link: LinkId, has_succeeded: bool) {
        let Some(connection) = self.connections[link.index()].as_deref_mut() else { return };
        let Some((requests, in_flight)) = connection.signalled.pop_front() else { return };
        connection.outstanding -= requests;
        self.outstanding -= requests;
        let (mut fetched, is_wanted) = (0, has_succeeded && connection.state != State::Down);
        if let Some(slot) = in_flight.slot {
            let start = self.shared.outgoing.bytes(slot, 8).cast::<u8>();
            // SAFETY: the device has filled the slot, and the link is not closed, so the
            // destination is still valid.
            unsafe {
                match in_flight.fetch {
                    Fetch::Word if is_wanted => fetched = start.cast().read(),
                    Fetch::Bytes(to) if is_wanted => {
                        start.copy_to_nonoverlapping(to.cast(), to.len())
                    }
                    _ => {}
                }
            }
            connection.slots_held -= 1;
            self.free_slots.push(slot);
        }
        if let Some(token) = in_flight.token.filter(|_| is_wanted) {
            self.events.push(LinkEvent::Finished { link, token, fetched });
        }
        self.notify_writable(link);
    }

    /// Tells the core that a link which refused something is worth trying again.
    pub(super) fn notify_writable(&mut self, link: LinkId) {
        if let Some(connection) = self.connection(link)
            && connection.has_refused
            && connection.has_room()
        {
            connection.has_refused = false;
            self.events.push(LinkEvent::Writable(link));
        }
    }
}
