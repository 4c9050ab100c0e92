//! Runs an endpoint's lanes: their frames, their events, and the one task that sends on them.

#![allow(unsafe_code)]

use super::Context;
use crate::protocol::RequestState;
use crate::protocol::lanes::{FIRST, Hold, Lanes, OUT_OF_TURN, Sent};
use crate::state::{EndpointId, EndpointTask, Role, Senders, Span, Task};
use crate::transport::Transport;
use crate::types::{Error, Finish, LinkEvent, LinkId, Refusal};
use crate::wire::{Frame, LaneFrame, Rejection};

/// The most frames and pieces that one lane starts in a pass.
const BUDGET: usize = 32;

impl<T: Transport> Context<T> {
    /// Those of an endpoint that has agreed on lanes.
    fn lanes(&mut self, endpoint: EndpointId) -> Option<&mut Lanes> {
        self.protocols[endpoint].lanes.as_deref_mut().filter(|it| it.count() != 0)
    }

    /// Wireup has finished.
    pub(super) fn start_lanes(&mut self, endpoint: EndpointId, was_called: bool) {
        let (mut connection, parts) = self.split(endpoint, Senders::PIECES);
        if let Some(lanes) = &mut parts.protocols.lanes
            && connection.endpoint.thresholds().lanes > 1
        {
            lanes.start(&mut connection, parts.config, was_called);
            connection.endpoint.wake(Senders::PIECES);
        }
    }

    /// Ends the lanes that have stalled, opens those that are due, and sends what waits.
    pub(super) fn run_lanes(&mut self, endpoint: EndpointId) {
        let now_ns = self.environment.now_ns();
        let (entry, protocols) = (&mut self.endpoints[endpoint], &mut self.protocols[endpoint]);
        let Some(lanes) = &mut protocols.lanes else { return };
        let (stalled, count) = (lanes.check(entry, &protocols.flushes, now_ns), lanes.count());
        lanes.reassign(now_ns);
        for lane in 1..count {
            if stalled & 1 << lane != 0 {
                self.environment.trace_step("lane", "stalled");
                self.end_lane(endpoint, lane, Error::Timeout);
            }
            self.connect_lane(endpoint, lane, now_ns);
        }
        (0..count).for_each(|lane| self.send_on_lane(endpoint, lane));
        if let Some(lanes) = &mut self.protocols[endpoint].lanes
            && let Some(due_ns) = lanes.plan_next_ns(&self.endpoints[endpoint], now_ns)
        {
            self.timers.run_by(EndpointTask::Lanes.of(endpoint), due_ns);
        }
        self.settle(endpoint);
    }

    fn connect_lane(&mut self, endpoint: EndpointId, lane: usize, now_ns: u64) {
        let Some(lanes) = &mut self.protocols[endpoint].lanes else { return };
        let entry = &self.endpoints[endpoint];
        match lanes.connect(lane, &mut self.transport, &mut self.links, entry, now_ns) {
            Ok(()) => self.keep_a_link_free(),
            Err(error) => self.end_lane(endpoint, lane, error),
        }
    }

    fn send_on_lane(&mut self, endpoint: EndpointId, lane: usize) {
        for _ in 0..BUDGET {
            let (mut connection, parts) = self.split(endpoint, Senders::PIECES);
            let Some(lanes) = &mut parts.protocols.lanes else { return };
            let sent = lanes.send_next(lane, &mut connection, parts.requests, parts.regions);
            match sent {
                Ok(_) if lane == FIRST => connection.endpoint.end_turn(Senders::PIECES),
                Err(_) if lane == FIRST => connection.endpoint.wait_for_turn(Senders::PIECES),
                _ => {}
            }
            match sent {
                Ok(Sent::Nothing) | Err(Refusal::Link) => return,
                Ok(Sent::Something) => {}
                Ok(Sent::Finished(hold)) => self.let_go(endpoint, Some(hold)),
                Err(Refusal::Transport) => break,
            }
        }
        self.endpoints[endpoint].wake(Senders::PIECES);
    }

