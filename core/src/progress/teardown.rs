//! The end of endpoints and links, in the order that keeps the program's memory safe.

use core::time::Duration;

use super::Context;
use crate::protocol::{close::Close, reply::Filling, wireup::receive_limits};
use crate::state::{
    EndpointId, EndpointTask, PendingControl, PendingEvents, Place, RequestId, RequestList, Role,
    State, Task, nanoseconds,
};
use crate::transport::Transport;
use crate::types::{Endpoint, Error, Handle, LinkId, Sample};
use crate::wire::ReceiveLimits;

/// How often a closed link that its peer can still write through is looked at.
const RELEASE_RETRY_NS: u64 = 5_000_000;

/// Graceful close.
impl<T: Transport> Context<T> {
    pub(crate) fn start_close(&mut self, endpoint: Endpoint, timeout: Duration) -> Handle {
        self.cancel_drain(endpoint.index());
        let (handle, endpoint) = (self.open_flush(endpoint), endpoint.index());
        self.run_after(EndpointTask::CloseDeadline.of(endpoint), nanoseconds(timeout));
        self.begin_close(endpoint, handle.index());
        handle
    }

    /// Closes with a request that has begun as a flush.
    pub(super) fn begin_close(&mut self, endpoint: EndpointId, request: RequestId) {
        self.protocols[endpoint].close = Some(Close::new(request));
        self.endpoints[endpoint].begin_close();
        self.decline_all(endpoint, |record| record.place != Place::InUse);
        self.settle(endpoint);
    }

    pub(super) fn step_close(&mut self, endpoint: EndpointId) {
        if self.protocols[endpoint].close.is_some_and(|close| close.is_due()) {
            self.endpoints[endpoint].raise_control(PendingControl::CLOSE);
            self.settle(endpoint);
        }
        let entry = &self.endpoints[endpoint];
        if self.protocols[endpoint].close.is_some_and(|close| close.is_delivered(entry)) {
            self.fail(endpoint, Error::Closed);
        }
    }
}

/// Endpoints.
impl<T: Transport> Context<T> {
    /// Ends an endpoint. The program hears of it, unless it does not know the endpoint or is closing it.
    #[cold]
    pub(crate) fn fail(&mut self, endpoint: EndpointId, error: Error) {
        if !matches!(self.endpoints[endpoint].state(), State::Ended(_)) {
            self.end_endpoint(endpoint, error);
        }
        let entry = &mut self.endpoints[endpoint];
        if entry.is_visible() && !entry.is_closing() {
            entry.clear_events(PendingEvents::STALLED | PendingEvents::WRITABLE);
            entry.raise_event(PendingEvents::ENDED);
        } else {
            self.free_endpoint(endpoint);
        }
        self.settle(endpoint);
    }

    /// Ends an endpoint by force if it has not ended, and frees it.
    pub(crate) fn release_endpoint(&mut self, endpoint: EndpointId) {
        self.endpoints[endpoint].set_visible(false);
        self.discard_unsent(endpoint);
        self.fail(endpoint, Error::Cancelled);
    }

    /// Fails every endpoint and every posted receive, for a worker that has lost its transport.
    #[doc(hidden)]
    #[cold]
    pub fn fail_all(&mut self, error: Error) {
        let mut next = 0;
        while let Some(endpoint) = self.endpoints.next_from(next) {
            next = endpoint + 1;
            if !matches!(self.endpoints[endpoint].state(), State::Ended(_)) {
                self.fail(endpoint, error);
            }
        }
        next = 0;
        while !self.receives.is_empty()
            && let Some(receive) = self.requests.next_unmatched(next)
        {
            next = receive + 1;
            self.receives.cancel(receive);
            self.fail_receive(receive, error);
        }
    }

