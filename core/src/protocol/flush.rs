//! Flush, confirmation and fence.
//!
//! A flush takes its place among its endpoint's outstanding operations. When it is the oldest, all
//! before it have left, so one `FlushRequest` and its `FlushAck` prove that they have arrived.

use core::sync::atomic::{Ordering, fence};

use super::{Blocked, Connection, Outcome, RequestState, Step};
use crate::memory::Table;
use crate::state::{EndpointEntry, PendingControl, RequestId, RequestList, Requests, Senders};
use crate::transport::Transport;
use crate::types::{Error, Refusal};
use crate::wire::{FlushError, Frame, Serial};

/// A flush or a confirmation.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flush {
    /// It waits in the send queue, and so not for the end of a rendezvous.
    is_confirmation: bool,
    /// The acknowledgement that it waits for, once it is in [`RequestList::Flushing`].
    awaited: Serial,
}

impl Flush {
    pub fn confirmation() -> Self {
        Self { is_confirmation: true, ..Self::default() }
    }
}

/// The first error that has yet to be reported, and the epochs in which there were any.
#[derive(Clone, Copy, Default)]
struct Errors(Option<FlushError>);

impl Errors {
    fn add(&mut self, new: FlushError) {
        let known = self.0.get_or_insert(new);
        if known.first.is_after(new.first) {
            known.first = new.first;
        }
        if new.last.is_after(known.last) {
            known.last = new.last;
        }
    }

    /// The error, if it is not later than `epoch`. It stays until its last epoch is reported.
    fn report(&mut self, epoch: Serial) -> Result<(), Error> {
        let Some(known) = self.0.filter(|known| !known.first.is_after(epoch)) else {
            return Ok(());
        };
        self.0.take_if(|known| !known.last.is_after(epoch));
        Err(known.error)
    }
}

#[derive(Default)]
pub(crate) struct Flushes {
    /// Operations are posted in an epoch, and each flush ends one.
    epoch: Serial,
    /// For a flush to report.
    errors: Errors,
    /// Those among them that the target found, for a confirmation to report.
    target_errors: Errors,
    last_request: Serial,
    last_ack: Serial,
    /// The acknowledgement that will show that all puts and atomics by frames are done.
    unacknowledged: Option<Serial>,
    /// The same for those before the last fence. Nothing may bypass frames until then.
    fenced: Option<Serial>,
    /// Gets, fetching atomics and native operations that have started and not ended.
    in_flight: u32,

    /// As the target: the peer's last request, and the errors that its acknowledgement will carry.
    peer_request: Serial,
    peer_errors: Errors,
    peer_put_failed: bool,
}

/// What other protocols report.
impl Flushes {
    pub fn epoch(&self) -> Serial {
        self.epoch
    }

    /// Notes that an operation of `epoch` has failed.
    pub fn note_error(&mut self, error: Error, epoch: Serial) {
        self.add_error(FlushError { error, first: epoch, last: epoch });
    }

    /// Notes that the target has refused a piece of a put, which a confirmation reports too.
    pub fn note_target_error(&mut self, error: Error, epoch: Serial) {
        self.target_errors.add(FlushError { error, first: epoch, last: epoch });
    }

    /// Every flush that is under way, and came after the error, reports it.
    fn add_error(&mut self, error: FlushError) {
        let newest_flush = self.epoch.previous();
        let last = if newest_flush.is_after(error.last) { newest_flush } else { error.last };
        self.errors.add(FlushError { last, ..error });
    }

    pub fn has_error(&self) -> bool {
        self.errors.0.is_some()
    }

    /// Notes that a put or an atomic has left as a frame, which has no reply of its own.
    pub fn note_write_frame(&mut self) {
        self.unacknowledged = Some(self.last_request.next());
    }

    /// Counts an operation that a fence must wait for, until [`end_rma`](Self::end_rma).
    pub fn begin_rma(&mut self) {
        self.in_flight += 1;
    }

    pub fn has_rma(&self) -> bool {
        self.in_flight != 0
    }

    pub fn end_rma(&mut self) {
        self.in_flight -= 1;
    }
}

/// Flushes and confirmations.
impl Flushes {
    pub fn is_needed(&self, endpoint: &EndpointEntry, requests: &Requests) -> bool {
        let is_busy = |list| requests.first(endpoint.index(), list).is_some();
        is_busy(RequestList::Outstanding)
            || is_busy(RequestList::Flushing)
            || endpoint.is_unflushed()
            || self.has_error()
    }

    /// Puts a flush behind everything that has been posted.
    pub fn begin(&mut self, endpoint: &mut EndpointEntry, requests: &mut Requests, id: RequestId) {
        requests[id].set_epoch(self.epoch);
        requests.link(id, RequestList::Outstanding);
        endpoint.set_unflushed(false);
        self.end_epoch();
    }

    pub fn end_epoch(&mut self) {
        self.epoch = self.epoch.next();
    }

    /// A confirmation's turn in the send queue, which ends once earlier gets have.
    pub fn step_confirmation(&self) -> Outcome {
        if self.in_flight == 0 { Ok(Step::Finished) } else { Err(Blocked::Wait) }
    }

    /// Makes a flush or a confirmation wait until the peer has taken all that has left.
    pub fn await_ack(
        &mut self,
        endpoint: &mut EndpointEntry,
        requests: &mut Requests,
        request: RequestId,
        flush: &mut Flush,
    ) {
        let is_delivered = endpoint.thresholds().link.delivers_on_commit && !flush.is_confirmation;
        flush.awaited =
            self.unacknowledged.filter(|_| is_delivered).unwrap_or(self.last_request.next());
        requests.link(request, RequestList::Flushing);
        self.request_ack(endpoint, flush.awaited);
    }

