//! A publisher's side: who has joined, what each was sent, and repairs.

use core::net::SocketAddr;
use core::ops::Range;

use super::remote::{Flow, HEARTBEAT_NS, Remote};
use super::timers::{Backoff, ListeningClock};
use super::wire::{
    self, Body, DATA_HEAD_BYTES, Heartbeat, MIN_DATAGRAM_BYTES, Refusal, Request, Route, Status,
    Welcome,
};
use super::{Counters, IN_FLIGHT_BYTES};
use crate::broadcast::{History, Mode, ring::LINE_BYTES};

/// The most datagrams of new data in one call.
const BUDGET: usize = 64;
/// How many repairs to the group are remembered, so that other reports of them are ignored.
const MERGED_REPAIRS: usize = 16;
/// What every path carries.
const SHORT_DATAGRAM_BYTES: usize = 512;

/// What a sender is told once.
#[derive(Clone, Copy, Debug)]
pub struct SenderConfig {
    /// The publisher's random number, which is not zero.
    pub stream: u64,
    /// The longest datagram.
    pub datagram_bytes: usize,
    /// How long a subscriber may be silent.
    pub timeout_ns: Option<u64>,
}

/// A subscriber that has proved its address, and is to be [admitted](Sender::admit) or
/// [refused](Sender::refuse).
#[derive(Clone, Copy, Debug)]
pub struct JoinRequest<A> {
    /// Where it is.
    pub address: A,
    /// What it asks for.
    pub request: Request,
    route: Route,
}

/// Sends one ring to the subscribers in a table `T`. Every method that sends does so by a closure,
/// which gets an address and the two parts of a datagram.
#[derive(Debug)]
pub struct Sender<A, T> {
    table: T,
    /// No slot from here on is in use.
    slots_used: usize,
    /// The slot that is served first next time.
    turn: usize,
    group: Option<(A, Flow)>,
    group_repairs: [Range<u64>; MERGED_REPAIRS],
    /// Until this time there is nothing to send, unless the ring's head leaves this position.
    idle: (u64, u64),
    clock: ListeningClock,
    timeout_ns: Option<u64>,
    out: Output,
}

/// Makes the datagrams that carry the ring, and counts them.
#[derive(Debug)]
struct Output {
    stream: u64,
    datagram_bytes: usize,
    is_closed: bool,
    counters: Counters,
}

/// One subscriber, or the group.
#[derive(Clone, Copy)]
struct Destination<A> {
    address: A,
    route: Route,
    datagram_bytes: usize,
}

impl<A: Copy> Destination<A> {
    fn send(&self, body: &Body<'_>, send: &mut impl FnMut(A, &[u8], &[u8])) {
        wire::encode(self.route, body, |head, rest| send(self.address, head, rest));
    }

    /// Sends the start of `range` in up to `budget` datagrams, and returns how many it took.
    fn send_lines(
        &self,
        ring: &History<'_>,
        range: &mut Range<u64>,
        budget: usize,
        send: &mut impl FnMut(A, &[u8], &[u8]),
    ) -> usize {
        let most = (self.datagram_bytes - DATA_HEAD_BYTES) as u64 & !(LINE_BYTES - 1);
        let mut count = 0;
        while count < budget && !range.is_empty() {
            let lines = ring.bytes(range.start..range.end.min(range.start + most));
            self.send(&Body::Data { position: range.start, lines }, send);
            range.start += lines.len() as u64;
            count += 1;
        }
        count
    }
}

impl Output {
    fn to<A>(&self, address: A, route: Route) -> Destination<A> {
        Destination { address, route, datagram_bytes: self.datagram_bytes }
    }

    fn to_group<A>(&self, address: A) -> Destination<A> {
        self.to(address, Route { stream: self.stream, ..Route::default() })
    }

    fn to_remote<A: Copy>(&self, remote: &Remote<A>, now_ns: u64) -> Destination<A> {
        let most = if now_ns < remote.short_until_ns { SHORT_DATAGRAM_BYTES } else { usize::MAX };
        let datagram_bytes = self.datagram_bytes.min(most);
        Destination { address: remote.address, route: remote.route, datagram_bytes }
    }

