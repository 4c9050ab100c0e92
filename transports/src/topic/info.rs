//! What a program can find out about its publishers and subscribers.

use std::fmt;

use spinwire_core::broadcast::Mode;
use spinwire_core::broadcast::repair::Request;
use spinwire_core::{PeerOrigin, PrivateData};

use super::NetworkCounters;

/// A publisher's name for one of its subscribers. It is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SubscriberId(pub(super) u64);

impl SubscriberId {
    /// The id as a number, which is never zero.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The id with this number.
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

impl fmt::Display for SubscriberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A subscriber, as its publisher sees it. Its progress is what the subscriber itself reports.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SubscriberInfo {
    /// Its name for [`Publisher::evict`](super::Publisher::evict).
    pub id: SubscriberId,
    /// What happens when it falls behind.
    pub mode: Mode,
    /// What it sent along when it joined.
    pub private_data: PrivateData,
    /// Its process and user if it reads shared memory, or else where its datagrams come from.
    pub origin: PeerOrigin,
    /// Whether it gets its data by multicast.
    pub is_multicast: bool,
    /// The messages that it has yet to read.
    pub lag: u64,
    /// The messages that it has missed or skipped.
    pub missed: u64,
    /// Whether it is why the last message was refused.
    pub is_blocking: bool,
}

impl SubscriberInfo {
    /// One that has read and missed nothing.
    pub(super) fn new(id: u64, request: &Request, origin: PeerOrigin) -> Self {
        Self {
            id: SubscriberId(id),
            mode: request.mode,
            private_data: request.private_data,
            origin,
            is_multicast: false,
            lag: 0,
            missed: 0,
            is_blocking: false,
        }
    }
}

/// What a publisher has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PublisherStats {
    /// Messages, which is also the number of the last.
    pub published: u64,
    /// The subscribers that it has now.
    pub subscribers: usize,
    /// How often it has answered [`Error::Full`](crate::Error::Full).
    pub refusals: u64,
    /// Subscribers that were evicted, by call or by time.
    pub evictions: u64,
    /// Its traffic to other hosts.
    pub network: NetworkCounters,
}

/// How a subscriber is doing in its present stream, or did in its last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubscriberStats {
    /// The messages that have reached this host, and that it has yet to read.
    pub lag: u64,
    /// The messages that it has missed or skipped.
    pub missed: u64,
    /// Its traffic with another host.
    pub network: NetworkCounters,
}
