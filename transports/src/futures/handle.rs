//! The handle by which tasks use a worker.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::receive::Receive;
use super::shared::{Shared, State};
use super::tables::{Interest, Purpose};
use super::{AsyncListener, AsyncPublisher, AsyncSubscriber, Driver, Failed, Messages, Peer};
use crate::topic::{Publish, Subscribe};
use crate::{
    Address, Buffer, Completion, Connect, Context, Endpoint, Error, Match, Name, Posted, Worker,
};

/// A worker for tasks. Clones share it, on any thread.
pub struct AsyncWorker {
    pub(super) shared: Arc<Shared>,
}

impl AsyncWorker {
    /// Takes over a worker, which must have [timed housekeeping](crate::Builder::housekeeping).
    /// Nothing happens unless the driver runs.
    pub fn new(worker: Worker) -> (Self, Driver) {
        let shared = Arc::new(Shared::new(worker));
        (Self { shared: Arc::clone(&shared) }, Driver::new(shared))
    }

    /// What a peer needs to connect to this worker.
    pub fn address(&self) -> Address {
        self.shared.address
    }

    /// Connects to the worker at `address`. Connecting again, or from both sides, gives the same
    /// connection, which stays until it is closed.
    pub async fn connect(&self, address: &Address) -> Result<Peer, Error> {
        self.connect_with(Connect::address(address)).await
    }

    /// Like [`connect`](Self::connect), to a listener or with options.
    pub async fn connect_with(&self, connect: Connect) -> Result<Peer, Error> {
        let peer = self.start_connect(connect)?;
        peer.connected().await.map(|()| peer)
    }

    /// Like [`connect_with`](Self::connect_with), without waiting. Sends queue until it is done.
    pub fn start_connect(&self, connect: Connect) -> Result<Peer, Error> {
        let endpoint = self.shared.call(|worker, tables| {
            worker.connect_with(connect).inspect(|&peer| tables.peers.hold(worker, peer))
        })??;
        Ok(Peer::already_held(self.clone(), endpoint))
    }

    /// Takes connections under `name`, until the listener is dropped.
    pub fn listen(&self, name: &Name) -> Result<AsyncListener, Error> {
        AsyncListener::new(self, name)
    }

    /// The peer behind an endpoint that a completion or a message names.
    pub fn peer(&self, endpoint: Endpoint) -> Peer {
        // Once the worker has ended, each of the peer's operations says so.
        let _ = self.shared.call(|worker, tables| tables.peers.hold(worker, endpoint));
        Peer::already_held(self.clone(), endpoint)
    }

    /// Receives the earliest tagged message that matches.
    ///
    /// If the future is dropped, a message that it has matched goes to the next receive that wants
    /// it. One that was too long for this buffer stays [truncated](Error::Truncated).
    pub async fn recv_tagged(
        &self,
        wanted: impl Into<Match>,
        buffer: Buffer,
    ) -> Result<Completion, Failed> {
        self.shared.wait(Receive::new(wanted.into(), Some(buffer))).await?
    }

    /// Like [`recv_tagged`](Self::recv_tagged), into a new buffer of the message's length. Receives
    /// that bring a buffer come first.
    pub async fn recv_tagged_alloc(&self, wanted: impl Into<Match>) -> Result<Completion, Error> {
        Ok(self.shared.wait(Receive::new(wanted.into(), None)).await??)
    }

    /// The active messages of all peers, which take turns. The stream ends only with the worker.
    pub fn messages(&self) -> Messages {
        Messages::of_all(self.clone())
    }

    /// Opens a topic, as [`Worker::publisher`] does.
    pub fn publisher(&self, options: impl Into<Publish>) -> Result<AsyncPublisher, Error> {
        AsyncPublisher::new(self, options.into())
    }

    /// Subscribes to a topic, whose publisher may come later, as [`Worker::subscriber`] does.
    pub fn subscriber(&self, options: impl Into<Subscribe>) -> Result<AsyncSubscriber, Error> {
        AsyncSubscriber::new(self, options.into())
    }

    /// Awaits any operation that `start` posts, such as `put_notify`, `flush_all` or `deregister`.
    /// The rules of [`with`](Self::with) hold for `start`.
    pub async fn submit<E: Into<Failed>>(
        &self,
        start: impl FnOnce(&mut Context) -> Result<Posted, E>,
    ) -> Result<Completion, Failed> {
        let operation = self.shared.operate(|cx, tables| {
            let posted = start(cx).map_err(E::into)?;
            Ok(Some(tables.slots.insert(cx, posted, Purpose::Plain)))
        });
        Ok(operation.await??.expect("an operation with a slot has a completion"))
    }

    /// Calls the worker for what needs no waiting: `register`, `key`, `try_send`, `stats` and so on.
    ///
    /// `body` runs under the worker's lock, so it must not use, clone or drop a handle or a future
    /// of this worker. Leave closing, releasing and pausing endpoints to [`Peer`].
    #[inline]
    pub fn with<R>(&self, body: impl FnOnce(&mut Context) -> Result<R, Error>) -> Result<R, Error> {
        self.shared.call(|worker, _| body(worker))?
    }

    /// See [`Worker::allocate_shared`].
    pub fn allocate_shared(&self, len: usize) -> Result<Buffer, Error> {
        self.shared.call(|worker, _| worker.allocate_shared(len))?
    }

    /// Closes every connection, gracefully if that takes no longer than `timeout`. To learn how a
    /// close ended, use [`Peer::close`]. It closes every publisher too, without waiting for it.
    pub async fn close_all(&self, timeout: Duration) {
        if self.shared.call(|worker, tables| tables.close_all(worker, timeout)).is_ok() {
            let ended = self
                .shared
                .until(Interest::Closes, |_, tables| (!tables.peers.is_closing()).then_some(()));
            // A worker that ends meanwhile has closed them too.
            let _ = ended.await;
        }
    }
}

impl Clone for AsyncWorker {
    fn clone(&self) -> Self {
        self.shared.lock(|state| state.handles += 1);
        Self { shared: Arc::clone(&self.shared) }
    }
}

impl Drop for AsyncWorker {
    fn drop(&mut self) {
        self.shared.lock(|State { handles, tables, pace, .. }| {
            *handles -= 1;
            if *handles == 0 {
                pace.note_call(tables);
            }
        });
    }
}

impl fmt::Debug for AsyncWorker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncWorker").field("id", &self.address().id()).finish_non_exhaustive()
    }
}
