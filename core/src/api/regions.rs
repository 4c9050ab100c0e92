//! The owner's side of a region: registration, local access and deregistration.

use core::{num::NonZeroUsize, ptr::NonNull};

use crate::progress::Context;
use crate::protocol::rma::target::apply_atomic;
use crate::transport::Transport;
use crate::types::{
    Access, Atomic, Buffer, Error, Key, Posted, Refused, Region, RemoteAddress, Word,
};

impl<T: Transport> Context<T> {
    /// Opens a buffer to peers that have its [`key`](Self::key), with these rights. For atomics it
    /// must be 8-byte aligned.
    ///
    /// Peers reach ordinary memory on the same host only while this worker makes progress.
    /// Shareable memory needs that only for each peer's first operation.
    pub fn register(&mut self, buffer: Buffer, access: Access) -> Result<Region, Refused> {
        self.register_region(None, 0, buffer, access)
    }

    /// Like [`register`](Self::register), under a number of the owner's choice, from which a peer
    /// makes the key with [`Key::numbered`]. The number is free again once the region is deregistered.
    pub fn register_as(
        &mut self,
        number: u64,
        buffer: Buffer,
        access: Access,
    ) -> Result<Region, Refused> {
        self.register_region(Some(number), 0, buffer, access)
    }

    /// Like [`register_as`](Self::register_as), for all of the address space below `end`: an offset
    /// is an address. Nothing is pinned, so peers reach it only while this worker makes progress.
    ///
    /// # Safety
    ///
    /// Peers name only memory that is valid for what they do to it, and that is not borrowed.
    #[allow(unsafe_code)]
    pub unsafe fn register_address_space(
        &mut self,
        number: u64,
        end: usize,
        access: Access,
    ) -> Result<Region, Error> {
        const FIRST_PAGE: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
        let len = end.min(isize::MAX as usize).saturating_sub(FIRST_PAGE.get());
        // SAFETY: the caller's promise covers each part that is used, and the whole is never lent.
        let buffer = unsafe {
            Buffer::from_raw_parts(NonNull::with_exposed_provenance(FIRST_PAGE), len, None)
        };
        Ok(self.register_region(Some(number), FIRST_PAGE.get() as u64, buffer, access)?)
    }

    fn register_region(
        &mut self,
        number: Option<u64>,
        origin: u64,
        buffer: Buffer,
        access: Access,
    ) -> Result<Region, Refused> {
        let is_aligned = buffer.raw().cast::<u8>().addr().get().is_multiple_of(8);
        let checked = if number.is_some_and(|number| self.regions.lookup(number).is_some()) {
            Err(Error::Invalid("another region has that number"))
        } else if access.intersects(Access::ATOMIC) && !is_aligned {
            Err(Error::Misaligned)
        } else if self.config.grows {
            self.regions.make_room(&mut self.environment)
        } else {
            Ok(())
        };
        match checked {
            Ok(()) => self.regions.register(&mut self.transport, buffer, access, number, origin),
            Err(error) => Err(Refused { error, buffer }),
        }
    }

    /// What a peer needs to reach a region.
    pub fn key(&self, region: Region) -> Result<Key, Error> {
        let entry = self.regions.get(region)?;
        let (owner, region) = (self.config.worker_id(), self.regions.name(region)?);
        Ok(Key { owner, region, len: entry.end(), access: entry.access })
    }

    /// Ends a region. Its keys are stale at once, and its buffer comes back when every peer that
    /// has it attached has let go or died.
    pub fn deregister(&mut self, region: Region) -> Result<Posted, Error> {
        self.regions.get(region)?;
        self.reserve_requests(None, 1)?;
        let handle = self.start_deregistration(region.index());
        Ok(self.posted(handle))
    }

    /// Copies out of a region. An aligned 8-byte word is read whole, so it can be polled.
    #[inline]
    pub fn read_region(&self, region: Region, offset: u64, out: &mut [u8]) -> Result<(), Error> {
        self.regions.get(region)?.part(offset, out.len()).map(|span| span.read(out))
    }

    /// Copies into a region, whatever its rights.
    #[inline]
    pub fn write_region(&mut self, region: Region, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.regions.get(region)?.part(offset, bytes.len()).map(|span| span.write(bytes))
    }

    /// Does one of the atomics that a region was registered for, atomically with those of its
    /// peers, and returns the word's earlier value.
    pub fn update_region<W: Word>(
        &mut self,
        region: Region,
        offset: u64,
        atomic: Atomic<W>,
    ) -> Result<u64, Error> {
        let address = RemoteAddress { region: self.regions.name(region)?, offset };
        apply_atomic(&mut self.transport, &self.regions, address, atomic.into())
    }

    /// Lends a region that no peer has the right to change.
    pub fn region_bytes(&self, region: Region) -> Result<&[u8], Error> {
        let bytes = self.regions.get(region)?.bytes();
        bytes.ok_or(Error::Invalid("peers can write this region, so copy out of it instead"))
    }
}