    /// Moves on the flushes that have nothing outstanding before them, and returns the next that
    /// has finished. Its status is set, and it is still in its list.
    #[inline(always)]
    pub fn advance(
        &mut self,
        endpoint: &mut EndpointEntry,
        requests: &mut Requests,
        states: &mut Table<RequestState>,
    ) -> Option<RequestId> {
        if let Some(request) = requests.first(endpoint.index(), RequestList::Flushing)
            && let RequestState::Flush(flush) = states[request]
            && !flush.awaited.is_after(self.last_ack)
        {
            return Some(self.finish(requests, request, flush));
        }
        while let Some(request) = requests.first(endpoint.index(), RequestList::Outstanding)
            && let RequestState::Flush(flush @ Flush { is_confirmation: false, .. }) =
                &mut states[request]
            && endpoint.is_open()
        {
            if endpoint.thresholds().link.delivers_on_commit && self.unacknowledged.is_none() {
                return Some(self.finish(requests, request, *flush));
            }
            self.await_ack(endpoint, requests, request, flush);
        }
        None
    }

    fn finish(&mut self, requests: &mut Requests, request: RequestId, flush: Flush) -> RequestId {
        // SeqCst: puts that were plain stores are visible to every process before we say so.
        fence(Ordering::SeqCst);
        let errors = if flush.is_confirmation { &mut self.target_errors } else { &mut self.errors };
        let status = errors.report(requests[request].epoch());
        requests[request].note(status);
        request
    }

    /// What is left to report of an endpoint that gets no flush, since it is idle or has ended. A
    /// peer that closed gracefully is no error, but it may not have read our last puts.
    pub fn take_last_status(&mut self) -> Result<(), Error> {
        let unconfirmed = self.unacknowledged.take().map(|_| Error::Closed);
        self.errors.0.take().map(|known| known.error).or(unconfirmed).map_or(Ok(()), Err)
    }

    /// It changes with each answer to a [`ping`](Self::ping).
    pub fn last_ack(&self) -> Serial {
        self.last_ack
    }

    /// Makes the peer say something, unless it owes an answer already.
    pub fn ping(&self, endpoint: &mut EndpointEntry) {
        self.request_ack(endpoint, self.last_ack.next());
    }

    fn request_ack(&self, endpoint: &mut EndpointEntry, serial: Serial) {
        if serial.is_after(self.last_request) {
            endpoint.raise_control(PendingControl::FLUSH_REQUEST);
        }
    }

    pub fn send_request<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
    ) -> Result<(), Refusal> {
        let serial = self.last_request.next();
        connection.send_frame(Frame::FlushRequest(serial), false)?;
        self.last_request = serial;
        Ok(())
    }

    pub fn on_ack(
        &mut self,
        endpoint: &mut EndpointEntry,
        serial: Serial,
        error: Option<FlushError>,
    ) -> Result<(), Error> {
        if serial.is_after(self.last_request) {
            return Err(Error::Protocol("it acknowledged a flush that was not requested"));
        }
        if let Some(error) = error {
            self.add_error(error);
            self.target_errors.add(error);
        }
        self.last_ack = serial;
        self.unacknowledged.take_if(|needed| !needed.is_after(serial));
        if self.fenced.take_if(|needed| !needed.is_after(serial)).is_some() {
            endpoint.wake(Senders::PROGRAM);
        }
        Ok(())
    }
}

/// Fences.
impl Flushes {
    /// Passes a fence, unless an earlier remote operation is still in flight.
    #[inline]
    pub fn try_fence(&mut self) -> bool {
        if self.in_flight == 0 {
            self.fenced = self.unacknowledged;
            // SeqCst: a put that was a plain store must come before a later get, which is a load.
            fence(Ordering::SeqCst);
        }
        self.in_flight == 0
    }

    pub fn step_fence<T: Transport>(&mut self, connection: &mut Connection<T>) -> Outcome {
        if self.try_fence() { Ok(Step::Finished) } else { Err(connection.wait_for("fence")) }
    }

    /// Holds back an operation that would bypass frames, until those before the fence are done.
    pub fn check_fence<T: Transport>(&self, connection: &mut Connection<T>) -> Result<(), Blocked> {
        let Some(serial) = self.fenced else { return Ok(()) };
        self.request_ack(connection.endpoint, serial);
        Err(connection.wait_for("frames before a fence"))
    }
}

/// The target.
impl Flushes {
    pub fn on_request(&mut self, endpoint: &mut EndpointEntry, serial: Serial) {
        // SeqCst: the puts that we have carried out are visible to every process before we say so.
        fence(Ordering::SeqCst);
        self.peer_request = serial;
        endpoint.raise_control(PendingControl::FLUSH_ACK);
    }

    pub fn send_ack(&mut self, connection: &mut Connection<impl Transport>) -> Result<(), Refusal> {
        connection.send_frame(Frame::FlushAck(self.peer_request, self.peer_errors.0), false)?;
        self.peer_errors = Errors::default();
        Ok(())
    }

    /// Keeps the error of a peer's operation that has no reply, for its next flush.
    pub fn note_peer_error(&mut self, error: Error, epoch: Serial) {
        self.peer_errors.add(FlushError { error, first: epoch, last: epoch });
    }

    pub fn note_peer_put(&mut self, result: Result<(), Error>, epoch: Serial) {
        self.peer_put_failed = result.is_err();
        if let Err(error) = result {
            self.note_peer_error(error, epoch);
        }
    }

    /// Whether the peer's last put failed, so that its notification must be dropped.
    pub fn has_peer_put_failed(&self) -> bool {
        self.peer_put_failed
    }
}
