//! Heartbeats, and when a peer was last heard.
//!
//! A worker that watches its peer asks it for a `Heartbeat` each period, and checks as often whether
//! anything has arrived. It counts checks, not time, so that its own absence is not the peer's silence.

use core::{mem, time::Duration};

use super::Connection;
use crate::state::{EndpointEntry, PendingEvents, nanoseconds};
use crate::transport::Transport;
use crate::types::{Config, Refusal};
use crate::wire::Frame;

/// The periods in a timeout.
const PERIODS: u8 = 4;
/// No peer can make us send more often.
const MIN_PERIOD_NS: u64 = 1_000_000;

/// How often this worker wants to hear from each peer.
pub(crate) fn period_ns(config: &Config) -> Option<u64> {
    let period = config.heartbeat_timeout? / PERIODS.into();
    Some(nanoseconds(period).max(MIN_PERIOD_NS))
}

pub(crate) fn send<T: Transport>(
    connection: &mut Connection<T>,
    config: &Config,
) -> Result<(), Refusal> {
    connection.send_frame(Frame::Heartbeat { period_ns: period_ns(config).unwrap_or(0) }, false)
}

#[derive(Default)]
pub(crate) struct Heartbeats {
    /// Whole messages are not noted one by one, so their running count is compared instead.
    messages: Option<u32>,
    has_new_frame: bool,
    heard_ns: Option<u64>,
    is_heard_since_check: bool,
    missed_checks: u8,
    peer_period_ns: Option<u64>,
}

impl Heartbeats {
    pub fn note_frame(&mut self) {
        self.has_new_frame = true;
    }

    fn has_arrivals(&self, endpoint: &EndpointEntry) -> bool {
        let arrived = endpoint.receive_credit().arrived_messages();
        self.has_new_frame || self.messages.is_some_and(|messages| messages != arrived)
    }

    /// Dates what has arrived since the last call.
    pub fn observe(&mut self, endpoint: &EndpointEntry, now_ns: u64) {
        if self.has_arrivals(endpoint) {
            (self.messages, self.has_new_frame) =
                (Some(endpoint.receive_credit().arrived_messages()), false);
            (self.heard_ns, self.is_heard_since_check) = (Some(now_ns), true);
        }
    }

    pub fn since_heard(&self, endpoint: &EndpointEntry, now_ns: u64) -> Option<Duration> {
        let heard_ns = if self.has_arrivals(endpoint) { now_ns } else { self.heard_ns? };
        Some(Duration::from_nanos(now_ns.saturating_sub(heard_ns)))
    }

    pub fn is_silent(&self) -> bool {
        self.missed_checks == PERIODS
    }

    /// Ends a period.
    pub fn check(&mut self, endpoint: &mut EndpointEntry, now_ns: u64) {
        self.observe(endpoint, now_ns);
        let (was_silent, is_heard) = (self.is_silent(), mem::take(&mut self.is_heard_since_check));
        self.missed_checks = if is_heard { 0 } else { PERIODS.min(self.missed_checks + 1) };
        if self.is_silent() != was_silent && endpoint.is_receiving() {
            endpoint.toggle_event(match was_silent {
                true => PendingEvents::RESPONSIVE,
                false => PendingEvents::SILENT,
            });
        }
    }

    /// Says whether this is the peer's first request for heartbeats.
    pub fn on_heartbeat(&mut self, period_ns: u64) -> bool {
        period_ns != 0 && self.peer_period_ns.replace(period_ns.max(MIN_PERIOD_NS)).is_none()
    }

    pub fn peer_period_ns(&self) -> Option<u64> {
        self.peer_period_ns
    }
}
