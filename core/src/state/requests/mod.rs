//! The requests: their pool, their lists, and their way to a completion.

mod completions;
mod entry;
mod quota;

use core::ops::{Index, IndexMut};

use completions::CompletionQueue;
pub(crate) use entry::{Awaited, Delivery, RequestEntry, RequestList, SendQueue, Stage};
use quota::{Holdings, pool_capacity};

use super::{Data, EndpointId, RequestId};
use crate::memory::{Arena, FlatPool, Links, List, Nodes, footprint};
use crate::types::{
    Completion, Endpoint, Error, Handle, Limits, LinkId, MessageHeader, Request, Resource, Usage,
    no_unwind,
};
use crate::wire::WireRequestId;

/// A request's chain among the complete ones, or among those of a scope.
const DELIVERY_CHAIN: usize = 0;
/// A request's chain in a [`SendQueue`].
pub(super) const QUEUE_CHAIN: usize = 1;
/// A request's chain in a [`RequestList`], or among those that a closed link pins.
const LIST_CHAIN: usize = 2;

#[derive(Default)]
struct EndpointRequests {
    lists: [List<LIST_CHAIN>; RequestList::ALL.len()],
    count: usize,
}

pub(crate) struct Requests {
    pool: FlatPool<RequestEntry, 3>,
    /// The `requests` limit, or what it has grown to.
    limit: usize,
    completions: CompletionQueue,
    /// Those of the open scope, from the moment at which they have its memory.
    scoped: List<DELIVERY_CHAIN>,
    endpoints: &'static mut [EndpointRequests],
    on_endpoints: usize,
    /// For each link: the requests whose memory its peer was writing when it was closed.
    pinned: &'static mut [List<LIST_CHAIN>],
}

/// Capacity.
impl Requests {
    /// The size of the pool, and of each table beside it.
    pub const fn capacity(limits: &Limits) -> usize {
        pool_capacity(limits.requests, limits.peers)
    }

    pub const fn bytes(limits: &Limits) -> usize {
        FlatPool::<RequestEntry, 3>::bytes(Self::capacity(limits))
            + footprint::<EndpointRequests>(limits.peers)
            + footprint::<List>(limits.links())
    }

    pub fn new(arena: &mut Arena, limits: &Limits, salt: u64) -> Self {
        Self {
            pool: FlatPool::new(arena, Self::capacity(limits), salt as u32),
            limit: limits.requests,
            completions: CompletionQueue::default(),
            scoped: List::default(),
            endpoints: arena.take(limits.peers, EndpointRequests::default),
            on_endpoints: 0,
            pinned: arena.take(limits.links(), List::default),
        }
    }

    pub fn usage(&self) -> Usage {
        Usage { used: self.pool.used(), capacity: self.limit.max(self.pool.used()) }
    }

    /// Whether `count` more requests stay within the limit, which needs no look at any share.
    pub fn is_within_limit(&self, count: usize) -> bool {
        self.pool.used() + count <= self.limit
    }

    /// Whether an operation of `count` requests may start, on this endpoint or on none.
    pub fn has_share(&self, endpoint: Option<EndpointId>, count: usize) -> bool {
        let held = Holdings { all: self.pool.used(), on_endpoints: self.on_endpoints };
        let own = endpoint.map(|endpoint| self.endpoints[endpoint as usize].count);
        // The last entries are for closes.
        held.allow_another(self.limit, own) && self.has_free(count + self.endpoints.len())
    }

    pub fn has_free(&self, count: usize) -> bool {
        self.pool.used() + count <= self.pool.capacity()
    }

    /// The size of the pool once its limit has grown to `limit`, and the memory that this takes.
    pub fn growth(&self, limit: usize) -> (usize, usize) {
        let capacity = self.pool.capacity_after(pool_capacity(limit, self.endpoints.len()));
        (capacity, self.pool.growth_bytes(capacity))
    }

    pub fn grow_to(&mut self, arena: &mut Arena, limit: usize) {
        self.pool.grow_to(arena, self.growth(limit).0);
        self.limit = limit;
    }
}

/// A request's life.
impl Requests {
    /// Takes a request for which there is room. It starts as an unmatched receive.
    #[inline]
    pub fn open(&mut self, endpoint: Option<Endpoint>, data: Data, delivery: Delivery) -> Handle {
        let (handle, entry) = self.pool.take().expect("the caller has checked for room");
        entry.open(endpoint, data, delivery);
        entry.stage = Stage::Unmatched;
        if delivery == Delivery::Scope {
            self.scoped.push(&mut self.pool, handle.index());
        }
        handle
    }

