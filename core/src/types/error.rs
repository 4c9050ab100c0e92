//! Everything that can go wrong, as one small value.

use core::fmt;

/// Why an operation was refused or failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
// With a one-byte tag, every result that holds an error is copied in pieces at odd offsets, and each
// such load waits for the stores before it.
#[repr(u64)]
pub enum Error {
    /// There is no room right now. Make progress and try again.
    Full,
    /// Wireup has not finished. Make progress and try again, or use a form that queues.
    NotConnected,
    /// The endpoint was closed, by this side or gracefully by the peer.
    Closed,
    /// The peer died, closed by force, or fell silent.
    PeerLost,
    /// Nothing answers at that address or name.
    Unreachable,
    /// The peer's listener rejected the connection.
    Rejected,
    /// The worker that answered does not know the address's secret.
    WrongWorker,
    /// The peer has no endpoint or no memory left for this connection.
    PeerFull,
    /// The peer speaks no version of the wire protocol that this worker does.
    Version {
        /// The oldest version that the peer speaks.
        oldest: u8,
        /// The newest version that the peer speaks.
        newest: u8,
    },
    /// The peer sent something that the wire format forbids.
    Protocol(&'static str),
    /// The deadline passed.
    Timeout,
    /// The request was cancelled, purged, or ended by a forced close.
    Cancelled,
    /// The request has gone too far to be cancelled.
    TooLate,
    /// The receiver discarded a message that it had not fetched yet.
    Declined,
    /// The message was longer than the buffer, which holds its start.
    Truncated {
        /// The message's real length.
        len: usize,
    },
    /// The data is longer than this operation allows.
    TooLong {
        /// The most bytes allowed.
        limit: usize,
    },
    /// Every entry of a pool is in use.
    Exhausted(Resource),
    /// The handle's object is gone, or belongs to another worker.
    Stale(Resource),
    /// The key's region is no longer registered, or belongs to another peer.
    StaleKey,
    /// The range does not lie inside the region.
    OutOfBounds,
    /// The region was not registered with the right that this operation needs.
    AccessDenied,
    /// An atomic's word is not aligned to its size.
    Misaligned,
    /// A type that packs or unpacks itself failed, on this side or the other.
    Packing,
    /// An argument makes no sense; the text says which.
    Invalid(&'static str),
    /// A transport or feature cannot be used here; the text says why.
    Unavailable(&'static str),
    /// Memory could not be had.
    OutOfMemory {
        /// The bytes asked for.
        wanted: u64,
        /// What stood in the way.
        kind: MemoryLimit,
        /// That limit in bytes, or zero if it is unknown.
        limit: u64,
    },
    /// The operating system or a device refused.
    System {
        /// What was being done, such as "bind the listener".
        action: &'static str,
        /// The `errno` value.
        code: i32,
    },
    /// The worker was copied by `fork`, and belongs to the other process.
    Forked,
    /// A topic's publisher has evicted this subscriber.
    Evicted,
}

/// A kind of object that a worker keeps in a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// Endpoints, one for each peer.
    Endpoint,
    /// Requests.
    Request,
    /// Registered regions.
    Region,
    /// Listeners.
    Listener,
    /// Messages in the store.
    Message,
}

/// The limit that an [`Error::OutOfMemory`] ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryLimit {
    /// The memory that the worker was given, or that the machine has.
    Available,
    /// The process's address space.
    AddressSpace,
    /// The memory that the process may lock.
    Locked,
    /// The size of a file, which bounds shared memory too.
    FileSize,
}

impl Resource {
    /// The object's name, and the limit that bounds its pool.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Endpoint => ("endpoint", "peers"),
            Self::Request => ("request", "requests"),
            Self::Region => ("region", "regions"),
            Self::Listener => ("listener", "listeners"),
            Self::Message => ("stored message", "credit_messages"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Full => f.write_str("no room to send now (make progress and try again)"),
            Self::NotConnected => f.write_str("the endpoint is still connecting (make progress)"),
            Self::Closed => f.write_str("the endpoint is closed"),
            Self::PeerLost => f.write_str("the peer died, closed by force or fell silent"),
            Self::Unreachable => f.write_str("nothing answers at that address or name"),
            Self::Rejected => f.write_str("the listener rejected the connection"),
            Self::WrongWorker => f.write_str("the worker that answered has another address"),
            Self::PeerFull => f.write_str("the peer has no room for another connection"),
            Self::Version { oldest, newest } => {
                write!(
                    f,
                    "the peer speaks only wire versions {oldest} to {newest} (upgrade one side)"
                )
            }
            Self::Protocol(what) => write!(f, "the peer broke the wire protocol: {what}"),
            Self::Forked => f.write_str(
                "the worker belongs to another process since a fork (build a new worker in this one)",
            ),
            Self::Timeout => f.write_str("the deadline passed"),
            Self::Cancelled => f.write_str("the request was cancelled"),
            Self::TooLate => f.write_str("too late to cancel: the request is under way"),
            Self::Declined => f.write_str("the receiver declined the message"),
            Self::Truncated { len } => {
                write!(f, "the buffer is too short for a message of {}", Bytes(len as u64))
            }
            Self::TooLong { limit } => {
                write!(f, "the data exceeds this operation's limit of {}", Bytes(limit as u64))
            }
            Self::Exhausted(resource) => {
                let (name, limit) = resource.words();
                write!(f, "every {name} is in use (release some, or raise the `{limit}` limit)")
            }
            Self::Stale(resource) => {
                write!(f, "the handle names no live {} of this worker", resource.words().0)
            }
            Self::StaleKey => f.write_str("the key names no region that this peer has registered"),
            Self::OutOfBounds => f.write_str("the range lies outside the region"),
            Self::AccessDenied => {
                f.write_str("the region was registered without the right to do that")
            }
            Self::Misaligned => f.write_str("an atomic's word must be aligned to its size"),
            Self::Packing => f.write_str("the data failed to pack or unpack itself"),
            Self::Evicted => f.write_str("the publisher evicted this subscriber"),
            Self::Invalid(what) | Self::Unavailable(what) => f.write_str(what),
            Self::OutOfMemory { wanted, kind, limit } => describe_shortage(f, wanted, kind, limit),
            Self::System { action, code } => {
                write!(f, "cannot {action}: {} (os error {code})", errno_words(code))
            }
        }
    }
}

