//! Messages that bring their data along: in one frame, or in fragments. Active and tagged alike.

use core::hint::cold_path;

use crate::{
    Buffer, Completion, Context, Endpoint, Error, Handler, Posted, Refused, Resource,
    credit::Credit,
    data::Data,
    engine::{
        Flow, Halt, Step, build,
        operation::{Expects, Phase},
        peer::Assembly,
    },
    memory::Handle,
    store::{BLOCK_BYTES, Content, INLINE_BYTES, Record},
    transport::{Header, LinkId, Refusal, Transport},
    wire::{Frame, Label, Ticket},
};

/// Sending.
impl<T: Transport> Context<T> {
    /// Sends a whole message now by `send`, which says how long it was, or has no effect.
    #[inline(always)]
    fn send_express(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        len: usize,
        send: impl FnOnce(&mut T, LinkId) -> Result<usize, Halt>,
    ) -> Result<(), Halt> {
        let state = self.peers.get_mut(endpoint.0).ok_or(Error::Stale(Resource::Endpoint))?;
        if len >= state.express_below {
            cold_path();
            return Err(Halt::Wait);
        }
        if !state.allowance.available.covers(Credit::of(len)) {
            return Err(self.starve(endpoint.0.index()));
        }
        let link = state.link;
        let used = send(&mut self.transport, link)?;
        state.count_sent(Credit::of(used), used);
        self.trace_sent(link, header, used);
        Ok(())
    }

    #[inline(always)]
    fn copy_express(
        &mut self,
        endpoint: Endpoint,
        label: Label,
        more: bool,
        bytes: &[u8],
    ) -> Result<(), Halt> {
        let header = label.header(None);
        self.send_express(
            endpoint,
            header,
            bytes.len(),
            #[inline(always)]
            |transport, link| {
                transport.send(link, header, bytes, more)?;
                Ok(bytes.len())
            },
        )
    }

    #[inline(always)]
    pub(crate) fn try_copy(
        &mut self,
        endpoint: Endpoint,
        label: Label,
        more: bool,
        bytes: &[u8],
    ) -> Result<(), Error> {
        self.copy_express(endpoint, label, more, bytes)
            .map_err(|halt| self.explain(endpoint, bytes.len(), halt))
    }

    #[inline(always)]
    pub(crate) fn try_build(
        &mut self,
        endpoint: Endpoint,
        label: Label,
        more: bool,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, Error>,
    ) -> Result<(), Error> {
        let header = label.header(None);
        self.send_express(
            endpoint,
            header,
            len,
            #[inline(always)]
            |transport, link| build(transport, link, header, len, more, fill),
        )
        .map_err(|halt| self.explain(endpoint, len, halt))
    }

    /// The error of an immediate operation that halted.
    #[cold]
    pub(crate) fn explain(&mut self, endpoint: Endpoint, len: usize, halt: Halt) -> Error {
        let peer = endpoint.0.index();
        let error = if let Halt::Failed(error) = halt {
            return error;
        } else {
            self.peers[peer].refuse(len)
        };
        if halt == Halt::Refused(Refusal::Transport) {
            // No event of this link will say when there is room, so the next pass is worth a try.
            self.unblock_sends(peer);
        }
        error
    }

    #[inline(always)]
    pub(crate) fn send_owned(
        &mut self,
        endpoint: Endpoint,
        label: Label,
        synchronous: bool,
        more: bool,
        buffer: Buffer,
    ) -> Result<Posted, Refused> {
        if !synchronous && self.copy_express(endpoint, label, more, &buffer).is_ok() {
            return Ok(Posted::Done(Completion::immediate(endpoint, buffer.len(), buffer)));
        }
        self.send_queued(endpoint, label.rebuilt(), synchronous, more, buffer.rebuilt())
    }

    #[inline(never)]
    fn send_queued(
        &mut self,
        endpoint: Endpoint,
        label: Label,
        synchronous: bool,
        more: bool,
        buffer: Buffer,
    ) -> Result<Posted, Refused> {
        self.post(self.usable(endpoint), buffer, |cx, _, data| {
            cx.start_send(endpoint, label, synchronous, more, data)
        })
    }

    pub(crate) fn start_send(
        &mut self,
        endpoint: Endpoint,
        label: Label,
        synchronous: bool,
        more: bool,
        data: Data,
    ) -> Handle {
        let (handle, operation) = self.open_request(Some(endpoint), data);
        operation.begin(Phase::Message { synchronous });
        operation.work.label = label;
        self.submit(handle.index(), more);
        handle
    }

    /// Chooses a queued message's protocol, by its length and the credit that there is now.
    pub(crate) fn step_message(&mut self, request: u32, synchronous: bool) -> Step {
        let operation = &self.requests[request];
        let (peer, label, len) = (operation.peer(), operation.work.label, operation.len);
        let (sizes, available) = (&self.peers[peer].sizes, self.peers[peer].allowance.available);
        let eager = len <= if label.active.is_some() { sizes.lent } else { sizes.eager };
        if !(eager && available.covers(Credit::of(len))) {
            // A handler is promised the data of a short message, and a store that grows will have room.
            let may_offer = !eager || (label.active.is_none() && !sizes.peer_grows);
            return if may_offer && available.covers(Credit::HEADER) {
                // Where an offer costs system calls and a round trip, first see whether a grant is
                // waiting to be read: a sender whose sends all end at once makes no progress.
                let is_dear = eager && !sizes.link.delivers_on_commit;
                if is_dear && !core::mem::replace(&mut self.peers[peer].allowance.paused, true) {
                    return Ok(Flow::Pause);
                }
                self.send_offer(request)
            } else {
                Err(self.starve(peer))
            };
        }
        let (whole, ticket) =
            (len <= sizes.link.max_body, synchronous.then(|| self.ticket(request)));
        if whole {
            self.send_part(request, label.header(ticket), true)?;
        } else {
            self.send_frame(peer, Frame::Begin { label, len: len as u64, ticket }, true)?;
            let work = &mut self.requests[request].work;
            (work.phase, work.started) = (Phase::Fragments, true);
        }
        self.peers[peer].count_sent(Credit::of(len), len);
        if synchronous {
            self.requests[request].expect(Expects::Match);
        }
        Ok(if whole { Flow::Done } else { Flow::Again })
    }

