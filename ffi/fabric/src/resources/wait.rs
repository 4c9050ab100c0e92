//! What a thread sleeps on. Any thread may use these without the domain's lock.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};

use crate::abi::*;
use crate::error::{Code, Result, ensure};

/// A descriptor by which one thread wakes another.
#[derive(Clone)]
pub struct Wakeup(Arc<OwnedFd>);

impl Wakeup {
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    pub fn wake(&self) {
        // This fails only if the descriptor is readable already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn reset(&self) {
        // This fails only if it was not readable.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// The wait object of a completion queue or a counter.
pub struct WaitObject {
    kind: u32,
    signalled: AtomicBool,
    /// If threads may sleep: an epoll set of the workers' descriptors, and of the wakeup beside it.
    descriptors: Option<(OwnedFd, Wakeup)>,
}

impl WaitObject {
    pub fn new(kind: u32) -> Result<Self> {
        let descriptors = match kind {
            FI_WAIT_NONE | FI_WAIT_YIELD => None,
            FI_WAIT_UNSPEC | FI_WAIT_FD => {
                Some((epoll::create(epoll::CreateFlags::CLOEXEC)?, Wakeup::new()?))
            }
            _ => return Err(Code(FI_ENOSYS)),
        };
        let object = Self { kind, signalled: AtomicBool::new(false), descriptors };
        if let Some(wakeup) = object.wakeup() {
            object.watch(wakeup.0.as_fd())?;
        }
        Ok(object)
    }

    pub fn kind(&self) -> u32 {
        self.kind
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.descriptors.as_ref().map(|(epoll, _)| epoll.as_fd())
    }

    /// Makes the descriptor readable.
    pub fn wakeup(&self) -> Option<&Wakeup> {
        self.descriptors.as_ref().map(|(_, wakeup)| wakeup)
    }

    pub fn watch(&self, descriptor: BorrowedFd) -> Result {
        let Some(epoll) = self.descriptor() else { return Ok(()) };
        match epoll::add(epoll, descriptor, epoll::EventData::new_u64(0), epoll::EventFlags::IN) {
            Ok(()) | Err(rustix::io::Errno::EXIST) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    pub fn unwatch(&self, descriptor: BorrowedFd) {
        if let Some(epoll) = self.descriptor() {
            // The only error is that it was not watched.
            let _ = epoll::delete(epoll, descriptor);
        }
    }

    pub fn signal(&self) -> Result {
        ensure(self.kind != FI_WAIT_NONE, FI_EINVAL)?;
        // SeqCst: whoever resets the wakeup after this store must then see it in `take_signal`.
        self.signalled.store(true, Ordering::SeqCst);
        if let Some(wakeup) = self.wakeup() {
            wakeup.wake();
        }
        Ok(())
    }

    /// Also makes the descriptor unreadable, as far as the wakeup goes.
    pub fn take_signal(&self) -> bool {
        if let Some(wakeup) = self.wakeup() {
            wakeup.reset();
        }
        self.signalled.swap(false, Ordering::SeqCst)
    }

    /// Sleeps until the descriptor or `own` is readable, and says whether a signal handler ran instead.
    pub fn sleep(&self, own: &Wakeup, timeout: Option<Duration>) -> bool {
        let Some(epoll) = self.descriptor() else { return false };
        let mut descriptors =
            [epoll, own.0.as_fd()].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        poll(&mut descriptors, timeout.as_ref()).is_err()
    }
}
