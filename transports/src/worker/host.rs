//! Linux as the core's host.

#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{process, slice};

use spinwire_core::transport::Transport;
use spinwire_core::{Config, Error, Host, Memory, Sample, Trace};
use spinwire_linux::{
    Epoll, EventFd, GradualPrivate, Interest, Mapping, TimerFd, coarse_time, monotonic_ns,
    wait_readable,
};

use super::counters::WorkerBlock;
use super::ownership::{Outcome, Ownership};
use super::waker::{NO_OWNER, Waker, WakerState};
use crate::common::{report, system};
use crate::mux::Transition;

pub(super) type TraceHook = Box<dyn FnMut(&Trace) + Send>;

/// The token of our descriptors in the worker's set. No transport has it, so none is served for it.
pub(super) const IGNORED_TOKEN: u64 = u64::MAX;

/// What a worker that may sleep needs besides its waker.
struct Alarm {
    descriptor: Arc<Epoll>,
    timer: TimerFd,
    set_ns: Option<u64>,
}

struct Linux {
    mappings: Vec<Mapping>,
    /// The next of them.
    prepared: Option<GradualPrivate>,
    waker: Waker,
    alarm: Option<Alarm>,
    trace: Option<TraceHook>,
    block: Option<WorkerBlock>,
}

impl Host for Linux {
    fn now_ns(&mut self) -> u64 {
        monotonic_ns()
    }

    fn coarse_time(&mut self) -> u64 {
        coarse_time()
    }

    fn prepare_memory(&mut self, bytes: usize) {
        match &mut self.prepared {
            Some(prepared) if prepared.size() == bytes => prepared.step(),
            prepared => *prepared = GradualPrivate::new(bytes).ok(),
        }
    }

    fn more_memory(&mut self, bytes: usize) -> Result<Memory, Error> {
        let prepared = self.prepared.take_if(|prepared| prepared.size() == bytes);
        let mapping = prepared.map_or_else(|| Mapping::private(bytes), GradualPrivate::finish);
        let mapping = mapping.map_err(system)?;
        let start = mapping.start().cast().as_ptr();
        self.mappings.push(mapping);
        // SAFETY: the mapping is new, and stays until `Hosted` has dropped the core, its only user.
        Ok(unsafe { slice::from_raw_parts_mut(start, bytes) })
    }

    fn arm(&mut self, alarm_ns: Option<u64>) -> bool {
        if self.waker.0.owner.load(Relaxed) == NO_OWNER {
            // The timer and the event are the other process's, so a wait spins.
            return false;
        }
        if let Some(alarm) = self.alarm.as_mut().filter(|alarm| alarm.set_ns != alarm_ns) {
            alarm.timer.set(alarm_ns);
            alarm.set_ns = alarm_ns;
        }
        self.waker.0.signal.arm()
    }

    fn disarm(&mut self) {
        self.waker.0.signal.disarm();
        if let Some(event) = &self.waker.0.event
            && self.waker.0.owner.load(Relaxed) != NO_OWNER
        {
            event.clear();
        }
    }

    fn sleep(&mut self, timeout_ns: u64) {
        if let Some(alarm) = &self.alarm {
            wait_readable(&alarm.descriptor, Some(Duration::from_nanos(timeout_ns)));
        }
    }

    fn take_signal(&mut self) -> bool {
        self.waker.0.signal.take()
    }

    fn is_forked_copy(&self) -> bool {
        process::id() != self.waker.0.owner.load(Relaxed)
    }

    fn publish(&mut self, sample: Sample<'_>) {
        // A forked copy shares the block with the process that has the worker.
        if let Some(block) = &self.block
            && self.waker.0.owner.load(Relaxed) != NO_OWNER
        {
            block.publish(sample);
        }
    }

    fn trace(&mut self, trace: &Trace) {
        if let Some(hook) = &mut self.trace {
            hook(trace);
        }
    }
}

/// Owns the host that the core borrows for `'static`.
struct HostBox(NonNull<Linux>);

// SAFETY: it is a box of a `Send` value, which nothing here touches before the drop.
unsafe impl Send for HostBox {}

