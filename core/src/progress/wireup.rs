//! The beginning of endpoints and links, on either side.

use super::Context;
use crate::protocol::accept::{self, Caller, Crossing};
use crate::protocol::wireup::{NOT_REQUIRED, Next, receive_limits};
use crate::state::{
    EndpointEntry, EndpointId, EndpointTask, PendingControl, PendingEvents, Role, State, Task,
    nanoseconds,
};
use crate::transport::Transport;
use crate::types::{
    Connect, Endpoint, Error, Greeting, LinkId, Listener, Refusal, Target, Verdict,
};
use crate::wire::{Frame, Rejection};

/// The side that connects.
impl<T: Transport> Context<T> {
    pub(crate) fn start_connect(&mut self, connect: Connect<T::Name>) -> Result<Endpoint, Error> {
        let known = self.find_endpoint(&connect);
        let endpoint = known.map_or_else(|| self.open_endpoint(), Ok)?;
        let entry = &mut self.endpoints[endpoint];
        let handle = entry.handle();
        entry.set_visible(true);
        self.protocols[endpoint].wireup.set_connect(connect);
        if let Some(timeout) = connect.timeout.filter(|_| !entry.is_open()) {
            self.run_after(EndpointTask::WireupDeadline.of(endpoint), nanoseconds(timeout));
        }
        if known.is_none() {
            if let Target::Worker(id, _) = connect.target {
                self.endpoints.set_peer_id(endpoint, Some(id));
            }
            self.connect_link(endpoint);
        }
        Ok(handle)
    }

    /// The endpoint that already is what `wanted` asks for.
    fn find_endpoint(&self, wanted: &Connect<T::Name>) -> Option<EndpointId> {
        let serves = |it: &&EndpointEntry| {
            let wireup = &self.protocols[it.index()].wireup;
            let transport = wireup.required_transport().unwrap_or(it.thresholds().link.name);
            it.check_sendable().is_ok()
                && wanted.transport.is_none_or(|required| required == transport)
                && it.state() != State::AwaitingVerdict
                && wireup.serves(wanted, &self.config)
        };
        let found = match wanted.target {
            Target::Worker(id, _) => {
                let candidates = self.endpoints.with_peer_id(id).filter(serves);
                candidates.min_by_key(|it| (!it.is_visible(), !it.is_open()))
            }
            Target::Listener(_) => self.endpoints.iter().find(serves),
        };
        found.map(EndpointEntry::index)
    }

    /// Takes an endpoint, and sets its share of the store aside.
    fn open_endpoint(&mut self) -> Result<EndpointId, Error> {
        let limits = receive_limits(&self.config);
        let endpoint = self.endpoints.open(limits)?;
        self.store
            .reserve(limits.share(), |bytes| self.environment.more_memory(bytes))
            .inspect_err(|_| self.endpoints.free(endpoint))?;
        self.protocols[endpoint].reset();
        Ok(endpoint)
    }

    /// While the transport sets an incoming link up in slices, the host does so with its share.
    pub(super) fn prepare_for_endpoint(&mut self) {
        if self.links.oldest_unaccepted().is_some()
            && let Some(bytes) = self.store.bytes_to_reserve(receive_limits(&self.config).share())
        {
            self.environment.prepare_memory(bytes);
        }
    }

    pub(super) fn connect_link(&mut self, endpoint: EndpointId) {
        let wireup = &mut self.protocols[endpoint].wireup;
        let next =
            wireup.connect(&mut self.transport, &mut self.links, &mut self.endpoints[endpoint]);
        self.keep_a_link_free();
        self.continue_wireup(endpoint, next);
    }

    pub(super) fn on_link_up(&mut self, endpoint: EndpointId) {
        let (wireup, entry) = (&mut self.protocols[endpoint].wireup, &mut self.endpoints[endpoint]);
        match wireup.try_best_route_again(&mut self.transport, &mut self.links, entry) {
            Some(better) => {
                self.unlink(endpoint);
                self.endpoints[endpoint].set_link(better);
            }
            None => entry.raise_control(PendingControl::HELLO),
        }
    }

    pub(super) fn on_wireup_frame(
        &mut self,
        endpoint: EndpointId,
        frame: Frame,
        body: &[u8],
    ) -> Result<(), Error> {
        let (wireup, endpoints) = (&mut self.protocols[endpoint].wireup, &mut self.endpoints);
        let next =
            wireup.on_frame(&self.transport, endpoints, endpoint, &self.config, (frame, body))?;
        // Where both sides have connected at once, the link may be the one that the peer chose.
        let name = endpoints[endpoint].thresholds().link.name;
        if endpoints[endpoint].is_open() && wireup.required_transport().is_some_and(|it| it != name)
        {
            endpoints[endpoint].clear_events(PendingEvents::CONNECTED);
            return Err(NOT_REQUIRED);
        }
        if self.endpoints[endpoint].is_open() {
            self.on_open(endpoint, true);
        }
        self.continue_wireup(endpoint, next);
        Ok(())
    }

    pub(super) fn on_open(&mut self, endpoint: EndpointId, was_called: bool) {
        self.timers.cancel(EndpointTask::WireupDeadline.of(endpoint));
        let origin = self.transport.origin(self.endpoints[endpoint].link());
        self.protocols[endpoint].wireup.set_origin(origin);
        self.start_heartbeats(endpoint);
        self.start_lanes(endpoint, was_called);
    }

