//! Which links have large rings. A worker has room for a few.
//!
//! Links get them at wireup while the room lasts, so a small job never maps memory later. After
//! that, a link that is busy gets those of one that is idle.

use std::sync::atomic::Ordering::Relaxed;

use spinwire_core::transport::LinkId;
use spinwire_linux::{GradualMapping, GradualRelease, Mapping, MemoryFile};

use super::Shm;
use super::background::Job;
use super::large::LargeRings;
use super::pair::Role;
use crate::common::Settings;

/// A worker whose rings were made smaller than this, the default, wants no large ones.
const SMALLEST_RING_BYTES: usize = 128 * 1024;
const REVIEW_PERIOD_NS: u64 = 50_000_000;
/// A link is busy if it moves this much in long messages in one period.
const BUSY_BYTES: usize = 8 << 20;
const IDLE_BYTES: usize = BUSY_BYTES / 8;

pub(super) struct Budget {
    capacity: usize,
    /// The links that have large rings, or are about to.
    holders: Vec<LinkId>,
    next_review_ns: u64,
}

impl Budget {
    pub(super) fn new(settings: &Settings) -> Self {
        let is_wanted = settings.ring_bytes >= SMALLEST_RING_BYTES;
        let capacity = if is_wanted { settings.large_rings.min(settings.links) } else { 0 };
        Self { capacity, holders: Vec::with_capacity(capacity), next_review_ns: 0 }
    }

    pub(super) fn is_zero(&self) -> bool {
        self.capacity == 0
    }

    pub(super) fn holds(&self, link: LinkId) -> bool {
        self.holders.contains(&link)
    }

    /// Gives a link its share, if one is free.
    pub(super) fn reserve(&mut self, link: LinkId) -> bool {
        let is_free = self.holders.len() < self.capacity;
        if is_free {
            self.holders.push(link);
        }
        is_free
    }

    pub(super) fn release(&mut self, link: LinkId) {
        self.holders.retain(|&holder| holder != link);
    }
}

pub(super) fn new_large_memory(has_staging: bool) -> GradualMapping {
    GradualMapping::create(c"spinwire-large-rings", LargeRings::bytes(has_staging))
}

impl Shm {
    /// Part of each housekeeping.
    pub(super) fn review_large_rings(&mut self, now_ns: u64) {
        for &id in &self.budget.holders {
            if let Some(link) = self.links.get_mut(id).filter(|link| link.is_live()) {
                link.leave_large_ring_if_slow();
            }
        }
        if self.budget.is_zero() || now_ns < self.budget.next_review_ns {
            return;
        }
        let periods = 1 + (now_ns - self.budget.next_review_ns) / REVIEW_PERIOD_NS;
        self.budget.next_review_ns = now_ns.saturating_add(REVIEW_PERIOD_NS);
        for index in 0..self.poll_set.links().len() {
            self.add_large_rings_if_busy(self.poll_set.links()[index], periods);
        }
        for index in (0..self.budget.holders.len()).rev() {
            let id = self.budget.holders[index];
            let Some(link) = self.links.get_mut(id).filter(|link| link.is_live()) else { continue };
            let (bytes, Some(large)) = (std::mem::take(&mut link.bulk_bytes), &mut link.large)
            else {
                continue;
            };
            if bytes < IDLE_BYTES {
                large.stop_staging();
            }
            if large.is_revoked() {
                self.drop_large_rings(id, true);
            }
        }
    }

    /// The server makes the rings, when either side is busy. The client maps them when it has room.
    fn add_large_rings_if_busy(&mut self, id: LinkId, periods: u64) {
        let Some(link) = self.links.get_mut(id) else { return };
        let Some(has_staging) = link.peer.large_has_staging.filter(|_| !self.budget.holds(id))
        else {
            return;
        };
        let is_busy = std::mem::take(&mut link.bulk_bytes) as u64 / periods >= BUSY_BYTES as u64;
        let is_wanted = match link.peer.role {
            Role::Server => is_busy | (link.pair.theirs().wants_large_rings.swap(0, Relaxed) != 0),
            Role::Client => {
                if is_busy {
                    link.pair.own().wants_large_rings.store(1, Relaxed);
                }
                link.peer.offered_large_rings.is_some()
            }
        };
        if is_wanted && (self.budget.reserve(id) || (self.evict() && self.budget.reserve(id))) {
            let offered = self.links.get_mut(id).and_then(|it| it.peer.offered_large_rings.take());
            let memory =
                offered.map_or_else(|| new_large_memory(has_staging), GradualMapping::open);
            self.start_job(Job::MapLargeRings(id, memory));
        }
    }

    /// Takes the large rings of one idle link, and says whether there was one.
    fn evict(&mut self) -> bool {
        let victim = self.budget.holders.iter().copied().find(|&id| {
            self.links.get(id).is_some_and(|link| {
                link.is_live()
                    && link.bulk_bytes < IDLE_BYTES
                    && link.large.as_deref().is_some_and(LargeRings::revoke)
            })
        });
        victim.inspect(|&id| self.drop_large_rings(id, false)).is_some()
    }

    /// Both sides unmap the memory, and the last to do so frees its pages.
    fn drop_large_rings(&mut self, id: LinkId, is_last_user: bool) {
        self.budget.release(id);
        if let Some(large) = self.links.get_mut(id).and_then(|link| link.large.take()) {
            self.start_job(Job::Unmap(GradualRelease::new(large.into_mapping(), is_last_user)));
        }
    }

    /// Ends a [`Job::MapLargeRings`] that has succeeded.
    pub(super) fn install_large_rings(&mut self, id: LinkId, file: &MemoryFile, mapping: Mapping) {
        let Some(link) = self.links.get_mut(id) else { return };
        let (role, has_staging) = (link.peer.role, link.peer.large_has_staging == Some(true));
        link.large = Some(LargeRings::new(mapping, role, has_staging));
        if role == Role::Server && !link.peer.offer_large_rings(file) {
            return self.drop_large_rings(id, true);
        }
        self.poll_staging_if_needed(id);
    }
}
