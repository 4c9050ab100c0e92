//! What the multiplexer asks of a transport, beyond [`Transport`].

#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use spinwire_core::transport::{Header, LinkId, Properties, Transport};
use spinwire_core::{Buffer, Error};

use super::{Name, Pace, Settings};

/// How far a transport reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Only its own worker. It has no listeners, and housekeeping gives it nothing to report.
    Worker,
    /// This host. It finds a worker by its id, and listens on every kind of name.
    Host,
    /// Other hosts. It finds a worker by its routes, and listens only on `host:port`.
    Network,
}

/// What the multiplexer knows of a transport, whether or not that is open.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    /// Which of eight bits marks its routes in an address. Part of the wire format, unlike its rank.
    pub(crate) wire_id: u8,
    pub(crate) scope: Scope,
    /// If its routes are a list, best first: the length to which a full address may cut them.
    pub(crate) shortest_routes_bytes: Option<usize>,
    /// Whether the worker starts without it when a sandbox forbids a system call that it needs.
    pub(crate) may_be_forbidden: bool,
    /// Whether a forked child that takes the worker over can use it.
    pub(crate) survives_fork: bool,
}

impl Capabilities {
    /// Set the other fields with `..`.
    pub(crate) const fn new(wire_id: u8, scope: Scope) -> Self {
        Self {
            wire_id,
            scope,
            shortest_routes_bytes: None,
            may_be_forbidden: false,
            survives_fork: true,
        }
    }
}

/// A transport inside the multiplexer.
///
/// - Links keep the core's numbers. The multiplexer remembers whose each one is.
/// - `routes` gives the member's own bytes, and a `Target::Worker` holds just those. All members
///   share 46 bytes, of which each distinct value costs two more; equal values are stored once.
/// - `listen` is called once for each address of a name, with the same number and port, and
///   `unlisten` ends them all.
/// - `poll`, `push`, `receive` and `event` are called in each pass while the member has a link that
///   is not released, and its [`Pace`] allows. Otherwise they are called after each `housekeep`, and
///   each call about a link, until they yield nothing.
/// - `housekeep` is always called, and should make no system call unless a timer is due.
/// - Dropping only closes descriptors and frees memory, because a forked child may drop its copy.
pub(crate) trait Member: Transport<Name = Name> + Sized {
    const CAPABILITIES: Capabilities;

    /// Opens the transport. [`Error::Unavailable`] leaves the worker without it, and is given as
    /// the reason; any other error fails the worker's construction.
    fn open(settings: &Settings) -> Result<Self, Error>;

    /// What a typical link can do.
    fn limits(&self) -> Properties;

    /// The member's own epoll descriptor, which is nested in the worker's.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Called just before `housekeep` when the descriptor is readable.
    fn serve_descriptor(&mut self, now_ns: u64);

    /// The pace of a member whose polls are system calls.
    fn pace(&mut self) -> Option<&mut Pace> {
        None
    }

    /// Says that the worker is being dropped, before its links are closed.
    fn prepare_drop(&mut self) {}

    /// Zeroed memory that this member's peers can map, if it has such a thing.
    fn allocate_shared(&mut self, _len: usize) -> Option<Result<Buffer, Error>> {
        None
    }

    /// Whether another member may let its peer do a region's atomics. After `true`, this one never
    /// gives them to a device that is not atomic with processors.
    fn cede_atomics(&mut self, _region: u32) -> bool {
        true
    }
}

/// The one member that is inlined into the worker's loop, and polled in every pass.
///
/// Its sends are tried first, with any link. Its frames need no `consume` and no `push`.
pub(crate) trait FastMember: Member {
    /// Whether a frame has arrived lately, so that the other members' system calls should be rare.
    fn is_active(&self, now_ns: u64) -> bool;

    /// The fast path of `reserve`: `None` unless the link is this member's, and has room.
    fn try_reserve(&mut self, link: LinkId, len: usize) -> Option<NonNull<u8>>;

    /// `commit`, if the link is this member's.
    ///
    /// # Safety
    ///
    /// As for [`Transport::commit`].
    unsafe fn try_commit(&mut self, link: LinkId, header: Header, len: usize) -> bool;

    /// The fast path of `send`, for a short body: `false` unless the link is this member's, and has room.
    fn try_send(&mut self, link: LinkId, header: Header, body: &[u8]) -> bool;
}
