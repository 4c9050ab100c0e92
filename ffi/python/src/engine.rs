//! What a worker and all of its objects share.

use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::task::{Context, Waker};
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};
use spinwire::futures::{AsyncWorker, Driver, Turn};
use spinwire::{Builder, Error};

use crate::errors::{exception, setup_exception};
use crate::export::release_returned;
use crate::{blocking, event_loop, fork};

/// Enough for the steps of a close or a connect that need no answer from the peer.
pub const SETTLING_PASSES: u32 = 4;

/// No code of ours panics while it changes what a lock guards.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Who takes the driver's turns.
pub enum Mode {
    Blocking(blocking::Threads),
    EventLoop(Arc<event_loop::Woken>),
}

enum End {
    Closed,
    Forked,
}

/// What to sleep on between turns.
pub struct Descriptors {
    pub worker: OwnedFd,
    /// Readable once a waker has been called.
    pub event: OwnedFd,
}

impl Descriptors {
    // Neither can fail but by finding the event as it was wanted.
    pub fn signal(&self) {
        let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        let _ = rustix::io::read(&self.event, &mut [0; 8]);
    }
}

pub struct Engine {
    pub worker: AsyncWorker,
    pub mode: Mode,
    driver: Mutex<Option<Driver>>,
    spin_time: Duration,
    descriptors: Mutex<Option<Arc<Descriptors>>>,
    end: OnceLock<End>,
}

impl Engine {
    pub fn new(builder: Builder, spin_time: Duration, mode: Mode) -> PyResult<Arc<Self>> {
        let (worker, driver) = AsyncWorker::new(builder.build().map_err(setup_exception)?);
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let descriptors = Arc::new(Descriptors {
            worker: driver.descriptor().map_err(exception)?,
            event: event.map_err(std::io::Error::from)?,
        });
        let engine = Arc::new(Self {
            worker,
            mode,
            driver: Mutex::new(Some(driver.spin_for(spin_time))),
            spin_time,
            descriptors: Mutex::new(Some(descriptors)),
            end: OnceLock::new(),
        });
        fork::track(&engine);
        Ok(engine)
    }

    pub fn is_blocking(&self) -> bool {
        matches!(self.mode, Mode::Blocking(_))
    }

    pub fn has_ended(&self) -> bool {
        self.end.get().is_some()
    }

    /// They are closed when the worker ends.
    pub fn descriptors(&self) -> Weak<Descriptors> {
        lock(&self.descriptors).as_ref().map_or_else(Weak::new, Arc::downgrade)
    }

    pub fn turn(&self, waker: &Waker) -> Turn {
        lock(&self.driver).as_mut().map_or(Turn::Finished, |driver| driver.turn(waker))
    }

    /// Lets what was just started leave now, since a blocking worker may not be called for long.
    pub fn push(&self, passes: u32) {
        if let Mode::Blocking(threads) = &self.mode
            && let Some(_leading) = threads.try_lead()
        {
            self.make_passes(passes);
        }
    }

    /// A driver that does not spin makes one pass in a turn.
    fn make_passes(&self, passes: u32) {
        let mut place = lock(&self.driver);
        let Some(mut driver) = place.take().map(|it| it.spin_for(Duration::ZERO)) else { return };
        (0..passes).for_each(|_| _ = driver.turn(Waker::noop()));
        *place = Some(driver.spin_for(self.spin_time));
    }

    /// Gives a blocking worker the future's result, and an event loop's that or an `Operation`.
    #[inline]
    pub fn run<T>(
        self: &Arc<Self>,
        py: Python<'_>,
        timeout: Option<Duration>,
        future: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> PyResult<Py<PyAny>>
    where
        T: for<'py> IntoPyObject<'py> + Send,
    {
        let result = match &self.mode {
            Mode::Blocking(threads) => {
                threads.block_on(py, self, timeout, future).and_then(|output| {
                    self.check(output.unwrap_or(Err(Error::Timeout)))?.into_py_any(py)
                })
            }
            Mode::EventLoop(woken) => woken.start(py, self, future),
        };
        release_returned(py);
        result
    }

    #[inline]
    pub fn check<T>(&self, result: Result<T, Error>) -> PyResult<T> {
        result.map_err(|error| match self.end.get() {
            None => exception(error),
            Some(End::Closed) => PyValueError::new_err("the worker is closed"),
            Some(End::Forked) => PyRuntimeError::new_err(
                "the worker belongs to the process that forked this one (make a new worker)",
            ),
        })
    }

    /// Drops the worker, which ends every connection by force and every wait with an exception.
    pub fn end(&self) {
        self.end_as(End::Closed);
    }

    pub fn end_in_child(&self) {
        self.end_as(End::Forked);
    }

    fn end_as(&self, end: End) {
        self.end.get_or_init(|| end);
        let driver = lock(&self.driver).take();
        drop(driver);
        lock(&self.descriptors).take();
    }
}

impl Drop for Engine {
    /// Peers see a close where that needs no waiting, as they would of a socket.
    fn drop(&mut self) {
        let closing = pin!(self.worker.close_all(Duration::MAX));
        let _ = closing.poll(&mut Context::from_waker(Waker::noop()));
        self.make_passes(SETTLING_PASSES);
        self.end();
        Python::try_attach(release_returned);
    }
}
