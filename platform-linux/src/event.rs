//! Descriptors that become readable on a signal or at a time.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::{Error, Result, above_stdio};

/// Readable from a `signal`, by any thread, until the next `clear`.
#[derive(Debug)]
pub struct EventFd(OwnedFd);

impl EventFd {
    /// One that is not signalled.
    pub fn new() -> Result<Self> {
        let made = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        made.and_then(above_stdio).map(Self).map_err(Error::during("create an event descriptor"))
    }

    /// Makes the descriptor readable.
    pub fn signal(&self) {
        // This fails only when the counter is full, and then the descriptor is readable already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Makes the descriptor quiet, and says whether it was signalled.
    pub fn clear(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 8]).is_ok()
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Readable from a time on the clock of [`monotonic_ns`](crate::monotonic_ns).
#[derive(Debug)]
pub struct TimerFd(OwnedFd);

impl TimerFd {
    /// One that is not set.
    pub fn new() -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let made = timerfd_create(TimerfdClockId::Monotonic, flags);
        made.and_then(above_stdio).map(Self).map_err(Error::during("create a timer"))
    }

    /// Makes the descriptor quiet until `deadline_ns`, or for ever.
    pub fn set(&self, deadline_ns: Option<u64>) {
        // The kernel reads zero as "never".
        let ns = deadline_ns.map_or(0, |ns| ns.max(1));
        let it_value =
            Timespec { tv_sec: (ns / 1_000_000_000) as _, tv_nsec: (ns % 1_000_000_000) as _ };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        // This fails only for a malformed time.
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &setting);
    }
}

impl AsFd for TimerFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Epoll, Interest, monotonic_ns, wait_readable};

    #[test]
    fn signals_coalesce_and_show_through_nested_sets() {
        let (outer, inner) = (Epoll::new().unwrap(), Epoll::new().unwrap());
        let event = EventFd::new().unwrap();
        inner.add(&event, 1, Interest::IN).unwrap();
        outer.add(&inner, 2, Interest::IN).unwrap();
        event.signal();
        event.signal();
        assert_eq!(outer.ready::<4>()[0].token, 2);
        assert!(event.clear());
        assert!(outer.ready::<4>().is_empty());
    }

    #[test]
    fn timer_is_readable_from_its_deadline_until_it_is_set_again() {
        let timer = TimerFd::new().unwrap();
        let deadline_ns = monotonic_ns() + 1_000_000;
        timer.set(Some(deadline_ns));
        assert!(wait_readable(&timer, Some(Duration::from_secs(10))));
        assert!(monotonic_ns() >= deadline_ns);
        timer.set(None);
        assert!(!wait_readable(&timer, Some(Duration::ZERO)));
    }
}
