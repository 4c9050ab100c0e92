//! Takes the transport's events.

use super::Context;
use crate::protocol::{Owner, RequestState, lanes::FIRST};
use crate::state::{EndpointId, Role, Senders};
use crate::transport::Transport;
use crate::types::{Error, LinkEvent, LinkId, Token};

impl<T: Transport> Context<T> {
    pub(super) fn take_link_event(&mut self, event: LinkEvent) {
        let link = match event {
            LinkEvent::Incoming { listener } => return self.on_incoming(listener),
            LinkEvent::Worked => return self.prepare_for_endpoint(),
            LinkEvent::Down(link, error) => return self.on_link_down(link, error),
            LinkEvent::Up(link)
            | LinkEvent::Writable(link)
            | LinkEvent::Filled(link)
            | LinkEvent::Finished { link, .. } => link,
        };
        let endpoint = match self.links.lane(link) {
            Some((endpoint, FIRST)) => endpoint,
            Some((endpoint, lane)) => return self.on_lane_event(endpoint, lane, event),
            None => return self.send_rejection(link),
        };
        match event {
            LinkEvent::Up(_) => self.on_link_up(endpoint),
            LinkEvent::Filled(_) => self.on_filled(endpoint),
            LinkEvent::Finished { token, fetched, .. } => {
                self.on_finished(endpoint, FIRST, token, fetched)
            }
            _ => self.endpoints[endpoint].wake(Senders::all()),
        }
        self.settle(endpoint);
    }

    /// A link has ended, or its peer has said something after which it must.
    #[cold]
    pub(super) fn on_link_down(&mut self, link: LinkId, error: Error) {
        match self.links.role(link) {
            Role::Owned(endpoint) if self.endpoints[endpoint.index()].is_open() => {
                self.fail(endpoint.index(), error)
            }
            Role::Owned(endpoint) => self.on_wireup_failed(endpoint.index(), error),
            Role::Lane(endpoint, lane) => self.on_lane_down(endpoint, lane.into(), error),
            Role::AwaitingHello(_) | Role::Rejecting(_) => self.close_link(link),
            Role::Closed => {}
        }
    }

    /// The transport is done with the memory of a gathered send, a read, a write or an atomic.
    pub(super) fn on_finished(
        &mut self,
        endpoint: EndpointId,
        lane: usize,
        token: Token,
        fetched: u64,
    ) {
        match Owner::of(token) {
            Owner::Piece(slot) => self.on_lane_finished(endpoint, lane, Some(slot)),
            Owner::LaneSend => self.on_lane_finished(endpoint, lane, None),
            Owner::Reply(record) => {
                if let Some(reply) = self.store.get_reply_mut(record) {
                    reply.in_flight -= 1;
                }
                self.endpoints[endpoint].wake(Senders::REPLIES);
            }
            Owner::Request(request) => {
                let entry = &mut self.requests[request];
                if let RequestState::Rma(operation) = &self.states[request] {
                    operation.on_finished(entry, fetched);
                }
                // Its next step may have been waiting for this.
                if let Some(queue) = entry.queue() {
                    self.endpoints[endpoint].wake(queue.sender());
                }
                self.release_request(request);
            }
        }
    }
}
