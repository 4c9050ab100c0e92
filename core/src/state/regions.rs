//! Registered memory, and the pins that keep it from going back to the program.

#![allow(unsafe_code)]

use super::{Environment, RegionId, RequestId, Span};
use crate::matching::{self, Key};
use crate::memory::{Arena, FlatPool, List};
use crate::transport::Transport;
use crate::types::{
    Access, Buffer, Error, Handle, MAX_ENTRIES, Refused, Region, RemoteAddress, Resource, Usage,
};

const EXHAUSTED: Error = Error::Exhausted(Resource::Region);

/// It is lent only for reading.
#[derive(Default)]
pub(crate) struct RegionEntry {
    /// Never dereferenced while peers can write it, and never dropped here.
    buffer: Buffer,
    pub access: Access,
    /// What peers call it, if that is not its handle.
    number: Option<u64>,
    /// The offset of its first byte. Unless that is zero, the transport does not know the region.
    origin: u64,
    /// Peers that have it attached, and frames and replies that are using it.
    pub pins: u32,
    /// The request that waits for the pins to end. The region's handle is stale by then.
    deregistration: Option<RequestId>,
}

impl RegionEntry {
    pub fn span(&self) -> Span {
        // SAFETY: the buffer stays while the region is registered or pinned, and a span is used only
        // under one or the other. `bytes` borrows the worker, which every write needs.
        unsafe { Span::new(self.buffer.raw()) }
    }

    /// `len` bytes from an offset as peers count it.
    #[inline]
    pub fn part(&self, offset: u64, len: usize) -> Result<Span, Error> {
        self.span().part(offset.checked_sub(self.origin).ok_or(Error::OutOfBounds)?, len)
    }

    /// The offset behind its last byte.
    pub fn end(&self) -> u64 {
        self.origin + self.buffer.raw().len() as u64
    }

    /// Whether peers may reach it by other means than frames.
    pub fn is_with_transport(&self) -> bool {
        self.origin == 0
    }

    /// The memory itself, if no peer has the right to change it.
    pub fn bytes(&self) -> Option<&[u8]> {
        (!self.access.mutates() && self.origin == 0).then(|| &*self.buffer)
    }
}

pub(crate) struct Regions {
    pool: FlatPool<RegionEntry, 1>,
    by_number: matching::Index,
    /// Deregistered regions whose last pin has ended.
    unpinned: List,
}

impl Regions {
    pub const fn bytes(capacity: usize) -> usize {
        FlatPool::<RegionEntry, 1>::bytes(capacity) + matching::Index::bytes(capacity)
    }

    pub fn new(arena: &mut Arena, capacity: usize, salt: u64) -> Self {
        Self {
            pool: FlatPool::new(arena, capacity, salt as u32),
            by_number: matching::Index::new(arena, capacity, salt),
            unpinned: List::default(),
        }
    }

    pub fn usage(&self) -> Usage {
        self.pool.usage()
    }

    /// Doubles the pool if it is full.
    pub fn make_room(&mut self, environment: &mut Environment) -> Result<(), Error> {
        let larger = self.pool.capacity() * 2 + 1;
        if self.pool.used() == self.pool.capacity() && larger <= MAX_ENTRIES {
            let capacity = self.pool.capacity_after(larger);
            let bytes = self.pool.growth_bytes(capacity) + self.by_number.growth_bytes(capacity);
            let arena = &mut environment.memory_for_growth(bytes, EXHAUSTED)?;
            self.pool.grow_to(arena, capacity);
            self.by_number.grow_to(arena, capacity);
        }
        Ok(())
    }

