//! Tagged messages: sends, receives and probes.

use crate::progress::Context;
use crate::protocol::tag;
use crate::state::{Data, Delivery};
use crate::transport::Transport;
use crate::types::{
    Buffer, Endpoint, Envelope, Error, Handle, Header, Match, Posted, Refused, Request, Stored, Tag,
};

/// The header and the `more` hint of an immediate send.
#[inline]
fn immediate(Tag { message, options }: Tag) -> Result<(Header, bool), Error> {
    if options.synchronous {
        let why = "a synchronous send needs a request, so it cannot be immediate";
        return Err(Error::Invalid(why));
    }
    Ok((message.frame_header(None), options.more))
}

impl<T: Transport> Context<T> {
    /// Copies a tagged message out now, or has no effect. The rules are those of
    /// [`try_send`](Self::try_send).
    #[inline(always)]
    pub fn try_send_tagged(
        &mut self,
        peer: Endpoint,
        tag: impl Into<Tag>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let (header, more) = immediate(tag.into())?;
        self.try_send_bytes(peer, header, bytes, more)
    }

    /// Builds a tagged message in place, as [`try_send_with`](Self::try_send_with) does.
    #[inline]
    pub fn try_send_tagged_with(
        &mut self,
        peer: Endpoint,
        tag: impl Into<Tag>,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, Error>,
    ) -> Result<(), Error> {
        let (header, more) = immediate(tag.into())?;
        self.try_send_built(peer, header, len, more, fill)
    }

    /// Sends a tagged message of any length, after all earlier sends on this endpoint.
    ///
    /// Completion gives the buffer back. A long message completes only once it has been received.
    ///
    /// ```
    #[doc = connected!()]
    /// let sending = worker.send_tagged(peer, Tag::new(7).synchronous(), Buffer::copy_of(b"ping"))?;
    /// assert!(sending.request().is_some(), "no receive has matched it yet");
    /// let _ = worker.recv_tagged(7, Buffer::zeroed(4))?;
    /// let buffer = worker.wait_for(&mut Hold, sending, patience)?.checked()?.buffer;
    /// assert_eq!(*buffer, *b"ping");
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn send_tagged(
        &mut self,
        peer: Endpoint,
        tag: impl Into<Tag>,
        buffer: Buffer,
    ) -> Result<Posted, Refused> {
        let Tag { message, options } = tag.into();
        self.send_buffer(peer, message, options, buffer)
    }

    /// Receives the earliest tagged message that matches, now or when it comes.
    ///
    /// A message that is longer than the buffer fills it, and completes with [`Error::Truncated`].
    ///
    /// ```
    #[doc = connected!()]
    /// let receiving = worker.recv_tagged(Match::tag(0x10).mask(0xf0).from(peer), Buffer::zeroed(64))?;
    /// worker.try_send_tagged(peer, 0x17, b"hello")?;
    /// let received = worker.wait_for(&mut Hold, receiving, patience)?.checked()?;
    /// assert_eq!((received.tag, received.data()), (0x17, &b"hello"[..]));
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn recv_tagged(
        &mut self,
        wanted: impl Into<Match>,
        buffer: Buffer,
    ) -> Result<Posted, Refused> {
        let wanted = wanted.into();
        if self.requests.is_within_limit(1) && tag::must_wait(&self.endpoints, &self.store, wanted)
        {
            let handle = self.post_receive(wanted, buffer.into(), Delivery::Handler);
            return Ok(Posted::Pending(Request(handle)));
        }
        // Built anew, so that the original need not be stored for a call that is not made.
        let wanted = Match { source: wanted.source, ..Match::tag(wanted.tag) }
            .mask(wanted.mask)
            .space(wanted.space);
        let handle = self.start_receive(wanted, buffer.into(), Delivery::Caller)?;
        Ok(self.posted(handle))
    }

    /// Describes the message that a receive would take now. It is an error if there is none, and
    /// none can come because the source has ended.
    pub fn probe(&mut self, wanted: impl Into<Match>) -> Result<Option<Envelope>, Error> {
        let found = tag::find_message(&self.endpoints, &mut self.store, wanted.into())?;
        Ok(found.map(|record| tag::envelope(&self.endpoints, &self.store[record])))
    }

    /// Like [`probe`](Self::probe), and hides the message from all receives and probes until it is
    /// given to [`fetch`](Self::fetch) or [`discard`](Self::discard).
    pub fn claim(&mut self, wanted: impl Into<Match>) -> Result<Option<(Stored, Envelope)>, Error> {
        let found = tag::find_message(&self.endpoints, &mut self.store, wanted.into())?;
        Ok(found.map(|record| {
            let envelope = tag::envelope(&self.endpoints, &self.store[record]);
            self.store.take(record, &mut self.endpoints[envelope.source.index()]);
            (self.store.keep(record), envelope)
        }))
    }

    /// A receive whose message may be here already, or that may be refused.
    #[inline(never)]
    pub(super) fn start_receive(
        &mut self,
        wanted: Match,
        data: Data,
        delivery: Delivery,
    ) -> Result<Handle, Refused> {
        let found = tag::find_message(&self.endpoints, &mut self.store, wanted);
        let checked = found.and_then(|found| self.reserve_requests(None, 1).map(|()| found));
        Ok(match data.unless_refused(checked)? {
            (Some(record), data) => self.start_fetch(record, data, delivery),
            (None, data) => self.post_receive(wanted, data, delivery),
        })
    }
}
