//! A subscriber on another host than its publisher.

use super::timers::{Backoff, ListeningClock};
use super::window::{self, Window};
use super::wire::{self, Body, Heartbeat, Route, Status, Welcome};
use super::{Counters, IN_FLIGHT_BYTES};
use crate::broadcast::ring::{LOSS, PADDING};
use crate::broadcast::{Cursor, Writer};
use crate::types::Error;

/// How soon any progress is reported.
const STATUS_NS: u64 = 1_000_000;
/// How soon a hole is reported again.
const RETRY_NS: u64 = 2_000_000;
/// The most records that one call passes on.
const MAX_FORWARDED: usize = 256;
/// After so many heartbeats of our own with nothing from the group, we ask for our own data too.
const GROUP_TIMEOUT_HEARTBEATS: u8 = 12;

const MALFORMED: Error = Error::Protocol("a topic's record is malformed");

/// Receives one stream, asks for what is missing, and passes whole messages on in order.
#[derive(Debug)]
pub struct Receiver<M> {
    route: Route,
    window: Window<M>,
    /// The furthest that the publisher is known to have come.
    known: Heartbeat,
    /// The holes before this position were reported.
    requested: u64,
    /// Whether lines were given up since the last message.
    has_skipped: bool,
    group_heartbeats_left: u8,
    /// What the last status said, without its holes.
    reported: Status,
    status: Backoff,
    retry: Backoff,
    clock: ListeningClock,
    heard_ns: u64,
    timeout_ns: Option<u64>,
    /// Why nothing more will arrive.
    ending: Option<Error>,
    counters: Counters,
}

impl Receiver<()> {
    /// The words of memory that a receiver needs for a ring of `capacity` bytes.
    pub const fn words(capacity: u64) -> usize {
        window::words(capacity)
    }
}

impl<M: AsMut<[u64]>> Receiver<M> {
    pub(super) fn new(
        route: Route,
        welcome: Welcome,
        memory: M,
        timeout_ns: Option<u64>,
        now_ns: u64,
    ) -> Self {
        Self {
            route,
            window: Window::new(memory, welcome.capacity, welcome.start.position),
            known: Heartbeat::default(),
            requested: 0,
            has_skipped: false,
            group_heartbeats_left: 0,
            reported: Status::default(),
            status: Backoff::after(now_ns, 0),
            retry: Backoff::after(now_ns, RETRY_NS),
            clock: ListeningClock::new(now_ns),
            heard_ns: 0,
            timeout_ns,
            ending: None,
            counters: Counters::default(),
        }
    }

    /// The publisher's random number.
    pub fn stream(&self) -> u64 {
        self.route.stream
    }

    /// What has happened so far.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Takes a datagram that came to the subscriber, or to its group.
    pub fn receive(&mut self, datagram: &[u8], now_ns: u64) {
        let is_ours = |route: &Route| {
            route.stream == self.route.stream && [0, self.route.session].contains(&route.session)
        };
        let Some((route, body)) = wire::decode(datagram).filter(|(route, _)| is_ours(route)) else {
            self.counters.foreign += 1;
            return;
        };
        self.clock.advance(now_ns);
        self.heard_ns = self.clock.elapsed_ns;
        if route.session == 0 {
            self.group_heartbeats_left = GROUP_TIMEOUT_HEARTBEATS;
        }
        match body {
            Body::Data { position, lines } => {
                self.counters.datagrams += 1;
                self.known.sent = self.known.sent.max(position + lines.len() as u64);
                let received = self.window.received;
                self.window.store(position, lines);
                if self.window.received != received {
                    self.retry = Backoff::after(now_ns, RETRY_NS);
                }
            }
            Body::Heartbeat(heard) => {
                let known = self.known;
                self.known = Heartbeat {
                    sent: known.sent.max(heard.sent),
                    tail: known.tail.max(heard.tail),
                    newest: known.newest.max(heard.newest),
                    next_sequence: known.next_sequence.max(heard.next_sequence),
                    end: known.end.or(heard.end),
                };
                if route.session != 0 {
                    self.group_heartbeats_left = self.group_heartbeats_left.saturating_sub(1);
                }
            }
            Body::Refusal(refusal) if route.session != 0 => self.end(refusal.error()),
            _ => {}
        }
    }

    /// Takes the start of a datagram of ours that found the publisher's port closed.
    pub fn receive_bounce(&mut self, start: &[u8]) {
        if wire::decode_route(start) == Some(self.route) {
            self.end(Error::PeerLost);
        }
    }

    fn end(&mut self, cause: Error) {
        let was_closed = cause == Error::PeerLost && self.known.end.is_some();
        self.ending.get_or_insert(if was_closed { Error::Closed } else { cause });
    }

