//! Accepting connections.

use super::tables::Interest;
use super::{AsyncWorker, Peer};
use crate::{Error, Listener, Name};

/// Takes connections under a name. Dropping it [closes](Self::close) it.
#[derive(Debug)]
pub struct AsyncListener {
    worker: AsyncWorker,
    listener: Listener,
    name: Name,
}

impl AsyncListener {
    pub(super) fn new(worker: &AsyncWorker, name: &Name) -> Result<Self, Error> {
        let (listener, name) = worker.shared.call(|worker, tables| {
            let listener = worker.listen(name)?;
            tables.peers.open_backlog(listener);
            worker.listener_name(listener).map(|name| (listener, name))
        })??;
        Ok(Self { worker: worker.clone(), listener, name })
    }

    /// The name, which has the real port if it was given port 0.
    pub fn name(&self) -> Name {
        self.name
    }

    /// The next connection. Every caller is let in, as with a socket; to turn one away, look at its
    /// private data in `endpoint_info`, and [`abort`](Peer::abort) it.
    pub async fn accept(&self) -> Result<Peer, Error> {
        let (shared, listener) = (&self.worker.shared, self.listener);
        let caller = shared
            .until(Interest::Caller(listener), |_, tables| tables.peers.next_caller(listener));
        caller.await?.map(|endpoint| Peer::already_held(self.worker.clone(), endpoint))
    }

    /// Stops listening, and closes the connections that were not accepted. From now on `accept`
    /// fails with [`Error::Stale`].
    pub fn close(&self) {
        // It has stopped already if it was closed before, or the worker has ended.
        let _ = self.worker.shared.call(|worker, tables| {
            tables.close_backlog(worker, self.listener);
            worker.stop_listening(self.listener)
        });
    }
}

impl Drop for AsyncListener {
    fn drop(&mut self) {
        self.close();
    }
}
