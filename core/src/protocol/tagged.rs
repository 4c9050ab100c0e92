//! Tagged messages: sends, receives and probes.

use core::hint::cold_path;

use crate::{
    Buffer, Completion, Context, Endpoint, Envelope, Error, Handler, Match, Posted, Refused,
    Request, Stored, Tag,
    callbacks::Pollers,
    credit::Credit,
    data::Data,
    engine::operation::{Delivery, Roll, Stage},
    matching::{Pattern, any_source_like, source_in},
    memory::Handle,
    store::{Content, Place, Record},
    transport::Transport,
    wire::Label,
};

const NOT_IMMEDIATE: Error =
    Error::Invalid("a synchronous send needs a request, so it cannot be immediate");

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
        let tag = tag.into();
        if tag.synchronous {
            Err(NOT_IMMEDIATE)
        } else {
            self.try_copy(peer, tag.label(), tag.more, bytes)
        }
    }

    /// Builds a tagged message in place, as [`try_send_with`](Self::try_send_with) does.
    #[inline(always)]
    pub fn try_send_tagged_with(
        &mut self,
        peer: Endpoint,
        tag: impl Into<Tag>,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, Error>,
    ) -> Result<(), Error> {
        let tag = tag.into();
        if tag.synchronous {
            Err(NOT_IMMEDIATE)
        } else {
            self.try_build(peer, tag.label(), tag.more, len, fill)
        }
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
        let tag = tag.into();
        self.send_owned(peer, tag.label(), tag.synchronous, tag.more, buffer)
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
        if self.requests.has_near_entry() && matches!(self.look_for(wanted), Ok(None)) {
            let handle = self.await_match(wanted, buffer.into(), Delivery::Handler);
            return Ok(Posted::Pending(Request(handle)));
        }
        let Match { tag, mask, source, space } = wanted;
        self.recv_now(tag, mask, source, space, buffer.rebuilt())
    }

    /// A receive whose message is here already, or that may be refused.
    #[cold]
    #[inline(never)]
    fn recv_now(
        &mut self,
        tag: u64,
        mask: u64,
        source: Option<Endpoint>,
        space: u8,
        buffer: Buffer,
    ) -> Result<Posted, Refused> {
        let wanted = Match { tag, mask, source, space };
        let found = self.look_for(wanted);
        self.post(found, buffer, |cx, found, data| cx.start_receive(wanted, found, data))
    }

    /// Describes the message that a receive would take now. It is an error if there is none, and
    /// none can come because the source has ended.
    pub fn probe(&mut self, wanted: impl Into<Match>) -> Result<Option<Envelope>, Error> {
        Ok(self.look_for(wanted.into())?.map(|record| self.envelope(record)))
    }

    /// Like [`probe`](Self::probe), and hides the message from all receives and probes until it is
    /// given to [`fetch`](Self::fetch) or [`discard`](Self::discard).
    pub fn claim(&mut self, wanted: impl Into<Match>) -> Result<Option<(Stored, Envelope)>, Error> {
        let Some(record) = self.look_for(wanted.into())? else { return Ok(None) };
        self.loosen(record);
        self.store[record].place = Place::Kept;
        Ok(Some((Stored(self.store.records.handle(record)), self.envelope(record))))
    }

    fn envelope(&self, record: u32) -> Envelope {
        let Record { peer, label: Label { words: [tag, extra], .. }, len, .. } = self.store[record];
        Envelope { source: self.endpoint(peer), tag, extra, len }
    }

    /// The earliest unexpected message that matches.
    #[inline(always)]
    pub(crate) fn look_for(&mut self, wanted: Match) -> Result<Option<u32>, Error> {
        let usable = wanted
            .source
            .map(|source| self.peer(source))
            .transpose()?
            .map_or(Ok(()), |peer| peer.check_usable());
        match self.store.unexpected.find(pattern(wanted)) {
            None => usable.map(|()| None),
            found => Ok(found),
        }
    }

    #[inline(always)]
    pub(crate) fn start_receive(
        &mut self,
        wanted: Match,
        found: Option<u32>,
        data: Data,
    ) -> Handle {
        match found {
            Some(record) => self.start_fetch(record, data),
            None => self.await_match(wanted, data, Delivery::Caller),
        }
    }

    #[inline(always)]
    fn await_match(&mut self, wanted: Match, data: Data, delivery: Delivery) -> Handle {
        let (handle, operation) = self.open_request(wanted.source, data);
        operation.delivery = delivery;
        operation.stage = Stage::Unmatched;
        operation.len = 0;
        self.receives.post(handle.index(), pattern(wanted));
        if wanted.source.is_some() {
            self.enroll(handle.index(), Roll::Tied);
        }
        handle
    }

    #[inline(always)]
    pub(crate) fn take_plain_tagged(
        &mut self,
        source: Endpoint,
        label: Label,
        body: &[u8],
        holds: bool,
        handler: &mut (impl Handler<T> + ?Sized),
    ) -> bool {
        let peer = source.0.index();
        let state = &mut self.peers[peer];
        if !state.takes_plain() {
            return false;
        }
        let Some(request) = self.receives.take(label.words[0], source_in(label.space, peer)) else {
            return self.store_unexpected(peer, label.rebuilt(), body);
        };
        state.traffic.count_received(body.len() as u64);
        if state.ledger.free(Credit::of(body.len())) {
            self.grant(peer);
        }
        self.fulfil(request, source, label, body, holds, handler);
        true
    }

    /// Completes a receive that has matched a whole message. The handler hears of it at once, unless
    /// that would pass an earlier completion.
    #[inline(always)]
    fn fulfil(
        &mut self,
        request: u32,
        source: Endpoint,
        label: Label,
        body: &[u8],
        holds: bool,
        handler: &mut (impl Handler<T> + ?Sized),
    ) {
        let mut operation = self.requests.entry(request);
        if operation.roll.is_some() {
            cold_path();
            self.unroll(request);
            operation = self.requests.entry(request);
        }
        if operation.delivery != Delivery::Handler || !operation.data.copy_in(body) {
            return self.fulfil_otherwise(request, source, label.rebuilt(), body);
        }
        if holds || self.pollers.contains(Pollers::COMPLETIONS) {
            operation.matched_whole(source, label, body.len());
            return self.queue_completion(request);
        }
        let ([tag, extra], user_data) = (label.words, operation.user_data);
        let request = Some(Request(operation.handle()));
        let rest = Completion::immediate(source, body.len(), operation.vacate().data.finish());
        handler.on_completion(self, Completion { request, user_data, tag, extra, ..rest });
    }

    /// The receive is a scope's or a caller's, is too short, or unpacks its data.
    #[cold]
    #[inline(never)]
    fn fulfil_otherwise(&mut self, request: u32, source: Endpoint, label: Label, body: &[u8]) {
        let operation = &mut self.requests[request];
        operation.matched(source, label, body.len());
        operation.receive(0, body);
        self.complete(request);
    }

    /// Stores a whole message that no receive has matched, if the peer has the credit for it.
    #[cold]
    #[inline(never)]
    fn store_unexpected(&mut self, peer: u32, label: Label, body: &[u8]) -> bool {
        let Ok(record) =
            self.admit_message(peer, label, body.len(), None, Content::room_for(body.len()))
        else {
            return false;
        };
        self.peers[peer].traffic.count_received(body.len() as u64);
        self.store.append(record, body);
        self.await_receive(record);
        true
    }

    /// Takes the earliest receive that matches a record's message, if that is a tagged one.
    pub(crate) fn find_receive(&mut self, record: u32) -> Option<u32> {
        let Record { peer, label, .. } = self.store[record];
        (label.active.is_none() && self.peers[peer].receiving)
            .then(|| self.receives.take(label.words[0], source_in(label.space, peer)))?
    }

    #[inline]
    pub(crate) fn await_receive(&mut self, record: u32) {
        let Record { peer, label, place, .. } = &mut self.store.records[record];
        *place = Place::Unexpected;
        self.store.unexpected.push(record, label.words[0], source_in(label.space, *peer));
    }
}

#[inline(always)]
fn pattern(Match { tag, mask, source, space }: Match) -> Pattern {
    let any = any_source_like(source_in(space, 0));
    Pattern { tag, mask, source: source.map_or(any, |source| source_in(space, source.0.index())) }
}
