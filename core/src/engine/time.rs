//! The clock, housekeeping and sleep.

use core::time::Duration;

use super::Context;
use crate::{Error, Handler, callbacks::Pollers, transport::Transport};

/// The most passes between two readings of the clock, which costs several idle passes.
const MAX_STRIDE: u32 = 32;
/// Readings further apart than this mean that passes are slow or rare, so each gets its own.
const SLOW_NS: u64 = 100_000;

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

pub(crate) struct Clock {
    /// The last reading.
    pub now_ns: u64,
    countdown: u32,
    stride: u32,
    housekept_ns: u64,
    /// The next pass must disarm the host and the transport.
    armed: bool,
    /// A signal was taken from the host, and the program has not heard of it.
    signalled: bool,
}

impl Clock {
    pub fn new(now_ns: u64) -> Self {
        Self {
            now_ns,
            countdown: 1,
            stride: 1,
            housekept_ns: now_ns,
            armed: false,
            signalled: false,
        }
    }
}

impl<T: Transport> Context<T> {
    /// The last reading of the host's clock, for what runs in [`Handler::on_pass`].
    #[doc(hidden)]
    #[inline]
    pub fn clock_ns(&self) -> u64 {
        self.clock.now_ns
    }

    #[inline(always)]
    pub(super) fn keep_time(&mut self) {
        self.clock.countdown -= 1;
        if self.clock.countdown == 0 {
            self.read_clock(false);
        }
    }

    #[cold]
    pub(crate) fn read_clock(&mut self, must_housekeep: bool) {
        let (clock, now_ns) = (&mut self.clock, self.host.now_ns());
        clock.stride = if now_ns.saturating_sub(clock.now_ns) < SLOW_NS {
            (clock.stride * 2).min(MAX_STRIDE)
        } else {
            1
        };
        clock.countdown = clock.stride;
        clock.now_ns = now_ns;
        let woke = core::mem::take(&mut clock.armed);
        if woke {
            self.transport.disarm();
            self.host.disarm();
        }
        let elapsed_ns = now_ns.saturating_sub(clock.housekept_ns);
        if must_housekeep
            || woke
            || self.config.housekeeping.is_some_and(|every| elapsed_ns >= nanoseconds(every))
        {
            clock.housekept_ns = now_ns;
            self.transport.housekeep(now_ns);
        }
        self.slow_path.advance(now_ns);
        self.pollers.set(Pollers::SLOW_PATH, self.slow_path.has_ready());
    }

    /// Prepares to sleep, unless there is work. What only a handler can take counts if `shown`.
    pub(crate) fn arm(&mut self, shown: bool) -> bool {
        let sending = (self.pollers - self.stopped).intersects(Pollers::SENDS | Pollers::REPLIES);
        let showing = shown && !(self.completed.is_empty() && self.attention.is_empty());
        if sending || showing || self.slow_path.has_ready() {
            return false;
        }
        self.clock.armed = true;
        self.clock.countdown = 1;
        if !self.transport.arm() {
            return false;
        }
        let alarm_ns = [self.slow_path.deadline_ns(), self.transport.deadline_ns()]
            .into_iter()
            .flatten()
            .min();
        alarm_ns.is_none_or(|alarm_ns| alarm_ns > self.host.now_ns()) && self.host.arm(alarm_ns)
    }

    /// Whether a signal has come since the program last heard of one.
    pub(crate) fn take_signal(&mut self) -> bool {
        core::mem::take(&mut self.clock.signalled) | self.host.take_signal()
    }

    pub(crate) fn deadline_after(&mut self, timeout: Duration) -> u64 {
        self.host.now_ns().saturating_add(nanoseconds(timeout))
    }

    /// Makes progress until `ready`, which is told the work of the last pass, has an answer.
    #[inline]
    pub(crate) fn block_on<R>(
        &mut self,
        handler: &mut (impl Handler<T> + ?Sized),
        deadline_ns: u64,
        mut ready: impl FnMut(&mut Self, usize) -> Option<R>,
    ) -> Result<R, Error> {
        loop {
            let work = self.pass(handler);
            if let Some(answer) = ready(self, work) {
                return Ok(answer);
            }
            if self.clock.now_ns >= deadline_ns {
                return Err(Error::Timeout);
            }
            if work == 0 && self.config.may_sleep && handler.may_sleep() {
                self.doze(!handler.holds(), deadline_ns);
            } else if self.config.housekeeping.is_none()
                && self.clock.now_ns - self.clock.housekept_ns >= 10 * SLOW_NS
            {
                // The program cannot do the housekeeping while it waits here.
                self.read_clock(true);
            }
        }
    }

    #[inline(never)]
    fn doze(&mut self, shown: bool, deadline_ns: u64) {
        if self.arm(shown) {
            let timeout_ns = deadline_ns.saturating_sub(self.host.now_ns());
            self.host.sleep(timeout_ns);
        }
        self.clock.signalled |= self.host.take_signal();
    }
}
