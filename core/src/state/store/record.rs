//! One entry of the store: a message from a peer, or a reply that it waits for.

use super::blocks::Chain;
use crate::state::{EndpointId, RegionId};
use crate::types::{Error, INLINE_BYTES, MessageHeader, Window};
use crate::wire::{Credit, WireRequestId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Place {
    /// In no queue: it is arriving, in a handler, being received or being answered.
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
    pub fn room_for(len: usize) -> Self {
        if len <= INLINE_BYTES { Self::Inline([0; _]) } else { Self::Blocks(Chain::EMPTY) }
    }
}

/// The store lends a record only for reading.
#[derive(Clone, Copy, Default)]
pub(crate) struct Record {
    pub endpoint: EndpointId,
    pub place: Place,
    /// What it costs its peer; `None` if it takes a reply slot instead.
    pub(super) cost: Option<Credit>,
    pub message: MessageHeader,
    pub len: usize,
    /// The bytes that have arrived so far.
    pub arrived: usize,
    /// The peer's request, if that waits for a reply.
    pub reply_to: Option<WireRequestId>,
    pub content: Content,
}

impl Record {
    /// Whether its data is still with the sender.
    pub fn is_rendezvous(&self) -> bool {
        matches!(self.content, Content::Rendezvous(_))
    }
}
