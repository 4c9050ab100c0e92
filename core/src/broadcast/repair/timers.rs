//! When to repeat, and when to give up.

/// How often each side is heard when there is nothing to say.
const KEEPALIVE_NS: u64 = 100_000_000;

/// A timer whose interval doubles each time that it fires, up to the keepalive interval.
#[derive(Clone, Copy, Debug)]
pub(super) struct Backoff {
    pub due_ns: u64,
    interval_ns: u64,
}

impl Backoff {
    /// One that fires `interval_ns` from now.
    pub fn after(now_ns: u64, interval_ns: u64) -> Self {
        Self { due_ns: now_ns.saturating_add(interval_ns), interval_ns }
    }

    /// Makes it fire within `interval_ns`, and back off from there.
    pub fn fire_within(&mut self, now_ns: u64, interval_ns: u64) {
        *self = Self { due_ns: self.due_ns.min(now_ns.saturating_add(interval_ns)), interval_ns };
    }

    pub fn fire(&mut self, now_ns: u64) -> bool {
        let is_due = now_ns >= self.due_ns;
        if is_due {
            *self = Self::after(now_ns, (2 * self.interval_ns).min(KEEPALIVE_NS));
        }
        is_due
    }
}

/// Measures a peer's silence in time during which this side was listening, so that a pause of our
/// own does not time out a peer whose datagrams wait in the socket.
#[derive(Clone, Copy, Debug)]
pub(super) struct ListeningClock {
    pub elapsed_ns: u64,
    read_ns: u64,
}

impl ListeningClock {
    pub fn new(now_ns: u64) -> Self {
        Self { elapsed_ns: 0, read_ns: now_ns }
    }

    pub fn advance(&mut self, now_ns: u64) {
        self.elapsed_ns += now_ns.saturating_sub(self.read_ns).min(2 * KEEPALIVE_NS);
        self.read_ns = self.read_ns.max(now_ns);
    }

    pub fn has_passed(&self, since_ns: u64, timeout_ns: Option<u64>) -> bool {
        timeout_ns.is_some_and(|timeout_ns| self.elapsed_ns - since_ns >= timeout_ns)
    }
}
