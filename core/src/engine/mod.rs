//! A worker's state, and the machinery that all protocols share.
//!
//! Entries refer to each other by index: a `peer` indexes [`Context::peers`], a `request`
//! [`Context::requests`], a `record` the store. Only the program and the wire use handles.

mod completed;
mod dispatch;
mod inbound;
mod lifecycle;
pub(crate) mod link;
mod notices;
pub(crate) mod operation;
mod outbound;
pub(crate) mod peer;
mod progress;
mod records;
pub(crate) mod tasks;
mod time;

pub(crate) use dispatch::{Flow, Halt, Lane, Step};
pub(crate) use notices::Lent;
pub(crate) use outbound::{RECORD_TOKEN, build};
pub(crate) use time::nanoseconds;

use self::{
    completed::Completed,
    link::Link,
    operation::{Operation, QUEUE},
    peer::Peer,
    time::Clock,
};
use crate::{
    Address, Config, Endpoint, Error, Host, Limits, Memory, MemoryLimit, Resource, Traffic,
    arbiter::{Arbiter, Group},
    callbacks::{Pollers, SlowPath},
    data::no_unwind,
    matching::{Index, Receives},
    memory::{Arena, List, Pool, footprint},
    protocol::remote::Registration,
    store::{RECORD_QUEUE, Store},
    transport::Transport,
};

/// Requests or replies that one peer may send in a row while others wait.
const QUOTA: u32 = 16;

/// Everything that a worker can do except make progress.
///
/// A worker dereferences to its context, and a handler is given it. The second parameter only makes
/// the type unsized, so that a handler cannot swap it away from under the data that it was lent.
pub struct Context<T: Transport, Unsized: ?Sized = [()]> {
    pub(crate) pollers: Pollers,
    pub(crate) clock: Clock,
    pub(crate) links: Pool<Link, 1>,
    pub(crate) peers: Pool<Peer<T::Name>, 1>,
    pub(crate) requests: Pool<Operation, 3>,
    pub(crate) completed: Completed,
    pub(crate) receives: Receives,
    pub(crate) store: Store,
    pub(crate) transport: T,

    /// One group for each [`Lane`] of each peer.
    pub(crate) sends: Arbiter<QUEUE>,
    /// One group for each peer.
    pub(crate) replies: Arbiter<RECORD_QUEUE>,
    /// Set by a step that copied a whole pass's worth of data.
    pub(crate) copied: bool,
    /// The dispatchers that a full transport has stopped, and whose queues are as they were then.
    pub(crate) stopped: Pollers,
    pub(crate) slow_path: SlowPath,
    /// Peers with something to tell the handler.
    pub(crate) attention: List,
    /// The active message that the handler is looking at.
    pub(crate) lent: Option<Lent>,
    /// Where a stored message is put together to be lent; one for handlers, one for the program.
    pub(crate) scratch: [&'static mut [u64]; 2],

    pub(crate) peers_by_id: Index,
    /// Incoming links that have no endpoint, oldest first.
    pub(crate) strangers: List,
    pub(crate) listeners: Pool<Option<T::Name>, 0>,
    pub(crate) regions: Pool<Registration, 0>,
    pub(crate) regions_by_number: Index,
    /// The traffic of endpoints that are gone.
    pub(crate) past_traffic: Traffic,
    pub(crate) unknown_messages: u64,
    pub(crate) config: Config,
    pub(crate) host: &'static mut dyn Host,
    _unsized: Unsized,
}

/// The sum of what [`Context::new`] takes from its arena, in the same order.
pub(crate) const fn bytes<Name: 'static>(limits: &Limits) -> usize {
    Pool::<Link, 1>::bytes(limits.links())
        + Pool::<Peer<Name>, 1>::bytes(limits.peers)
        + Pool::<Operation, 3>::bytes(limits.requests)
        + Receives::bytes(limits.requests)
        + Store::bytes(limits.share(), limits.backed_peers())
        + footprint::<Group>(limits.peers * Lane::ALL.len())
        + footprint::<Group>(limits.peers)
        + SlowPath::bytes(tasks::entries(limits))
        + 2 * footprint::<u64>(limits.lent_bytes.div_ceil(8))
        + Index::bytes(limits.peers)
        + Pool::<Option<Name>, 0>::bytes(limits.listeners)
        + Pool::<Registration, 0>::bytes(limits.regions)
        + Index::bytes(limits.regions)
}

