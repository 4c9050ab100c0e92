//! A worker that several threads use in turn.

use std::ops::DerefMut;
use std::sync::Arc;

use spin::mutex::TicketMutex;
use spin::relax::Yield;
use spinwire_core::transport::Transport;

use crate::{Transports, Worker};

/// A worker under a fair spin lock. Clones share it.
///
/// Whoever holds the lock holds up all others, so poll with `progress` and `test`, and unlock in
/// between. A [`Poster`](crate::Poster) is faster where one thread can own the worker.
pub struct SharedWorker<T: Transport = Transports>(Arc<TicketMutex<Worker<T>, Yield>>);

impl<T: Transport> SharedWorker<T> {
    /// Puts `worker` under the lock.
    pub fn new(worker: Worker<T>) -> Self {
        Self(Arc::new(TicketMutex::new(worker)))
    }

    /// Waits for this thread's turn, which lasts until the guard is dropped.
    pub fn lock(&self) -> impl DerefMut<Target = Worker<T>> {
        self.0.lock()
    }

    /// Like [`lock`](Self::lock), unless another thread has the worker.
    pub fn try_lock(&self) -> Option<impl DerefMut<Target = Worker<T>>> {
        self.0.try_lock()
    }
}

impl<T: Transport> Clone for SharedWorker<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Transport> std::fmt::Debug for SharedWorker<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SharedWorker").finish_non_exhaustive()
    }
}
