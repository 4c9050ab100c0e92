//! The owner's record of the memory that it has exposed on one link.

use std::ops::Range;
use std::ptr::NonNull;

use arrayvec::ArrayVec;
use spinwire_core::fifo::{Claim, ExposureKey};
use spinwire_core::transport::{Exposure, Revocation, Window};

/// The most exposures on one link at a time. Further transfers go by frames.
pub(crate) const EXPOSURES: usize = 256;

/// The words that the peer sees, one for each exposure.
pub(crate) type Claims = [Claim; EXPOSURES];

/// The private half: nothing that the peer writes decides which entries are in use.
pub(crate) struct Exposures {
    entries: [Entry; EXPOSURES],
    vacant: ArrayVec<u8, EXPOSURES>,
}

#[derive(Clone, Copy)]
struct Entry {
    exposure_key: ExposureKey,
    open: bool,
    start: usize,
    len: usize,
}

impl Exposures {
    pub(crate) fn new() -> Self {
        let entry =
            Entry { exposure_key: ExposureKey::BEFORE_FIRST, open: false, start: 0, len: 0 };
        Self { entries: [entry; EXPOSURES], vacant: (0..=u8::MAX).rev().collect() }
    }

    /// Exposes `memory`. The second word of the window's key is left to the caller.
    pub(crate) fn open(
        &mut self,
        claims: &Claims,
        memory: NonNull<[u8]>,
        writable: bool,
    ) -> Option<(Exposure, Window)> {
        let index = self.vacant.pop()?;
        let entry = &mut self.entries[usize::from(index)];
        let exposure_key = claims[usize::from(index)].open(entry.exposure_key, writable);
        let start = memory.as_ptr().expose_provenance();
        *entry = Entry { exposure_key, open: true, start, len: memory.len() };
        let key = [u64::from(exposure_key.0) << 32 | u64::from(index), 0];
        Some((Exposure(index.into()), Window { address: start as u64, key }))
    }

    /// Takes an exposure back. A claim counts only if `peer_may_write`, which is asked last.
    pub(crate) fn revoke(
        &mut self,
        claims: &Claims,
        exposure: Exposure,
        peer_may_write: impl FnOnce() -> bool,
    ) -> Revocation {
        let index = exposure.0 as usize;
        let Some(entry) = self.entries.get_mut(index).filter(|entry| entry.open) else {
            return Revocation::Done { written: 0 };
        };
        let written = match claims[index].revoke(entry.exposure_key) {
            Revocation::Done { written } => written.min(entry.len),
            Revocation::Busy if peer_may_write() => return Revocation::Busy,
            Revocation::Busy => 0,
        };
        entry.open = false;
        self.vacant.push(index as u8);
        Revocation::Done { written }
    }

    /// Whether the peer could still claim something for writing.
    pub(crate) fn any_writable(&self) -> bool {
        self.entries.iter().any(|entry| entry.open && entry.exposure_key.is_writable())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.vacant.is_full()
    }

    /// The address of `len` bytes, `offset` after a window's own, if they are all exposed.
    pub(crate) fn find(&self, window: &Window, offset: u64, len: usize) -> Option<usize> {
        let (index, exposure_key) = index_and_key(window);
        let entry =
            Some(&self.entries[index]).filter(|it| it.open && it.exposure_key == exposure_key)?;
        let range = entry.start as u64..(entry.start + entry.len) as u64;
        locate(range, window, offset, len).map(|at| entry.start + at)
    }
}

fn index_and_key(window: &Window) -> (usize, ExposureKey) {
    (usize::from(window.key[0] as u8), ExposureKey((window.key[0] >> 32) as u32))
}

/// The word that guards a window, and the value that it has while the window is exposed.
pub(crate) fn claim_of<'a>(claims: &'a Claims, window: &Window) -> (&'a Claim, ExposureKey) {
    let (index, exposure_key) = index_and_key(window);
    (&claims[index], exposure_key)
}

/// Where `len` bytes, `offset` after a window's address, lie in `range`; if they all do.
pub(crate) fn locate(range: Range<u64>, window: &Window, offset: u64, len: usize) -> Option<usize> {
    let start = window.address.checked_add(offset)?;
    let inside = start >= range.start && start.checked_add(len as u64)? <= range.end;
    inside.then(|| (start - range.start) as usize)
}
