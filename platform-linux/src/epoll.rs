//! A level-triggered set of descriptors.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use arrayvec::ArrayVec;
pub use rustix::event::epoll::EventFlags as Interest;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};

use crate::{Error, Result, above_stdio};

/// An epoll descriptor. It is itself readable while any of its members is ready, so sets nest.
#[derive(Debug)]
pub struct Epoll(OwnedFd);

/// A member of an [`Epoll`] that is ready.
#[derive(Clone, Copy, Debug)]
pub struct Ready {
    /// The number that it was added with.
    pub token: u64,
    /// What it is ready for.
    pub flags: Interest,
}

impl Epoll {
    /// An empty set.
    pub fn new() -> Result<Self> {
        let made = epoll::create(epoll::CreateFlags::CLOEXEC);
        made.and_then(above_stdio).map(Self).map_err(Error::during("create an epoll descriptor"))
    }

    /// A second descriptor of the same set.
    pub fn duplicate(&self) -> Result<Self> {
        let descriptor = rustix::io::fcntl_dupfd_cloexec(&self.0, crate::descriptor::LOWEST);
        descriptor.map(Self).map_err(Error::during("duplicate an epoll descriptor"))
    }

    /// Watches `member`. Errors and hang-ups are reported whatever the interest.
    pub fn add(&self, member: impl AsFd, token: u64, interest: Interest) -> Result<()> {
        epoll::add(&self.0, member, epoll::EventData::new_u64(token), interest)
            .map_err(Error::during("watch a descriptor"))
    }

    /// Changes a member's token and interest.
    pub fn modify(&self, member: impl AsFd, token: u64, interest: Interest) -> Result<()> {
        epoll::modify(&self.0, member, epoll::EventData::new_u64(token), interest)
            .map_err(Error::during("watch a descriptor"))
    }

    /// Stops watching `member`, if it is watched. Closing it is not enough: a forked child or a
    /// peer may hold a copy, which would keep it in the set.
    pub fn remove(&self, member: impl AsFd) {
        let _ = epoll::delete(&self.0, member);
    }

    /// Up to `N` members that are ready now. Those left out come first next time.
    ///
    /// Through `libc`, because `rustix` leaves an unused argument unset, which valgrind reports.
    #[allow(unsafe_code)]
    pub fn ready<const N: usize>(&self) -> ArrayVec<Ready, N> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; N];
        // SAFETY: the kernel writes at most `N` events.
        let count =
            unsafe { libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr(), N as i32, 0) };
        let ready = |event: &libc::epoll_event| Ready {
            token: event.u64,
            flags: Interest::from_bits_retain(event.events),
        };
        events.iter().take(count.try_into().unwrap_or(0)).map(ready).collect()
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sleeps until `descriptor` is readable or has hung up, and says whether it is. The timeout or a
/// signal ends the sleep too.
pub fn wait_readable(descriptor: impl AsFd, timeout: Option<Duration>) -> bool {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], timeout.as_ref()) == Ok(1)
}

impl From<Epoll> for OwnedFd {
    fn from(epoll: Epoll) -> Self {
        epoll.0
    }
}
