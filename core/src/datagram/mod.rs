//! Reliable, ordered links over datagrams that may be lost, reordered, duplicated or delayed.
//!
//! [`Datagrams`] is a whole [`Transport`](crate::transport::Transport). Its [`Carrier`] only names
//! peers and moves single datagrams, and time and memory come from outside, so the same code runs
//! over UDP, over verbs and in a simulation.
//!
//! Frames are packed into numbered packets, and a packet is one datagram unless a single frame
//! needs more. Packets live in two pools that all links share, so a peer costs one packet buffer
//! and a few hundred bytes.

mod black_hole;
mod carrier;
mod congestion;
mod connection;
mod input;
mod links;
mod pool;
mod receiver;
mod schedule;
mod send_pool;
mod sender;
#[cfg(test)]
mod tests;
mod transport;
mod wire;

pub use carrier::{Carrier, Entrance, Received, Route};
pub use transport::{Datagrams, Storage};
pub use wire::{HEAD_BYTES, MIN_BODY, MIN_DATAGRAM_BYTES, is_hello};

use crate::Error;
use wire::{ConnectionId, MAX_DATAGRAM_BYTES};

/// The most datagrams in one [`Carrier::send_burst`].
pub const MAX_BURST: usize = 128;
const DEFAULT_TIMEOUT_NS: u64 = 10_000_000_000;

/// The sizes and timeouts of a [`Datagrams`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The transport's name, such as `"udp"`.
    pub name: &'static str,
    /// One more than the highest link number.
    pub links: usize,
    /// The longest datagram that the carrier can receive, from [`MIN_DATAGRAM_BYTES`] to 65,000.
    pub datagram_bytes: usize,
    /// The packet buffers that all links share, in each direction. At least 4.
    pub shared_packets: usize,
    /// How long a peer may stay silent before it counts as lost. `None` waits for ever.
    pub silence_timeout_ns: Option<u64>,
    /// Randomness for connection ids, which must differ at each start.
    pub seed: u64,
}

impl Config {
    /// The defaults: 512 shared packets, and a silence timeout of 10 s.
    pub const fn new(name: &'static str, links: usize, datagram_bytes: usize, seed: u64) -> Self {
        let silence_timeout_ns = Some(DEFAULT_TIMEOUT_NS);
        Self { name, links, datagram_bytes, shared_packets: 512, silence_timeout_ns, seed }
    }

    /// Whether the values are within their limits.
    pub fn check(&self) -> Result<(), Error> {
        let Self { links, datagram_bytes, shared_packets, .. } = *self;
        if !(MIN_DATAGRAM_BYTES..=MAX_DATAGRAM_BYTES).contains(&datagram_bytes) {
            return Err(Error::Invalid("a datagram must have from 256 to 65,000 bytes"));
        }
        let most = ConnectionId::MAX_LINKS;
        if !(1..=most).contains(&links) || !(4..=most).contains(&shared_packets) {
            return Err(Error::Invalid("datagrams take 1 to 2^24 links, and 4 to 2^24 packets"));
        }
        if self.silence_timeout_ns.is_some_and(|timeout_ns| timeout_ns < 10_000_000) {
            return Err(Error::Invalid("the silence timeout must be at least 10 ms, or off"));
        }
        Ok(())
    }

    /// The longest wait between two probes of a quiet peer. Several fit into the silence timeout,
    /// so that losing a few does no harm.
    fn keepalive_ns(&self) -> u64 {
        const LONGEST_NS: u64 = 1_000_000_000;
        self.silence_timeout_ns.map_or(LONGEST_NS, |timeout| (timeout / 10).min(LONGEST_NS))
    }

    /// How long a packet may keep being lost while the peer answers. It leaves time for the probes
    /// that notice, so that the link fails within the silence timeout.
    fn black_hole_timeout_ns(&self) -> u64 {
        self.silence_timeout_ns.unwrap_or(DEFAULT_TIMEOUT_NS) - 2 * self.keepalive_ns()
    }
}

/// What a [`Datagrams`] has seen since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Datagrams dropped because they were malformed or belonged to no connection.
    pub stray: u64,
    /// Datagrams dropped because their data had already arrived.
    pub duplicates: u64,
    /// Packets sent again.
    pub retransmitted: u64,
}
