//! The frames that workers exchange. A peer's bytes are parsed here, once, into a [`Frame`].
//!
//! A header's first word holds, from its low end: the kind (8 bits), flags (8), a small field (16)
//! and a medium one (32). The other two words, and the words of a body, depend on the kind.

mod credit;
mod decode;
mod encode;
mod lanes;
#[cfg(test)]
mod tests;

pub(crate) use credit::{Credit, ReceiveLimits};
pub(crate) use lanes::{LaneFrame, LaneKey, PieceSource};

use crate::types::{
    Access, Atomic, Error, Handle, Header, MessageHeader, RemoteAddress, SizedAtomic, Window,
    WorkerId,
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
    pub const FRAGMENT: u8 = 9;
    pub const ABORT_FRAGMENTS: u8 = 10;
    pub const CLEAR_TO_SEND: u8 = 11;
    pub const WRITE_REQUEST: u8 = 12;
    pub const DATA: u8 = 13;
    pub const DONE: u8 = 14;
    pub const GRANT: u8 = 15;
    pub const CREDIT_REQUEST: u8 = 16;
    pub const FLUSH_REQUEST: u8 = 17;
    pub const FLUSH_ACK: u8 = 18;
    pub const PUT: u8 = 19;
    pub const PUT_NOTIFICATION: u8 = 20;
    pub const GET: u8 = 21;
    pub const ATOMIC: u8 = 22;
    pub const ATTACH: u8 = 23;
    pub const ATTACHED: u8 = 24;
    pub const DETACH_REQUEST: u8 = 25;
    pub const DETACHED: u8 = 26;
    // Other tag spaces than 0 have kinds of their own, so that a peer without them reports an error.
    pub const TAGGED_IN_SPACE: u8 = 27;
    pub const SYNCHRONOUS_IN_SPACE: u8 = 28;
    pub const ANNOUNCE_IN_SPACE: u8 = 29;
    // Only for a peer that has said at wireup that it knows them.
    pub const HEARTBEAT: u8 = 30;
    pub const DRAIN: u8 = 31;
    pub const DRAINED: u8 = 32;
    // Only for a peer that has asked for lanes at wireup.
    pub const LANE_OFFER: u8 = 33;
    pub const JOIN: u8 = 34;
    pub const JOINED: u8 = 35;
    pub const LANE_END: u8 = 36;
    pub const READ_PIECE: u8 = 37;
    pub const WRITE_PIECE: u8 = 38;
    pub const PIECE_DATA: u8 = 39;
    pub const PIECE_DONE: u8 = 40;

    #[rustfmt::skip]
    pub const NAMES: [&str; 41] = [
        "unknown", "hello", "reject", "welcome", "ready", "close", "tagged", "active", "announce",
        "fragment", "abort", "clear to send", "write request", "data", "done", "grant",
        "credit request", "flush request", "flush ack", "put", "put notification", "get", "atomic",
        "attach", "attached", "detach request", "detached", "tagged", "tagged", "announce",
        "heartbeat", "drain", "drained", "lane offer", "join", "joined", "lane end", "read piece",
        "write piece", "piece data", "piece done",
    ];
}

mod flag {
    /// The sender's request waits for an answer.
    pub const REQUEST: u8 = 0x80;
    pub const EAGER: u8 = 0x40;
    pub const ACTIVE: u8 = 0x20;
    pub const SHORT_FRAMES: u8 = 0x10;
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
pub(crate) struct WireRequestId {
    index: u32,
    generation: u16,
}

impl WireRequestId {
    pub fn index(self) -> u32 {
        self.index
    }

    fn from_word(word: u64) -> Self {
        Self { index: word as u32, generation: (word >> 32) as u16 }
    }

    fn to_word(self) -> u64 {
        u64::from(self.index) | u64::from(self.generation) << 32
    }
}

impl From<Handle> for WireRequestId {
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

/// The first error among operations from epoch `first` to `last`. A flush ends an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FlushError {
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
        limits: ReceiveLimits,
    },
    Ready(ReceiveLimits),
    Close,
    /// The sender is making progress, and wants a heartbeat each period, unless that is zero.
    Heartbeat {
        period_ns: u64,
    },
    /// The sender is about to close, and wants what has been accepted for it, but nothing new.
    Drain,
    /// All of that has left.
    Drained,
    /// A whole message. Only a tagged one can name a request, which makes it synchronous.
    Message {
        message: MessageHeader,
        request: Option<WireRequestId>,
    },
    /// An eager message whose data follows, in `Fragment` frames.
    BeginFragments {
        message: MessageHeader,
        len: u64,
        request: Option<WireRequestId>,
    },
    Fragment,
    /// The sender cannot pack the rest of what it began.
    AbortFragments,
    /// A message whose data stays with the sender.
    RendezvousRequest {
        message: MessageHeader,
        len: u64,
        request: WireRequestId,
        window: Option<Window>,
    },
    /// Asks for the first `len` bytes of a rendezvous; with `short_frames`, in frames that arrive whole.
    ClearToSend {
        request: WireRequestId,
        reply_to: WireRequestId,
        len: u64,
        short_frames: bool,
    },
    /// Asks the sender of a rendezvous to write a range of its data.
    WriteRequest {
        request: WireRequestId,
        offset: u64,
        len: u64,
        window: Window,
    },
    /// The next part of what a `ClearToSend` or a `Get` asked for.
    Data {
        request: WireRequestId,
    },
    Done {
        request: WireRequestId,
        outcome: Result<u64, Error>,
    },
    Grant(Credit),
    /// The sender lacks credit, even after the grant with this total.
    CreditRequest(Credit),
    FlushRequest(Serial),
    /// Everything before that request has been done, with these errors.
    FlushAck(Serial, Option<FlushError>),
    Put {
        address: RemoteAddress,
        epoch: Serial,
    },
    /// An empty active message, which is dropped if the `Put` before it failed.
    PutNotification(MessageHeader),
    Get {
        request: WireRequestId,
        address: RemoteAddress,
        len: u64,
        short_frames: bool,
    },
    Atomic {
        request: Option<WireRequestId>,
        address: RemoteAddress,
        atomic: SizedAtomic,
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
    DetachRequest {
        slot: u8,
    },
    Detached {
        slot: u8,
    },
    Lane(LaneFrame),
}
