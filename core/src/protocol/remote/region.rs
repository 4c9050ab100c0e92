//! The owner's side of a region: registration, local access and deregistration.

#![allow(unsafe_code)]

use super::Span;
use crate::{
    Access, Atomic, Buffer, Context, Error, Key, Posted, Refused, Region, Resource, Word,
    data::Data,
    engine::{more_memory, operation::Stage},
    limits::MAX_ENTRIES,
    matching,
    memory::Handle,
    transport::Transport,
    wire::{Spot, Update},
};

#[derive(Default)]
pub(crate) struct Registration {
    /// Never dereferenced while peers can write it, and never dropped here.
    buffer: Buffer,
    pub access: Access,
    /// What peers call it, if that is not its handle.
    number: Option<u64>,
    /// Peers that have it attached, and frames and replies that are using it.
    pub holds: u32,
    /// The request that waits for the holds to end. The region's handle is stale by then.
    deregistration: Option<u32>,
}

impl Registration {
    #[inline(always)]
    pub fn span(&self) -> Span {
        // SAFETY: the buffer stays while the region is registered or held, and a span is used only
        // under one or the other. `region_bytes` borrows the context, which every write needs.
        unsafe { Span::new(self.buffer.raw()) }
    }
}

fn index_key(number: u64) -> matching::Key {
    matching::Key { word: number, scope: 0 }
}

impl<T: Transport> Context<T> {
    /// Opens a buffer to peers that have its [`key`](Self::key), with these rights. For atomics it
    /// must be 8-byte aligned.
    ///
    /// Peers reach ordinary memory on the same host only while this worker makes progress.
    /// Shareable memory needs that only for each peer's first operation.
    pub fn register(&mut self, buffer: Buffer, access: Access) -> Result<Region, Refused> {
        match self.open_region(&buffer, access) {
            Ok(handle) => {
                self.regions[handle.index()] =
                    Registration { buffer, access, number: None, holds: 0, deregistration: None };
                Ok(Region(handle))
            }
            Err(error) => Err(Refused { error, buffer }),
        }
    }

    /// Like [`register`](Self::register), under a number of the owner's choice, from which a peer
    /// makes the key with [`Key::numbered`]. The number is free again once the region is deregistered.
    pub fn register_as(
        &mut self,
        number: u64,
        buffer: Buffer,
        access: Access,
    ) -> Result<Region, Refused> {
        if self.named_region(number).is_some() {
            return Err(Refused {
                error: Error::Invalid("another region has that number"),
                buffer,
            });
        }
        let region = self.register(buffer, access)?;
        self.regions[region.0.index()].number = Some(number);
        self.regions_by_number.insert(region.0.index(), index_key(number));
        Ok(region)
    }

    fn open_region(&mut self, buffer: &Buffer, access: Access) -> Result<Handle, Error> {
        if access.intersects(Access::ATOMIC)
            && !buffer.raw().cast::<u8>().addr().get().is_multiple_of(8)
        {
            return Err(Error::Misaligned);
        }
        let larger = self.regions.capacity() * 2 + 1;
        if self.config.grows
            && self.regions.used() == self.regions.capacity()
            && larger <= MAX_ENTRIES
        {
            let capacity = self.regions.capacity_after(larger);
            let bytes =
                self.regions.growth_bytes(capacity) + self.regions_by_number.growth_bytes(capacity);
            let arena = &mut more_memory(self.host, bytes)?;
            self.regions.grow_to(arena, capacity);
            self.regions_by_number.grow_to(arena, capacity);
        }
        let (handle, _) = self.regions.take().ok_or(Error::Exhausted(Resource::Region))?;
        // SAFETY: the buffer moves into the region, and leaves it only after `deregister`.
        let registered = unsafe { self.transport.register(handle.index(), buffer.raw(), access) };
        registered.inspect_err(|_| self.regions.free(handle.index())).map(|()| handle)
    }

    /// What a peer needs to reach a region.
    pub fn key(&self, region: Region) -> Result<Key, Error> {
        let Registration { buffer, access, number, .. } = self.region(region)?;
        Ok(Key {
            owner: self.config.worker_id(),
            region: number.unwrap_or(region.to_bits()),
            len: buffer.raw().len() as u64,
            access: *access,
        })
    }

