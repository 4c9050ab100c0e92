//! What a worker knows of one request, apart from its protocol's own state.

use core::{hint::cold_path, mem, ops::Range};

use crate::memory::NONE;
use crate::state::{Data, EndpointId, RequestId, Senders};
use crate::types::{
    Buffer, Completion, Endpoint, Envelope, Error, Exposure, MessageHeader, Request, Window,
};
use crate::wire::{Serial, WireRequestId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    /// A receive that waits for a match.
    Unmatched,
    /// A protocol is working on it.
    Active,
    /// Nothing more will be done for it, but a peer can still write its memory.
    Pinned,
    #[default]
    Complete,
}

/// Who gets the completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// The handler, unless the program tests it first.
    Handler,
    /// Only the caller that is starting it, or waiting for it.
    #[default]
    Caller,
    Scope,
    Nobody,
    /// The request of which it is a part.
    Parent,
}

/// The lists in which an endpoint keeps the requests that fail with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequestList {
    /// What a flush waits for, and the flushes among them, in posting order.
    Outstanding,
    /// Flushes that wait for their acknowledgement.
    Flushing,
    Other,
}

impl RequestList {
    pub const ALL: [Self; 3] = [Self::Outstanding, Self::Flushing, Self::Other];
}

/// An endpoint's queues of requests. They wait for different things, so none may block another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SendQueue {
    /// The program's operations, in order. They need credit, and room on the link.
    Operations,
    /// Frames of matched rendezvous, which need only room on the link.
    RendezvousData,
    /// Copies between address spaces, which need neither.
    Copies,
}

impl SendQueue {
    pub const ALL: [Self; 3] = [Self::Operations, Self::RendezvousData, Self::Copies];

    pub fn sender(self) -> Senders {
        match self {
            Self::Operations => Senders::OPERATIONS,
            Self::RendezvousData => Senders::RENDEZVOUS_DATA,
            Self::Copies => Senders::COPIES,
        }
    }
}

/// The reply that a request waits for. No other frame of its peer may name it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Awaited {
    #[default]
    Nothing,
    /// `Done`, for a synchronous send.
    Match,
    /// `ClearToSend`, `WriteRequest` or `Done`, for a rendezvous request.
    Receiver,
    /// `Data`, or `Done` with an error.
    Data,
    /// `Done`, with a fetched word.
    Word,
}

impl Awaited {
    pub fn name(self) -> &'static str {
        ["nothing", "match", "receiver", "data", "word"][self as usize]
    }
}

/// The state of a request that is [`Stage::Active`].
#[derive(Default)]
pub(super) struct Transfer {
    pub id: WireRequestId,
    /// What may still use the request's memory: its own steps, an awaited reply, and each operation
    /// of the transport. It completes with the last.
    pub references: u32,
    pub awaited: Awaited,
    pub queue: Option<SendQueue>,
    /// Some of it has been sent, so it cannot be cancelled.
    pub started: bool,
    /// The flush epoch in which it was posted.
    pub epoch: Serial,
    /// The part of its data that has yet to move.
    pub remaining: Range<usize>,
    pub exposure: Option<(Exposure, Window)>,
    /// Meaningful with [`Delivery::Parent`].
    pub parent: RequestId,
}

/// The fields that a plain receive touches come first.
#[derive(Default)]
#[repr(C)]
pub(crate) struct RequestEntry {
    pub(super) stage: Stage,
    pub(super) list: Option<RequestList>,
    pub(super) delivery: Delivery,
    pub(super) endpoint: Option<Endpoint>,
    user_data: u64,
    data: Data,
    len: usize,
    tag: u64,
    extra: u64,
    fetched: u64,
    error: Option<Error>,
    pub(super) transfer: Transfer,
}

/// What the completion will say.
impl RequestEntry {
    pub(super) fn open(&mut self, endpoint: Option<Endpoint>, data: Data, delivery: Delivery) {
        (self.delivery, self.endpoint, self.data) = (delivery, endpoint, data);
        (self.user_data, self.len, self.tag, self.extra, self.fetched) = (0, 0, 0, 0, 0);
        self.error = None;
    }

    #[inline(always)]
    pub(super) fn take_completion(&mut self, request: Option<Request>) -> Completion {
        // Copying an error's bytes costs more than this branch.
        let mut status = Ok(());
        if let Some(error) = &self.error {
            cold_path();
            status = Err(*error);
        }
        Completion {
            request,
            user_data: self.user_data,
            endpoint: self.endpoint,
            status,
            buffer: self.data.finish(),
            len: self.len,
            tag: self.tag,
            extra: self.extra,
            fetched: self.fetched,
        }
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// The endpoint of a request that has one.
    #[inline]
    pub fn endpoint(&self) -> EndpointId {
        self.endpoint.map_or(NONE, Endpoint::index)
    }

    /// The tagged message that a receive has matched.
    pub fn envelope(&self) -> Option<Envelope> {
        // A receive that ended unmatched has an error, and never learned a length.
        let is_matched = self.stage != Stage::Unmatched && (self.error.is_none() || self.len != 0);
        let Self { tag, extra, len, .. } = *self;
        self.endpoint.filter(|_| is_matched).map(|source| Envelope { source, tag, extra, len })
    }

    /// The length of its message, put or get. A truncated message's exceeds that of its data.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn data(&self) -> &Data {
        &self.data
    }

    pub fn data_mut(&mut self) -> &mut Data {
        &mut self.data
    }