    /// Closes the link, fails every request that needs it, and drops the messages that do.
    fn end_endpoint(&mut self, endpoint: EndpointId, error: Error) {
        let (entry, protocols) = (&self.endpoints[endpoint], &mut self.protocols[endpoint]);
        let (close, filling) = (protocols.close.take(), protocols.filling.take());
        if let Some(close) = close {
            self.requests.unlink(close.request());
        }
        if error != Error::Closed && protocols.flushes.is_needed(entry, &self.requests) {
            protocols.flushes.note_error(error, protocols.flushes.epoch());
        }
        self.environment.trace_step("failure in state", entry.state().name());
        self.endpoints.end(endpoint, error);
        self.timers.cancel_all(endpoint);
        if error == Error::Timeout {
            self.discard_unsent(endpoint);
        }

        // Only now has the transport stopped using the memory that the rest gives back.
        let link = self.unlink(endpoint);
        self.close_lanes(endpoint);
        if let Some(Filling::Region(region)) = filling {
            self.environment.trace_step("failure", "region is filling");
            self.regions.unpin(region);
        }
        for list in RequestList::ALL {
            while let Some(request) = self.requests.first(endpoint, list) {
                self.abort(request, link, error);
            }
        }
        while let Some(receive) = self.receives.take_from(endpoint) {
            self.fail_receive(receive, error);
        }
        while let Some(reply) = self.queues.pop_reply(&mut self.store, endpoint) {
            self.free_record(reply);
        }
        self.decline_all(endpoint, |record| match record.place {
            Place::Kept => false,
            Place::Unexpected | Place::Held => record.is_rendezvous(),
            Place::InUse => true,
        });
        if let Some(close) = close {
            self.environment.trace_step("end of close", close.name());
            let status = close.status(&self.protocols[endpoint].flushes, error);
            self.requests[close.request()].note(status);
            self.complete(close.request());
        }
    }

    /// Keeps what is still on this host from reaching a peer that the program has given up on.
    fn discard_unsent(&mut self, endpoint: EndpointId) {
        if self.endpoints[endpoint].is_linked() {
            self.transport.discard_unsent(self.endpoints[endpoint].link());
        }
    }

    fn free_endpoint(&mut self, endpoint: EndpointId) {
        self.decline_all(endpoint, |_| true);
        let credit = self.endpoints[endpoint].receive_credit().share();
        self.store.unreserve(ReceiveLimits { credit, ..receive_limits(&self.config) }.share());
        self.counters.retire(self.endpoints[endpoint].traffic());
        let now_ns = self.clock.now_ns();
        self.environment.publish(Sample::Endpoint { index: endpoint, now_ns, info: None });
        self.endpoints.free(endpoint);
    }

    /// Gives back all memory that no peer can write any more, and leaks the rest.
    pub(crate) fn shut_down(&mut self) {
        let mut next = 0;
        while let Some(endpoint) = self.endpoints.next_from(next) {
            next = endpoint + 1;
            self.endpoints[endpoint].set_visible(false);
            self.fail(endpoint, Error::Cancelled);
        }
        while let Some(link) = self.links.oldest_unaccepted() {
            self.close_link(link);
        }
        next = 0;
        while let Some(link) = self.links.next_from(next) {
            next = link.0 + 1;
            self.release_link(link);
        }
        self.regions.drop_unpinned(&mut self.transport);
        self.requests.drop_unpinned();
    }
}

/// Links.
impl<T: Transport> Context<T> {
    /// Closes an endpoint's link, if it has one, and returns it.
    pub(super) fn unlink(&mut self, endpoint: EndpointId) -> Option<LinkId> {
        let link = self.endpoints[endpoint].take_link()?;
        self.protocols[endpoint].attachments.detach_all(&mut self.transport, link);
        self.close_link(link);
        Some(link)
    }

    /// Closes a link now, and frees it in a task, where no frame of it is in use.
    pub(super) fn close_link(&mut self, link: LinkId) {
        self.links.set_role(link, Role::Closed);
        self.transport.close(link);
        self.timers.run_soon(Task::Link(link));
    }

    pub(super) fn run_link_task(&mut self, link: LinkId) {
        match self.links.role(link) {
            Role::Owned(_) | Role::Lane(..) => {}
            Role::AwaitingHello(_) => {
                self.environment.trace_step("wireup", "silent caller expired");
                self.close_link(link);
            }
            Role::Rejecting(_) => self.send_rejection(link),
            Role::Closed if self.release_link(link) => {}
            Role::Closed => self.run_after(Task::Link(link), RELEASE_RETRY_NS),
        }
    }

    /// Frees a closed link, and what it pins, unless its peer can still write our memory.
    fn release_link(&mut self, link: LinkId) -> bool {
        for _ in 0..self.requests.pinned_count(link) {
            if let Some(request) = self.requests.unpin_first(link) {
                self.complete_unless_written(request, link);
            }
        }
        let is_released = self.requests.pinned_count(link) == 0 && self.transport.release(link);
        if is_released {
            self.exports[link.index()].end(&mut self.regions);
            self.links.free(link);
            self.finish_deregistrations();
        }
        is_released
    }
}