    pub fn register(
        &mut self,
        transport: &mut impl Transport,
        buffer: Buffer,
        access: Access,
        number: Option<u64>,
        origin: u64,
    ) -> Result<Region, Refused> {
        let Some((handle, entry)) = self.pool.take() else {
            return Err(Refused { error: EXHAUSTED, buffer });
        };
        // SAFETY: the buffer moves into the region, and leaves it only in `free`.
        let mut register = || unsafe { transport.register(handle.index(), buffer.raw(), access) };
        if origin == 0
            && let Err(error) = register()
        {
            self.pool.free(handle.index());
            return Err(Refused { error, buffer });
        }
        *entry = RegionEntry { buffer, access, number, origin, pins: 0, deregistration: None };
        if let Some(number) = number {
            self.by_number.insert(handle.index(), Key::of(number));
        }
        Ok(Region(handle))
    }

    #[inline]
    pub fn get(&self, region: Region) -> Result<&RegionEntry, Error> {
        self.pool.get(region.0).ok_or(Error::Stale(Resource::Region))
    }

    /// The region that a peer names, unless it is stale.
    #[inline]
    pub fn lookup(&self, name: u64) -> Option<RegionId> {
        let is_its_name =
            |&handle: &Handle| self.pool.get(handle).is_some_and(|it| it.number.is_none());
        let by_handle = Handle::from_bits(name).filter(is_its_name).map(Handle::index);
        by_handle.or_else(|| self.by_number.first(Key::of(name)))
    }

    /// What peers call a region.
    pub fn name(&self, region: Region) -> Result<u64, Error> {
        Ok(self.get(region)?.number.unwrap_or(region.to_bits()))
    }

    /// Checks an operation that needs `right`, and gives its region and range.
    pub fn locate(
        &self,
        address: RemoteAddress,
        len: u64,
        right: Access,
    ) -> Result<(RegionId, Span), Error> {
        let region = self.lookup(address.region).ok_or(Error::StaleKey)?;
        let entry = &self[region];
        entry.access.permits(right, entry.end(), address.offset, len)?;
        Ok((region, entry.part(address.offset, len as usize)?))
    }

    pub fn pin(&mut self, region: RegionId) {
        self.pool[region].pins += 1;
    }

    pub fn unpin(&mut self, region: RegionId) {
        let entry = &mut self.pool[region];
        entry.pins -= 1;
        if entry.pins == 0 && entry.deregistration.is_some() {
            self.unpinned.push(&mut self.pool, region);
        }
    }

    /// Makes a region's handle and keys stale. `request` waits for its pins to end.
    pub fn deregister(&mut self, region: RegionId, request: RequestId) {
        self.pool.retire(region);
        if self[region].number.is_some() {
            self.by_number.remove(region);
        }
        self.pool[region].deregistration = Some(request);
        if self[region].pins == 0 {
            self.unpinned.push(&mut self.pool, region);
        }
    }

    /// Frees a deregistered region that nothing pins, and returns its request and its buffer.
    #[inline]
    pub fn take_unpinned(&mut self, transport: &mut impl Transport) -> Option<(RequestId, Buffer)> {
        let region = self.unpinned.pop(&mut self.pool)?;
        Some((self[region].deregistration?, self.free(transport, region)))
    }

    /// Frees the buffers of a worker that is being dropped, except those that a peer can write.
    pub fn drop_unpinned(&mut self, transport: &mut impl Transport) {
        for region in 0..self.pool.capacity() as u32 {
            if self.pool.live(region).is_some() && self[region].pins == 0 {
                self.free(transport, region);
            }
        }
    }

    fn free(&mut self, transport: &mut impl Transport, region: RegionId) -> Buffer {
        if self[region].is_with_transport() {
            transport.deregister(region);
        }
        self.pool.free(region);
        let RegionEntry { buffer, origin, .. } = core::mem::take(&mut self.pool[region]);
        // An address space has gaps, so it is no buffer that the program could read.
        if origin == 0 { buffer } else { Buffer::empty() }
    }
}

impl core::ops::Index<RegionId> for Regions {
    type Output = RegionEntry;

    fn index(&self, region: RegionId) -> &RegionEntry {
        &self.pool[region]
    }
}
