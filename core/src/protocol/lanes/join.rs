//! The beginning and end of further lanes.
//!
//! The side that was called sends an `Offer`. The caller opens a link for each lane and greets with
//! `Join`, which `Joined` answers. Whoever finds a link dead closes it, and both then say `End` on
//! the first lane. Only the peer's `End` shows that nothing more can land through that link, so only
//! then do its pieces go again, and does the caller open another.

use core::{hash::Hasher, mem};

use super::{FIRST, Lanes, OUT_OF_TURN};
use crate::protocol::{Connection, flush::Flushes};
use crate::state::{EndpointEntry, Links, Role};
use crate::transport::Transport;
use crate::types::{Config, Error, Greeting, LinkId, PeerOrigin, Refusal, Routes};
use crate::wire::{LaneFrame, LaneKey, Serial};

/// How often lanes that have work are looked at.
const CHECK_NS: u64 = 200_000_000;
/// A lane has stalled after so many checks at which it had not moved, although the peer had
/// answered on the first lane. So a peer that is not polling loses no lane.
const CHECKS_WHEN_OPEN: u8 = 4;
const CHECKS_WHEN_JOINING: u8 = 15;
/// The pause before a lane is opened again. It doubles so many times while that fails.
const RETRY_NS: u64 = 1_000_000_000;
const RETRY_DOUBLINGS: u8 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Closed,
    Connecting(LinkId),
    /// This side's greeting waits to be sent.
    Greeting(LinkId),
    AwaitingJoined(LinkId),
    Open(LinkId),
}

/// Where one further lane is in its life.
#[derive(Default)]
pub(super) struct Joining {
    state: State,
    /// That of its present or last link.
    serial: u64,
    owes_end: bool,
    awaits_end: bool,
    /// It has been open, and so keeps its route.
    has_worked: bool,
    retries: u8,
    retry_at_ns: u64,
    has_moved: bool,
    idle_checks: u8,
}

impl Joining {
    pub fn link(&self) -> Option<LinkId> {
        match self.state {
            State::Closed => None,
            State::Connecting(link)
            | State::Greeting(link)
            | State::AwaitingJoined(link)
            | State::Open(link) => Some(link),
        }
    }

    pub fn note_progress(&mut self) {
        (self.has_moved, self.idle_checks, self.retries) = (true, 0, 0);
    }

    fn has_ended(&self) -> bool {
        self.state == State::Closed && !self.owes_end && !self.awaits_end
    }
}

#[derive(Clone, Copy, Default)]
enum Side {
    #[default]
    AwaitingOffer,
    Caller {
        key: LaneKey,
        routes: Routes,
        route_count: u8,
    },
    /// With the routes, until it has offered them.
    Called {
        key: LaneKey,
        unsent: Option<Routes>,
    },
}

/// What all the lanes of an endpoint share.
#[derive(Default)]
pub(super) struct Wireup {
    side: Side,
    /// One bit for each route that was passed over.
    failed_routes: u32,
    check_at_ns: Option<u64>,
    /// The peer's last flush acknowledgement at the last check.
    last_ack: Serial,
}

