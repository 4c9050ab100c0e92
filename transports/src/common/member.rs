//! What the multiplexer asks of a transport, beyond [`Transport`].

use std::os::fd::BorrowedFd;

use spinwire_core::Error;
use spinwire_core::transport::{Properties, Transport};

use super::{Name, Settings};

/// A transport inside the multiplexer.
///
/// - Links keep the core's numbers. The multiplexer remembers whose each one is.
/// - `routes` gives the member's own bytes, and a `Target::Worker` holds just those. All members
///   share 46 bytes, of which each distinct value costs two more; equal values are stored once.
///   A member that gives none cannot be reached by address.
/// - Only `host:port` names reach a network transport. Members listen in order of preference, each on the name that
///   the one before returned, so all have the same port.
/// - `poll`, `push`, `receive` and `event` are called in each pass while the member has a link that
///   is not released, and does not rest. Otherwise they are called from each `housekeep`, and each
///   call about a link, until they run dry.
/// - `housekeep` is always called, and should make no system call unless a timer is due.
/// - Dropping only closes descriptors and frees memory, because a forked child may drop its copy.
pub(crate) trait Member: Transport<Name = Name> + Sized {
    /// Opens the transport. [`Error::Unavailable`] leaves the worker without it, and is given as
    /// the reason; any other error fails the worker's construction.
    fn open(settings: &Settings) -> Result<Self, Error>;

    /// What a typical link can do.
    fn limits(&self) -> Properties;

    /// The member's own epoll descriptor, which is nested in the worker's.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Called just before `housekeep` when the descriptor is readable.
    fn serve_descriptor(&mut self, now_ns: u64);

    /// Says whether shared-memory links are active, beside which system calls should be rare.
    fn set_beside_shm(&mut self, _is_active: bool) {}

    /// Until when a member that has run dry may be left out of the passes.
    fn rests_until_ns(&self) -> u64 {
        0
    }
}
