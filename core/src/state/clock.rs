//! The time as a pass knows it, and whether the worker is armed or was signalled.

use core::{mem, time::Duration};

/// The most passes between two readings of the precise clock, which costs several idle passes.
const MAX_STRIDE: u32 = 32;
/// The passes between two looks at the coarse clock, which costs a quarter of one, while the program
/// spins. Otherwise each pass looks.
const COARSE_STRIDE: u32 = 4;
/// Readings further apart than this mean that passes are slow or rare, so each gets its own.
const SLOW_NS: u64 = 100_000;

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[derive(Default)]
pub(crate) struct Clock {
    now_ns: u64,
    /// The host's coarse clock at the last reading.
    tick: u64,
    /// The passes until the next look at the coarse clock, and the looks until the next reading.
    countdown: u32,
    looks: u32,
    /// The passes between two readings.
    stride: u32,
    passes_per_look: u32,
    housekept_ns: u64,
    /// The next pass must disarm the host and the transport.
    armed: bool,
    /// A signal was taken from the host, and the program has not heard of it.
    signalled: bool,
}

impl Clock {
    pub fn new(now_ns: u64) -> Self {
        Self { now_ns, countdown: 1, looks: 1, stride: 1, housekept_ns: now_ns, ..Self::default() }
    }

    /// The last reading.
    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    /// Counts a pass, and says whether it must ask [`is_stale`](Self::is_stale).
    pub fn count_pass(&mut self) -> bool {
        self.countdown -= 1;
        self.countdown == 0
    }

    /// Whether a new reading is needed. The coarse `tick` catches a program that was spinning and
    /// has been away since.
    pub fn is_stale(&mut self, tick: u64) -> bool {
        (self.countdown, self.looks) = (self.passes_per_look, self.looks - 1);
        (self.looks == 0) | (mem::replace(&mut self.tick, tick) != tick)
    }

    pub fn set(&mut self, now_ns: u64) {
        let is_fast = now_ns.saturating_sub(self.now_ns) < SLOW_NS;
        self.stride = if is_fast { (self.stride * 2).min(MAX_STRIDE) } else { 1 };
        self.passes_per_look = if self.stride == MAX_STRIDE { COARSE_STRIDE } else { 1 };
        (self.countdown, self.looks) = (self.passes_per_look, self.stride / self.passes_per_look);
        self.now_ns = now_ns;
    }

    pub fn since_housekeeping_ns(&self) -> u64 {
        self.now_ns.saturating_sub(self.housekept_ns)
    }

    pub fn note_housekeeping(&mut self) {
        self.housekept_ns = self.now_ns;
    }

    /// Makes the next pass read the clock, and find the worker armed.
    pub fn arm(&mut self) {
        (self.armed, self.countdown, self.looks) = (true, 1, 1);
    }

    /// Says whether the worker was armed.
    pub fn disarm(&mut self) -> bool {
        mem::take(&mut self.armed)
    }

    pub fn note_signal(&mut self) {
        self.signalled = true;
    }

    pub fn take_signal(&mut self) -> bool {
        mem::take(&mut self.signalled)
    }
}