impl<T: Transport> Context<T, [(); 0]> {
    pub(crate) fn new(
        config: Config,
        memory: Memory,
        host: &'static mut dyn Host,
        transport: T,
    ) -> Result<Self, Error> {
        let limits = &config.limits;
        limits.check()?;
        let (wanted, limit) = (limits.bytes::<T>() as u64, memory.len() as u64);
        if limit < wanted {
            return Err(Error::OutOfMemory { wanted, kind: MemoryLimit::Available, limit });
        }
        let (arena, salt) = (&mut Arena::new(memory), config.seed[2]);
        let salt_for = |pool: u32| salt.rotate_left(pool * 8) as u32;
        Ok(Self {
            links: Pool::new(arena, limits.links(), 0),
            peers: Pool::new(arena, limits.peers, salt_for(1)),
            requests: Pool::new(arena, limits.requests, salt_for(2)),
            receives: Receives::new(arena, limits.requests, salt),
            store: Store::new(arena, limits.share(), limits.backed_peers(), salt),
            sends: Arbiter::new(arena.take(limits.peers * Lane::ALL.len(), Group::default), QUOTA),
            replies: Arbiter::new(arena.take(limits.peers, Group::default), QUOTA),
            slow_path: SlowPath::new(arena, tasks::entries(limits)),
            scratch: [(); 2].map(|()| arena.take(limits.lent_bytes.div_ceil(8), || 0)),
            peers_by_id: Index::new(arena, limits.peers, salt),
            listeners: Pool::new(arena, limits.listeners, salt_for(3)),
            regions: Pool::new(arena, limits.regions, salt_for(4)),
            regions_by_number: Index::new(arena, limits.regions, salt),
            pollers: Pollers::empty(),
            clock: Clock::new(host.now_ns()),
            completed: Completed::default(),
            attention: List::default(),
            strangers: List::default(),
            copied: false,
            stopped: Pollers::empty(),
            lent: None,
            past_traffic: Traffic::default(),
            unknown_messages: 0,
            config,
            host,
            transport,
            _unsized: [],
        })
    }
}

impl<T: Transport> Context<T> {
    /// What a peer needs to connect to this worker. Whoever has it may connect.
    pub fn address(&self) -> Address {
        Address {
            id: self.config.worker_id(),
            secret: self.config.seed[1],
            routes: self.transport.routes(),
        }
    }

    /// Whether this is a forked child's copy of the worker, which it may only drop.
    pub fn is_forked_copy(&self) -> bool {
        self.host.is_forked_copy()
    }

    /// The worker's limits.
    pub fn limits(&self) -> &Limits {
        &self.config.limits
    }

    /// The transport, for what it can say about itself.
    pub fn transport(&self) -> &T {
        &self.transport
    }

    /// The transport, for services of its own that need it exclusively.
    ///
    /// # Safety
    ///
    /// The caller does not replace it, and calls none of its [`Transport`] methods that take `&mut`.
    #[allow(unsafe_code)]
    pub unsafe fn transport_mut(&mut self) -> &mut T {
        &mut self.transport
    }

    /// The peer behind a handle, whether or not it has ended.
    #[inline(always)]
    pub(crate) fn peer(&self, endpoint: Endpoint) -> Result<&Peer<T::Name>, Error> {
        self.peers.get(endpoint.0).ok_or(Error::Stale(Resource::Endpoint))
    }

    #[inline(always)]
    pub(crate) fn peer_mut(&mut self, endpoint: Endpoint) -> Result<&mut Peer<T::Name>, Error> {
        self.peers.get_mut(endpoint.0).ok_or(Error::Stale(Resource::Endpoint))
    }

    /// The index of a peer that takes new operations.
    #[inline]
    pub(crate) fn usable(&self, endpoint: Endpoint) -> Result<u32, Error> {
        self.peer(endpoint)?.check_usable().map(|()| endpoint.0.index())
    }

    #[inline(always)]
    pub(crate) fn endpoint(&self, peer: u32) -> Endpoint {
        Endpoint(self.peers.handle(peer))
    }
}

/// Asks the host for more memory, and checks that it gave enough.
pub(crate) fn more_memory(host: &mut dyn Host, bytes: usize) -> Result<Arena, Error> {
    match no_unwind(|| host.more_memory(bytes))? {
        memory if memory.len() >= bytes => Ok(Arena::new(memory)),
        memory => Err(Error::OutOfMemory {
            wanted: bytes as u64,
            kind: MemoryLimit::Available,
            limit: memory.len() as u64,
        }),
    }
}
