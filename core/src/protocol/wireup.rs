//! Wireup: `Hello`, `Welcome`, `Ready`. The side that connects tries each route in turn.

use arrayvec::ArrayVec;

use super::Connection;
use crate::state::{
    EndpointEntry, EndpointId, Endpoints, Links, PendingControl, PendingEvents, Role, Senders,
    State,
};
use crate::transport::Transport;
use crate::types::{
    Config, Connect, Error, Greeting, LinkId, Listener, PassedOver, PeerOrigin, PrivateData,
    Refusal, Target, WorkerId,
};
use crate::wire::{Frame, ReceiveLimits, Rejection, VERSIONS};

/// The pause before a route with a full backlog is tried again.
const BACKLOG_RETRY_NS: u64 = 1_000_000;
/// The pause between rounds while nothing answers, and the wait for a crossing request.
const ABSENT_RETRY_NS: u64 = 10_000_000;
/// How often a route is tried again after its link was dropped. A peer drops a link that stays
/// silent, as ours does while the program is not polling.
const RECONNECTS: u8 = 3;

pub(crate) const NOT_REQUIRED: Error = Error::Unavailable("another transport was required");

/// What wireup needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// A frame or an event.
    Wait,
    /// To drop the link, if there is one, and connect again after this long.
    Retry {
        delay_ns: u64,
    },
    Fail(Error),
}

pub(crate) struct Wireup<Name> {
    /// How we reach the peer, if the program asked us to.
    connect: Option<Connect<Name>>,
    route: u8,
    reconnects: u8,
    /// This round has gone back to the best route, which it does once at most.
    went_back: bool,
    /// Why a peer that was reached could not be used, which says more than any route not tried.
    refusal: Option<Error>,
    /// We have sent a hello to an address, so one that crossed it may still be on its way.
    may_be_crossed: bool,
    passed_over: ArrayVec<PassedOver, 8>,
    listener: Option<Listener>,
    version: u8,
    peer_data: PrivateData,
    origin: PeerOrigin,
}

impl<Name> Default for Wireup<Name> {
    fn default() -> Self {
        Self {
            connect: None,
            route: 0,
            reconnects: 0,
            went_back: false,
            refusal: None,
            may_be_crossed: false,
            passed_over: ArrayVec::new(),
            listener: None,
            version: 0,
            peer_data: PrivateData::EMPTY,
            origin: PeerOrigin::Unknown,
        }
    }
}

/// What it has learned.
impl<Name> Wireup<Name> {
    pub fn passed_over(&self) -> &[PassedOver] {
        &self.passed_over
    }

    /// Our listener through which the peer came.
    pub fn listener(&self) -> Option<Listener> {
        self.listener
    }

    pub fn origin(&self) -> PeerOrigin {
        self.origin
    }

    pub fn set_origin(&mut self, origin: PeerOrigin) {
        self.origin = origin;
    }

    /// The only transport that the program wants.
    pub fn required_transport(&self) -> Option<&'static str> {
        self.connect.as_ref()?.transport
    }

    pub fn peer_data(&self) -> PrivateData {
        self.peer_data
    }
}

/// Finding a route.
impl<Name: Copy + PartialEq> Wireup<Name> {
    /// Whether this endpoint is the one that `wanted` asks for, given that it leads to the right
    /// worker if `wanted` names one. Other private data is another login, and gets its own.
    pub fn serves(&self, wanted: &Connect<Name>, config: &Config) -> bool {
        let is_for_worker = matches!(wanted.target, Target::Worker(..));
        let Some(own) = self.connect else { return is_for_worker };
        let sent = own.private_data.unwrap_or(config.private_data);
        (is_for_worker || own.target == wanted.target)
            && wanted.private_data.is_none_or(|data| data == sent)
    }

    /// Notes how to reach the peer. A later call can only give the earlier one a deadline.
    pub fn set_connect(&mut self, connect: Connect<Name>) {
        let own = self.connect.get_or_insert(connect);
        own.timeout = connect.timeout.or(own.timeout);
    }

