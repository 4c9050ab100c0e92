//! How a thread waits for a future: spinning with the GIL, then without it, then asleep.
//!
//! Of the threads that wait on one worker, one leads, which is to take the driver's turns. The
//! others are parked until their future is woken or the leader leaves.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use spinwire::futures::Turn;

use crate::engine::{Descriptors, Engine, lock};
use crate::export::release_returned;
use crate::fork;

/// A wait keeps the GIL this long, since another thread that got it might keep it for 5 ms.
const ATTACHED_TIME: Duration = Duration::from_micros(20);
/// The longest time without a look for signals. One that interrupts the sleep is seen at once.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Threads {
    has_leader: AtomicBool,
    followers: Mutex<Vec<Thread>>,
}

pub struct Leading<'a>(&'a Threads);

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.has_leader.store(false, SeqCst);
        lock(&self.0.followers).drain(..).for_each(|follower| follower.unpark());
    }
}

struct Wakeup {
    is_woken: AtomicBool,
    thread: Thread,
    descriptors: Weak<Descriptors>,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        if thread::current().id() != self.thread.id() {
            self.thread.unpark();
            self.descriptors.upgrade().inspect(|descriptors| descriptors.signal());
        }
    }
}

#[inline]
fn poll_with<F: Future>(future: Pin<&mut F>, waker: &Waker) -> Option<F::Output> {
    match future.poll(&mut Context::from_waker(waker)) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

impl Threads {
    pub fn try_lead(&self) -> Option<Leading<'_>> {
        (!self.has_leader.swap(true, SeqCst)).then(|| Leading(self))
    }

    /// Gives `None` after `timeout` or the worker's end, and the exception of a signal's handler.
    /// Either drops the future.
    #[inline]
    pub fn block_on<F: Future<Output: Send> + Send>(
        &self,
        py: Python<'_>,
        engine: &Engine,
        timeout: Option<Duration>,
        future: F,
    ) -> PyResult<Option<F::Output>> {
        let mut future = pin!(future);
        match poll_with(future.as_mut(), Waker::noop()) {
            Some(output) => Ok(Some(output)),
            None => self.wait(py, engine, timeout, future),
        }
    }

    fn wait<T: Send>(
        &self,
        py: Python<'_>,
        engine: &Engine,
        timeout: Option<Duration>,
        mut future: Pin<&mut (dyn Future<Output = T> + Send + '_)>,
    ) -> PyResult<Option<T>> {
        let start = Instant::now();
        let deadline = timeout.and_then(|timeout| start.checked_add(timeout));
        let within = |time| deadline.map_or(time, |deadline| deadline.min(time));

        if let Some(_leading) = self.try_lead() {
            let until = within(start + ATTACHED_TIME);
            loop {
                engine.turn(Waker::noop());
                if let Some(output) = poll_with(pin!(future.as_mut()), Waker::noop()) {
                    return Ok(Some(output));
                }
                if Instant::now() >= until {
                    break;
                }
            }
        }
        let wakeup = Arc::new(Wakeup {
            is_woken: AtomicBool::new(true),
            thread: thread::current(),
            descriptors: engine.descriptors(),
        });
        while !engine.has_ended() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let until = within(Instant::now() + SIGNAL_INTERVAL);
            if let Some(output) =
                py.detach(|| self.wait_detached(engine, &wakeup, until, future.as_mut()))
            {
                return Ok(Some(output));
            }
            release_returned(py);
            py.check_signals()?;
        }
        Ok(poll_with(pin!(future), Waker::noop()))
    }

    /// Gives `None` at `until`, or earlier if a signal came.
    fn wait_detached<T>(
        &self,
        engine: &Engine,
        wakeup: &Arc<Wakeup>,
        until: Instant,
        mut future: Pin<&mut (dyn Future<Output = T> + Send + '_)>,
    ) -> Option<T> {
        let (waker, mut leading) = (Waker::from(Arc::clone(wakeup)), None);
        let output = loop {
            let mut turn = Turn::Again;
            let output = fork::excluded(|| {
                leading = leading.take().or_else(|| self.lead_or_follow(&wakeup.thread));
                if leading.is_some() {
                    turn = engine.turn(&waker);
                }
                if !wakeup.is_woken.swap(false, SeqCst) {
                    return None;
                }
                let output = poll_with(pin!(future.as_mut()), &waker);
                turn = Turn::Again;
                output
            });
            let Some(left) =
                until.checked_duration_since(Instant::now()).filter(|_| output.is_none())
            else {
                break output;
            };
            if leading.is_none() && !wakeup.is_woken.load(SeqCst) {
                thread::park_timeout(left);
            } else if turn == Turn::Finished
                || turn == Turn::Sleep && !sleep(&wakeup.descriptors, left)
            {
                break None;
            }
        };
        fork::excluded(|| drop(leading));
        output
    }

    fn lead_or_follow(&self, thread: &Thread) -> Option<Leading<'_>> {
        // A leader that leaves after this finds the thread in the list.
        let mut followers = lock(&self.followers);
        let leading = self.try_lead();
        if leading.is_none() && followers.iter().all(|follower| follower.id() != thread.id()) {
            followers.push(thread.clone());
        }
        leading
    }
}

/// Says whether the sleep ended without a signal.
fn sleep(descriptors: &Weak<Descriptors>, time: Duration) -> bool {
    let Some(descriptors) = descriptors.upgrade() else { return true };
    let mut both =
        [&descriptors.worker, &descriptors.event].map(|it| PollFd::new(it, PollFlags::IN));
    let outcome = poll(&mut both, Timespec::try_from(time).ok().as_ref());
    if !both[1].revents().is_empty() {
        descriptors.clear();
    }
    outcome.is_ok()
}