    /// Writes whole messages to `ring`, whose room is made with `may_release`. Returns how many
    /// records it passed on; or, once there will be no more, why: [`Error::Closed`] at best.
    pub fn forward(
        &mut self,
        ring: &mut Writer,
        may_release: impl Fn(u64) -> bool,
    ) -> Result<usize, Error> {
        let make_room = |ring: &mut Writer, len: usize| {
            ring.has_room(len) || ring.make_room(len, &may_release).is_ok()
        };
        // More at once would overtake a lossy reader that keeps up.
        let last_position = self.window.released + self.window.capacity() / 2;
        let mut count = 0;
        while count < MAX_FORWARDED && self.window.released < last_position {
            let (position, capacity) = (self.window.released, self.window.capacity());
            let record = match self.window.header() {
                Some(header) => Some((header, header.next(position, capacity).ok_or(MALFORMED)?)),
                None => None,
            };
            let Some((header, next)) = record.filter(|it| it.1.position <= self.window.received)
            else {
                if self.skip_lost_lines() {
                    count += 1;
                    continue;
                }
                let (Some(ending), 0) = (self.ending, count) else { break };
                if ending != Error::Evicted && self.known.next_sequence > ring.head().sequence {
                    if !make_room(ring, 0) {
                        break;
                    }
                    ring.skip_to(self.known.next_sequence);
                    return Ok(1);
                }
                return Err(ending);
            };
            if self.has_skipped && header.sequence > ring.head().sequence {
                if !make_room(ring, 0) {
                    break;
                }
                ring.skip_to(header.sequence);
            }
            if header.sequence != ring.head().sequence || header.len == LOSS {
                return Err(MALFORMED);
            }
            if header.len != PADDING {
                if !make_room(ring, header.len as usize) {
                    break;
                }
                ring.write(header.tag, self.window.payload(header.len as usize));
                self.has_skipped = false;
            }
            self.window.released = next.position;
            count += 1;
        }
        Ok(count)
    }

    /// Goes on from the publisher's oldest record, if what is missing is older. If that was lost in
    /// turn before it could be repaired, goes on from the newest.
    fn skip_lost_lines(&mut self) -> bool {
        let Heartbeat { tail, newest, .. } = self.known;
        let is_lost = tail > self.window.received;
        if is_lost {
            self.window.skip_to(if self.has_skipped { newest.max(tail) } else { tail });
            self.has_skipped = true;
        }
        is_lost
    }

    /// Reports new holes at once, and progress when there is enough of it or its time has come.
    /// `reader` is the cursor of the ring that [`forward`](Self::forward) writes.
    pub fn transmit(&mut self, reader: &Cursor, now_ns: u64, send: impl FnOnce(&[u8], &[u8])) {
        if self.ending.is_some() {
            return;
        }
        self.clock.advance(now_ns);
        if self.clock.has_passed(self.heard_ns, self.timeout_ns) {
            return self.end(Error::PeerLost);
        }
        let (received, released) = (self.window.received, self.window.released);
        if self.known.end.is_some_and(|end| received >= end) {
            self.end(Error::Closed);
            return self.leave(send);
        }
        let mut status = Status {
            received,
            released,
            sequence: reader.place().sequence,
            missed: reader.missed(),
            hears_group: self.group_heartbeats_left > 0,
            ..Status::default()
        };
        if status != self.reported {
            self.status.fire_within(now_ns, STATUS_NS);
        }
        let step = (self.window.capacity() / 16).min(IN_FLIGHT_BYTES / 4);
        let is_urgent = received - self.reported.received >= step
            || released - self.reported.released >= step
            || status.hears_group != self.reported.hears_group;
        let plain = status.clone();
        self.list_holes(&mut status, now_ns);
        if self.status.fire(now_ns) || is_urgent || !status.holes.is_empty() {
            self.reported = plain;
            wire::encode(self.route, &Body::Status(status), send);
        }
    }

    fn list_holes(&mut self, status: &mut Status, now_ns: u64) {
        let limit = super::window_end(status.received, status.released, self.window.capacity());
        if self.requested <= status.received {
            self.retry = Backoff::after(now_ns, RETRY_NS);
        }
        status.is_repeated = self.retry.fire(now_ns);
        let start = if status.is_repeated { 0 } else { self.requested };
        let mut range = start.max(status.received)..self.known.sent.min(limit);
        while !status.holes.is_full() && !range.is_empty() {
            let hole = self.window.first_hole(range.clone());
            range.start = hole.as_ref().map_or(range.end, |hole| hole.end);
            status.holes.extend(hole);
        }
        self.requested = self.requested.max(range.start);
        self.counters.holes += status.holes.len() as u64;
    }

    /// When [`transmit`](Self::transmit) next has something to do, unless a datagram comes first.
    pub fn deadline_ns(&self) -> Option<u64> {
        let retry_ns = (self.requested > self.window.received).then_some(self.retry.due_ns);
        self.ending.is_none().then_some(self.status.due_ns.min(retry_ns.unwrap_or(u64::MAX)))
    }

    /// Tells the publisher that nothing more is needed.
    pub fn leave(&self, send: impl FnOnce(&[u8], &[u8])) {
        wire::encode(self.route, &Body::Leave, send);
    }
}