    /// Opens a link by the current route, or by the next that can be tried.
    pub fn connect<T: Transport<Name = Name>>(
        &mut self,
        transport: &mut T,
        links: &mut Links,
        endpoint: &mut EndpointEntry,
    ) -> Next {
        let Some(Connect { target, timeout, .. }) = self.connect else { return Next::Wait };
        while self.route != u8::MAX
            && let Some(name) = transport.route_name(&target, self.route)
        {
            if self.required_transport().is_some_and(|required| required != name) {
                self.pass_over(transport, NOT_REQUIRED);
                continue;
            }
            match open_link(transport, links, endpoint, &target, self.route) {
                Ok(link) => {
                    endpoint.set_link(link);
                    return Next::Wait;
                }
                Err(Error::Full) => return Next::Retry { delay_ns: BACKLOG_RETRY_NS },
                Err(reason) => self.pass_over(transport, reason),
            }
        }
        if timeout.is_some() && !matches!(self.refusal, Some(Error::Version { .. })) {
            (self.route, self.went_back) = (0, false);
            return Next::Retry { delay_ns: ABSENT_RETRY_NS };
        }
        // A route that could be tried says more than one that could not.
        let reasons = self.passed_over.iter().map(|passed| passed.reason);
        let reason = reasons.max_by_key(|&reason| match reason {
            _ if self.refusal == Some(reason) => 2,
            _ if reason == NOT_REQUIRED => -1,
            Error::Unavailable(_) => 0,
            Error::Unreachable => 1,
            _ => 2,
        });
        Next::Fail(reason.unwrap_or(Error::Unreachable))
    }

    fn pass_over<T: Transport<Name = Name>>(&mut self, transport: &T, reason: Error) {
        if self.route == 0 {
            self.passed_over.clear();
        }
        let name = self.connect.and_then(|it| transport.route_name(&it.target, self.route));
        if let Some(transport) = name {
            self.passed_over.truncate(self.passed_over.capacity() - 1);
            self.passed_over.push(PassedOver { transport, reason });
        }
        (self.route, self.reconnects) = (self.route + 1, 0);
    }

    /// A link of ours is up. Returns a better one to use instead, if the listener has started
    /// between our try of the best route and this one. It opens the best route first.
    pub fn try_best_route_again<T: Transport<Name = Name>>(
        &mut self,
        transport: &mut T,
        links: &mut Links,
        endpoint: &EndpointEntry,
    ) -> Option<LinkId> {
        let Connect { target: target @ Target::Listener(_), .. } = self.connect? else {
            return None;
        };
        let (best, current) =
            (self.passed_over.first()?, transport.route_name(&target, self.route));
        if self.went_back || best.reason != Error::Unreachable || Some(best.transport) == current {
            return None;
        }
        let link = open_link(transport, links, endpoint, &target, 0).ok()?;
        (self.route, self.went_back) = (0, true);
        self.passed_over.clear();
        Some(link)
    }

    /// The link has ended before wireup did.
    pub fn on_link_down<T: Transport<Name = Name>>(
        &mut self,
        transport: &T,
        endpoints: &mut Endpoints,
        endpoint: EndpointId,
        error: Error,
    ) -> Next {
        let Some(connect) = self.connect else { return Next::Fail(error) };
        // Before our hello, a version is that of one transport, and another may still match.
        let has_greeted = endpoints[endpoint].state() != State::Connecting;
        match error {
            Error::Rejected | Error::PeerFull => return Next::Fail(error),
            Error::Version { .. } if has_greeted => return Next::Fail(error),
            Error::Full => return Next::Retry { delay_ns: BACKLOG_RETRY_NS },
            Error::PeerLost if self.reconnects < RECONNECTS => self.reconnects += 1,
            Error::Unavailable(_) | Error::Version { .. } => {
                self.refusal = Some(error);
                self.pass_over(transport, error);
            }
            _ => self.pass_over(transport, error),
        }
        if let Target::Listener(_) = connect.target {
            endpoints.set_peer_id(endpoint, None);
        }
        Next::Retry { delay_ns: 0 }
    }
}

/// Starts to connect by one route. With no link free, the error is [`Error::Full`].
fn open_link<T: Transport>(
    transport: &mut T,
    links: &mut Links,
    endpoint: &EndpointEntry,
    target: &Target<T::Name>,
    route: u8,
) -> Result<LinkId, Error> {
    let link = links.open().ok_or(Error::Full)?;
    transport.connect(link, target, route).inspect_err(|_| links.free(link))?;
    links.set_role(link, Role::Owned(endpoint.handle()));
    Ok(link)
}

