//! The end of a request: by its last reference, by cancellation, or with its endpoint.

use super::Context;
use crate::memory::NONE;
use crate::protocol::{RequestState, rma::Initiator};
use crate::state::{
    Data, Delivery, PendingControl, RegionId, RequestId, RequestList, SendQueue, Senders, Stage,
};
use crate::transport::Transport;
use crate::types::{Endpoint, Error, Handle, LinkId, Revocation};

impl<T: Transport> Context<T> {
    /// Drops a reference to a request, and with the last one ends it.
    pub(super) fn release_request(&mut self, request: RequestId) {
        if self.requests[request].release() {
            self.finish_request(request);
        }
    }

    /// Revokes what an active request has exposed, sends `Done` if its peer awaits that, and
    /// completes it.
    fn finish_request(&mut self, request: RequestId) {
        let endpoint = self.requests[request].endpoint();
        if endpoint != NONE {
            let (mut connection, parts) = self.split(endpoint, Senders::OPERATIONS);
            let entry = &mut parts.requests[request];
            if let Some((exposure, _)) = entry.exposure() {
                connection.transport.revoke(connection.endpoint.link(), exposure);
            }
            if let Some(error) = entry.error().filter(|&error| error != Error::Cancelled)
                && entry.list() == Some(RequestList::Outstanding)
            {
                parts.protocols.flushes.note_error(error, entry.epoch());
            }
            if let RequestState::Rma(operation) = &parts.states[request] {
                operation.end(&mut Initiator::new(&mut connection, parts.protocols), entry);
            }
            if let Some(record) = self.states[request].record() {
                self.end_message(record, Ok(0));
            }
        }
        self.complete(request);
    }

    /// Marks a request complete, and queues its completion if that is for the handler.
    #[inline]
    pub(super) fn complete(&mut self, request: RequestId) {
        self.requests.unlink(request);
        if let Some(parent) = self.requests.complete(request) {
            self.release_request(parent);
        }
    }

    /// Ends an unmatched receive, or an operation of which nothing has left.
    pub(crate) fn cancel_request(&mut self, request: RequestId) -> Result<(), Error> {
        let entry = &mut self.requests[request];
        if entry.stage() == Stage::Unmatched {
            self.receives.cancel(request);
            self.fail_receive(request, Error::Cancelled);
        } else if entry.can_be_cancelled() {
            let endpoint = entry.endpoint();
            entry.note(Err(Error::Cancelled));
            self.dequeue(request);
            self.finish_request(request);
            self.settle(endpoint);
        } else {
            return Err(Error::TooLate);
        }
        Ok(())
    }

    /// Cancels every queued operation of which nothing has left, and says how many.
    pub(crate) fn cancel_queued(&mut self, endpoint: Endpoint) -> usize {
        let (mut next, mut count) = (self.queues.first(endpoint.index(), SendQueue::Operations), 0);
        while let Some(request) = next {
            next = self.requests.next_queued(request);
            count += usize::from(self.cancel_request(request).is_ok());
        }
        count
    }

    /// Completes a receive that no message has matched, and that is no longer posted.
    pub(super) fn fail_receive(&mut self, request: RequestId, error: Error) {
        self.requests[request].note(Err(error));
        self.complete(request);
    }

    /// Ends an active request whose endpoint has ended, and whose link has been closed.
    pub(super) fn abort(&mut self, request: RequestId, link: Option<LinkId>, error: Error) {
        let (entry, state) = (&mut self.requests[request], &self.states[request]);
        entry.note(Err(error));
        if entry.list() == Some(RequestList::Outstanding)
            && !matches!(state, RequestState::Flush(_))
        {
            self.protocols[entry.endpoint()].flushes.note_error(error, entry.epoch());
        }
        self.environment.trace_step("failure in phase", state.name());
        self.environment.trace_step("failure awaiting", entry.awaited().name());
        self.dequeue(request);
        self.requests.unlink(request);
        match link {
            Some(link) => self.complete_unless_written(request, link),
            None => self.complete(request),
        }
    }

    /// Revokes what a request has exposed on a closed link. While the peer is writing, the link pins it.
    pub(super) fn complete_unless_written(&mut self, request: RequestId, link: LinkId) {
        let revoke = |(exposure, _)| self.transport.revoke(link, exposure);
        if self.requests[request].exposure().map(revoke) == Some(Revocation::Busy) {
            self.environment.trace_step("failure", "peer is writing");
            self.requests.pin(request, link);
        } else {
            self.complete(request);
        }
    }

    /// Ends a region, and asks every peer that has it attached to detach.
    pub(crate) fn start_deregistration(&mut self, region: RegionId) -> Handle {
        let handle =
            self.open_request(None, RequestState::Passive, Data::default(), Delivery::Caller);
        self.regions.deregister(region, handle.index());
        let (mut pins, mut next) = (self.regions[region].pins, 0);
        while pins != 0
            && let Some(link) = self.links.next_from(next)
        {
            next = link.0 + 1;
            let attached = self.exports[link.index()].withdraw(region);
            pins -= attached;
            if let Some(endpoint) = self.links.owner(link).filter(|_| attached != 0) {
                self.endpoints[endpoint].raise_control(PendingControl::ATTACHMENTS);
                self.settle(endpoint);
            }
        }
        self.finish_deregistrations();
        handle
    }

    #[inline(always)]
    pub(super) fn finish_deregistrations(&mut self) {
        while let Some((request, buffer)) = self.regions.take_unpinned(&mut self.transport) {
            self.requests[request].set_buffer(buffer);
            self.complete(request);
        }
    }
}