    pub(crate) fn step_fragments(&mut self, request: u32) -> Step {
        let in_pieces = !self.peers[self.requests[request].peer()].sizes.link.splits;
        self.send_part(request, Frame::More.header(), in_pieces)?;
        Ok(self.requests[request].work.flow())
    }

    pub(crate) fn step_abandon(&mut self, request: u32, stream: bool) -> Step {
        let operation = &self.requests[request];
        let failed = Frame::Done { ticket: operation.work.reply_to, outcome: Err(Error::Packing) };
        self.send_frame(operation.peer(), if stream { failed } else { Frame::Abandon }, true)?;
        if self.requests[request].work.expects == Expects::Match {
            self.answered(request, Ok(()));
        }
        Ok(Flow::Done)
    }
}

/// Receiving.
impl<T: Transport> Context<T> {
    /// Hands a whole message straight to its receive or handler, if it has one and passes nothing.
    #[inline(always)]
    pub(crate) fn take_plain_message(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        body: &[u8],
        holds: bool,
        handler: &mut (impl Handler<T> + ?Sized),
    ) -> bool {
        if let Some(label) = Label::of_plain_tagged(header) {
            if body.len() <= INLINE_BYTES {
                return self.take_plain_tagged(endpoint, label, body, holds, handler);
            }
            let [tag, extra] = label.words;
            self.take_longer_tagged(endpoint, 0, (tag, extra), body, holds, handler)
        } else if let Some(label) = Label::of_plain_active(header) {
            self.take_plain_active(endpoint, label, body, holds, handler)
        } else if let Some(Label { words: [tag, extra], space, .. }) =
            Label::of_plain_in_space(header)
        {
            self.take_longer_tagged(endpoint, space, (tag, extra), body, holds, handler)
        } else {
            false
        }
    }

    /// Out of line, so that the shortest messages' path has no call and no blocks to count.
    #[cold]
    #[inline(never)]
    fn take_longer_tagged(
        &mut self,
        endpoint: Endpoint,
        space: u8,
        (tag, extra): (u64, u64),
        body: &[u8],
        holds: bool,
        handler: &mut (impl Handler<T> + ?Sized),
    ) -> bool {
        self.take_plain_tagged(
            endpoint,
            Label { words: [tag, extra], space, active: None },
            body,
            holds,
            handler,
        )
    }

    /// Checks that a peer may start a message now, and counts it.
    pub(crate) fn count_arrival(&mut self, peer: u32, len: u64) -> Result<usize, Error> {
        let state = &mut self.peers[peer];
        if state.assembly.is_some() {
            return Err(Error::Protocol("a message began inside another"));
        }
        state.traffic.count_received(len);
        Ok(usize::try_from(len).unwrap_or(usize::MAX))
    }

    pub(crate) fn on_begin(
        &mut self,
        peer: u32,
        label: Label,
        len: u64,
        ticket: Option<Ticket>,
    ) -> Result<(), Error> {
        let share_bytes = u64::from(self.peers[peer].ledger.share.blocks) * BLOCK_BYTES as u64;
        if len
            > if label.active.is_some() {
                self.config.limits.lent_bytes as u64
            } else {
                share_bytes
            }
        {
            return Err(Error::Protocol("a message is too long to come unasked"));
        }
        let len = self.count_arrival(peer, len)?;
        let record = self.admit_message(peer, label, len, ticket, Content::room_for(len))?;
        let request = self.find_receive(record);
        if let Some(request) = request {
            self.store.replace(record, Content::Nothing);
            self.bind(request, record, Phase::Passive);
        }
        self.peers[peer].assembly = Some(Assembly { record, request });
        Ok(())
    }

    pub(crate) fn on_more(&mut self, peer: u32, body: &[u8]) -> Result<(), Error> {
        const STRAY: Error = Error::Protocol("a fragment belongs to no message");
        let Assembly { record, request } = self.peers[peer].assembly.ok_or(STRAY)?;
        let Record { len, done, .. } = self.store[record];
        if body.len() > len - done {
            return Err(STRAY);
        }
        self.store.append(record, body);
        if let Some(request) = request {
            self.requests[request].receive(done, body);
        }
        if done + body.len() == len {
            self.peers[peer].assembly = None;
            match request {
                Some(request) => self.end_part(request),
                None => self.file(record),
            }
        }
        Ok(())
    }

    pub(crate) fn on_abandon(&mut self, peer: u32) -> Result<(), Error> {
        let Assembly { record, request } =
            self.peers[peer].assembly.take().ok_or(Error::Protocol("it abandoned no message"))?;
        self.store[record].ticket = None;
        match request {
            Some(request) => {
                self.requests[request].error = Some(Error::Packing);
                self.end_part(request);
            }
            None => self.free_record(record),
        }
        Ok(())
    }
}