/// The handshake.
impl<Name: Copy> Wireup<Name> {
    pub fn send_hello<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        config: &Config,
    ) -> Result<(), Refusal> {
        let Some(Connect { target, secret, private_data, .. }) = self.connect else {
            return Ok(());
        };
        let hello = Frame::Hello { versions: VERSIONS, from: config.worker_id(), secret };
        connection.greet(Greeting::Request, hello, &private_data.unwrap_or(config.private_data))?;
        connection.endpoint.set_state(State::AwaitingWelcome);
        self.may_be_crossed = matches!(target, Target::Worker(..));
        Ok(())
    }

    pub fn send_welcome<T: Transport>(
        &self,
        connection: &mut Connection<T>,
        config: &Config,
    ) -> Result<(), Refusal> {
        let (from, limits) = (config.worker_id(), receive_limits(config));
        let welcome = Frame::Welcome { version: self.version, from, limits };
        connection.greet(Greeting::Accept, welcome, &config.private_data)
    }

    pub fn send_ready<T: Transport>(
        &self,
        connection: &mut Connection<T>,
        config: &Config,
    ) -> Result<(), Refusal> {
        connection.send_frame(Frame::Ready(receive_limits(config)), false)?;
        open(connection.endpoint);
        Ok(())
    }

    /// Takes a frame of an endpoint that is not open yet.
    pub fn on_frame(
        &mut self,
        transport: &impl Transport,
        endpoints: &mut Endpoints,
        endpoint: EndpointId,
        config: &Config,
        (frame, body): (Frame, &[u8]),
    ) -> Result<Next, Error> {
        let (own_id, wanted) = (config.worker_id(), endpoints[endpoint].peer_id());
        let agree = |entry: &mut EndpointEntry, limits: ReceiveLimits| {
            let lanes = limits.lanes.min(config.limits.lanes as u8);
            entry.agree(transport.properties(entry.link()), ReceiveLimits { lanes, ..limits });
        };
        match (endpoints[endpoint].state(), frame) {
            (State::AwaitingWelcome, Frame::Welcome { version, from, limits }) => {
                if !(VERSIONS.0..=VERSIONS.1).contains(&version) {
                    return Err(Error::Version { oldest: version, newest: version });
                }
                if wanted.is_some_and(|wanted| wanted != from) {
                    return Err(Error::WrongWorker);
                }
                self.note_peer(endpoints, endpoint, from, version, body)?;
                agree(&mut endpoints[endpoint], limits);
                endpoints[endpoint].set_state(State::SendingReady);
                endpoints[endpoint].raise_control(PendingControl::READY);
            }
            (State::AwaitingWelcome, Frame::Reject(Rejection::Crossed)) => {
                return Ok(Next::Retry { delay_ns: ABSENT_RETRY_NS });
            }
            (State::AwaitingWelcome, Frame::Reject(Rejection::Error(error))) => return Err(error),
            // On a link that loops back, our own hello is the whole wireup.
            (State::AwaitingWelcome, Frame::Hello { from, secret, .. }) if from == own_id => {
                if wanted != Some(own_id) || secret != config.secret() {
                    return Err(Error::WrongWorker);
                }
                self.note_peer(endpoints, endpoint, from, VERSIONS.1, body)?;
                let limits = ReceiveLimits { lanes: 1, ..receive_limits(config) };
                agree(&mut endpoints[endpoint], limits);
                open(&mut endpoints[endpoint]);
            }
            (State::AwaitingReady, Frame::Ready(limits))
                if endpoints[endpoint].pending_control().is_empty() =>
            {
                agree(&mut endpoints[endpoint], limits);
                open(&mut endpoints[endpoint]);
            }
            _ => return Err(Error::Protocol("a frame came out of turn during wireup")),
        }
        Ok(Next::Wait)
    }

    /// Notes who the peer says it is.
    pub(super) fn note_peer(
        &mut self,
        endpoints: &mut Endpoints,
        endpoint: EndpointId,
        id: WorkerId,
        version: u8,
        private_data: &[u8],
    ) -> Result<(), Error> {
        self.peer_data = PrivateData::new(private_data)
            .map_err(|_| Error::Protocol("its private data is too long"))?;
        self.version = version;
        endpoints.set_peer_id(endpoint, Some(id));
        Ok(())
    }

    /// Notes that the peer's link is the one in use, and the listener through which it came.
    pub(super) fn note_incoming(&mut self, listener: Option<Listener>) {
        (self.listener, self.may_be_crossed) = (listener, false);
    }

    /// Says, once, that a hello from this peer may be one that crossed ours.
    pub fn take_may_be_crossed(&mut self) -> bool {
        core::mem::take(&mut self.may_be_crossed)
    }
}

pub(crate) fn receive_limits(config: &Config) -> ReceiveLimits {
    ReceiveLimits::of(&config.limits, config.grows)
}

fn open(endpoint: &mut EndpointEntry) {
    endpoint.set_state(State::Open);
    endpoint.set_visible(true);
    endpoint.wake(Senders::PROGRAM);
    if !endpoint.is_closing() {
        endpoint.raise_event(PendingEvents::CONNECTED);
    }
}
