//! What `spinwire.asyncio` needs to run futures and their driver in an event loop.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use spinwire::Error;
use spinwire::futures::Turn;

use crate::engine::{Descriptors, Engine, lock};
use crate::export::release_returned;

/// The number by which the driver's own waker is known. Operations have the others.
const DRIVER: u64 = 0;

/// The operations that were woken since the last turn.
#[derive(Default)]
pub struct Woken {
    state: Mutex<WokenState>,
    last_number: AtomicU64,
}

#[derive(Default)]
struct WokenState {
    numbers: Vec<u64>,
    /// The event loop will take a turn without being signalled.
    is_turn_due: bool,
    is_signalled: bool,
    descriptors: Weak<Descriptors>,
}

struct NumberedWaker {
    woken: Arc<Woken>,
    number: u64,
}

impl Wake for NumberedWaker {
    fn wake(self: Arc<Self>) {
        let mut state = lock(&self.woken.state);
        state.numbers.extend((self.number != DRIVER).then_some(self.number));
        if !std::mem::replace(&mut state.is_turn_due, true) {
            state.is_signalled = true;
            state.descriptors.upgrade().inspect(|descriptors| descriptors.signal());
        }
    }
}

impl Woken {
    fn waker(self: &Arc<Self>, number: u64) -> Waker {
        Arc::new(NumberedWaker { woken: Arc::clone(self), number }).into()
    }

    /// Polls a future once, and gives its result or else its `Operation`.
    pub fn start<T: for<'py> IntoPyObject<'py>>(
        self: &Arc<Self>,
        py: Python<'_>,
        engine: &Arc<Engine>,
        future: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> PyResult<Py<PyAny>> {
        let number = self.last_number.fetch_add(1, Ordering::Relaxed) + 1;
        let (mut future, waker, engine) =
            (Box::pin(future), self.waker(number), Arc::clone(engine));
        let mut poll = move |py: Python<'_>| {
            let output = future.as_mut().poll(&mut Context::from_waker(&waker));
            output.map(|output| engine.check(output)?.into_py_any(py))
        };
        match poll(py) {
            Poll::Ready(result) => result,
            Poll::Pending => {
                Operation { number, poll: Mutex::new(Some(Box::new(poll))) }.into_py_any(py)
            }
        }
    }
}

type Polling = Box<dyn FnMut(Python<'_>) -> Poll<PyResult<Py<PyAny>>> + Send>;

/// A future that waits. A turn of the reactor gives its number when it is worth polling.
#[pyclass(frozen, module = "spinwire._native")]
pub struct Operation {
    #[pyo3(get)]
    number: u64,
    poll: Mutex<Option<Polling>>,
}

#[pymethods]
impl Operation {
    /// The result, or the operation itself if there is none yet.
    fn poll(this: &Bound<'_, Self>) -> PyResult<Py<PyAny>> {
        let mut polling = lock(&this.get().poll).take();
        let output = polling.as_mut().map_or(Poll::Pending, |poll| poll(this.py()));
        *lock(&this.get().poll) = polling.take_if(|_| output.is_pending());
        drop(polling);
        release_returned(this.py());
        match output {
            Poll::Ready(result) => result,
            Poll::Pending => Ok(this.clone().into_any().unbind()),
        }
    }

    /// Drops the future, unless it has ended.
    fn cancel(&self, py: Python<'_>) {
        let polling = lock(&self.poll).take();
        drop(polling);
        release_returned(py);
    }
}

/// A worker's driver, as its event loop sees it.
#[pyclass(frozen, module = "spinwire._native")]
pub struct Reactor {
    engine: Arc<Engine>,
    woken: Arc<Woken>,
    waker: Waker,
}

impl Reactor {
    pub fn new(engine: &Arc<Engine>, woken: &Arc<Woken>) -> Self {
        lock(&woken.state).descriptors = engine.descriptors();
        Self { engine: Arc::clone(engine), woken: Arc::clone(woken), waker: woken.waker(DRIVER) }
    }
}

#[pymethods]
impl Reactor {
    /// A turn is due whenever one of these is readable. There are none once the worker has ended.
    fn descriptors(&self) -> Vec<RawFd> {
        let both = self
            .engine
            .descriptors()
            .upgrade()
            .map(|it| [it.worker.as_raw_fd(), it.event.as_raw_fd()]);
        both.into_iter().flatten().collect()
    }

    /// Says whether the next turn is due at once, and which operations were woken.
    fn turn(&self, py: Python<'_>) -> (bool, Vec<u64>) {
        let mut state = lock(&self.woken.state);
        state.is_turn_due = true;
        if std::mem::take(&mut state.is_signalled) {
            state.descriptors.upgrade().inspect(|descriptors| descriptors.clear());
        }
        drop(state);
        let is_turn_due = self.engine.turn(&self.waker) == Turn::Again;
        let mut state = lock(&self.woken.state);
        state.is_turn_due = is_turn_due;
        let numbers = std::mem::take(&mut state.numbers);
        drop(state);
        release_returned(py);
        (is_turn_due, numbers)
    }
}
