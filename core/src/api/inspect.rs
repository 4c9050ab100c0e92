//! Counters, and what a worker can say about an endpoint.

use core::fmt;

use crate::{
    Context, Endpoint, Error, Listener, PrivateData, WorkerId, engine::peer::State,
    store::BLOCK_BYTES, transport::Transport,
};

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

impl Traffic {
    #[inline(always)]
    pub(crate) fn count_received(&mut self, len: u64) {
        self.messages_received += 1;
        self.bytes_received = self.bytes_received.wrapping_add(len);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.messages_sent += other.messages_sent;
        self.bytes_sent += other.bytes_sent;
        self.messages_received += other.messages_received;
        self.bytes_received = self.bytes_received.wrapping_add(other.bytes_received);
        self.remote_operations += other.remote_operations;
        self.native_operations += other.native_operations;
        self.native_bytes += other.native_bytes;
        self.refusals += other.refusals;
        self.stalls += other.stalls;
    }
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

impl Usage {
    fn of((used, capacity): (usize, usize)) -> Self {
        Self { used, capacity }
    }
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

/// A route that was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PassedOver {
    /// The route's transport.
    pub transport: &'static str,
    /// Why it was no use.
    pub reason: Error,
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
}

impl<T: Transport> Context<T> {
    /// The worker's counters. It takes time in proportion to the `peers` limit.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats {
            traffic: self.past_traffic,
            unknown_messages: self.unknown_messages,
            queued: 0,
            posted_receives: self.receives.count(),
            unexpected_messages: self.store.unexpected.count(),
            endpoints: Usage::of((self.peers.used(), self.peers.capacity())),
            links: Usage::of((self.links.used(), self.links.capacity())),
            requests: Usage::of((self.requests.used(), self.requests.capacity())),
            regions: Usage::of((self.regions.used(), self.regions.capacity())),
            stored_messages: Usage::of((self.store.records.used(), self.store.records.capacity())),
            stored_bytes: Usage::of(self.store.block_bytes()),
        };
        for (_, peer) in self.peers.iter() {
            stats.traffic.add(&peer.traffic);
            stats.queued += peer.queued;
        }
        stats
    }

    /// The endpoints that the program has not released.
    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.peers
            .iter()
            .filter(|(_, peer)| peer.wireup.visible)
            .map(|(handle, _)| Endpoint(handle))
    }

    /// An endpoint's state, transport, thresholds and counters.
    pub fn endpoint_info(&self, peer: Endpoint) -> Result<EndpointInfo<'_>, Error> {
        let peer = self.peer(peer)?;
        let (sizes, ledger, bytes) = (&peer.sizes, &peer.ledger, |blocks: u32| {
            (blocks as usize).saturating_mul(BLOCK_BYTES)
        });
        Ok(EndpointInfo {
            state: match peer.state {
                State::Ended(Error::Closed) => EndpointState::Closed,
                State::Ended(error) => EndpointState::Failed(error),
                _ if peer.closing.is_some() => EndpointState::Closing,
                State::Open => EndpointState::Connected,
                _ => EndpointState::Connecting,
            },
            peer: peer.id,
            private_data: peer.wireup.peer_data,
            listener: peer.wireup.listener,
            transport: Some(sizes.link.name).filter(|name| !name.is_empty()),
            delivers_on_send: sizes.link.delivers_on_commit,
            passed_over: &peer.wireup.passed_over,
            immediate_limit: sizes.immediate,
            eager_limit: sizes.eager,
            lent_limit: sizes.lent,
            direct_from: Some(sizes.link.expose_from)
                .filter(|&from| from != usize::MAX)
                .map(|from| from.max(sizes.eager + 1)),
            traffic: peer.traffic,
            queued: peer.queued,
            send_credit: peer.allowance.available.messages as usize,
            send_credit_bytes: bytes(peer.allowance.available.blocks),
            stored_messages: Usage::of((
                ledger.held.messages as usize,
                ledger.share.messages as usize,
            )),
            stored_bytes: Usage::of((bytes(ledger.held.blocks), bytes(ledger.share.blocks))),
        })
    }
}

impl<T: Transport> fmt::Debug for Context<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("id", &self.config.worker_id())
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