/// Opening.
impl Lanes {
    /// Wireup has finished, and has agreed on lanes.
    pub fn start<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        config: &Config,
        was_called: bool,
    ) {
        let (endpoint, link) = (&*connection.endpoint, connection.endpoint.link());
        self.count = endpoint.thresholds().lanes.into();
        self.open(FIRST, link, connection.transport.origin(link));
        if was_called {
            let key = LaneKey { endpoint: endpoint.index(), secret: secret(config, endpoint) };
            let unsent = Some(connection.transport.lane_routes(link));
            self.wireup.side = Side::Called { key, unsent };
        }
    }

    pub fn is_open(&self, lane: usize) -> bool {
        matches!(self.lanes[lane].joining.state, State::Open(_))
    }

    fn open(&mut self, lane: usize, link: LinkId, origin: PeerOrigin) {
        let joining = &mut self.lanes[lane].joining;
        (joining.state, joining.has_worked, joining.idle_checks) = (State::Open(link), true, 0);
        (self.infos[lane].is_open, self.infos[lane].origin) = (true, origin);
    }

    pub fn on_offer<T: Transport>(
        &mut self,
        connection: &Connection<T>,
        key: LaneKey,
        routes: &[u8],
    ) -> Result<(), Error> {
        let (Side::AwaitingOffer, Some(routes)) = (self.wireup.side, Routes::new(routes)) else {
            return Err(OUT_OF_TURN);
        };
        let count = connection.transport.lane_route_count(connection.endpoint.link(), &routes);
        self.wireup.side =
            Side::Caller { key, routes, route_count: count.clamp(1, u32::BITS as u8) };
        Ok(())
    }

    /// When the caller next opens a link for this lane.
    fn connect_at_ns(&self, lane: usize, endpoint: &EndpointEntry) -> Option<u64> {
        let joining = &self.lanes[lane].joining;
        let is_caller = matches!(self.wireup.side, Side::Caller { .. });
        (is_caller && joining.has_ended() && !endpoint.is_closing()).then_some(joining.retry_at_ns)
    }

    /// Starts to open a lane, if that is due. After an error the lane must be ended.
    pub fn connect<T: Transport>(
        &mut self,
        lane: usize,
        transport: &mut T,
        links: &mut Links,
        endpoint: &EndpointEntry,
        now_ns: u64,
    ) -> Result<(), Error> {
        let is_due = self.connect_at_ns(lane, endpoint).is_some_and(|due_ns| due_ns <= now_ns);
        let (Side::Caller { routes, route_count, .. }, true) = (self.wireup.side, is_due) else {
            return Ok(());
        };
        if !self.lanes[lane].joining.has_worked {
            self.infos[lane].route = self.least_used_route(route_count);
        }
        let link = links.open().ok_or(Error::Full)?;
        transport
            .connect_lane(link, endpoint.link(), &routes, self.infos[lane].route)
            .inspect_err(|_| links.free(link))?;
        links.set_role(link, Role::Lane(endpoint.index(), lane as u8));
        let joining = &mut self.lanes[lane].joining;
        (joining.state, joining.idle_checks) = (State::Connecting(link), 0);
        joining.serial = joining.serial.saturating_add(1);
        Ok(())
    }

    fn least_used_route(&self, route_count: u8) -> u8 {
        let users = |route: u8| {
            let lanes = self.lanes.iter().zip(self.infos());
            lanes.filter(|(it, info)| it.joining.link().is_some() && info.route == route).count()
        };
        let routes = (0..route_count).filter(|route| self.wireup.failed_routes & 1 << route == 0);
        routes.min_by_key(|&route| users(route)).unwrap_or(0)
    }

    pub fn on_link_up(&mut self, lane: usize) {
        if let State::Connecting(link) = self.lanes[lane].joining.state {
            self.lanes[lane].joining.state = State::Greeting(link);
        }
    }

    /// Makes an incoming link that of a lane, if it has the key and is no link that has ended.
    pub fn on_join(
        &mut self,
        link: LinkId,
        shown: LaneKey,
        lane: usize,
        route: u8,
        serial: u64,
    ) -> bool {
        let is_welcome = matches!(self.wireup.side, Side::Called { key, unsent: None } if key == shown)
            && (1..self.count).contains(&lane)
            && self.lanes[lane].joining.state == State::Closed
            && serial > self.lanes[lane].joining.serial;
        if is_welcome {
            // It may have overtaken the `End` of the link before, which it implies.
            self.unassign(lane);
            self.lanes[lane].joining =
                Joining { state: State::Greeting(link), serial, ..Joining::default() };
            self.infos[lane].route = route;
        }
        is_welcome
    }

    pub fn on_joined(&mut self, lane: usize, transport: &impl Transport) -> Result<(), Error> {
        let State::AwaitingJoined(link) = self.lanes[lane].joining.state else {
            return Err(OUT_OF_TURN);
        };
        self.open(lane, link, transport.origin(link));
        Ok(())
    }

    /// Sends the next frame of this file that is due on a lane, and says whether there was one.
    pub(super) fn send_wireup<T: Transport>(
        &mut self,
        lane: usize,
        connection: &mut Connection<T>,
    ) -> Result<bool, Refusal> {
        if lane != FIRST {
            return self.send_greeting(lane, connection);
        }
        if let Side::Called { key, unsent: Some(routes) } = self.wireup.side {
            let room = connection.endpoint.thresholds().link.max_body;
            let routes = Some(routes.as_bytes()).filter(|bytes| bytes.len() <= room);
            self.send_frame(FIRST, connection, LaneFrame::Offer(key), routes.unwrap_or_default())?;
            self.wireup.side = Side::Called { key, unsent: None };
            return Ok(true);
        }
        let Some(ended) = self.lanes.iter().position(|it| it.joining.owes_end) else {
            return Ok(false);
        };
        let end = LaneFrame::End { lane: ended as u8, serial: self.lanes[ended].joining.serial };
        self.send_frame(FIRST, connection, end, &[])?;
        self.lanes[ended].joining.owes_end = false;
        Ok(true)
    }

    fn send_greeting<T: Transport>(
        &mut self,
        lane: usize,
        connection: &mut Connection<T>,
    ) -> Result<bool, Refusal> {
        let Joining { state: State::Greeting(link), serial, .. } = self.lanes[lane].joining else {
            return Ok(false);
        };
        let (role, frame) = match (self.wireup.side, self.infos[lane].route) {
            (Side::Caller { key, .. }, route) => {
                (Greeting::Request, LaneFrame::Join { key, lane: lane as u8, route, serial })
            }
            _ => (Greeting::Accept, LaneFrame::Joined),
        };
        connection.transport.greet(link, role, frame.header(), &[])?;
        connection.trace_sent(frame.header(), 0);
        match role {
            Greeting::Request => self.lanes[lane].joining.state = State::AwaitingJoined(link),
            _ => self.open(lane, link, connection.transport.origin(link)),
        }
        Ok(true)
    }
}