impl core::error::Error for Error {}

fn describe_shortage(
    f: &mut fmt::Formatter<'_>,
    wanted: u64,
    kind: MemoryLimit,
    limit: u64,
) -> fmt::Result {
    let (what, advice) = match kind {
        MemoryLimit::Available => ("memory", "lower the worker's limits"),
        MemoryLimit::AddressSpace => ("address space", "raise `ulimit -v`"),
        MemoryLimit::Locked => ("locked memory", "raise `ulimit -l`"),
        MemoryLimit::FileSize => ("file size", "raise `ulimit -f`"),
    };
    write!(f, "cannot get {}: ", Bytes(wanted))?;
    match limit {
        0 => write!(f, "out of {what} ({advice})"),
        _ => write!(f, "{what} is limited to {} ({advice})", Bytes(limit)),
    }
}

/// Words for the Linux codes that a user can act on; the core has no `strerror`.
fn errno_words(code: i32) -> &'static str {
    match code {
        1 | 13 => "permission denied",
        2 => "no such file or directory",
        12 | 105 => "out of memory",
        19 => "no such device",
        23 | 24 => "too many open files (raise `ulimit -n`)",
        98 => "the name or port is in use",
        99 => "this host has no such address",
        101 | 113 => "no route to the host",
        110 => "timed out",
        111 => "connection refused",
        _ => "the system refused",
    }
}

/// A size in the largest unit that states it exactly.
struct Bytes(u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.iter().find(|(shift, _)| self.0 != 0 && self.0.trailing_zeros() >= *shift) {
            Some((shift, unit)) => write!(f, "{} {unit}", self.0 >> shift),
            None => write!(f, "{} B", self.0),
        }
    }
}
