//! Equal slots of registered memory.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use spinwire_core::Error;
use spinwire_linux::Mapping;
use spinwire_linux::verbs::{MemoryRegion, ProtectionDomain, Rights, Segment};

use crate::common::system;

/// Slots that start on cache lines, and that only local requests can reach.
pub(crate) struct Buffers {
    /// Dropped first, so that the device has let go when the memory is unmapped.
    region: MemoryRegion,
    memory: Mapping,
    stride: usize,
}

impl Buffers {
    pub(crate) fn new(
        domain: &Arc<ProtectionDomain>,
        slots: u32,
        slot_bytes: usize,
    ) -> Result<Self, Error> {
        let stride = slot_bytes.next_multiple_of(64);
        let memory = Mapping::private(stride * slots as usize).map_err(system)?;
        // SAFETY: no peer gets any right.
        let region = unsafe { MemoryRegion::new(domain, memory.bytes(), Rights::LOCAL_WRITE) };
        Ok(Self { region: region.map_err(system)?, memory, stride })
    }

    /// The first `len` bytes of a slot.
    pub(crate) fn bytes(&self, slot: u32, len: usize) -> NonNull<[u8]> {
        let offset = slot as usize * self.stride;
        assert!(len <= self.stride && offset < self.memory.size());
        // SAFETY: the offset was just checked.
        NonNull::slice_from_raw_parts(unsafe { self.memory.start().add(offset) }, len)
    }

    /// The same bytes, for a work request.
    pub(crate) fn segment(&self, slot: u32, len: usize) -> Segment {
        self.region.segment(self.bytes(slot, len))
    }
}
