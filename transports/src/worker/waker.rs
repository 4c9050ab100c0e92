//! Signals from any thread.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use spinwire_core::fifo::Signal;
use spinwire_linux::EventFd;

/// Signals a worker from any thread: its next or present `wait` returns, `arm` fails once, and an
/// armed descriptor becomes readable. Signals coalesce, and none is lost.
#[derive(Clone, Debug)]
pub struct Waker(pub(super) Arc<WakerState>);

#[derive(Debug)]
pub(super) struct WakerState {
    pub signal: Signal,
    /// Only a worker that may sleep has one.
    pub event: Option<EventFd>,
    /// The process that has the worker and its descriptors.
    pub owner: AtomicU32,
}

/// In a copy of a worker that has gone to another process.
pub(super) const NO_OWNER: u32 = 0;

impl Waker {
    /// Signals the worker. It makes a system call only if the worker is asleep.
    pub fn wake(&self) {
        if self.0.signal.raise()
            && let Some(event) = &self.0.event
        {
            event.signal();
        }
    }
}