    fn heartbeat(&self, ring: &History<'_>, sent: u64) -> Body<'static> {
        Body::Heartbeat(Heartbeat {
            sent,
            tail: ring.tail,
            newest: ring.newest,
            next_sequence: ring.head.sequence,
            end: self.is_closed.then_some(ring.head.position),
        })
    }

    /// Sends new data up to `limit`, or else a heartbeat if one is due. Returns the data's count.
    fn serve<A: Copy>(
        &mut self,
        ring: &History<'_>,
        (to, flow): (Destination<A>, &mut Flow),
        (limit, budget): (u64, usize),
        now_ns: u64,
        send: &mut impl FnMut(A, &[u8], &[u8]),
    ) -> usize {
        let was_overtaken = flow.sent < ring.tail && flow.sent < limit;
        let mut range = flow.sent.max(ring.tail)..limit.min(ring.head.position);
        if was_overtaken {
            flow.sent = ring.tail;
            to.send(&self.heartbeat(ring, flow.sent), send);
        }
        let count = to.send_lines(ring, &mut range, budget, send);
        self.counters.datagrams += count as u64;
        if count > 0 {
            *flow = Flow::new(range.start, now_ns);
        } else if flow.heartbeat.fire(now_ns) {
            to.send(&self.heartbeat(ring, flow.sent), send);
        }
        count
    }
}

impl<A: Copy, T: AsRef<[Option<Remote<A>>]> + AsMut<[Option<Remote<A>>]>> Sender<A, T> {
    /// A sender whose `table` is empty.
    pub fn new(config: SenderConfig, table: T, now_ns: u64) -> Self {
        let SenderConfig { stream, datagram_bytes, timeout_ns } = config;
        assert!(datagram_bytes >= MIN_DATAGRAM_BYTES);
        Self {
            table,
            slots_used: 0,
            turn: 0,
            group: None,
            group_repairs: Default::default(),
            idle: (0, 0),
            clock: ListeningClock::new(now_ns),
            timeout_ns,
            out: Output { stream, datagram_bytes, is_closed: false, counters: Counters::default() },
        }
    }

    /// What has happened so far.
    pub fn counters(&self) -> Counters {
        self.out.counters
    }

    /// The subscribers.
    pub fn remotes(&self) -> impl Iterator<Item = &Remote<A>> {
        self.table.as_ref()[..self.slots_used].iter().flatten()
    }

    /// The first byte that a reliable subscriber still needs.
    pub fn gate(&self) -> Option<u64> {
        let reliable = self.remotes().filter(|remote| remote.request.mode == Mode::Reliable);
        reliable.map(|remote| remote.released).min()
    }

    fn slot(&mut self, route: Route) -> Option<&mut Option<Remote<A>>> {
        let slot = self.table.as_mut().get_mut(route.slot as usize)?;
        slot.as_ref().is_some_and(|remote| remote.route == route).then_some(slot)
    }

    /// Takes a datagram. `cookie` gives a number for its sender that no other host can guess.
    pub fn receive(
        &mut self,
        ring: &History<'_>,
        (address, datagram): (A, &[u8]),
        cookie: impl FnOnce() -> u64,
        now_ns: u64,
        send: &mut impl FnMut(A, &[u8], &[u8]),
    ) -> Option<JoinRequest<A>> {
        let Some((route, body)) = wire::decode(datagram) else {
            self.out.counters.foreign += 1;
            return None;
        };
        let sender = self.out.to(address, route);
        match body {
            Body::Hello { .. } if self.out.is_closed => {}
            Body::Hello { cookie: shown, request } => {
                let cookie = cookie() | 1;
                if shown != cookie {
                    sender.send(&Body::Challenge { cookie }, send);
                } else if let Some(it) = self.remotes().find(|it| it.route.session == route.session)
                {
                    self.out.to(it.address, it.route).send(&Body::Welcome(it.welcome), send);
                } else if route.session != 0 {
                    return Some(JoinRequest { address, request, route });
                }
            }
            Body::OtherVersion => sender.send(&Body::Refusal(Refusal::Version), send),
            Body::Status(_) if route.stream != self.out.stream => {
                self.out.counters.foreign += 1;
                sender.send(&Body::Refusal(Refusal::Gone), send);
            }
            Body::Status(_) if self.slot(route).is_none() => {
                sender.send(&Body::Refusal(Refusal::Evicted), send);
            }
            Body::Status(status) => self.take_status(ring, route.slot, &status, now_ns, send),
            Body::Leave => self.forget(route),
            _ => self.out.counters.foreign += 1,
        }
        None
    }

