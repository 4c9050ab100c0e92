//! The worker's options that concern topics.

use std::time::Duration;

use crate::common::{Pace, Settings, TransportKind, nanoseconds};

#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub(super) housekeeping_ns: Option<u64>,
    pub(super) may_sleep: bool,
    pub(super) may_share_memory: bool,
    pub(super) other_users: bool,
    pub(super) greeting_timeout_ns: u64,
    pub(super) silence_timeout_ns: Option<u64>,
    pub(super) datagram_bytes: usize,
    /// How often a publisher polls for its subscribers' reports.
    pub(super) pace: Pace,
}

impl Setup {
    pub fn new(settings: &Settings, housekeeping: Option<Duration>) -> Self {
        let mut pace = Pace::new(settings);
        pace.is_throttled = true;
        Self {
            housekeeping_ns: housekeeping.map(nanoseconds),
            may_sleep: settings.may_sleep,
            may_share_memory: settings.enabled.contains(&TransportKind::Shm),
            other_users: settings.other_users,
            greeting_timeout_ns: nanoseconds(settings.handshake_timeout),
            silence_timeout_ns: settings.silence_timeout.map(nanoseconds),
            datagram_bytes: settings.udp_datagram_bytes,
            pace,
        }
    }
}