    /// Ends a region. Its keys are stale at once, and its buffer comes back when every peer that
    /// has it attached has let go or died.
    pub fn deregister(&mut self, region: Region) -> Result<Posted, Error> {
        self.region(region)?;
        self.reserve_requests(1)?;
        let (index, (handle, operation)) =
            (region.0.index(), self.open_request(None, Data::default()));
        operation.stage = Stage::Held;
        self.regions.retire(index);
        if self.regions[index].number.is_some() {
            self.regions_by_number.remove(index);
        }
        self.regions[index].deregistration = Some(handle.index());
        self.regions[index].holds += 1;
        self.recall(index);
        self.let_go(index);
        Ok(self.posted(handle))
    }

    /// Copies out of a region. An aligned 8-byte word is read whole, so it can be polled.
    #[inline]
    pub fn read_region(&self, region: Region, offset: u64, out: &mut [u8]) -> Result<(), Error> {
        self.region(region)?.span().part(offset, out.len()).map(|span| span.read(out))
    }

    /// Copies into a region, whatever its rights.
    #[inline]
    pub fn write_region(&mut self, region: Region, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.region(region)?.span().part(offset, bytes.len()).map(|span| span.write(bytes))
    }

    /// Does one of the atomics that a region was registered for, atomically with those of its
    /// peers, and returns the word's earlier value.
    pub fn update_region<W: Word>(
        &mut self,
        region: Region,
        offset: u64,
        atomic: Atomic<W>,
    ) -> Result<u64, Error> {
        self.apply(Spot { region: self.key(region)?.region, offset }, atomic.into())
    }

    /// Lends a region that no peer has the right to change.
    pub fn region_bytes(&self, region: Region) -> Result<&[u8], Error> {
        match self.region(region)? {
            Registration { access, .. } if access.mutates() => {
                Err(Error::Invalid("peers can write this region, so copy out of it instead"))
            }
            Registration { buffer, .. } => Ok(buffer),
        }
    }

    #[inline(always)]
    fn region(&self, region: Region) -> Result<&Registration, Error> {
        self.regions.get(region.0).ok_or(Error::Stale(Resource::Region))
    }

    /// The region that a peer names, unless it is stale.
    pub(super) fn named_region(&self, bits: u64) -> Option<u32> {
        Handle::from_bits(bits)
            .filter(|&handle| self.regions.get(handle).is_some_and(|it| it.number.is_none()))
            .map(Handle::index)
            .or_else(|| self.regions_by_number.first(index_key(bits)))
    }

    /// Checks a peer's operation, and gives its region and range.
    pub(super) fn locate(&self, spot: Spot, len: u64, right: Access) -> Result<(u32, Span), Error> {
        let region = self.named_region(spot.region).ok_or(Error::StaleKey)?;
        let registration = &self.regions[region];
        let span = registration.span();
        registration.access.permits(right, span.raw().len() as u64, spot.offset, len)?;
        Ok((region, span.part(spot.offset, len as usize)?))
    }

    pub(super) fn apply(&mut self, spot: Spot, update: Update) -> Result<u64, Error> {
        let (region, word) = self.locate(spot, update.len() as u64, update.right())?;
        let by_device = update
            .wide
            .then(|| self.transport.device_atomic(region, spot.offset, update.operation))
            .flatten();
        by_device.unwrap_or_else(|| word.update(update))
    }

    /// Ends one hold on a region, and with the last one its deregistration.
    pub(crate) fn let_go(&mut self, region: u32) {
        let registration = &mut self.regions[region];
        registration.holds -= 1;
        if let (0, Some(request)) = (registration.holds, registration.deregistration) {
            self.requests[request].data = self.close_region(region).into();
            self.complete(request);
        }
    }

    fn close_region(&mut self, region: u32) -> Buffer {
        self.transport.deregister(region);
        self.regions.free(region);
        core::mem::take(&mut self.regions[region]).buffer
    }

    /// Frees the buffers of a worker that is being dropped, except those that a peer can write.
    pub(crate) fn drop_regions(&mut self) {
        for region in 0..self.regions.capacity() as u32 {
            if self.regions.live(region).is_some() && self.regions[region].holds == 0 {
                self.close_region(region);
            }
        }
    }
}
