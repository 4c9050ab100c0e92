//! What the core needs from its surroundings.

use core::mem::MaybeUninit;

use super::{Error, MemoryLimit, Sample, Trace};

/// Memory that the core keeps for good.
pub type Memory = &'static mut [MaybeUninit<u8>];

/// The clock, and optionally more memory and a way to sleep.
pub trait Host: Send {
    /// Monotonic nanoseconds. A panic here may abort.
    fn now_ns(&mut self) -> u64;

    /// Any number that changes every few milliseconds. Passes ask for it, to learn whether
    /// the program has been away, so a host with a cheaper clock than `now_ns` should use that.
    fn coarse_time(&mut self) -> u64 {
        self.now_ns() >> 20
    }

    /// Does a few microseconds of the work of a `more_memory` that is about to be called with
    /// `bytes`. A panic here aborts.
    fn prepare_memory(&mut self, _bytes: usize) {}

    /// At least `bytes` more memory, for a new peer's share of the store or for growth. A panic
    /// here aborts.
    fn more_memory(&mut self, bytes: usize) -> Result<Memory, Error> {
        Err(Error::OutOfMemory { wanted: bytes as u64, kind: MemoryLimit::Available, limit: 0 })
    }

    /// Makes a sleep end at `alarm_ns`, and on a signal. `false` says that one is pending.
    fn arm(&mut self, _alarm_ns: Option<u64>) -> bool {
        true
    }

    /// Ends what `arm` began.
    fn disarm(&mut self) {}

    /// Sleeps, after the host and the transport were armed, for at most `timeout_ns`.
    fn sleep(&mut self, _timeout_ns: u64) {}

    /// Whether the worker was signalled since the last call.
    fn take_signal(&mut self) -> bool {
        false
    }

    /// Whether this is a forked copy of the worker, whose end must not disturb the original.
    fn is_forked_copy(&self) -> bool {
        false
    }

    /// Sees the worker's counters at housekeeping and before sleep. A panic here aborts.
    #[doc(hidden)]
    fn publish(&mut self, _sample: Sample<'_>) {}

    /// Sees each frame and each rare step, if the `trace` feature is on. A panic here aborts.
    fn trace(&mut self, _trace: &Trace) {}
}
