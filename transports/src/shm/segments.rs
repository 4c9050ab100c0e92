//! The cache of shareable segments on one link, as their owner and their borrower see it.
//!
//! The owner decides what stays in the cache, so it knows when to pass a descriptor again. A
//! borrower that lacks a segment, for whatever reason, falls back to another way of copying.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use arrayvec::ArrayVec;
use spinwire_core::transport::Window;
use spinwire_linux::{Mapping, MemoryFile};

use crate::common::locate;

const MAX_LENT: usize = 32;
/// A withdrawn segment stays mapped while a region in it is attached, so there can be more.
const MAX_BORROWED: usize = 2 * MAX_LENT;

/// The numbers of the segments that the peer has, from the least recently used to the most.
#[derive(Default)]
pub(super) struct Lent(ArrayVec<u64, MAX_LENT>);

impl Lent {
    /// Notes a use of the segment, and says whether it is lent.
    pub(super) fn touch(&mut self, id: u64) -> bool {
        let found = self.0.iter().rposition(|&lent| lent == id);
        found.map(|index| self.0[index..].rotate_left(1)).is_some()
    }

    /// What must go before another segment is inserted.
    pub(super) fn to_evict(&self) -> Option<u64> {
        self.0.is_full().then(|| self.0[0])
    }

    pub(super) fn insert(&mut self, id: u64) {
        self.0.push(id);
    }

    pub(super) fn remove(&mut self, id: u64) {
        self.0.retain(|lent| *lent != id);
    }

    pub(super) fn find(&self, wanted: impl Fn(u64) -> bool) -> Option<u64> {
        self.0.iter().copied().find(|&id| wanted(id))
    }
}

/// The peer's segments that are mapped here. A window names one in the second word of its key.
#[derive(Default)]
pub(super) struct Borrowed(ArrayVec<Loan, MAX_BORROWED>);

struct Loan {
    id: u64,
    /// Where the owner has the segment.
    address: u64,
    mapping: Mapping,
    attached_regions: usize,
    withdrawn: bool,
}

impl Borrowed {
    fn get(&mut self, id: u64) -> Option<&mut Loan> {
        self.0.iter_mut().find(|loan| loan.id == id)
    }

    pub(super) fn insert(&mut self, id: u64, address: u64, file: &MemoryFile) {
        if let Some(loan) = self.get(id) {
            loan.withdrawn = false;
        } else if let Ok(mapping) = Mapping::shared(file) {
            let loan = Loan { id, address, mapping, attached_regions: 0, withdrawn: false };
            let _ = self.0.try_push(loan);
        }
    }

    pub(super) fn withdraw(&mut self, id: u64) {
        self.update(id, |loan| loan.withdrawn = true);
    }

    pub(super) fn pin(&mut self, id: u64) {
        self.update(id, |loan| loan.attached_regions += 1);
    }

    pub(super) fn unpin(&mut self, id: u64) {
        self.update(id, |loan| loan.attached_regions = loan.attached_regions.saturating_sub(1));
    }

    fn update(&mut self, id: u64, change: impl FnOnce(&mut Loan)) {
        self.get(id).map(change);
        self.0.retain(|loan| !loan.withdrawn || loan.attached_regions > 0);
    }

    /// Where `len` bytes, `offset` after the window's address, are mapped; if they all are.
    pub(super) fn find(&mut self, window: &Window, offset: u64, len: usize) -> Option<NonNull<u8>> {
        let loan = self.get(window.key[1])?;
        let range = loan.address..loan.address.checked_add(loan.mapping.size() as u64)?;
        let at = locate(range, window, offset, len)?;
        // SAFETY: `locate` found the bytes inside a range as long as the mapping.
        Some(unsafe { loan.mapping.start().add(at) })
    }
}
