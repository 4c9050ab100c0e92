//! Carries a ring to other hosts in datagrams, and repairs what is lost.
//!
//! The [`Sender`] sends the ring's own lines, each run with its position, and the ring is its store
//! for repairs. A [`Receiver`] puts them in order, reports holes, and writes whole messages to a
//! ring on its own host, which an ordinary [`Reader`](super::Reader) reads. Both are handed the
//! time and each datagram, and call a closure to send.

mod join;
mod receiver;
mod remote;
mod sender;
mod timers;
mod window;
mod wire;

pub use join::{Answer, Join};
pub use receiver::Receiver;
pub use remote::Remote;
pub use sender::{JoinRequest, Sender, SenderConfig};
pub use wire::{MIN_DATAGRAM_BYTES, Refusal, Request, Welcome};

/// The most bytes that a receiver lets be on their way, which a socket's usual buffer holds.
const IN_FLIGHT_BYTES: u64 = 128 << 10;

/// What one side of a topic has sent and received between hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Datagrams with messages that a publisher sent for the first time, or a subscriber received.
    pub datagrams: u64,
    /// Datagrams that a publisher sent again.
    pub repairs: u64,
    /// Holes that a subscriber reported.
    pub holes: u64,
    /// Datagrams that were dropped because they belong to another stream, or to no topic at all.
    pub foreign: u64,
}

/// How far a receiver takes data, by what it has `received` and `released` of a ring's stream.
fn window_end(received: u64, released: u64, capacity: u64) -> u64 {
    (received + IN_FLIGHT_BYTES).min(released + capacity)
}