    /// Takes the start of a datagram of ours that found its port closed.
    pub fn receive_bounce(&mut self, start: &[u8]) {
        wire::decode_route(start).inspect(|&route| self.forget(route));
    }

    fn forget(&mut self, route: Route) {
        self.slot(route).map(Option::take);
    }

    /// Whether this subscriber was admitted already, on another hello.
    pub fn has_admitted(&self, join: &JoinRequest<A>) -> bool {
        self.remotes().any(|remote| remote.route.session == join.route.session)
    }

    /// Turns a subscriber away.
    pub fn refuse(
        &self,
        join: JoinRequest<A>,
        refusal: Refusal,
        send: &mut impl FnMut(A, &[u8], &[u8]),
    ) {
        self.out.to(join.address, join.route).send(&Body::Refusal(refusal), send);
    }

    /// Welcomes a subscriber as `id`, and invites it to `group`, which is the same for all.
    pub fn admit(
        &mut self,
        ring: &History<'_>,
        (id, join): (u64, JoinRequest<A>),
        group: Option<(SocketAddr, A)>,
        now_ns: u64,
        send: &mut impl FnMut(A, &[u8], &[u8]),
    ) {
        let Some(slot) = self.table.as_ref().iter().position(Option::is_none) else {
            return self.refuse(join, Refusal::Full, send);
        };
        let JoinRequest { address, request, route } = join;
        let route = Route { stream: self.out.stream, slot: slot as u32, ..route };
        let start = ring.seek(request.sequence_in(route.stream));
        let welcome = Welcome { capacity: ring.capacity(), start, group: group.map(|it| it.0) };
        self.out.to(address, route).send(&Body::Welcome(welcome), send);
        let mut remote = Remote::new(id, address, request, route, welcome, now_ns);
        self.clock.advance(now_ns);
        remote.heard_ns = self.clock.elapsed_ns;
        self.table.as_mut()[slot] = Some(remote);
        self.slots_used = self.slots_used.max(slot + 1);
        if let Some((_, address)) = group {
            // The subscriber counts as a member once it has heard one of these heartbeats.
            let (_, flow) = self.group.get_or_insert((address, Flow::new(0, now_ns)));
            flow.heartbeat.fire_within(now_ns, HEARTBEAT_NS);
        }
        self.idle.0 = 0;
    }

    fn take_status(
        &mut self,
        ring: &History<'_>,
        slot: u32,
        status: &Status,
        now_ns: u64,
        send: &mut impl FnMut(A, &[u8], &[u8]),
    ) {
        let had_members = self.remotes().any(|remote| remote.is_in_group);
        let Some(remote) = &mut self.table.as_mut()[slot as usize] else { return };
        let was_member = remote.is_in_group;
        self.clock.advance(now_ns);
        remote.heard_ns = self.clock.elapsed_ns;
        remote.update(status, ring.head.position, now_ns);
        self.idle.0 = 0;
        let group = self.group.as_mut().filter(|_| remote.is_in_group).map(|(address, flow)| {
            if !was_member {
                flow.sent = flow.sent.max(if had_members { 0 } else { remote.flow.sent });
                flow.heartbeat.fire_within(now_ns, HEARTBEAT_NS);
            }
            (self.out.to_group(*address), flow.sent)
        });
        let requester = self.out.to_remote(remote, now_ns);
        if status.received < ring.tail {
            requester.send(&self.out.heartbeat(ring, remote.flow.sent), send);
        }
        let mut position = status.received.max(ring.tail);
        for hole in &status.holes {
            let mut range = hole.start.max(position)..hole.end.min(remote.limit);
            range.end = range.end.min(ring.head.position);
            position = position.max(range.end);
            // Others are likely to share a fresh hole, but not one that a repair has failed to fill.
            let shared = group.filter(|(_, sent)| {
                !status.is_repeated && !range.is_empty() && range.start + IN_FLIGHT_BYTES >= *sent
            });
            if shared.is_some() {
                let covers = |it: &Range<u64>| it.start <= range.start && range.end <= it.end;
                if self.group_repairs.iter().any(covers) {
                    continue;
                }
                self.group_repairs.rotate_right(1);
                self.group_repairs[0] = range.clone();
            }
            let to = shared.map_or(requester, |(group, _)| group);
            self.out.counters.repairs += to.send_lines(ring, &mut range, usize::MAX, send) as u64;
        }
    }

