//! The peer's shareable segments, as one link has mapped them.
//!
//! A segment is passed once, and stays mapped until its owner frees it. Mapping one is slow, so
//! none is evicted for another. Memory in a segment that the peer lacks is copied some other way.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ptr::NonNull;

use spinwire_core::transport::Window;
use spinwire_linux::{Mapping, MemoryFile};

use crate::common::locate;

pub(super) const MAX_EXPORTED: usize = 4096;
/// A withdrawn segment stays mapped while a region in it is attached, so there can be more.
const MAX_IMPORTED: usize = 2 * MAX_EXPORTED;

/// The peer's segments that are mapped here. A window names one in the second word of its key.
#[derive(Default)]
pub(super) struct Imported {
    by_id: BTreeMap<u64, Import>,
    /// Withdrawn, and waiting to be unmapped.
    unused: Vec<Mapping>,
}

struct Import {
    /// Where the owner has the segment.
    address: u64,
    mapping: Mapping,
    attached_regions: usize,
    withdrawn: bool,
}

impl Imported {
    pub(super) fn insert(&mut self, id: u64, address: u64, file: &MemoryFile) {
        if self.by_id.len() + self.unused.len() < MAX_IMPORTED
            && !self.by_id.contains_key(&id)
            && let Ok(mapping) = Mapping::shared(file)
        {
            self.by_id
                .insert(id, Import { address, mapping, attached_regions: 0, withdrawn: false });
        }
    }

    pub(super) fn withdraw(&mut self, id: u64) {
        self.update(id, |import| import.withdrawn = true);
    }

    pub(super) fn pin(&mut self, id: u64) {
        self.update(id, |import| import.attached_regions += 1);
    }

    pub(super) fn unpin(&mut self, id: u64) {
        self.update(id, |it| it.attached_regions = it.attached_regions.saturating_sub(1));
    }

    fn update(&mut self, id: u64, change: impl FnOnce(&mut Import)) {
        let Some(import) = self.by_id.get_mut(&id) else { return };
        change(import);
        if import.withdrawn && import.attached_regions == 0 {
            self.unused.extend(self.by_id.remove(&id).map(|import| import.mapping));
        }
    }

    pub(super) fn pop_unused(&mut self) -> Option<Mapping> {
        self.unused.pop()
    }

    pub(super) fn into_mappings(self) -> impl Iterator<Item = Mapping> {
        self.by_id.into_values().map(|import| import.mapping).chain(self.unused)
    }

    /// Where `len` bytes, `offset` after the window's address, are mapped; if they all are.
    pub(super) fn find(&self, window: &Window, offset: u64, len: usize) -> Option<NonNull<u8>> {
        let Import { address, mapping, .. } = self.by_id.get(&window.key[1])?;
        let at =
            locate(*address..address.checked_add(mapping.size() as u64)?, window, offset, len)?;
        // SAFETY: `locate` found the bytes inside a range as long as the mapping.
        Some(unsafe { mapping.start().add(at) })
    }
}