    /// Hands a request to a protocol, which has `len` bytes to move.
    pub fn activate(&mut self, request: RequestId, len: usize) -> &mut RequestEntry {
        let id = self.pool.handle(request).into();
        let entry = &mut self.pool[request];
        entry.activate(id, len);
        entry
    }

    /// Makes an active request a part of another, which ends after it.
    pub fn set_parent(&mut self, request: RequestId, parent: RequestId) {
        self.pool[parent].retain();
        let entry = &mut self.pool[request];
        (entry.delivery, entry.transfer.parent) = (Delivery::Parent, parent);
    }

    /// Ends a request that is in no list. If it is part of another, returns that one, which has
    /// taken over its status and must lose a reference.
    #[inline]
    pub fn complete(&mut self, request: RequestId) -> Option<RequestId> {
        let entry = &mut self.pool[request];
        debug_assert!(entry.list.is_none());
        entry.stage = Stage::Complete;
        let delivery = entry.delivery;
        self.deliver(request, delivery)
    }

    /// Completes a receive with a whole tagged message.
    #[inline(always)]
    pub fn complete_receive(
        &mut self,
        request: RequestId,
        source: Endpoint,
        message: MessageHeader,
        body: &[u8],
    ) {
        let entry = &mut self.pool[request];
        let delivery = entry.delivery;
        entry.stage = Stage::Complete;
        entry.receive_whole(source, message, body);
        self.deliver(request, delivery);
    }

    #[inline(always)]
    fn deliver(&mut self, request: RequestId, delivery: Delivery) -> Option<RequestId> {
        if delivery == Delivery::Handler {
            self.completions.push(&mut self.pool, request);
        } else if let Delivery::Nobody | Delivery::Parent = delivery {
            return self.drop_completion(request, delivery);
        }
        None
    }

    #[cold]
    fn drop_completion(&mut self, request: RequestId, delivery: Delivery) -> Option<RequestId> {
        let parent = (delivery == Delivery::Parent).then_some(self[request].transfer.parent);
        let status = no_unwind(|| self.free(request).status);
        parent.inspect(|&parent| self.pool[parent].note(status))
    }

    /// Frees a complete request whose handle the program has never had.
    #[inline(always)]
    fn free(&mut self, request: RequestId) -> Completion {
        self.pool.vacate(request).take_completion(None)
    }

    /// Ends the start of an operation: takes its completion, or else leaves that to the handler.
    #[inline(always)]
    pub fn take_or_publish(&mut self, request: RequestId) -> Option<Completion> {
        let entry = &mut self.pool[request];
        if entry.stage == Stage::Complete {
            return Some(self.free(request));
        }
        entry.delivery = Delivery::Handler;
        None
    }

    /// A request that the program holds. Those of a scope and our own are not its to touch.
    #[inline]
    pub fn get(&self, request: Request) -> Result<&RequestEntry, Error> {
        let is_public = self.pool.is_current(request.0)
            && matches!(self[request.index()].delivery, Delivery::Handler | Delivery::Caller);
        if is_public { Ok(&self[request.index()]) } else { Err(Error::Stale(Resource::Request)) }
    }

    /// Takes the completion of a request that the program holds, if it has one.
    #[inline(always)]
    pub fn test(&mut self, request: Request) -> Result<Option<Completion>, Error> {
        let RequestEntry { stage: Stage::Complete, delivery, .. } = *self.get(request)? else {
            return Ok(None);
        };
        if delivery == Delivery::Handler {
            self.completions.remove(&mut self.pool, request.index());
        }
        Ok(Some(self.pool.vacate(request.index()).take_completion(Some(request))))
    }

    pub fn has_completions(&self) -> bool {
        !self.completions.is_empty()
    }

    /// Takes the oldest completion that the handler has yet to see.
    #[inline(always)]
    pub fn next_completion(&mut self) -> Option<Completion> {
        let request = self.completions.pop(&mut self.pool)?;
        let handle = Request(self.pool.handle(request));
        Some(self.pool.vacate(request).take_completion(Some(handle)))
    }

    /// Changes who gets the completion of a request that the program holds, even if it is complete.
    pub fn redirect(&mut self, request: RequestId, delivery: Delivery) {
        let entry = &mut self.pool[request];
        let before = core::mem::replace(&mut entry.delivery, delivery);
        if entry.stage == Stage::Complete {
            if before == Delivery::Handler {
                self.completions.remove(&mut self.pool, request);
            }
            self.complete(request);
        }
    }

