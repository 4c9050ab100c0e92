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

    /// Whether this pass polls.
    #[inline]
    pub(crate) fn is_due(&mut self, now_ns: u64) -> bool {
        if self.is_beside_shm {
            if now_ns < self.next_ns {
                return false;
            }
            self.next_ns = now_ns + self.interval_ns;
        }
        true
    }

    /// Makes the next pass poll, because more may follow what this one found.
    #[inline]
    pub(crate) fn hurry(&mut self) {
        self.next_ns = 0;
    }
}
