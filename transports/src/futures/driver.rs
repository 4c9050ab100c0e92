//! The future that makes progress.

use std::fmt;
use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::shared::{Shared, State, spin};
use super::tables::LINGER;
use crate::Error;

/// Makes progress for an [`AsyncWorker`](super::AsyncWorker).
///
/// Once every handle has been dropped, it closes the remaining connections and finishes. Dropping
/// it drops the worker: connections end by force, and futures fail with [`Error::Unavailable`].
#[must_use = "no future of the worker completes unless its driver runs"]
pub struct Driver {
    shared: Arc<Shared>,
    spin_time: Duration,
    idle_since: Option<Instant>,
    is_finishing: bool,
    /// At the last turn, a task that had been woken before had not run yet.
    pub(super) is_task_late: bool,
}

/// What a reactor does after [`Driver::turn`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Let other tasks run, and take another turn.
    Again,
    /// Take the next turn when the descriptor is readable or the waker is woken.
    Sleep,
    /// The worker has ended.
    Finished,
}

impl Driver {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let spin_time = Duration::from_micros(50);
        Self { shared, spin_time, idle_since: None, is_finishing: false, is_task_late: false }
    }

    /// How long the driver goes on spinning after work, before it sleeps. Other tasks run every few
    /// microseconds meanwhile. Default: 50 µs.
    pub fn spin_for(mut self, spin_time: Duration) -> Self {
        self.spin_time = spin_time;
        self
    }

    /// Runs on any executor, and never sleeps.
    pub async fn run(self) {
        let mut driver = self.spin_for(Duration::MAX);
        poll_fn(|task| {
            if driver.turn(task.waker()) == Turn::Finished {
                return Poll::Ready(());
            }
            task.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    /// A copy of the worker's [descriptor](crate::Worker::descriptor), for a reactor of your own.
    /// It is level-triggered.
    pub fn descriptor(&self) -> Result<OwnedFd, Error> {
        self.shared.call(|worker, _| {
            let copy = worker.descriptor()?.try_clone_to_owned();
            copy.map_err(|error| Error::System {
                action: "copy the worker's descriptor",
                code: error.raw_os_error().unwrap_or_default(),
            })
        })?
    }

    /// Does a bounded amount of work, for a reactor of your own. The answer is never
    /// [`Turn::Sleep`] unless the worker [may sleep](crate::Builder::may_sleep).
    pub fn turn(&mut self, waker: &Waker) -> Turn {
        let turn = self.shared.lock(|State { worker, tables, handles, pace }| {
            let Some(worker) = worker else { return Turn::Finished };
            if *handles == 0 && !std::mem::replace(&mut self.is_finishing, true) {
                tables.close_all(worker, LINGER);
            }
            let (passes, was_called) = pace.begin_turn(tables, !self.spin_time.is_zero());
            self.is_task_late = pace.is_task_late();
            let has_worked = spin(worker, tables, passes, |_| false);
            tables.peers.release_ended(worker);
            if self.is_finishing && !tables.peers.is_closing() {
                return Turn::Finished;
            }
            if has_worked || was_called {
                self.idle_since = None;
                if !tables.wakers.is_empty() {
                    pace.expect_task();
                }
                return Turn::Again;
            }
            let may_sleep = self.spin_time != Duration::MAX
                && self.idle_since.get_or_insert_with(Instant::now).elapsed() >= self.spin_time;
            if may_sleep {
                tables.prepare_topics_for_sleep();
                if worker.arm() == Ok(true) {
                    pace.sleep(waker);
                    return Turn::Sleep;
                }
            }
            Turn::Again
        });
        if turn == Turn::Finished {
            self.end_worker();
        }
        turn
    }

    fn end_worker(&self) {
        drop(self.shared.lock(|State { worker, tables, pace, .. }| {
            pace.begin_turn(tables, false);
            tables.notify_all();
            (worker.take(), std::mem::take(&mut tables.topics))
        }));
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.end_worker();
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("spin_time", &self.spin_time).finish_non_exhaustive()
    }
}