    /// The request that a peer names, if it is an active one of that endpoint.
    pub fn lookup(&self, endpoint: Endpoint, id: WireRequestId) -> Option<RequestId> {
        let entry = self.pool.get(self.pool.live(id.index())?)?;
        (entry.stage == Stage::Active && entry.id() == id && entry.endpoint == Some(endpoint))
            .then_some(id.index())
    }

    /// The first unmatched receive from index `first` on.
    pub fn next_unmatched(&self, first: RequestId) -> Option<RequestId> {
        (first..self.pool.capacity() as u32).find(|&it| self[it].stage == Stage::Unmatched)
    }

    /// Frees every request of a worker that is being dropped, except the pinned ones.
    pub fn drop_unpinned(&mut self) {
        for request in 0..self.pool.capacity() as u32 {
            if self.pool.live(request).is_some() && self[request].stage != Stage::Pinned {
                self.free(request);
            }
        }
    }
}

/// The requests of the open scope.
impl Requests {
    /// A complete request, for a send of `len` bytes that was copied on the spot.
    #[inline]
    pub fn open_sent(&mut self, endpoint: Endpoint, len: usize) -> Handle {
        let handle = self.open(Some(endpoint), Data::default(), Delivery::Scope);
        self.pool[handle.index()].set_sent(len);
        handle
    }

    pub fn first_scoped(&self) -> Option<RequestId> {
        self.scoped.first()
    }

    pub fn next_scoped(&self, request: RequestId) -> Option<RequestId> {
        self.scoped.after(&self.pool, request)
    }

    #[inline]
    pub fn scoped(&self, handle: Handle) -> Result<RequestId, Error> {
        let entry = self.pool.get(handle).filter(|entry| entry.delivery == Delivery::Scope);
        entry.map(|_| handle.index()).ok_or(Error::Stale(Resource::Request))
    }

    /// Takes the completion of one that is complete.
    #[inline(always)]
    pub fn take_scoped(&mut self, request: RequestId) -> Completion {
        self.scoped.remove(&mut self.pool, request);
        self.free(request)
    }
}

/// The lists of endpoints and of closed links.
impl Requests {
    /// Puts a request in one of its endpoint's lists, and out of any other.
    pub fn link(&mut self, request: RequestId, list: RequestList) {
        self.unlink(request);
        let entry = &mut self.pool[request];
        entry.list = Some(list);
        let endpoint = &mut self.endpoints[entry.endpoint() as usize];
        endpoint.lists[list as usize].push(&mut self.pool, request);
        endpoint.count += 1;
        self.on_endpoints += 1;
    }

    #[inline]
    pub fn unlink(&mut self, request: RequestId) {
        let entry = &mut self.pool[request];
        let Some(list) = entry.list.take() else { return };
        let endpoint = &mut self.endpoints[entry.endpoint() as usize];
        endpoint.lists[list as usize].remove(&mut self.pool, request);
        endpoint.count -= 1;
        self.on_endpoints -= 1;
    }

    #[inline]
    pub fn first(&self, endpoint: EndpointId, list: RequestList) -> Option<RequestId> {
        self.endpoints[endpoint as usize].lists[list as usize].first()
    }

    /// The request behind this one in its send queue.
    pub fn next_queued(&self, request: RequestId) -> Option<RequestId> {
        List::<QUEUE_CHAIN>::default().after(&self.pool, request)
    }

    /// Keeps a request, which is in no list, until a closed link's peer has stopped writing.
    pub fn pin(&mut self, request: RequestId, link: LinkId) {
        self.pool[request].stage = Stage::Pinned;
        self.pinned[link.index()].push(&mut self.pool, request);
    }

    /// Takes out all that a link pins, one at a time. The caller completes or pins each again.
    pub fn unpin_first(&mut self, link: LinkId) -> Option<RequestId> {
        self.pinned[link.index()].pop(&mut self.pool)
    }

    pub fn pinned_count(&self, link: LinkId) -> usize {
        self.pinned[link.index()].iter(&self.pool).count()
    }
}

impl Index<RequestId> for Requests {
    type Output = RequestEntry;

    #[inline]
    fn index(&self, request: RequestId) -> &RequestEntry {
        &self.pool[request]
    }
}

impl IndexMut<RequestId> for Requests {
    #[inline]
    fn index_mut(&mut self, request: RequestId) -> &mut RequestEntry {
        &mut self.pool[request]
    }
}

impl Nodes<QUEUE_CHAIN> for Requests {
    fn links(&self, request: RequestId) -> &Links {
        Nodes::<QUEUE_CHAIN>::links(&self.pool, request)
    }

    fn links_mut(&mut self, request: RequestId) -> &mut Links {
        Nodes::<QUEUE_CHAIN>::links_mut(&mut self.pool, request)
    }
}
