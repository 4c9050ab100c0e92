//! The regions that the core has registered, for the transports that map them.

use std::ptr::NonNull;

use spinwire_core::Access;

#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub(crate) memory: NonNull<[u8]>,
    pub(crate) access: Access,
}

/// Indexed by the core's small numbers.
#[derive(Default)]
pub(crate) struct Regions(Vec<Option<Region>>);

impl Regions {
    pub(crate) fn insert(&mut self, number: u32, memory: NonNull<[u8]>, access: Access) {
        let index = number as usize;
        self.0.resize(self.0.len().max(index + 1), None);
        self.0[index] = Some(Region { memory, access });
    }

    pub(crate) fn remove(&mut self, number: u32) {
        self.0.get_mut(number as usize).map(Option::take);
    }

    pub(crate) fn get(&self, number: u32) -> Option<Region> {
        *self.0.get(number as usize)?
    }
}
