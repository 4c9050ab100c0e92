//! Counters, and what a worker can say about an endpoint.

use core::time::Duration;

use super::{Error, Listener, PeerOrigin, PrivateData, WorkerId};

/// What has passed through an endpoint, or through a whole worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(C)]
pub struct Traffic {
    /// Active and tagged messages that have begun to leave.
    pub messages_sent: u64,
    /// Their lengths.
    pub bytes_sent: u64,
    /// Active and tagged messages that have begun to arrive.
    pub messages_received: u64,
    /// Their lengths.
    pub bytes_received: u64,
    /// Puts, gets and atomics started from this side.
    pub remote_operations: u64,
    /// Those among them that bypassed frames: by loads and stores, or by RDMA.
    pub native_operations: u64,
    /// The bytes that this side moved without frames, for those and for long messages.
    pub native_bytes: u64,
    /// Immediate operations that were refused as full.
    pub refusals: u64,
    /// How often sending ran out of credit.
    pub stalls: u64,
}

/// How full a pool is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// In use.
    pub used: usize,
    /// In all.
    pub capacity: usize,
}

/// A worker's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The sum over all endpoints, present and past.
    pub traffic: Traffic,
    /// Active messages that were dropped for their id.
    pub unknown_messages: u64,
    /// Operations that wait for their turn to be sent.
    pub queued: usize,
    /// Receives that wait for a match.
    pub posted_receives: usize,
    /// Tagged messages that wait for a receive.
    pub unexpected_messages: usize,
    /// Endpoints, including those that have ended and are not yet released.
    pub endpoints: Usage,
    /// Links, including those that have no endpoint yet or no longer.
    pub links: Usage,
    /// Requests.
    pub requests: Usage,
    /// Regions.
    pub regions: Usage,
    /// Messages and unsent replies in the store.
    pub stored_messages: Usage,
    /// The bytes of their data.
    pub stored_bytes: Usage,
}

/// Where an endpoint is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EndpointState {
    /// Wireup is under way.
    Connecting,
    /// It carries traffic.
    Connected,
    /// This side is closing it gracefully.
    Closing,
    /// The peer has closed it gracefully.
    Closed,
    /// It has failed.
    Failed(Error),
}

/// What holds up the sends on an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Blocker {
    /// Wireup has not finished.
    Wireup,
    /// The peer has not taken enough of the earlier messages to grant more credit.
    Credit,
    /// The ring, the socket or the device is full.
    Link,
    /// An earlier operation has not finished, such as one before a fence.
    Reply,
}

/// What a worker shows its host from time to time, for tools outside the process.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Sample<'a> {
    Pass {
        now_ns: u64,
        is_asleep: bool,
    },
    Worker(&'a Stats),
    /// Without `info`, the endpoint has been released.
    Endpoint {
        index: u32,
        now_ns: u64,
        info: Option<&'a EndpointInfo<'a>>,
    },
}

/// A route that was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PassedOver {
    /// The route's transport.
    pub transport: &'static str,
    /// Why it was no use.
    pub reason: Error,
}

/// One of an endpoint's lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaneInfo {
    /// Whether it carries pieces now.
    pub is_open: bool,
    /// Its pair of interfaces, or the last that it tried. The first lane's is 0.
    pub route: u8,
    /// The peer's end of its present or last link, according to the kernel.
    pub origin: PeerOrigin,
    /// The bytes of the pieces that have left over it. What the peer's device reads is not seen.
    pub bytes_sent: u64,
    /// The bytes of the pieces that have come over it. What the peer's device writes is not seen.
    pub bytes_received: u64,
    /// How often it has ended, or a route for it was passed over.
    pub failures: u32,
    /// The reason for the last of those.
    pub last_error: Option<Error>,
}

/// What a worker knows of an endpoint. The limits are zero until wireup has finished.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EndpointInfo<'worker> {
    /// Where it is in its life.
    pub state: EndpointState,
    /// The peer's identity, once known.
    pub peer: Option<WorkerId>,
    /// What the peer sent along at wireup.
    pub private_data: PrivateData,
    /// Our listener through which it came.
    pub listener: Option<Listener>,
    /// The transport that carries it, once there is one.
    pub transport: Option<&'static str>,
    /// Whether what has left is already in the peer's memory, as it is in a shared ring.
    pub delivers_on_send: bool,
    /// The better routes that this side tried first.
    pub passed_over: &'worker [PassedOver],
    /// The longest immediate send or put.
    pub immediate_limit: usize,
    /// The longest tagged message that leaves before it is matched.
    pub eager_limit: usize,
    /// The longest active message whose data the peer's handler is lent.
    pub lent_limit: usize,
    /// From this length on, a matched message is copied directly, if the transport can do that.
    pub direct_from: Option<usize>,
    /// Its counters.
    pub traffic: Traffic,
    /// Operations that wait for their turn to be sent.
    pub queued: usize,
    /// The messages that the peer still has room for.
    pub send_credit: usize,
    /// The bytes that the peer still has room for.
    pub send_credit_bytes: usize,
    /// The peer's messages in our store, and its share.
    pub stored_messages: Usage,
    /// The bytes of their data, and its share.
    pub stored_bytes: Usage,
    /// The peer's process or network address, according to the kernel.
    pub origin: PeerOrigin,
    /// Messages that have left, and that the peer is not known to have read. It reports them in
    /// batches, so this may be too high by a quarter of its `credit_messages`.
    pub unread_messages: usize,
    /// What a send that was queued or refused is waiting for.
    pub blocked_by: Option<Blocker>,
    /// How long before the last pass anything came from the peer. Arrivals are dated when the
    /// endpoint is sampled, about each 50 ms, and at each check of heartbeats.
    pub since_heard: Option<Duration>,
    /// Whether the peer has missed its heartbeats, and has not been heard since.
    pub is_silent: bool,
    /// Its lanes, from the first on. It is empty unless both sides have agreed on more than one.
    pub lanes: &'worker [LaneInfo],
}
