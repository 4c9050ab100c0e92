//! One entry of the store: a message from a peer, or a reply that it waits for.

use super::blocks::Chain;
use crate::{
    state::{EndpointId, RegionId},
    types::{Error, INLINE_BYTES, MessageHeader, Window},
    wire::{Credit, WireRequestId},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Place {
    /// It is arriving, in a handler, being received or being answered.
    #[default]
    InUse,
    /// A tagged message that waits for a receive.
    Unexpected,
    /// An active message that waits for the handler.
    Held,
    /// The program has its handle.
    Kept,
}

/// The part of a region that a get has yet to be sent.
#[derive(Clone, Copy)]
pub(crate) struct GetReply {
    /// It is pinned until the record is freed.
    pub region: RegionId,
    pub offset: usize,
    pub len: usize,
    /// The peer needs frames that arrive whole.
    pub short_frames: bool,
    /// Gathered sends that still read the region.
    pub in_flight: u32,
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Content {
    /// The data goes straight to a receive, or nowhere.
    #[default]
    Nothing,
    Inline([u8; INLINE_BYTES]),
    Blocks(Chain),
    /// The data is still with the sender, which may have exposed it.
    Rendezvous(Option<Window>),
    /// A reply that ends the peer's request.
    Done(Result<u64, Error>),
    GetReply(GetReply),
}

impl Content {
    /// Empty room for a message of `len` bytes.
    #[inline]
    pub fn room_for(len: usize) -> Self {
        if len <= INLINE_BYTES {
            Self::Inline([0; INLINE_BYTES])
        } else {
            Self::Blocks(Chain::EMPTY)
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Record {
    pub(super) endpoint: EndpointId,
    pub(super) place: Place,
    /// What it costs its peer; `None` if it takes a reply slot instead.
    pub(super) cost: Option<Credit>,
    pub(super) message: MessageHeader,
    pub(super) len: usize,
    /// The bytes that have arrived so far.
    pub(super) arrived: usize,
    /// The peer's request, if that waits for a reply.
    pub(super) reply_to: Option<WireRequestId>,
    pub(super) content: Content,
}

impl Record {
    #[inline]
    pub fn endpoint(&self) -> EndpointId {
        self.endpoint
    }

    #[inline]
    pub fn place(&self) -> Place {
        self.place
    }

    #[inline]
    pub fn message(&self) -> MessageHeader {
        self.message
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn arrived(&self) -> usize {
        self.arrived
    }

    #[inline]
    pub fn reply_to(&self) -> Option<WireRequestId> {
        self.reply_to
    }

    #[inline]
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// Whether its data is still with the sender.
    #[inline]
    pub fn is_rendezvous(&self) -> bool {
        matches!(self.content, Content::Rendezvous(_))
    }
}
