//! A connection, and its operations.

use std::fmt;
use std::time::Duration;

use super::failed::closed_if_stale;
use super::tables::Interest;
use super::{AsyncWorker, Failed, Messages};
use crate::{
    Active, Atomic, Buffer, Completion, Endpoint, EndpointState, Error, Key, Match, Tag, Word,
};

/// A connection to one peer. Clones share it.
///
/// One that was made through a listener is closed when its last clone is dropped. One that was made
/// by address stays until either side closes it, since the other may have connected too.
pub struct Peer {
    worker: AsyncWorker,
    endpoint: Endpoint,
}

impl Peer {
    pub(super) fn already_held(worker: AsyncWorker, endpoint: Endpoint) -> Self {
        Self { worker, endpoint }
    }

    /// The endpoint, as completions and messages name it, and for [`AsyncWorker::with`].
    #[inline]
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// The worker that has this connection.
    #[inline]
    pub fn worker(&self) -> &AsyncWorker {
        &self.worker
    }

    /// Waits for the end of wireup, which only [`AsyncWorker::start_connect`] does not.
    pub async fn connected(&self) -> Result<(), Error> {
        let wireup = self.worker.shared.until(Interest::Peer(self.endpoint), |cx, _| {
            let Ok(info) = cx.endpoint_info(self.endpoint) else { return Some(Err(Error::Closed)) };
            match info.state {
                EndpointState::Connecting => None,
                // A peer that has come and gone may have left messages.
                EndpointState::Failed(error) if info.traffic.messages_received == 0 => {
                    Some(Err(error))
                }
                _ => Some(Ok(())),
            }
        });
        wireup.await?
    }

    /// Sends an active message, and gives the buffer back. A long one waits for the peer to take it.
    pub async fn send(&self, id: impl Into<Active>, buffer: Buffer) -> Result<Buffer, Failed> {
        Ok(self.worker.submit(|cx| cx.send(self.endpoint, id, buffer)).await?.buffer)
    }

    /// This peer's active messages. The stream ends when the connection does.
    pub fn messages(&self) -> Messages {
        Messages::of_peer(self.clone())
    }

    /// Sends a tagged message, and gives the buffer back. A long one waits for its receive.
    pub async fn send_tagged(&self, tag: impl Into<Tag>, buffer: Buffer) -> Result<Buffer, Failed> {
        Ok(self.worker.submit(|cx| cx.send_tagged(self.endpoint, tag, buffer)).await?.buffer)
    }

    /// [`AsyncWorker::recv_tagged`], from this peer only. It fails when the connection ends.
    pub fn recv_tagged(
        &self,
        wanted: impl Into<Match>,
        buffer: Buffer,
    ) -> impl Future<Output = Result<Completion, Failed>> {
        self.worker.recv_tagged(wanted.into().from(self.endpoint), buffer)
    }

    /// [`AsyncWorker::recv_tagged_alloc`], from this peer only.
    pub fn recv_tagged_alloc(
        &self,
        wanted: impl Into<Match>,
    ) -> impl Future<Output = Result<Completion, Error>> {
        self.worker.recv_tagged_alloc(wanted.into().from(self.endpoint))
    }

    /// Writes into the peer's region, and gives the buffer back. It takes a
    /// [`flush`](Self::flush) to know that the data is there.
    pub async fn put(&self, key: &Key, offset: u64, buffer: Buffer) -> Result<Buffer, Failed> {
        Ok(self.worker.submit(|cx| cx.put(self.endpoint, key, offset, buffer)).await?.buffer)
    }

    /// Fills the buffer from the peer's region.
    pub async fn get(&self, key: &Key, offset: u64, buffer: Buffer) -> Result<Buffer, Failed> {
        Ok(self.worker.submit(|cx| cx.get(self.endpoint, key, offset, buffer)).await?.buffer)
    }

    /// Updates a word in the peer's region. As with a put, it takes a flush to know that it is done.
    pub async fn atomic<W: Word>(
        &self,
        key: &Key,
        offset: u64,
        atomic: Atomic<W>,
    ) -> Result<(), Error> {
        self.worker.submit(|cx| cx.atomic(self.endpoint, key, offset, atomic)).await?;
        Ok(())
    }

    /// Updates a word in the peer's region, and returns its earlier value.
    pub async fn fetch_atomic<W: Word>(
        &self,
        key: &Key,
        offset: u64,
        atomic: Atomic<W>,
    ) -> Result<u64, Error> {
        let fetching = self.worker.submit(|cx| cx.fetch_atomic(self.endpoint, key, offset, atomic));
        Ok(fetching.await?.fetched)
    }

    /// Orders the remote operations that have started before all later operations.
    pub fn fence(&self) -> Result<(), Error> {
        self.worker.with(|cx| cx.fence(self.endpoint)).map_err(closed_if_stale)
    }

    /// Waits until earlier puts and atomics are visible, and earlier messages are with the peer.
    pub async fn flush(&self) -> Result<(), Error> {
        self.worker.submit(|cx| cx.flush(self.endpoint)).await?;
        Ok(())
    }

    /// Closes the connection for all clones, and discards what was not received. Success means that
    /// the peer can receive everything that was sent. A second close does nothing.
    pub async fn close(&self, timeout: Duration) -> Result<(), Error> {
        let shared = &self.worker.shared;
        shared.operate(|cx, tables| Ok(tables.close(cx, self.endpoint, timeout)?)).await??;
        Ok(())
    }

    /// Closes the connection by force: operations are cancelled, and the peer sees a failure.
    pub fn abort(&self) {
        // A worker that has ended has done so already.
        let _ = self.worker.shared.call(|worker, tables| tables.abort(worker, self.endpoint));
    }
}

impl Clone for Peer {
    fn clone(&self) -> Self {
        self.worker.peer(self.endpoint)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.worker.shared.call(|worker, tables| tables.let_go(worker, self.endpoint));
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.endpoint).finish()
    }
}