    /// Follows whatever has happened on a lane: drops its hold, and wakes all that may have waited.
    fn let_go(&mut self, endpoint: EndpointId, hold: Option<Hold>) {
        self.endpoints[endpoint].wake(Senders::PIECES | Senders::OPERATIONS | Senders::COPIES);
        match hold {
            Some(Hold::Request(request)) => self.release_request(request),
            Some(Hold::Region(region)) => self.regions.unpin(region),
            None => {}
        }
    }

    /// Does something to an endpoint's lanes that may end a piece, and is told the time.
    fn update_lanes(
        &mut self,
        endpoint: EndpointId,
        update: impl FnOnce(&mut Lanes, u64) -> Option<Hold>,
    ) {
        let now_ns = self.environment.now_ns();
        let hold = self.lanes(endpoint).and_then(|lanes| update(lanes, now_ns));
        self.let_go(endpoint, hold);
    }
}

/// Frames and events.
impl<T: Transport> Context<T> {
    /// Takes the greeting of an incoming link that wants to be a lane.
    pub(super) fn on_join(&mut self, link: LinkId, frame: LaneFrame) -> Result<(), Error> {
        let LaneFrame::Join { key, lane, route, serial } = frame else { return Err(OUT_OF_TURN) };
        let endpoint = key.endpoint;
        if self.endpoints.is_live(endpoint)
            && self.endpoints[endpoint].is_open()
            && self
                .lanes(endpoint)
                .is_some_and(|it| it.on_join(link, key, lane.into(), route, serial))
        {
            self.timers.cancel(Task::Link(link));
            self.links.set_role(link, Role::Lane(endpoint, lane));
            self.let_go(endpoint, None);
        } else {
            self.reject(link, Rejection::Error(Error::WrongWorker));
        }
        Ok(())
    }

    /// Takes a whole frame of a further lane, or one of the first lane that is about lanes.
    pub(super) fn on_lane_frame(
        &mut self,
        endpoint: EndpointId,
        lane: usize,
        frame: Frame,
        body: &[u8],
    ) -> Result<(), Error> {
        let (connection, parts) = self.split(endpoint, Senders::PIECES);
        let lanes = parts.protocols.lanes.as_deref_mut().filter(|it| it.count() != 0);
        let (lanes, frame) = match (lanes, frame) {
            (Some(lanes), Frame::Lane(frame)) => (lanes, frame),
            (_, Frame::Reject(Rejection::Error(error))) => return Err(error),
            _ => return Err(OUT_OF_TURN),
        };
        let mut hold = None;
        match frame {
            LaneFrame::Offer(key) if lane == FIRST => lanes.on_offer(&connection, key, body)?,
            LaneFrame::Joined => lanes.on_joined(lane, connection.transport)?,
            LaneFrame::End { lane: ended, serial } if lane == FIRST => {
                if lanes.is_ended_by(ended.into(), serial)? {
                    self.end_lane(endpoint, ended.into(), Error::PeerLost);
                }
                self.lanes(endpoint).ok_or(OUT_OF_TURN)?.on_end(ended.into(), serial);
            }
            LaneFrame::ReadPiece { slot, source, offset, len } => {
                lanes.on_read_piece(lane, slot, source, offset, len)?
            }
            LaneFrame::PieceDone { slot, outcome } => {
                hold = lanes.on_piece_done(lane, slot, outcome, connection.environment.now_ns())?;
                if let (Some(Hold::Request(request)), Err(error)) = (hold, outcome) {
                    parts.requests[request].note(outcome);
                    if matches!(&parts.states[request], RequestState::Rma(it) if it.is_put()) {
                        parts
                            .protocols
                            .flushes
                            .note_target_error(error, parts.requests[request].epoch());
                    }
                }
            }
            _ => {
                let memory =
                    lanes.begin_filling(lane, frame, body.len(), parts.requests, parts.regions)?;
                if let Some(memory) = memory {
                    // SAFETY: it stays writable until `on_filled`.
                    unsafe { Span::new(memory) }.write(body);
                }
                hold = lanes.on_filled(lane, connection.environment.now_ns());
            }
        }
        self.let_go(endpoint, hold);
        Ok(())
    }

