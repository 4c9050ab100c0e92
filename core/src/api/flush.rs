//! Flush, confirmation and fence.

use crate::progress::Context;
use crate::transport::Transport;
use crate::types::{Endpoint, Error, Posted};

impl<T: Transport> Context<T> {
    /// Completes when this endpoint's earlier puts and atomics are visible to everyone, and its
    /// earlier messages are with the peer. It reports any error among them, and waits for wireup.
    ///
    /// A long message that is not yet received keeps it pending. Later operations do not.
    pub fn flush(&mut self, peer: Endpoint) -> Result<Posted, Error> {
        self.reserve_on(peer)?;
        let handle = self.start_flush(peer);
        Ok(self.posted(handle))
    }

    /// Completes when the peer's worker has taken in all that was posted on this endpoint before:
    /// puts and atomics are done, and each message is matched or stored. It always takes a round
    /// trip, so the peer has to make progress.
    ///
    /// Unlike a flush, it does not wait for a long message to be received, and it reports only the
    /// errors that the peer found in puts and atomics since the confirmation before. Like a fence,
    /// it holds later operations back until earlier gets have ended.
    pub fn confirm(&mut self, peer: Endpoint) -> Result<Posted, Error> {
        self.reserve_on(peer)?;
        let handle = self.start_confirmation(peer);
        Ok(self.posted(handle))
    }

    /// Flushes every endpoint, with one request for each that needs it and one for the whole.
    pub fn flush_all(&mut self) -> Result<Posted, Error> {
        let handle = self.start_flush_all()?;
        Ok(self.posted(handle))
    }

    /// Orders this endpoint's earlier remote operations before its later ones and its later
    /// messages. It never blocks; what follows may wait in the queue.
    #[inline]
    pub fn fence(&mut self, peer: Endpoint) -> Result<(), Error> {
        self.endpoints.usable(peer)?;
        self.start_fence(peer)
    }
}
