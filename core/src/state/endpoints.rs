//! The table of endpoints, by handle and by the peer's identity.

use core::ops::{Index, IndexMut};

use super::{EndpointEntry, EndpointId, ReceiveCredit, State};
use crate::matching::{self, Key};
use crate::memory::{Arena, FlatPool, List};
use crate::types::{Endpoint, Error, Resource, Usage, WorkerId};
use crate::wire::ReceiveLimits;

const STALE: Error = Error::Stale(Resource::Endpoint);

#[derive(Default)]
#[repr(C)]
struct Slot {
    entry: EndpointEntry,
    awaits_handler: bool,
}

pub(crate) struct Endpoints {
    pool: FlatPool<Slot, 1>,
    /// Those whose peer is known, and that have not ended.
    by_peer_id: matching::Index,
    /// Those with an event or a held message for the handler, which take turns.
    awaiting_handler: List,
}

impl Endpoints {
    pub const fn bytes(capacity: usize) -> usize {
        FlatPool::<Slot, 1>::bytes(capacity) + matching::Index::bytes(capacity)
    }

    pub fn new(arena: &mut Arena, capacity: usize, salt: u64) -> Self {
        Self {
            pool: FlatPool::new(arena, capacity, salt as u32),
            by_peer_id: matching::Index::new(arena, capacity, salt),
            awaiting_handler: List::default(),
        }
    }

    pub fn usage(&self) -> Usage {
        self.pool.usage()
    }

    /// A new endpoint, whose peer may send what `limits` allow.
    pub fn open(&mut self, limits: ReceiveLimits) -> Result<EndpointId, Error> {
        let (handle, slot) = self.pool.take().ok_or(Error::Exhausted(Resource::Endpoint))?;
        slot.entry = EndpointEntry::new(handle, ReceiveCredit::new(limits));
        Ok(handle.index())
    }

    /// Ends an endpoint, whose peer's identity can then be read but no longer looked up.
    pub fn end(&mut self, endpoint: EndpointId, error: Error) {
        if self[endpoint].peer_id().is_some() {
            self.by_peer_id.remove(endpoint);
        }
        self[endpoint].set_state(State::Ended(error));
    }

    /// Frees an endpoint that has ended, or has no peer yet. Its handle is stale at once.
    pub fn free(&mut self, endpoint: EndpointId) {
        if core::mem::take(&mut self.pool[endpoint].awaits_handler) {
            self.awaiting_handler.remove(&mut self.pool, endpoint);
        }
        self.pool.free(endpoint);
    }

    /// The entry behind a handle, whether or not it has ended.
    #[inline]
    pub fn get(&self, endpoint: Endpoint) -> Result<&EndpointEntry, Error> {
        if self.pool.is_current(endpoint.0) { Ok(&self[endpoint.index()]) } else { Err(STALE) }
    }

    #[inline]
    pub fn get_mut(&mut self, endpoint: Endpoint) -> Result<&mut EndpointEntry, Error> {
        if self.pool.is_current(endpoint.0) { Ok(&mut self[endpoint.index()]) } else { Err(STALE) }
    }

    /// The entry behind a handle, if it takes new operations.
    #[inline]
    pub fn usable(&self, endpoint: Endpoint) -> Result<&EndpointEntry, Error> {
        self.get(endpoint).and_then(|entry| entry.check_usable().map(|()| entry))
    }

    pub fn is_live(&self, endpoint: EndpointId) -> bool {
        self.pool.live(endpoint).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = &EndpointEntry> {
        self.pool.iter().map(|(_, slot)| &slot.entry)
    }

    /// The first live endpoint from `first` on, for a walk that changes the table.
    pub fn next_from(&self, first: EndpointId) -> Option<EndpointId> {
        self.pool.next_live(first)
    }

    /// The endpoints to this worker that have not ended.
    pub fn with_peer_id(&self, id: WorkerId) -> impl Iterator<Item = &EndpointEntry> {
        self.by_peer_id.all(Key::of(id.get())).map(|endpoint| &self[endpoint])
    }

    pub fn set_peer_id(&mut self, endpoint: EndpointId, id: Option<WorkerId>) {
        if self[endpoint].peer_id().is_some() {
            self.by_peer_id.remove(endpoint);
        }
        if let Some(id) = id {
            self.by_peer_id.insert(endpoint, Key::of(id.get()));
        }
        self[endpoint].set_peer_id(id);
    }

    /// Queues an endpoint for the handler, if it has something to show.
    #[inline]
    pub fn queue_for_handler(&mut self, endpoint: EndpointId) {
        let slot = &mut self.pool[endpoint];
        if slot.entry.needs_handler() && !core::mem::replace(&mut slot.awaits_handler, true) {
            self.awaiting_handler.push(&mut self.pool, endpoint);
        }
    }

    pub fn any_awaits_handler(&self) -> bool {
        !self.awaiting_handler.is_empty()
    }

    pub fn next_for_handler(&mut self) -> Option<EndpointId> {
        let endpoint = self.awaiting_handler.pop(&mut self.pool)?;
        self.pool[endpoint].awaits_handler = false;
        Some(endpoint)
    }
}

impl Index<EndpointId> for Endpoints {
    type Output = EndpointEntry;

    #[inline]
    fn index(&self, endpoint: EndpointId) -> &EndpointEntry {
        &self.pool[endpoint].entry
    }
}

impl IndexMut<EndpointId> for Endpoints {
    #[inline]
    fn index_mut(&mut self, endpoint: EndpointId) -> &mut EndpointEntry {
        &mut self.pool[endpoint].entry
    }
}
