//! The values that pass between the core and a transport.

use core::ptr::NonNull;

use super::{Access, Error, WorkerId};

/// A link's number. The core picks it, below [`Limits::links`](crate::Limits::links), so that a
/// transport can keep its links in an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkId(pub u32);

impl LinkId {
    /// The number as an array index.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// The start of every frame. A transport carries the three words without looking at them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Header(pub [u64; 3]);

static_assertions::assert_eq_size!(Header, [u8; Header::BYTES]);

impl Header {
    /// A header's size on the wire.
    pub const BYTES: usize = 24;

    /// A copy made word by word, to pass to a call that is not inlined. Passing the original would
    /// pin it to the stack, and so cost stores on the paths that make no such call too.
    #[doc(hidden)]
    pub fn rebuilt(self) -> Self {
        let Self([a, b, c]) = self;
        Self([a, b, c])
    }

    /// The header as it crosses a network: each word little-endian.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        zerocopy::transmute!(self.0.map(u64::to_le))
    }

    /// Reads what [`Header::to_bytes`] wrote.
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let words: [u64; 3] = zerocopy::transmute!(bytes);
        Self(words.map(u64::from_le))
    }
}

/// A transport's part of a worker's address: whatever a peer needs to reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Routes {
    bytes: [u8; Self::MAX_BYTES],
    len: u8,
}

impl Routes {
    /// The room that an address has for routes.
    pub const MAX_BYTES: usize = 46;
    /// No routes at all.
    pub const NONE: Self = Self { bytes: [0; Self::MAX_BYTES], len: 0 };

    /// Wraps `bytes`, unless they exceed [`Routes::MAX_BYTES`].
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut routes = Self::NONE;
        routes.bytes.get_mut(..bytes.len())?.copy_from_slice(bytes);
        routes.len = bytes.len() as u8;
        Some(routes)
    }

    /// The wrapped bytes. Those in a peer's address are untrusted.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

/// What a link is asked to reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target<Name> {
    /// A worker, by its address.
    Worker(WorkerId, Routes),
    /// A listener, by its name.
    Listener(Name),
}

/// The role of the first frame that each side sends on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Greeting {
    /// The connecting side's request.
    Request,
    /// The other side's consent.
    Accept,
    /// The other side's refusal; the link is closed next.
    Reject,
}

/// What a link can do. The core reads it once, at wireup, and computes its thresholds then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// The transport's name, such as `"shm"`.
    pub name: &'static str,
    /// The longest body that can be built in place, and that arrives in one piece. At least
    /// [`Properties::MIN_BODY`].
    pub max_body: usize,
    /// The longest body of a gathered send. Bodies above `max_body` may arrive in parts.
    pub max_gathered: usize,
    /// Whether `split` works, so that a body above `max_body` needs no destination.
    pub splits: bool,
    /// From this length on, a gathered send beats copying. `usize::MAX` if it never does.
    pub gather_from: usize,
    /// The longest message that is worth sending before the receiver has asked for it.
    pub eager_limit: usize,
    /// Whether a committed frame is in the peer's memory, and so outlives the sender.
    pub delivers_on_commit: bool,
    /// From this length on, a rendezvous offers its data by `expose`. `usize::MAX` for never.
    pub expose_from: usize,
    /// From this length on, a receiver exposes its buffer so that the sender copies too.
    pub share_copy_from: usize,
    /// The most bytes in one `read` or `write`, which bounds the work of a pass.
    pub max_copy: usize,
    /// `read` takes only remote addresses and lengths that are multiples of this: 1, 2, 4 or 8.
    pub read_alignment: usize,
    /// Whether `share` can ever succeed on this link.
    pub shares_regions: bool,
    /// Whether `connect_lane` works. Every further lane must be able to do what this link can, and
    /// reach its windows. It has no effect together with `delivers_on_commit`.
    pub has_lanes: bool,
    /// How long a tagged message within `eager_limit` waits for credit before it uses rendezvous.
    pub credit_wait_ns: u64,
}

impl Properties {
    /// The body of a 64-byte frame, the smallest that the core can work with.
    pub const MIN_BODY: usize = 64 - Header::BYTES;