    /// Ends a frame of lanes whose body the transport puts in place.
    pub(super) fn take_long_piece(
        &mut self,
        link: LinkId,
        (endpoint, lane): (EndpointId, usize),
        frame: LaneFrame,
        len: usize,
    ) -> Result<(), Error> {
        let lanes = self.protocols[endpoint].lanes.as_deref_mut().ok_or(OUT_OF_TURN);
        let memory = lanes
            .and_then(|it| it.begin_filling(lane, frame, len, &self.requests, &mut self.regions));
        if let Ok(Some(memory)) = memory {
            // SAFETY: it stays writable until `on_filled`, or until the link is closed.
            if unsafe { self.transport.receive_into(link, memory) } == Finish::Later {
                return Ok(());
            }
        } else {
            self.transport.consume(link);
        }
        memory.map(|_| self.on_lane_filled(endpoint, lane))
    }

    pub(super) fn on_lane_filled(&mut self, endpoint: EndpointId, lane: usize) {
        self.update_lanes(endpoint, |lanes, now_ns| lanes.on_filled(lane, now_ns));
    }

    /// The transport has finished the piece in `slot`, or else the lane's gathered send.
    pub(super) fn on_lane_finished(&mut self, endpoint: EndpointId, lane: usize, slot: Option<u8>) {
        self.update_lanes(endpoint, |lanes, now_ns| match slot {
            Some(slot) => lanes.on_copied(slot, now_ns),
            None => lanes.on_sent(lane),
        });
    }

    /// Takes an event of a further lane.
    pub(super) fn on_lane_event(&mut self, endpoint: EndpointId, lane: usize, event: LinkEvent) {
        match event {
            LinkEvent::Up(_) if let Some(lanes) = self.lanes(endpoint) => lanes.on_link_up(lane),
            LinkEvent::Filled(_) => self.on_lane_filled(endpoint, lane),
            LinkEvent::Finished { token, .. } => self.on_finished(endpoint, lane, token, 0),
            _ => {}
        }
        self.endpoints[endpoint].wake(Senders::PIECES);
        self.settle(endpoint);
    }
}

/// Ending.
impl<T: Transport> Context<T> {
    /// A further lane's link has ended, or has brought something after which it must. A breach of
    /// the protocol ends the whole endpoint, but only once the link is known to lead to its peer.
    pub(super) fn on_lane_down(&mut self, endpoint: EndpointId, lane: usize, error: Error) {
        if matches!(error, Error::Protocol(_))
            && self.lanes(endpoint).is_some_and(|it| it.is_open(lane))
        {
            return self.fail(endpoint, error);
        }
        self.end_lane(endpoint, lane, error);
        self.settle(endpoint);
    }

    fn end_lane(&mut self, endpoint: EndpointId, lane: usize, error: Error) {
        let now_ns = self.environment.now_ns();
        let Some(lanes) = self.lanes(endpoint) else { return };
        let detail = if lanes.is_open(lane) { "ended" } else { "passed over" };
        lanes.note_failure(lane, error, now_ns);
        self.environment.trace_step("lane", detail);
        self.close_lane(endpoint, lane).for_each(|hold| self.let_go(endpoint, Some(hold)));
        self.let_go(endpoint, None);
    }

    /// Closes a lane's link, unless it is the first's, and returns what the transport has let go of.
    fn close_lane(
        &mut self,
        endpoint: EndpointId,
        lane: usize,
    ) -> impl Iterator<Item = Hold> + use<T> {
        let link = self.lanes(endpoint).and_then(|lanes| lanes.take_link(lane));
        if let Some(link) = link.filter(|_| lane != FIRST) {
            self.transport.discard_unsent(link);
            self.close_link(link);
        }
        self.lanes(endpoint).map(|lanes| lanes.take_holds(lane)).into_iter().flatten()
    }

    /// Closes the lanes of an endpoint whose first link is closed, and whose requests end next.
    pub(super) fn close_lanes(&mut self, endpoint: EndpointId) {
        for lane in 0..self.lanes(endpoint).map_or(0, |lanes| lanes.count()) {
            for hold in self.close_lane(endpoint, lane) {
                if let Hold::Region(region) = hold {
                    self.regions.unpin(region);
                }
            }
        }
    }
}
