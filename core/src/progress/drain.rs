//! A close that first drains the peer: `Drain`, all that the peer had accepted, `Drained`.
//!
//! Both sides look at their conditions by a timer, so that no other path has to know of them.

use core::time::Duration;

use super::Context;
use crate::protocol::RequestState;
use crate::protocol::close::{CANNOT_DRAIN, Close, DrainStep};
use crate::protocol::flush::Flush;
use crate::state::{
    Data, Delivery, EndpointId, EndpointTask, PendingControl, RequestList, nanoseconds,
};
use crate::transport::Transport;
use crate::types::{Endpoint, Error, Handle};

const POLL_NS: u64 = 1_000_000;

/// The side that closes.
impl<T: Transport> Context<T> {
    pub(crate) fn start_drain(&mut self, peer: Endpoint, timeout: Duration) -> Handle {
        let (state, endpoint) = (RequestState::Flush(Flush::default()), peer.index());
        let handle = self.open_request(Some(peer), state, Data::default(), Delivery::Caller);
        self.protocols[endpoint].close = Some(Close::draining(handle.index()));
        self.run_after(EndpointTask::CloseDeadline.of(endpoint), nanoseconds(timeout));
        self.step_drain(endpoint);
        handle
    }

    pub(super) fn step_drain(&mut self, endpoint: EndpointId) {
        let (entry, protocols) = (&mut self.endpoints[endpoint], &mut self.protocols[endpoint]);
        let Some(close) = protocols.close.as_mut().filter(|close| close.is_draining()) else {
            return;
        };
        // A completion may be that of a receive, whose message the program has yet to answer.
        let is_receiving = self.requests.first(endpoint, RequestList::Other).is_some();
        match close.step_drain(entry, is_receiving || self.requests.has_completions()) {
            DrainStep::Wait => {
                self.run_after(EndpointTask::Drain.of(endpoint), POLL_NS);
                self.settle(endpoint);
            }
            step => {
                if step == DrainStep::Unsupported {
                    self.requests[close.request()].note(Err(CANNOT_DRAIN));
                }
                let request = close.request();
                protocols.flushes.begin(entry, &mut self.requests, request);
                self.begin_close(endpoint, request);
            }
        }
    }

    /// Gives up a drain, for a plain close that takes its place.
    pub(super) fn cancel_drain(&mut self, endpoint: EndpointId) {
        if let Some(drain) = self.protocols[endpoint].close.take() {
            self.requests[drain.request()].note(Err(Error::Cancelled));
            self.complete(drain.request());
        }
    }

    pub(super) fn on_drained(&mut self, endpoint: EndpointId) {
        if let Some(close) = &mut self.protocols[endpoint].close {
            close.on_drained();
        }
    }
}

/// The side that is drained.
impl<T: Transport> Context<T> {
    pub(super) fn on_drain(&mut self, endpoint: EndpointId) {
        self.endpoints[endpoint].stop_sending();
        self.timers.run_soon(EndpointTask::AnswerDrain.of(endpoint));
    }

    pub(super) fn answer_drain(&mut self, endpoint: EndpointId) {
        let entry = &mut self.endpoints[endpoint];
        if entry.queued_operations() == 0 && !self.protocols[endpoint].flushes.has_rma() {
            entry.raise_control(PendingControl::DRAINED);
            self.settle(endpoint);
        } else {
            self.run_after(EndpointTask::AnswerDrain.of(endpoint), POLL_NS);
        }
    }
}