/// Ending.
impl Lanes {
    /// Gives up a lane's link, if it has one, which the caller closes.
    pub fn take_link(&mut self, lane: usize) -> Option<LinkId> {
        let joining = &mut self.lanes[lane].joining;
        let link = joining.link()?;
        (joining.state, joining.owes_end, joining.awaits_end) = (State::Closed, true, true);
        self.infos[lane].is_open = false;
        Some(link)
    }

    /// Notes why a lane has ended or could not be opened, and when the caller tries again: at once
    /// while there is another route to try.
    pub fn note_failure(&mut self, lane: usize, error: Error, now_ns: u64) {
        let (joining, info) = (&mut self.lanes[lane].joining, &mut self.infos[lane]);
        (info.last_error, info.failures) = (Some(error), info.failures.wrapping_add(1));
        let Side::Caller { route_count, .. } = self.wireup.side else { return };
        if !joining.has_worked {
            self.wireup.failed_routes |= 1 << info.route;
            if self.wireup.failed_routes.count_ones() < route_count.into() {
                return;
            }
            self.wireup.failed_routes = 0;
        }
        joining.retry_at_ns = now_ns.saturating_add(RETRY_NS << joining.retries);
        joining.retries = RETRY_DOUBLINGS.min(joining.retries + 1);
    }

    /// Whether the peer's `End` is for a link that we still have, and must close first.
    pub fn is_ended_by(&self, lane: usize, serial: u64) -> Result<bool, Error> {
        let joining = &self.lanes[..self.count]
            .get(lane)
            .filter(|_| lane != FIRST)
            .ok_or(OUT_OF_TURN)?
            .joining;
        Ok(joining.link().is_some() && serial >= joining.serial)
    }

    pub fn on_end(&mut self, lane: usize, serial: u64) {
        let joining = &mut self.lanes[lane].joining;
        if serial >= joining.serial {
            // A later serial is that of a link whose `Join` has not come, and now must not.
            joining.owes_end |= serial > joining.serial;
            (joining.serial, joining.awaits_end) = (serial, false);
            self.unassign(lane);
        }
    }

    fn has_work(&self, lane: usize) -> bool {
        match self.lanes[lane].joining.state {
            State::Closed => false,
            State::Open(_) => self.lanes[lane].traffic.window.used() != 0,
            _ => true,
        }
    }

    /// Does the check for stalls, if it is due. Returns one bit for each lane that has stalled.
    pub fn check(&mut self, endpoint: &mut EndpointEntry, flushes: &Flushes, now_ns: u64) -> u32 {
        if self.wireup.check_at_ns.take_if(|due_ns| *due_ns <= now_ns).is_none() {
            return 0;
        }
        let last_ack = flushes.last_ack();
        let has_answered = mem::replace(&mut self.wireup.last_ack, last_ack) != last_ack;
        let mut stalled = 0;
        for lane in 1..self.count {
            let limit = if self.is_open(lane) { CHECKS_WHEN_OPEN } else { CHECKS_WHEN_JOINING };
            if self.has_work(lane) && !mem::take(&mut self.lanes[lane].joining.has_moved) {
                let idle_checks = &mut self.lanes[lane].joining.idle_checks;
                *idle_checks += u8::from(has_answered);
                stalled |= u32::from(*idle_checks >= limit) << lane;
                flushes.ping(endpoint);
            }
        }
        stalled
    }

    /// When the next check or the next attempt to connect is due.
    pub fn plan_next_ns(&mut self, endpoint: &EndpointEntry, now_ns: u64) -> Option<u64> {
        let has_work = (1..self.count).any(|lane| self.has_work(lane));
        let check_at_ns = self.wireup.check_at_ns.unwrap_or(now_ns.saturating_add(CHECK_NS));
        self.wireup.check_at_ns = has_work.then_some(check_at_ns);
        let connects = (1..self.count).filter_map(|lane| self.connect_at_ns(lane, endpoint));
        connects.chain(self.wireup.check_at_ns).min()
    }
}

/// It differs for each endpoint, and tells nothing of another's or of the worker's own secret.
#[expect(deprecated, reason = "it is the only keyed hash in `core`")]
fn secret(config: &Config, endpoint: &EndpointEntry) -> u64 {
    let mut hasher =
        core::hash::SipHasher::new_with_keys(config.secret(), config.salt() ^ config.lane_seed);
    core::hash::Hash::hash(&endpoint.handle(), &mut hasher);
    hasher.finish()
}