    pub(super) fn on_wireup_failed(&mut self, endpoint: EndpointId, error: Error) {
        let wireup = &mut self.protocols[endpoint].wireup;
        let next = wireup.on_link_down(&self.transport, &mut self.endpoints, endpoint, error);
        self.continue_wireup(endpoint, next);
    }

    fn continue_wireup(&mut self, endpoint: EndpointId, next: Next) {
        match next {
            Next::Wait => {}
            Next::Retry { delay_ns } => {
                self.environment.trace_step("wireup", "retry");
                self.unlink(endpoint);
                self.endpoints[endpoint].set_state(State::Connecting);
                self.run_after(EndpointTask::Connect.of(endpoint), delay_ns);
            }
            Next::Fail(error) => self.fail(endpoint, error),
        }
    }
}

/// The side that is called.
impl<T: Transport> Context<T> {
    pub(super) fn on_incoming(&mut self, number: Option<u32>) {
        let listener = number.and_then(|number| self.listeners.with_number(number));
        let link = (number.is_some() == listener.is_some()).then(|| self.links.open()).flatten();
        self.keep_a_link_free();
        self.transport.accept(link);
        if let Some(link) = link {
            self.leave_unaccepted(link, Role::AwaitingHello(listener));
        }
    }

    /// If no link is free, drops the oldest connection that has not sent its hello.
    pub(super) fn keep_a_link_free(&mut self) {
        let usage = self.links.usage();
        if let Some(oldest) =
            self.links.oldest_unaccepted().filter(|_| usage.used == usage.capacity)
        {
            self.environment.trace_step("wireup", "silent caller dropped");
            self.close_link(oldest);
        }
    }

    fn leave_unaccepted(&mut self, link: LinkId, role: Role) {
        self.links.set_role(link, role);
        self.run_after(Task::Link(link), nanoseconds(self.config.greeting_timeout));
    }

    pub(super) fn on_first_frame(
        &mut self,
        link: LinkId,
        listener: Option<Listener>,
        frame: Frame,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let (versions, from, secret) = match frame {
            Frame::Hello { versions, from, secret } => (versions, from, secret),
            Frame::Lane(frame) => return self.on_join(link, frame),
            _ => return Err(Error::Protocol("it did not greet")),
        };
        listener.map(|listener| self.listeners.name(listener)).transpose()?;
        let caller = Caller::check(&self.config, listener, versions, from, secret);
        match caller.and_then(|caller| Ok((caller, self.endpoint_for(&caller)?))) {
            Ok((caller, endpoint)) => {
                self.timers.cancel(Task::Link(link));
                self.links.set_role(link, Role::Owned(self.endpoints[endpoint].handle()));
                let wireup = &mut self.protocols[endpoint].wireup;
                wireup.set_origin(self.transport.origin(link));
                caller.adopt(wireup, &mut self.endpoints, endpoint, link, private_data)
            }
            Err(rejection) => {
                self.reject(link, rejection);
                Ok(())
            }
        }
    }

    /// A new endpoint, unless we are connecting to the same worker.
    fn endpoint_for(&mut self, caller: &Caller) -> Result<EndpointId, Rejection> {
        let may_be_crossed = |it: EndpointId| self.protocols[it].wireup.take_may_be_crossed();
        match caller.crossing(self.config.worker_id(), &self.endpoints, may_be_crossed) {
            Crossing::None => self.open_endpoint().map_err(|_| Rejection::Error(Error::PeerFull)),
            Crossing::KeepOurs => {
                self.environment.trace_step("wireup", "crossed and kept");
                Err(Rejection::Crossed)
            }
            Crossing::TakeTheirs(endpoint) => {
                self.environment.trace_step("wireup", "crossed and yielded");
                self.unlink(endpoint);
                self.timers.cancel(EndpointTask::Connect.of(endpoint));
                Ok(endpoint)
            }
        }
    }

    pub(super) fn on_verdict(&mut self, endpoint: EndpointId, verdict: Verdict) {
        let entry = &mut self.endpoints[endpoint];
        if verdict == Verdict::Accept {
            entry.set_visible(true);
            accept::welcome(entry);
            return self.settle(endpoint);
        }
        let link = entry.take_link();
        self.fail(endpoint, Error::Rejected);
        if let Some(link) = link {
            self.reject(link, Rejection::Error(Error::Rejected));
        }
    }

    pub(super) fn reject(&mut self, link: LinkId, rejection: Rejection) {
        self.leave_unaccepted(link, Role::Rejecting(rejection));
        self.send_rejection(link);
    }

    /// Sends the rejection of a link that has one, and closes it once that is done.
    pub(super) fn send_rejection(&mut self, link: LinkId) {
        let Role::Rejecting(rejection) = self.links.role(link) else { return };
        let header = Frame::Reject(rejection).header();
        match self.transport.greet(link, Greeting::Reject, header, &[]) {
            Ok(()) => {
                self.environment.trace_sent(None, header, 0);
                self.close_link(link);
            }
            Err(Refusal::Link) => {}
            Err(Refusal::Transport) => self.timers.run_soon(Task::Link(link)),
        }
    }
}
