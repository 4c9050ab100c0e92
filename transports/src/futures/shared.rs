//! The worker under its lock, and the one way in which every future waits for it.

use std::pin::Pin;
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

use spin::mutex::TicketMutex;
use spin::relax::Yield;

use super::tables::Tables;
use crate::{Address, Context, Error, Worker};

const NO_DRIVER: Error = Error::Unavailable("the worker has ended, since its driver was dropped");

/// The most idle passes between two chances for other tasks: enough for a round trip on one host.
const SLICE_PASSES: u32 = 128;
/// How long futures may be ready in a row before one yields, so that a busy task starves no other.
/// Yielding can cost an executor's main task several microseconds.
const READY_TIME: Duration = Duration::from_micros(250);
/// The ready futures between two looks at the clock.
const READY_PER_CHECK: u32 = 64;
/// How many turns the driver keeps short for a task that is woken and has not run. An executor may
/// look at its main task only now and then.
const SHORT_TURNS: u32 = 64;

pub(super) struct Shared {
    /// The lock is fair, since the driver takes it again at once.
    state: TicketMutex<State, Yield>,
    pub address: Address,
}

pub(super) struct State {
    /// `None` once the driver has ended.
    pub worker: Option<Worker>,
    pub tables: Tables,
    /// The program's `AsyncWorker`s, among them one in each `Peer`, listener and stream.
    pub handles: usize,
    pub pace: Pace,
}

/// Shares the time between the driver and the tasks.
#[derive(Default)]
pub(super) struct Pace {
    /// The driver, while it sleeps.
    sleeper: Option<Waker>,
    /// The worker was called since the driver's last turn.
    was_called: bool,
    /// A future may spin before it waits. One that does so in vain ends this until the next turn.
    may_spin: bool,
    ready_count: u32,
    /// The first look at the clock since a future last yielded.
    ready_since: Option<Instant>,
    short_turns: u32,
}

impl Pace {
    /// Begins a turn of the driver. Returns the passes that it may make, and whether the worker
    /// was called since the last one.
    pub fn begin_turn(&mut self, tables: &mut Tables, spins: bool) -> (u32, bool) {
        tables.wakers.discard(self.sleeper.take());
        self.may_spin = spins;
        let passes = if spins && self.short_turns == 0 { SLICE_PASSES } else { 1 };
        self.short_turns = self.short_turns.saturating_sub(1);
        (passes, std::mem::take(&mut self.was_called))
    }

    /// Whether a task that was woken has yet to run.
    pub fn is_task_late(&self) -> bool {
        self.short_turns != 0
    }

    pub fn expect_task(&mut self) {
        self.short_turns = SHORT_TURNS;
    }

    /// Counts a future that is about to be polled, and says whether it must yield instead.
    #[inline]
    fn must_yield(&mut self) -> bool {
        self.ready_count = self.ready_count.wrapping_add(1);
        self.ready_count.is_multiple_of(READY_PER_CHECK)
            && self.ready_since.get_or_insert_with(Instant::now).elapsed() >= READY_TIME
    }

    pub fn sleep(&mut self, driver: &Waker) {
        self.sleeper = Some(driver.clone());
    }

    /// Any call ends the worker's preparation to sleep.
    #[inline]
    pub fn note_call(&mut self, tables: &mut Tables) {
        self.was_called = true;
        tables.wakers.wake(self.sleeper.take());
    }
}

/// Makes up to `passes` passes, until one does some work or `is_ready` holds, and says whether so.
#[inline]
pub(super) fn spin(
    worker: &mut Worker,
    tables: &mut Tables,
    passes: u32,
    is_ready: impl Fn(&Tables) -> bool,
) -> bool {
    (0..passes).any(|_| {
        let has_worked = worker.progress(tables) != 0;
        if has_worked {
            tables.notify_probes(worker);
        }
        tables.notify_readers() || has_worked || is_ready(tables)
    })
}

impl Shared {
    pub fn new(worker: Worker) -> Self {
        let (address, tables) = (worker.address(), Tables::new(worker.limits()));
        let state = State { worker: Some(worker), tables, handles: 1, pace: Pace::default() };
        Self { state: TicketMutex::new(state), address }
    }