    /// Gives a deregistration the buffer that it returns.
    pub fn set_buffer(&mut self, buffer: Buffer) {
        self.data = buffer.into();
    }

    pub fn set_user_data(&mut self, user_data: u64) {
        self.user_data = user_data;
    }

    pub fn set_fetched(&mut self, word: u64) {
        self.fetched = word;
    }

    pub fn error(&self) -> Option<Error> {
        self.error
    }

    /// Keeps the first error. Truncation gives way, since it promises a full buffer.
    pub fn note(&mut self, result: Result<(), Error>) {
        if let Err(error) = result
            && matches!(self.error, None | Some(Error::Truncated { .. }))
        {
            self.error = Some(error);
        }
    }

    pub(super) fn set_sent(&mut self, len: usize) {
        (self.stage, self.len) = (Stage::Complete, len);
    }

    /// Makes it the receive of this message.
    pub fn matched(&mut self, source: Endpoint, message: MessageHeader, len: usize) {
        (self.endpoint, self.len) = (Some(source), len);
        if message.active.is_none() {
            [self.tag, self.extra] = message.words;
        }
        if len > self.data.len() {
            self.error = Some(Error::Truncated { len });
        }
    }

    /// Writes received bytes. Once the data has failed to unpack, it sees no more.
    #[inline]
    pub fn receive(&mut self, offset: usize, bytes: &[u8]) {
        if matches!(self.error, None | Some(Error::Truncated { .. })) {
            let written = self.data.write(offset, bytes);
            self.note(written);
        }
    }

    /// Makes it the receive of a whole tagged message.
    #[inline(always)]
    pub(super) fn receive_whole(&mut self, source: Endpoint, message: MessageHeader, body: &[u8]) {
        (self.endpoint, self.len) = (Some(source), body.len());
        [self.tag, self.extra] = message.words;
        if !self.data.copy_in(body) {
            self.receive_in_part(body);
        }
    }

    /// The data is too short, or unpacks itself.
    #[cold]
    fn receive_in_part(&mut self, body: &[u8]) {
        if body.len() > self.data.len() {
            self.error = Some(Error::Truncated { len: body.len() });
        }
        self.receive(0, body);
    }
}

/// The work of an active request.
impl RequestEntry {
    /// Makes it active, with its own steps as its one reference. It has `len` bytes to move.
    pub(super) fn activate(&mut self, id: WireRequestId, len: usize) {
        (self.stage, self.len) = (Stage::Active, len);
        let remaining = 0..len.min(self.data.len());
        self.transfer = Transfer { id, references: 1, remaining, ..Transfer::default() };
    }

    /// How its peer names it.
    pub fn id(&self) -> WireRequestId {
        self.transfer.id
    }

    pub fn list(&self) -> Option<RequestList> {
        self.list
    }

    pub fn queue(&self) -> Option<SendQueue> {
        self.transfer.queue
    }

    pub(in crate::state) fn set_queue(&mut self, queue: Option<SendQueue>) {
        self.transfer.queue = queue;
    }

    pub fn epoch(&self) -> Serial {
        self.transfer.epoch
    }

    pub fn set_epoch(&mut self, epoch: Serial) {
        self.transfer.epoch = epoch;
    }

    /// Whether it waits in its endpoint's queue, and nothing of it has left.
    pub fn can_be_cancelled(&self) -> bool {
        let Transfer { queue, started, .. } = self.transfer;
        self.stage == Stage::Active && queue == Some(SendQueue::Operations) && !started
    }

    pub fn mark_started(&mut self) {
        self.transfer.started = true;
    }

    pub fn remaining(&self) -> Range<usize> {
        self.transfer.remaining.clone()
    }

    pub fn set_remaining(&mut self, remaining: Range<usize>) {
        self.transfer.remaining = remaining;
    }

    /// Notes that the next `len` bytes have moved.
    pub fn advance(&mut self, len: usize) {
        self.transfer.remaining.start += len;
        self.transfer.started = true;
    }

    pub fn exposure(&self) -> Option<(Exposure, Window)> {
        self.transfer.exposure
    }

    pub fn set_exposure(&mut self, exposure: Option<(Exposure, Window)>) {
        self.transfer.exposure = exposure;
    }

    /// Keeps the request from completing, until a matching [`release`](Self::release).
    pub fn retain(&mut self) {
        self.transfer.references += 1;
    }

    /// Drops a reference, and says whether it was the last.
    #[must_use]
    pub fn release(&mut self) -> bool {
        self.transfer.references -= 1;
        self.transfer.references == 0
    }

    /// Whether anything but its own steps refers to it.
    pub fn has_other_references(&self) -> bool {
        self.transfer.references > 1
    }

    pub fn awaited(&self) -> Awaited {
        self.transfer.awaited
    }

    /// Takes a reference for the reply that the frame just sent asks for.
    pub fn await_reply(&mut self, awaited: Awaited) {
        self.transfer.awaited = awaited;
        self.mark_started();
        self.retain();
    }

    /// Stops waiting for a reply. Its reference passes to the caller.
    pub fn end_wait(&mut self) -> Awaited {
        mem::take(&mut self.transfer.awaited)
    }

    /// Stops waiting for a reply that will not come, in one of its own steps.
    pub fn cancel_wait(&mut self) {
        if self.end_wait() != Awaited::Nothing {
            self.transfer.references -= 1;
        }
    }
}
