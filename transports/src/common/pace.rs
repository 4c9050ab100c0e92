//! How often sockets are polled.

use super::{Settings, nanoseconds};

/// After traffic, the next `FAST_POLLS` polls come `FAST_FACTOR` times as often.
const FAST_POLLS: u32 = 500;
const FAST_FACTOR: u64 = 5;

/// An empty system call costs more than a whole message through shared memory. So beside active
/// shared-memory links, quiet sockets are polled only at an interval.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    interval_ns: u64,
    next_ns: u64,
    fast_polls_left: u32,
    /// Whether the multiplexer's fast member is active.
    pub(crate) is_throttled: bool,
}

impl Pace {
    pub(crate) fn new(settings: &Settings) -> Self {
        let interval_ns = nanoseconds(settings.network_poll_interval);
        Self { interval_ns, next_ns: 0, fast_polls_left: 0, is_throttled: false }
    }

    /// The time before which no pass polls.
    pub(crate) fn next_ns(&self) -> u64 {
        if self.is_throttled { self.next_ns } else { 0 }
    }

    /// Whether this pass polls.
    pub(crate) fn is_due(&mut self, now_ns: u64) -> bool {
        let is_due = now_ns >= self.next_ns();
        if is_due && self.is_throttled {
            let factor = if self.fast_polls_left > 0 { FAST_FACTOR } else { 1 };
            self.fast_polls_left = self.fast_polls_left.saturating_sub(1);
            self.next_ns = now_ns.saturating_add(self.interval_ns / factor);
        }
        is_due
    }

    /// Makes the next pass poll, because more may follow what this one found.
    pub(crate) fn hurry(&mut self) {
        (self.next_ns, self.fast_polls_left) = (0, FAST_POLLS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polls_are_closer_for_a_while_after_traffic() {
        let mut pace =
            Pace { interval_ns: 100, next_ns: 0, fast_polls_left: 0, is_throttled: true };
        let polls = |pace: &mut Pace, times: std::ops::Range<u64>| {
            times.filter(|&now_ns| pace.is_due(now_ns)).count()
        };
        assert_eq!(polls(&mut pace, 0..10_000), 100);
        pace.hurry();
        assert_eq!(polls(&mut pace, 10_000..20_000), 500);
        assert_eq!(polls(&mut pace, 20_000..30_000), 100);
    }
}
