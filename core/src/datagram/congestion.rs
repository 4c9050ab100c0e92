//! How many packets a path takes at once, and how long an acknowledgement may take.
//!
//! The window follows NewReno: slow start, then additive increase and multiplicative decrease.

use super::{receiver::ACK_DELAY_NS, wire::BASE_WINDOW};

const INITIAL_WINDOW: u32 = 16;
const MIN_WINDOW: u32 = 4;
const MIN_TIMEOUT_NS: u64 = 1_000_000;

/// A smoothed round-trip time.
#[derive(Clone, Copy)]
struct RoundTrip {
    mean_ns: u64,
    deviation_ns: u64,
    min_ns: u64,
    latest_ns: u64,
}

impl RoundTrip {
    /// A longer round trip was spent in a queue, or waiting for the peer's next pass.
    fn ceiling_ns(&self) -> u64 {
        2 * self.min_ns + MIN_TIMEOUT_NS
    }
}

pub(super) struct Congestion {
    /// In packets.
    window: u32,
    slow_start_threshold: u32,
    acknowledged_since_growth: u32,
    /// Losses before this sequence have already shrunk the window.
    recovering_until: Option<u32>,
    round_trip: Option<RoundTrip>,
}

impl Congestion {
    pub fn new() -> Self {
        Self {
            window: INITIAL_WINDOW,
            slow_start_threshold: u32::MAX,
            acknowledged_since_growth: 0,
            recovering_until: None,
            round_trip: None,
        }
    }

    pub fn window(&self) -> u32 {
        self.window
    }

    /// Lets everything leave at once, because the link is being closed.
    pub fn lift_window(&mut self) {
        self.window = u32::MAX;
    }

    /// The retransmission timeout. The best sample sets its ceiling: a peer that once computed for
    /// a second must not slow recovery afterwards.
    pub fn timeout_ns(&self) -> u64 {
        self.round_trip.map_or(MIN_TIMEOUT_NS, |round_trip| {
            let usual_ns = round_trip.mean_ns + 4 * round_trip.deviation_ns + ACK_DELAY_NS;
            usual_ns.clamp(MIN_TIMEOUT_NS, round_trip.ceiling_ns())
        })
    }

    pub fn sample_round_trip(&mut self, sample_ns: u64) {
        // About a minute, which keeps the sums below from overflowing.
        let latest_ns = sample_ns.min(1 << 36);
        let first = RoundTrip {
            mean_ns: latest_ns,
            deviation_ns: latest_ns / 2,
            min_ns: latest_ns,
            latest_ns,
        };
        self.round_trip = Some(self.round_trip.map_or(first, |old| RoundTrip {
            mean_ns: (7 * old.mean_ns + latest_ns) / 8,
            deviation_ns: (3 * old.deviation_ns + old.mean_ns.abs_diff(latest_ns)) / 4,
            min_ns: old.min_ns.min(latest_ns),
            latest_ns,
        }));
    }

    /// A window above the base grows only while it holds packets back, and while they do not merely
    /// wait in a queue. So it follows the path's bandwidth times its round trip.
    pub fn on_acknowledged(&mut self, sequence: u32, is_window_limited: bool, max_window: u32) {
        self.recovering_until.take_if(|until| sequence.wrapping_sub(*until) as i32 >= 0);
        let is_queueing = || self.round_trip.is_some_and(|it| it.latest_ns > it.ceiling_ns());
        let needs_more = self.window < BASE_WINDOW || (is_window_limited && !is_queueing());
        if self.recovering_until.is_none() && needs_more && self.window < max_window {
            self.acknowledged_since_growth += 1;
            if self.window < self.slow_start_threshold
                || self.acknowledged_since_growth >= self.window
            {
                (self.window, self.acknowledged_since_growth) = (self.window + 1, 0);
            }
        }
    }

    /// Halves the window, once for all the packets before `sent_until`.
    pub fn on_lost(&mut self, sent_until: u32) {
        if self.recovering_until.is_none() {
            self.recovering_until = Some(sent_until);
            self.window = (self.window / 2).max(MIN_WINDOW);
            self.slow_start_threshold = self.window;
        }
    }
}