    /// Sends new data and due heartbeats, and drops silent subscribers. Returns how many datagrams
    /// of data it sent.
    pub fn transmit(
        &mut self,
        ring: &History<'_>,
        now_ns: u64,
        send: &mut impl FnMut(A, &[u8], &[u8]),
    ) -> usize {
        if now_ns < self.idle.0 && ring.head.position == self.idle.1 {
            return 0;
        }
        self.clock.advance(now_ns);
        let (mut count, mut due_ns, mut group_sent) = (0, u64::MAX, 0);
        let is_invited = self.remotes().any(Remote::is_invited_to_group);
        // The fastest member sets the pace, so that a slow one delays no other.
        let members = self.remotes().filter(|remote| remote.is_in_group);
        let limit = members.map(|remote| remote.limit).max().unwrap_or(0);
        if let Some((address, flow)) = self.group.as_mut().filter(|_| is_invited) {
            let to = self.out.to_group(*address);
            count += self.out.serve(ring, (to, flow), (limit, BUDGET / 2), now_ns, send);
            (due_ns, group_sent) = (flow.heartbeat.due_ns, flow.sent);
        }
        let mut is_cut_short = count == BUDGET / 2;
        for index in (self.turn..self.slots_used).chain(0..self.turn.min(self.slots_used)) {
            let slot = &mut self.table.as_mut()[index];
            slot.take_if(|remote| self.clock.has_passed(remote.heard_ns, self.timeout_ns));
            let Some(remote) = slot else { continue };
            let (to, due_before_ns) =
                (self.out.to_remote(remote, now_ns), remote.flow.heartbeat.due_ns);
            let limit = if remote.is_in_group { 0 } else { remote.limit };
            let budget = BUDGET - count;
            count += self.out.serve(ring, (to, &mut remote.flow), (limit, budget), now_ns, send);
            // A member's own heartbeats lag by one, so that they do not overtake the group's data.
            if remote.is_in_group && now_ns >= due_before_ns {
                remote.flow.sent = remote.flow.sent.max(group_sent);
            }
            due_ns = due_ns.min(remote.flow.heartbeat.due_ns);
            if budget > 0 && count == BUDGET {
                (self.turn, is_cut_short) = (index + 1, true);
            }
        }
        self.idle = (if is_cut_short { 0 } else { due_ns }, ring.head.position);
        count
    }

    /// When [`transmit`](Self::transmit) next has something to do, unless a datagram comes first.
    pub fn deadline_ns(&self, ring: &History<'_>) -> Option<u64> {
        let due_ns = if ring.head.position == self.idle.1 { self.idle.0 } else { 0 };
        self.remotes().next().map(|_| due_ns)
    }

    /// Tells the subscribers where the stream ends. Each stays until it has everything.
    pub fn close(&mut self, now_ns: u64) {
        (self.out.is_closed, self.idle.0) = (true, 0);
        for remote in self.table.as_mut().iter_mut().flatten() {
            remote.flow.heartbeat = Backoff::after(now_ns, HEARTBEAT_NS);
            remote.flow.heartbeat.due_ns = now_ns;
        }
    }

    /// Drops each subscriber that `is_chosen`, and tells it why. Returns how many they were.
    pub fn disconnect(
        &mut self,
        ring: &History<'_>,
        refusal: Refusal,
        is_chosen: impl Fn(&Remote<A>) -> bool,
        send: &mut impl FnMut(A, &[u8], &[u8]),
    ) -> usize {
        let slots = self.table.as_mut()[..self.slots_used].iter_mut();
        let chosen = slots.filter_map(|slot| slot.take_if(|remote| is_chosen(remote)));
        let tell = |remote: &Remote<A>| {
            let to = self.out.to(remote.address, remote.route);
            to.send(&self.out.heartbeat(ring, remote.flow.sent), send);
            to.send(&Body::Refusal(refusal), send);
        };
        chosen.inspect(tell).count()
    }
}
