//! A worker's parts.

use crate::matching::Receives;
use crate::memory::{Arena, FlatTable, Table, footprint};
use crate::protocol::{
    Connection, EndpointProtocols, RequestState, active::ActiveMessages, lanes::Lanes, rma::Exports,
};
use crate::state::{
    Clock, Counters, EndpointId, Endpoints, Environment, Links, Listeners, Regions, Requests,
    Sampling, SendQueues, Senders, Store, Timers,
};
use crate::transport::Transport;
use crate::types::{Config, Error, Host, Limits, Memory};

/// Everything that a worker can do except make progress.
///
/// A worker dereferences to its context, and a handler is given it. The second parameter only makes
/// the type unsized, so that a handler cannot swap it away from under the data that it was lent.
pub struct Context<T: Transport, Unsized: ?Sized = [()]> {
    pub(super) clock: Clock,
    pub(super) queues: SendQueues,
    pub(super) timers: Timers,
    pub(crate) links: Links,
    pub(crate) endpoints: Endpoints,
    pub(crate) requests: Requests,
    pub(crate) receives: Receives,
    pub(crate) store: Store,
    pub(crate) regions: Regions,
    pub(crate) listeners: Listeners<T::Name>,
    pub(crate) counters: Counters,
    pub(super) sampling: Sampling,

    // The protocols' own state: of each request, each endpoint and each link.
    pub(super) states: Table<RequestState>,
    pub(crate) protocols: FlatTable<EndpointProtocols<T::Name>>,
    pub(super) exports: &'static mut [Exports],
    pub(crate) active: ActiveMessages,

    pub(crate) transport: T,
    pub(crate) environment: Environment,
    pub(crate) config: Config,
    _unsized: Unsized,
}

/// What can be borrowed beside the [`Connection`] of an endpoint.
pub(super) struct Parts<'a, Name> {
    /// Those of that endpoint.
    pub protocols: &'a mut EndpointProtocols<Name>,
    pub requests: &'a mut Requests,
    pub states: &'a mut Table<RequestState>,
    pub store: &'a mut Store,
    pub regions: &'a mut Regions,
    pub exports: &'a mut [Exports],
    pub config: &'a Config,
}

/// The sum of what [`Context::new`] takes from its arena.
pub(crate) const fn bytes<Name: 'static>(limits: &Limits) -> usize {
    let requests = Requests::capacity(limits);
    SendQueues::bytes(limits.peers)
        + Timers::bytes(limits)
        + Links::bytes(limits.links())
        + Endpoints::bytes(limits.peers)
        + Requests::bytes(limits)
        + Receives::bytes(requests, limits.peers)
        + Store::bytes(limits)
        + Regions::bytes(limits.regions)
        + Listeners::<Name>::bytes(limits.listeners)
        + Table::<RequestState>::bytes(requests)
        + footprint::<EndpointProtocols<Name>>(limits.peers)
        + Lanes::bytes(limits).saturating_mul(limits.peers)
        + footprint::<Exports>(limits.links())
        + ActiveMessages::bytes(limits)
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
        let arena = &mut Arena::with_room(memory, bytes::<T::Name>(limits))?;
        let requests = Requests::capacity(limits);
        // Each pool has its own salt, so that it does not accept the handles of another.
        let salt = |pool: u32| config.salt().rotate_left(pool * 8);
        let mut protocols = FlatTable::<EndpointProtocols<_>>::new(arena, limits.peers);
        (0..limits.peers as u32).for_each(|it| protocols[it].lanes = Lanes::new(arena, limits));
        Ok(Self {
            clock: Clock::new(host.now_ns()),
            queues: SendQueues::new(arena, limits.peers),
            timers: Timers::new(arena, limits),
            links: Links::new(arena, limits.links()),
            endpoints: Endpoints::new(arena, limits.peers, salt(1)),
            requests: Requests::new(arena, limits, salt(2)),
            receives: Receives::new(arena, requests, limits.peers, salt(0)),
            store: Store::new(arena, limits, salt(0)),
            regions: Regions::new(arena, limits.regions, salt(4)),
            listeners: Listeners::new(arena, limits.listeners, salt(3)),
            counters: Counters::default(),
            sampling: Sampling::default(),
            states: Table::new(arena, requests),
            protocols,
            exports: arena.take(limits.links(), Exports::default),
            active: ActiveMessages::new(arena, limits),
            transport,
            environment: Environment::new(host, config.max_growth_bytes),
            config,
            _unsized: [],
        })
    }
}

impl<T: Transport> Context<T> {
    /// Borrows the parts of the worker separately, for a protocol that works on `endpoint`.
    /// `sender` is the kind of traffic as which its frames take turns on the link.
    #[inline]
    pub(super) fn split(
        &mut self,
        endpoint: EndpointId,
        sender: Senders,
    ) -> (Connection<'_, T>, Parts<'_, T::Name>) {
        let connection = Connection {
            endpoint: &mut self.endpoints[endpoint],
            transport: &mut self.transport,
            environment: &mut self.environment,
            sender,
            now_ns: self.clock.now_ns(),
            copied: false,
        };
        let parts = Parts {
            protocols: &mut self.protocols[endpoint],
            requests: &mut self.requests,
            states: &mut self.states,
            store: &mut self.store,
            regions: &mut self.regions,
            exports: self.exports,
            config: &self.config,
        };
        (connection, parts)
    }
}