    /// Runs `body` under the lock. Wakers are called and dropped outside it, since either may drop
    /// a task, and with it a future that takes the lock.
    #[inline]
    pub fn lock<R>(&self, body: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = body(&mut state);
        while !state.tables.wakers.is_empty() {
            let batch = state.tables.wakers.take_batch();
            let is_last = state.tables.wakers.is_empty();
            drop(state);
            batch.deliver();
            if is_last {
                break;
            }
            state = self.state.lock();
        }
        result
    }

    /// Calls the worker, unless it has ended. `body` is dropped outside the lock if it did not run.
    #[inline]
    pub fn call<R>(&self, body: impl FnOnce(&mut Worker, &mut Tables) -> R) -> Result<R, Error> {
        let outcome = self.lock(|State { worker, tables, pace, .. }| match worker {
            Some(worker) => {
                pace.note_call(tables);
                Ok(body(worker, tables))
            }
            None => Err(body),
        });
        outcome.map_err(|_| NO_DRIVER)
    }

    #[inline]
    pub fn wait<W: Wait>(&self, wait: W) -> Waiting<'_, W> {
        Waiting { shared: self, wait, is_parked: false }
    }

    /// Polls `wait`. After `Pending`, the caller must poll again or abandon it.
    #[inline]
    pub fn poll<W: Wait>(&self, wait: &mut W, waker: &Waker) -> Poll<Result<W::Output, Error>> {
        self.lock(|State { worker, tables, pace, .. }| {
            let Some(worker) = worker else { return Poll::Ready(Err(NO_DRIVER)) };
            pace.note_call(tables);
            pace.short_turns = 0;
            wait.start(worker, tables);
            if pace.must_yield() {
                pace.ready_since = None;
                pace.expect_task();
                tables.wakers.wake(Some(waker.clone()));
                return Poll::Pending;
            }
            let mut output = wait.finish(worker, tables);
            // An answer that comes within a slice is cheaper to wait for here than by two changes of task.
            if output.is_none() && pace.may_spin && tables.wakers.is_empty() {
                if spin(worker, tables, SLICE_PASSES, |tables| wait.is_ready(tables)) {
                    wait.start(worker, tables);
                    output = wait.finish(worker, tables);
                }
                pace.may_spin = output.is_some();
            }
            if output.is_none() {
                wait.park(tables, waker);
            }
            output.map_or(Poll::Pending, |output| Poll::Ready(Ok(output)))
        })
    }

    pub fn abandon(&self, wait: &mut impl Wait) {
        // A worker that has ended has nothing left to undo.
        let _ = self.call(|worker, tables| wait.abandon(worker, tables));
    }
}

/// What one kind of future does under the lock.
pub(super) trait Wait {
    type Output;

    /// Starts what has not been started. It comes first in each poll, so that operations start in
    /// the order of their first polls.
    fn start(&mut self, _cx: &mut Context, _tables: &mut Tables) {}

    /// Whether there may be a result although no pass has done any work.
    fn is_ready(&self, _tables: &Tables) -> bool {
        false
    }

    /// Takes the result if there is one, which leaves nothing of the wait in the tables.
    fn finish(&mut self, cx: &mut Context, tables: &mut Tables) -> Option<Self::Output>;

    /// Has `waker` woken when there may be a result.
    fn park(&mut self, tables: &mut Tables, waker: &Waker);

    /// Gives up the result.
    fn abandon(&mut self, cx: &mut Context, tables: &mut Tables);
}

/// The future of a [`Wait`].
pub(super) struct Waiting<'a, W: Wait> {
    shared: &'a Shared,
    wait: W,
    is_parked: bool,
}

// Nothing in it is ever pinned.
impl<W: Wait> Unpin for Waiting<'_, W> {}

impl<W: Wait> Future for Waiting<'_, W> {
    type Output = Result<W::Output, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let poll = this.shared.poll(&mut this.wait, task.waker());
        this.is_parked = poll.is_pending();
        poll
    }
}

impl<W: Wait> Drop for Waiting<'_, W> {
    #[inline]
    fn drop(&mut self) {
        if self.is_parked {
            self.shared.abandon(&mut self.wait);
        }
    }
}
