//! What a publisher knows of one subscriber on another host.

use super::timers::Backoff;
use super::wire::{Request, Route, Status, Welcome};

/// How soon after data a heartbeat follows, which shows a subscriber that the last of it was lost.
pub(super) const HEARTBEAT_NS: u64 = 1_000_000;
/// If repairs bring a subscriber no further for this long, its path may drop long datagrams.
const BLACK_HOLE_NS: u64 = 500_000_000;
/// So many of its reports, at least, must have said so.
const BLACK_HOLE_REPORTS: u32 = 6;
/// How long it then gets short ones.
const SHORT_DATAGRAMS_NS: u64 = 60_000_000_000;

/// The first sending of a stream to one destination.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flow {
    /// Everything before this position was sent once.
    pub sent: u64,
    pub heartbeat: Backoff,
}

impl Flow {
    pub fn new(sent: u64, now_ns: u64) -> Self {
        Self { sent, heartbeat: Backoff::after(now_ns, HEARTBEAT_NS) }
    }
}

/// A subscriber on another host, whose address is an `A`.
#[derive(Clone, Debug)]
pub struct Remote<A> {
    /// The number that the publisher's program knows it by.
    pub id: u64,
    /// Where its datagrams go.
    pub address: A,
    /// What it asked for.
    pub request: Request,
    /// The first byte of the ring that it still needs.
    pub released: u64,
    /// The number of the next message for its program.
    pub sequence: u64,
    /// How many messages its program has missed or skipped.
    pub missed: u64,
    /// Whether it gets its data by multicast.
    pub is_in_group: bool,
    pub(super) route: Route,
    pub(super) welcome: Welcome,
    pub(super) flow: Flow,
    /// How far it takes data. Nothing is sent before its first status.
    pub(super) limit: u64,
    /// When it was last heard, by the listening clock.
    pub(super) heard_ns: u64,
    pub(super) short_until_ns: u64,
    received: u64,
    /// Since when it has repeated its reports without progress, and how often.
    stall: Option<(u64, u32)>,
}

impl<A> Remote<A> {
    pub(super) fn new(
        id: u64,
        address: A,
        request: Request,
        route: Route,
        welcome: Welcome,
        now_ns: u64,
    ) -> Self {
        let start = welcome.start;
        Self {
            id,
            address,
            request,
            released: start.position,
            sequence: start.sequence,
            missed: 0,
            is_in_group: false,
            route,
            welcome,
            flow: Flow::new(start.position, now_ns),
            limit: 0,
            heard_ns: 0,
            short_until_ns: 0,
            received: start.position,
            stall: None,
        }
    }

    /// Whether it was told of the multicast group.
    pub fn is_invited_to_group(&self) -> bool {
        self.welcome.group.is_some()
    }

    /// Takes a status, which may be late, or may lie. The ring's records end at `head`.
    pub(super) fn update(&mut self, status: &Status, head: u64, now_ns: u64) {
        if status.received.min(head) > self.received {
            (self.received, self.stall) = (status.received.min(head), None);
        } else if status.is_repeated && !status.holes.is_empty() {
            let (since_ns, reports) = self.stall.get_or_insert((now_ns, 0));
            *reports = reports.saturating_add(1);
            if *reports >= BLACK_HOLE_REPORTS && now_ns.saturating_sub(*since_ns) >= BLACK_HOLE_NS {
                self.short_until_ns = now_ns.saturating_add(SHORT_DATAGRAMS_NS);
            }
        }
        self.released = self.released.max(status.released.min(self.received));
        self.sequence = self.sequence.max(status.sequence);
        self.missed = self.missed.max(status.missed);
        self.limit = super::window_end(self.received, self.released, self.welcome.capacity);
        self.flow.sent = self.flow.sent.max(self.received);
        self.is_in_group =
            status.hears_group && self.is_invited_to_group() && now_ns >= self.short_until_ns;
    }
}
