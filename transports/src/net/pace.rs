//! How often sockets are polled.

use super::nanoseconds;
use crate::settings::Settings;

/// An empty system call costs more than a whole message through shared memory. So beside active
/// shared-memory links, quiet sockets are polled only at an interval.
pub(crate) struct Pace {
    interval_ns: u64,
    next_ns: u64,
    pub(crate) is_beside_shm: bool,
}

impl Pace {
    pub(crate) fn new(settings: &Settings) -> Self {
        let interval_ns = nanoseconds(settings.network_poll_interval);
        Self { interval_ns, next_ns: 0, is_beside_shm: false }
    }

    /// The time before which no pass polls.
    pub(crate) fn next_ns(&self) -> u64 {
        if self.is_beside_shm { self.next_ns } else { 0 }
    }

    /// Whether this pass polls.
    #[inline]
    pub(crate) fn is_due(&mut self, now_ns: u64) -> bool {
        let is_due = now_ns >= self.next_ns();
        if is_due && self.is_beside_shm {
            self.next_ns = now_ns.saturating_add(self.interval_ns);
        }
        is_due
    }

    /// Makes the next pass poll, because more may follow what this one found.
    #[inline]
    pub(crate) fn hurry(&mut self) {
        self.next_ns = 0;
    }
}
