//! What a worker knows of one request.

use super::{Flow, Lane};
use crate::{
    Endpoint, Error, WorkerId,
    data::Data,
    protocol::remote::Bounce,
    transport::{Exposure, Window},
    wire::{Label, Serial, Spot, Ticket, Update},
};

/// A request's chain among the completed ones, or among those of a scope.
pub(crate) const NOTICE: usize = 0;
/// A request's chain in an arbiter group.
pub(crate) const QUEUE: usize = 1;
/// A request's chain in a [`Roll`], or among those that wait for a closed link.
pub(crate) const ROLL: usize = 2;

/// The lists in which a peer keeps the requests that fail with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Roll {
    /// What a flush waits for, and the flushes among them, in posting order.
    Outstanding,
    /// Flushes that wait for the answer to a probe.
    Flushing,
    /// All others.
    Tied,
}

impl Roll {
    pub const ALL: [Self; 3] = [Self::Outstanding, Self::Flushing, Self::Tied];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    /// A receive that waits for a match. Its `work` means nothing.
    Unmatched,
    Working,
    /// Nothing more will be done for it, but something holds its memory.
    Held,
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
    Parent(u32),
}

/// What a request does at its next step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// It takes no steps.
    #[default]
    Passive,
    Message {
        synchronous: bool,
    },
    Fragments,
    /// Sends the data that the peer pulled.
    Stream,
    /// Tells the peer that the rest of the fragments, or of the stream, will not come.
    Abandon {
        stream: bool,
    },
    /// Writes the range that the receiver offered.
    Assist,
    /// Reads what the sender exposed.
    Copy,
    Pull,
    Put,
    Notify,
    Get,
    Atomic {
        update: Update,
        fetch: bool,
    },
    Fence,
    Flush,
    Confirm,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Passive => "passive",
            Self::Message { .. } => "message",
            Self::Fragments => "fragments",
            Self::Stream => "stream",
            Self::Abandon { .. } => "abandon",
            Self::Assist => "assist",
            Self::Copy => "copy",
            Self::Pull => "pull",
            Self::Put => "put",
            Self::Notify => "notify",
            Self::Get => "get",
            Self::Atomic { .. } => "atomic",
            Self::Fence => "fence",
            Self::Flush => "flush",
            Self::Confirm => "confirm",
        }
    }
}

/// The frames by which a peer may name a request now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Expects {
    #[default]
    Nothing,
    /// `Done`, for a synchronous send.
    Match,
    /// `Pull`, `Help` or `Done`, for an offer.
    Fetch,
    /// `Data`, or `Done` with an error.
    Data,
    /// `Done`, with a word.
    Word,
}

impl Expects {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nothing => "nothing",
            Self::Match => "match",
            Self::Fetch => "fetch",
            Self::Data => "data",
            Self::Word => "word",
        }
    }
}

/// The state of a request that takes more than one frame.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    pub phase: Phase,
    /// The group that it is queued in.
    pub lane: Option<Lane>,
    /// The parts that have not ended: its own steps, an expected answer, each transport operation.
    pub parts: u32,
    pub expects: Expects,
    /// Something has left, so it cannot be cancelled.
    pub started: bool,
    /// The flush epoch in which it was posted.
    pub epoch: Serial,
    /// What a message, or a put's notification, is sent with.
    pub label: Label,
    /// The range of its data that remains to be moved.
    pub done: usize,
    pub end: usize,

    /// The record of the message that a receive has matched.
    pub record: Option<u32>,
    /// The peer's receive, and whether that needs frames that can be lent.
    pub reply_to: Ticket,
    pub in_pieces: bool,
    /// What we have exposed to the peer.
    pub exposure: Option<(Exposure, Window)>,
    /// What the peer has exposed to us, and the offset in the data at which that starts.
    pub window: (Window, usize),

    pub spot: Spot,
    pub owner: Option<WorkerId>,
    pub by_frames: bool,
    /// It is one of the remote operations in flight that a fence waits for.
    pub in_flight: bool,
    pub holds_reply_slot: bool,
    /// The attachment that its native operations use.
    pub slot: Option<u8>,
    pub bounce: Bounce,

    /// For a flush: the probe that it waits for, and the endpoint's activity when it was posted.
    pub probe: Serial,
    pub activity: u64,
}

impl Work {
    /// The outcome of a step that moved part of the data.
    pub fn flow(&self) -> Flow {
        if self.done == self.end { Flow::Done } else { Flow::Again }
    }
}

/// The fields that a plain receive touches come first.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Operation {
    pub stage: Stage,
    pub roll: Option<Roll>,
    pub delivery: Delivery,
    pub endpoint: Option<Endpoint>,
    pub user_data: u64,
    pub data: Data,
    /// A received message's tag and extra bits.
    pub words: [u64; 2],
    pub len: usize,
    pub fetched: u64,
    pub error: Option<Error>,
    pub work: Work,
}

impl Operation {
    /// The index of its peer, for a request that has one.
    #[inline(always)]
    pub fn peer(&self) -> u32 {
        self.endpoint.map_or(crate::memory::NONE, |endpoint| endpoint.0.index())
    }

    /// Gives it one part, its own steps, with all of its data still to move.
    #[inline]
    pub fn begin(&mut self, phase: Phase) {
        self.stage = Stage::Working;
        self.work = Work { phase, parts: 1, end: self.data.len(), ..Work::default() };
    }

    /// Adds the answer that it waits for as a part.
    pub fn expect(&mut self, expects: Expects) {
        self.work.expects = expects;
        self.work.parts += 1;
    }

    /// Keeps the first error.
    #[inline(always)]
    pub fn note(&mut self, result: Result<(), Error>) {
        if let Err(error) = result {
            self.error.get_or_insert(error);
        }
    }

    /// Makes it the receive of this message.
    #[inline(always)]
    pub fn matched(&mut self, source: Endpoint, label: Label, len: usize) {
        self.endpoint = Some(source);
        self.words = if label.active.is_none() { label.words } else { [0, 0] };
        self.len = len;
        if len > self.data.len() {
            self.error = Some(Error::Truncated { len });
        }
    }

    /// Completes an unmatched receive, whose data has taken the whole of this tagged message.
    #[inline(always)]
    pub fn matched_whole(&mut self, source: Endpoint, label: Label, len: usize) {
        (self.endpoint, self.words, self.len) = (Some(source), label.words, len);
        self.stage = Stage::Complete;
    }

    /// Writes received bytes. Once the data has failed to unpack, it sees no more.
    #[inline(always)]
    pub fn receive(&mut self, offset: usize, bytes: &[u8]) {
        if matches!(self.error, None | Some(Error::Truncated { .. }))
            && let Err(error) = self.data.write(offset, bytes)
        {
            self.error = Some(error);
        }
    }
}