impl Drop for HostBox {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the core that borrowed it is gone.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// The core, with the host and the memory that it lives on.
pub(super) struct Hosted<T: Transport> {
    /// Dropped before the host. It must never be moved out, or lent so that it can be swapped.
    core: spinwire_core::Worker<T>,
    ownership: Ownership,
    /// Only the built-in transports have one. A program's own is left to itself after a fork.
    notify: Option<fn(&mut T, Transition)>,
    pub waker: Waker,
    pub descriptor: Option<Arc<Epoll>>,
    _host: HostBox,
}

impl<T: Transport> Hosted<T> {
    /// `epoll` is the set that is readable when the transport has something.
    pub fn new(
        config: Config,
        transport: T,
        notify: Option<fn(&mut T, Transition)>,
        epoll: &Epoll,
        trace: Option<TraceHook>,
    ) -> Result<Self, Error> {
        let (event, alarm) = config.may_sleep.then(|| open_alarm(epoll)).transpose()?.unzip();
        let (ownership, owner) = (Ownership::new()?, process::id().into());
        let waker = Waker(Arc::new(WakerState { signal: Default::default(), event, owner }));
        let descriptor = alarm.as_ref().map(|alarm| Arc::clone(&alarm.descriptor));
        let mut linux = Linux {
            mappings: Vec::new(),
            prepared: None,
            waker: waker.clone(),
            alarm,
            trace,
            block: None,
        };
        let memory = linux.more_memory(config.limits.bytes::<T>())?;
        linux.block = WorkerBlock::new(&config);
        let host = HostBox(NonNull::from(Box::leak(Box::new(linux))));
        // SAFETY: only the core uses the host until `host` is dropped, which happens after the core.
        let lent = unsafe { &mut *host.0.as_ptr() };
        let core = spinwire_core::Worker::new(config, memory, lent, transport)?;
        Ok(Self { core, ownership, notify, waker, descriptor, _host: host })
    }

    pub fn core(&self) -> &spinwire_core::Worker<T> {
        &self.core
    }

    /// The only way to change the core, so that none is taken after a fork without a decision.
    #[inline]
    pub fn core_mut(&mut self) -> &mut spinwire_core::Worker<T> {
        if !self.ownership.is_settled() {
            self.after_fork();
        }
        &mut self.core
    }

    /// Fails if the worker belongs to another process.
    pub fn check_owner(&mut self) -> Result<(), Error> {
        self.core_mut();
        if self.waker.0.owner.load(Relaxed) == NO_OWNER { Err(Error::Forked) } else { Ok(()) }
    }

    /// A copy that is lost never settles, so each call fails what the one before it has started.
    #[cold]
    #[inline(never)]
    fn after_fork(&mut self) {
        if self.notify.is_none() {
            return self.ownership.ignore_fork();
        }
        if self.waker.0.owner.load(Relaxed) != NO_OWNER {
            let stats = self.core.stats();
            match self.ownership.settle(stats.endpoints.used + stats.links.used != 0) {
                Outcome::Kept => return,
                Outcome::TakenOver => {
                    self.waker.0.owner.store(process::id(), Relaxed);
                    return self.announce(Transition::TakenOver);
                }
                Outcome::Lost => {
                    report!(log::Level::Warn, "{}", Error::Forked);
                    self.waker.0.owner.store(NO_OWNER, Relaxed);
                    self.announce(Transition::Lost);
                }
            }
        }
        self.core.fail_all(Error::Forked);
    }

    fn announce(&mut self, transition: Transition) {
        if let Some(notify) = self.notify {
            // SAFETY: no frame is taken between calls. The transports drop members only if the core
            // has no link, or is about to fail them all, which touches none of their memory.
            notify(unsafe { self.core.transport_mut() }, transition);
        }
    }
}

impl<T: Transport> Drop for Hosted<T> {
    fn drop(&mut self) {
        self.announce(Transition::Dropping);
    }
}

fn open_alarm(epoll: &Epoll) -> Result<(EventFd, Alarm), Error> {
    let (event, timer) = (EventFd::new().map_err(system)?, TimerFd::new().map_err(system)?);
    for member in [event.as_fd(), timer.as_fd()] {
        epoll.add(member, IGNORED_TOKEN, Interest::IN).map_err(system)?;
    }
    let descriptor = Arc::new(epoll.duplicate().map_err(system)?);
    Ok((event, Alarm { descriptor, timer, set_ns: None }))
}
