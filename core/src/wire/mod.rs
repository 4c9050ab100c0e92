//! The frames that workers exchange. A peer's bytes are parsed here, once, into a [`Frame`].
//!
//! A header's first word holds, from its low end: the kind (8 bits), flags (8), a small field (16)
//! and a medium one (32). The other two words, and the words of a body, depend on the kind.

mod decode;
mod encode;
#[cfg(test)]
mod tests;

use crate::{
    Access, Atomic, Error, WorkerId,
    credit::Credit,
    memory::Handle,
    transport::{Header, Window},
};

/// The range of wire versions that this worker speaks.
pub(crate) const VERSIONS: (u8, u8) = (1, 1);
/// "SW", in the small field of a request and a rejection, whose layouts no version may change.
const MAGIC: u16 = 0x5753;

mod kind {
    pub const HELLO: u8 = 1;
    pub const REJECT: u8 = 2;
    pub const WELCOME: u8 = 3;
    pub const READY: u8 = 4;
    pub const CLOSE: u8 = 5;
    pub const TAGGED: u8 = 6;
    pub const ACTIVE: u8 = 7;
    pub const ANNOUNCE: u8 = 8;
    pub const MORE: u8 = 9;
    pub const ABANDON: u8 = 10;
    pub const PULL: u8 = 11;
    pub const HELP: u8 = 12;
    pub const DATA: u8 = 13;
    pub const DONE: u8 = 14;
    pub const GRANT: u8 = 15;
    pub const STARVED: u8 = 16;
    pub const PROBE: u8 = 17;
    pub const PROBED: u8 = 18;
    pub const PUT: u8 = 19;
    pub const NOTICE: u8 = 20;
    pub const GET: u8 = 21;
    pub const ATOMIC: u8 = 22;
    pub const ATTACH: u8 = 23;
    pub const ATTACHED: u8 = 24;
    pub const RECALL: u8 = 25;
    pub const DETACHED: u8 = 26;
    // Other tag spaces than 0 have kinds of their own, so that a peer without them reports an error.
    pub const TAGGED_IN_SPACE: u8 = 27;
    pub const SYNCHRONOUS_IN_SPACE: u8 = 28;
    pub const ANNOUNCE_IN_SPACE: u8 = 29;

    pub const NAMES: [&str; 30] = [
        "unknown", "hello", "reject", "welcome", "ready", "close", "tagged", "active", "announce",
        "more", "abandon", "pull", "help", "data", "done", "grant", "starved", "probe", "probed",
        "put", "notice", "get", "atomic", "attach", "attached", "recall", "detached", "tagged",
        "tagged", "announce",
    ];
}

mod flag {
    /// The sender's request waits for an answer.
    pub const TICKET: u8 = 0x80;
    pub const FOLLOWS: u8 = 0x40;
    pub const ACTIVE: u8 = 0x20;
    pub const IN_PIECES: u8 = 0x10;
    pub const WIDE: u8 = 0x08;
}

/// The name of a frame's kind, for traces.
pub(crate) fn kind_name(header: Header) -> &'static str {
    kind::NAMES.get(usize::from(header.0[0] as u8)).unwrap_or(&kind::NAMES[0])
}

/// The errors that cross the wire, numbered from one; zero is success.
const CODES: [Error; 10] = [
    Error::Declined,
    Error::StaleKey,
    Error::OutOfBounds,
    Error::AccessDenied,
    Error::Misaligned,
    Error::Packing,
    Error::Rejected,
    Error::WrongWorker,
    Error::PeerFull,
    Error::Unavailable("the peer's device failed to do the operation"),
];

/// How a peer names one of our requests: its index, and the low half of its generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub index: u32,
    generation: u16,
}

impl From<Handle> for Ticket {
    #[inline]
    fn from(handle: Handle) -> Self {
        Self { index: handle.index(), generation: handle.generation() as u16 }
    }
}

/// A counter that wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Serial(u32);

impl Default for Serial {
    /// Just below the wrap, so that every connection crosses it.
    fn default() -> Self {
        Self(u32::MAX - 2)
    }
}

impl Serial {
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    pub fn previous(self) -> Self {
        Self(self.0.wrapping_sub(1))
    }

    pub fn is_after(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0) as i32 > 0
    }
}

/// What a message carries besides its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Label {
    /// A tag and its extra bits, or an active message's header.
    pub words: [u64; 2],
    /// A tagged message's tag space.
    pub space: u8,
    /// An active message's id, and the length of its header.
    pub active: Option<(u16, u8)>,
}

/// What a worker promises to take from a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub credit: Credit,
    pub reply_slots: u16,
    pub lent_bytes: u32,
    /// Its store grows, so a sender that lacks credit waits for more instead of announcing.
    pub grows: bool,
}

/// The first error among operations from epoch `first` to `last`. A flush ends an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub error: Error,
    pub first: Serial,
    pub last: Serial,
}

/// Why a request to connect is turned down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    Error(Error),
    /// Both sides connected at once, and the other link is the one to keep.
    Crossed,
}

/// A position in a region, which the peer names by its handle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Spot {
    pub region: u64,
    pub offset: u64,
}

/// An atomic of either width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Update {
    pub operation: Atomic,
    pub wide: bool,
}

/// A frame, without any data or private data in its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    Hello {
        versions: (u8, u8),
        from: WorkerId,
        secret: u64,
    },
    Reject(Rejection),
    Welcome {
        version: u8,
        from: WorkerId,
        terms: Terms,
    },
    Ready(Terms),
    Close,
    /// A whole message. Only a tagged one can have a ticket.
    Message {
        label: Label,
        ticket: Option<Ticket>,
    },
    /// A message whose data follows unasked, in `More` frames.
    Begin {
        label: Label,
        len: u64,
        ticket: Option<Ticket>,
    },
    More,
    /// The sender cannot pack the rest of what it began.
    Abandon,
    /// A message whose data stays with the sender.
    Offer {
        label: Label,
        len: u64,
        ticket: Ticket,
        window: Option<Window>,
    },
    /// Asks for the first `len` bytes of an offer; `in_pieces`, for frames that can be lent.
    Pull {
        ticket: Ticket,
        reply_to: Ticket,
        len: u64,
        in_pieces: bool,
    },
    /// Invites the sender to write a range of its offer.
    Help {
        ticket: Ticket,
        offset: u64,
        len: u64,
        window: Window,
    },
    /// The next part of what a `Pull` or a `Get` asked for.
    Data {
        ticket: Ticket,
    },
    Done {
        ticket: Ticket,
        outcome: Result<u64, Error>,
    },
    Grant(Credit),
    /// The sender lacks credit, even after the grant with this total.
    Starved(Credit),
    Probe(Serial),
    /// Everything before that probe has been done, with these errors.
    Probed(Serial, Option<Fault>),
    Put {
        spot: Spot,
        epoch: Serial,
    },
    /// An empty active message, which is dropped if the `Put` before it failed.
    Notice(Label),
    Get {
        ticket: Ticket,
        spot: Spot,
        len: u64,
        in_pieces: bool,
    },
    Atomic {
        ticket: Option<Ticket>,
        spot: Spot,
        update: Update,
        epoch: Serial,
    },
    Attach {
        slot: u8,
        region: u64,
    },
    Attached {
        slot: u8,
        grant: Option<(Window, u64, Access)>,
    },
    Recall {
        slot: u8,
    },
    Detached {
        slot: u8,
    },
}