    /// A link that carries frames and nothing else. Set the other fields afterwards.
    pub const fn new(name: &'static str, max_body: usize) -> Self {
        Self {
            name,
            max_body,
            max_gathered: max_body,
            splits: false,
            gather_from: usize::MAX,
            eager_limit: 8 * 1024,
            delivers_on_commit: false,
            expose_from: usize::MAX,
            share_copy_from: usize::MAX,
            max_copy: 256 * 1024,
            read_alignment: 1,
            shares_regions: false,
            has_lanes: false,
            credit_wait_ns: 0,
        }
    }

    /// Whether a rendezvous of some length offers its data by `expose`.
    pub(crate) fn exposes(&self) -> bool {
        self.expose_from != usize::MAX
    }
}

/// Why a send had no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// This link is full or broken. [`LinkEvent::Writable`] or [`LinkEvent::Down`] follows.
    Link,
    /// The whole transport is full. The core stops sending, and tries again in its next pass.
    Transport,
}

/// Why a `read`, `write` or `atomic` did not happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// There is no room now.
    Refused(Refusal),
    /// It cannot be done this way, or the window was revoked. The core falls back to frames.
    Unable,
}

/// When an operation on the caller's memory ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// It has ended.
    Now,
    /// A [`LinkEvent`] will say so, unless the link is closed first.
    Later,
}

/// The core's name for an operation that finishes later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub u32);

/// A frame that has arrived.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The link that carried it.
    pub link: LinkId,
    /// A private copy of its header.
    pub header: Header,
    /// The length of its body.
    pub len: usize,
    /// The body, 8-byte aligned, if it is here whole. It must be for a body of up to `max_body`.
    pub body: Option<NonNull<u8>>,
}

/// What a transport reports about its links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkEvent {
    /// Someone connects, to a listener or else to the worker's address. The core answers with
    /// `accept` before it asks for the next event.
    Incoming {
        /// The number that was given to `listen`.
        listener: Option<u32>,
    },
    /// A link from `connect` can carry its greeting.
    Up(LinkId),
    /// A link has ended, and every frame that arrived whole has been yielded. Before `Up`,
    /// [`Error::Full`] means "try this route again soon".
    Down(LinkId, Error),
    /// A link that refused a send has room again.
    Writable(LinkId),
    /// The destination that `receive_into` named is filled.
    Filled(LinkId),
    /// A gathered send, `read`, `write` or `atomic` has succeeded. A failure takes the link down.
    Finished {
        /// The link that it used.
        link: LinkId,
        /// The token that it was given.
        token: Token,
        /// The word's earlier value, for an atomic.
        fetched: u64,
    },
    /// The transport has done a slice of some long task, and has more to do. The pass counts as work.
    Worked,
}

/// Tells a peer how to reach some memory. One that came from a peer is untrusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// The position of the first byte. The core adds offsets to it, and aligns reads by it.
    pub address: u64,
    /// Whatever else the transport needs.
    pub key: [u64; 2],
}

/// A transport's name for memory that is exposed for one transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exposure(pub u32);

/// The answer to `revoke`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revocation {
    /// The peer can no longer reach the memory.
    Done {
        /// How many bytes the peer has written, counted from the start of the exposure.
        written: usize,
    },
    /// The peer is writing this instant. The exposure stands; ask again.
    Busy,
}

/// How an attached region is reached. What `access` leaves out goes by frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reach {
    /// The region's first byte, if it is mapped here; the core then uses loads and stores.
    /// Otherwise it uses `read`, `write` and `atomic`.
    pub mapped: Option<NonNull<u8>>,
    /// The operations that work this way.
    pub access: Access,
}

/// Who is at the other end of a link, according to the kernel and not to the peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PeerOrigin {
    /// The transport cannot tell, or wireup has not come so far.
    #[default]
    Unknown,
    /// A process on this host.
    Process {
        /// Its number, unless it is outside this process's PID namespace.
        pid: Option<u32>,
        /// Its user's number.
        uid: u32,
    },
    /// A socket, on any host.
    Network(core::net::SocketAddr),
}
