//! Active messages: sends, and what a handler can do with one.

use crate::progress::Context;
use crate::transport::Transport;
use crate::types::{
    Active, Buffer, Endpoint, Error, Message, Posted, Refused, Resource, SendOptions, Stored,
};

impl<T: Transport> Context<T> {
    /// Copies an active message out now, or has no effect. It is never queued.
    ///
    /// It is refused with [`Error::Full`] while the link is full, credit is short or an earlier
    /// send is queued; [`Writable`](crate::EventKind::Writable) follows. It is refused with
    /// [`Error::TooLong`] above the endpoint's `immediate_limit`.
    ///
    /// ```
    #[doc = connected!()]
    /// let quote = Active::new(1).header(b"ACME")?;
    /// while let Err(Error::Full) = worker.try_send(peer, quote, b"101.25") {
    ///     worker.progress(&mut Hold);
    /// }
    /// assert_eq!(worker.stats().traffic.bytes_sent, 6);
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn try_send(
        &mut self,
        peer: Endpoint,
        id: impl Into<Active>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let Active { message, more } = id.into();
        self.try_send_bytes(peer, message.frame_header(None), bytes, more)
    }

    /// Like [`try_send`](Self::try_send), but `fill` builds the message in place.
    ///
    /// It gets `len` bytes, 8-byte aligned and holding earlier traffic to any peer, and returns how
    /// many it has written, or an error that sends nothing.
    ///
    /// ```
    #[doc = connected!()]
    /// worker.try_send_with(peer, 1, 64, |slot| {
    ///     slot[..8].copy_from_slice(&101.25f64.to_le_bytes());
    ///     Ok(8)
    /// })?;
    /// assert_eq!(worker.stats().traffic.bytes_sent, 8);
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    #[inline]
    pub fn try_send_with(
        &mut self,
        peer: Endpoint,
        id: impl Into<Active>,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, Error>,
    ) -> Result<(), Error> {
        let Active { message, more } = id.into();
        self.try_send_built(peer, message.frame_header(None), len, more, fill)
    }

    /// Sends an active message of any length, after all earlier sends on this endpoint.
    ///
    /// One above the peer's `lent_bytes` limit completes once the peer has fetched it, or with
    /// [`Error::Declined`].
    ///
    /// ```
    #[doc = connected!()]
    /// struct Fetcher;
    /// impl Handler for Fetcher {
    ///     fn on_message(&mut self, cx: &mut Context, message: Message<'_>) {
    ///         let room = Buffer::zeroed(message.data_len());
    ///         let kept = cx.keep(message).unwrap();
    ///         let _ = cx.fetch(kept, room).unwrap();
    ///     }
    /// }
    /// let sending = worker.send(peer, 1, Buffer::zeroed(1 << 20))?;
    /// worker.wait_for(&mut Fetcher, sending, patience)?.checked()?;
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn send(
        &mut self,
        peer: Endpoint,
        id: impl Into<Active>,
        buffer: Buffer,
    ) -> Result<Posted, Refused> {
        let Active { message, more } = id.into();
        self.send_buffer(peer, message, SendOptions { synchronous: false, more }, buffer)
    }

    /// Keeps the message that the handler is looking at, which goes on costing its sender credit.
    ///
    /// Read it with [`stored_data`](Self::stored_data), and end it with [`fetch`](Self::fetch) or
    /// [`discard`](Self::discard).
    pub fn keep(&mut self, message: Message<'_>) -> Result<Stored, Error> {
        if message.worker != self.config.worker_id() {
            return Err(Error::Stale(Resource::Message));
        }
        self.active.keep(self.endpoints.get_mut(message.endpoint)?, &mut self.store, message)
    }

    /// Drops a message whose id the handler does not know, and counts it.
    pub fn drop_unknown(&mut self, _message: Message<'_>) {
        self.counters.count_unknown_message();
    }

    /// Holds an endpoint's active messages until it is resumed. The event of its end waits behind
    /// any that are held. The sender runs out of credit in time; no other peer is delayed.
    pub fn pause(&mut self, peer: Endpoint) -> Result<(), Error> {
        self.endpoints.get_mut(peer).map(|entry| entry.set_paused(true))
    }

    /// Lets a paused endpoint's messages through again, in order, from the next pass on.
    pub fn resume(&mut self, peer: Endpoint) -> Result<(), Error> {
        self.endpoints.get_mut(peer)?.set_paused(false);
        self.endpoints.queue_for_handler(peer.index());
        Ok(())
    }
}
