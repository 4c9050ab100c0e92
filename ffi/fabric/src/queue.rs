//! The completion queue. Reading it is what makes its endpoints progress.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};
use spinwire::Error;

use crate::abi::*;
use crate::port::Ports;
use crate::status::{Code, Result, ensure};

/// The most entries for which room is made before they come.
const MAX_RESERVED: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Entry {
    /// Every shorter format is a prefix of this one.
    pub fields: fi_cq_tagged_entry,
    pub source: u64,
}

impl Entry {
    const BLANK: Self = Self::new(null_mut(), 0);

    #[inline(always)]
    pub const fn new(op_context: Opaque, flags: u64) -> Self {
        let fields =
            fi_cq_tagged_entry { op_context, flags, len: 0, buf: null_mut(), data: 0, tag: 0 };
        Self { fields, source: FI_ADDR_NOTAVAIL }
    }
}

pub struct Failure {
    pub entry: Entry,
    /// `None` for a peek that found nothing.
    pub error: Option<Error>,
}

pub struct Queue {
    entries: RefCell<VecDeque<Entry>>,
    failures: RefCell<VecDeque<Failure>>,
    pub wait_object: u32,
    /// This and `alarm` are all that `signal` touches, so any thread may call it.
    signalled: AtomicBool,
    alarm: Option<Alarm>,
    pub ports: Ports,
}

/// What a reader sleeps on: the descriptors of all workers, and one for signals.
struct Alarm {
    epoll: OwnedFd,
    signal: OwnedFd,
}

impl Alarm {
    fn new() -> Result<Self> {
        let signal = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let alarm = Self { epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?, signal };
        alarm.watch(alarm.signal.as_fd())?;
        Ok(alarm)
    }

    fn watch(&self, descriptor: BorrowedFd) -> Result {
        Ok(epoll::add(
            &self.epoll,
            descriptor,
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN,
        )?)
    }
}

impl Queue {
    pub fn new(size: usize, wait_object: u32) -> Result<Self> {
        let alarm = match wait_object {
            FI_WAIT_NONE | FI_WAIT_YIELD => None,
            FI_WAIT_UNSPEC | FI_WAIT_FD => Some(Alarm::new()?),
            _ => return Err(Code(FI_ENOSYS)),
        };
        Ok(Self {
            entries: VecDeque::with_capacity(size.min(MAX_RESERVED)).into(),
            failures: RefCell::default(),
            wait_object,
            signalled: AtomicBool::new(false),
            alarm,
            ports: Ports::default(),
        })
    }

    /// Present if readers may sleep.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.alarm.as_ref().map(|alarm| alarm.epoll.as_fd())
    }

    pub fn watch(&self, worker: BorrowedFd) -> Result {
        self.alarm.iter().try_for_each(|alarm| alarm.watch(worker))
    }

    pub fn unwatch(&self, worker: BorrowedFd) {
        if let Some(epoll) = self.descriptor() {
            // The only error is that it was not watched.
            let _ = epoll::delete(epoll, worker);
        }
    }

    #[inline(always)]
    pub fn push(&self, entry: Entry) {
        // Written in place, since the queue's own call would take the entry through the stack.
        let mut entries = self.entries.borrow_mut();
        *entries.push_back_mut(Entry::BLANK) = entry;
    }

    #[cold]
    pub fn fail(&self, failure: Failure) {
        self.failures.borrow_mut().push_back(failure);
    }

    pub fn take_failure(&self) -> Option<Failure> {
        self.failures.borrow_mut().pop_front()
    }

    /// Gives `take` up to `count` entries with their positions, and says how many.
    #[inline(always)]
    pub fn read(&self, count: usize, mut take: impl FnMut(usize, &Entry)) -> Result<usize> {
        if count == 0 || self.entries.borrow().is_empty() {
            self.ports.progress();
        }
        ensure(self.failures.borrow().is_empty(), FI_EAVAIL)?;
        let mut entries = self.entries.borrow_mut();
        ensure(!entries.is_empty(), FI_EAGAIN)?;
        let mut taken = 0;
        while taken < count
            && let Some(entry) = entries.front()
        {
            take(taken, entry);
            entries.pop_front();
            taken += 1;
        }
        Ok(taken)
    }

    /// Repeats `read` until it finds something, a signal comes or the time is up.
    pub fn block(
        &self,
        timeout: Option<Duration>,
        mut read: impl FnMut() -> Result<usize>,
    ) -> Result<usize> {
        ensure(self.wait_object != FI_WAIT_NONE, FI_EINVAL)?;
        let start = Instant::now();
        loop {
            match read() {
                Err(Code(FI_EAGAIN)) => {}
                found => return found,
            }
            let left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
            ensure(!self.take_signal() && left != Some(Duration::ZERO), FI_EAGAIN)?;
            match &self.alarm {
                None => std::thread::yield_now(),
                Some(alarm) if self.arm_ports() => {
                    let left = left.and_then(|left| Timespec::try_from(left).ok());
                    // A signal handler that ran ends the call, as `signal` does.
                    poll(&mut [PollFd::new(&alarm.epoll, PollFlags::IN)], left.as_ref())
                        .map_err(|_| Code(FI_EAGAIN))?;
                }
                Some(_) => {}
            }
        }
    }

    /// Succeeds if the program may now sleep on the descriptor.
    pub fn arm(&self) -> Result {
        ensure(self.alarm.is_some(), FI_EINVAL)?;
        self.ports.progress();
        let empty = self.entries.borrow().is_empty() && self.failures.borrow().is_empty();
        ensure(empty && !self.take_signal() && self.arm_ports(), FI_EAGAIN)
    }

    fn arm_ports(&self) -> bool {
        let mut armed = true;
        self.ports.each(|port| armed &= port.arm());
        armed
    }

    pub fn signal(&self) -> Result {
        ensure(self.wait_object != FI_WAIT_NONE, FI_EINVAL)?;
        match &self.alarm {
            Some(alarm) => drop(rustix::io::write(&alarm.signal, &1u64.to_ne_bytes())?),
            // Release: pairs with the Acquire in `take_signal`.
            None => self.signalled.store(true, Ordering::Release),
        }
        Ok(())
    }

    fn take_signal(&self) -> bool {
        match &self.alarm {
            Some(alarm) => rustix::io::read(&alarm.signal, &mut [0; 8]).is_ok(),
            None => self.signalled.swap(false, Ordering::Acquire),
        }
    }
}
