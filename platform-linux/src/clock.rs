//! The monotonic clock.

use rustix::time::{ClockId, clock_gettime};

/// Nanoseconds since some moment in the past. Where the kernel allows, no system call is made.
#[inline]
pub fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// A number that changes at each tick of the kernel, every 1 to 10 ms. It costs a fraction of
/// [`monotonic_ns`], and never a system call.
#[inline]
pub fn coarse_time() -> u64 {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    (now.tv_sec as u64) << 32 | now.tv_nsec as u64
}
