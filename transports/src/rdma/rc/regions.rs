//! The memory that peers may reach: regions, and the exposures of long messages.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ptr::NonNull;
use std::sync::Arc;

use log::Level;
use spinwire_core::transport::{Exposure, Window};
use spinwire_core::{Access, Atomic, Error};
use spinwire_linux::verbs::{Atomicity, MemoryRegion, Rights};

use super::links::Links;
use super::loopback::Loopback;
use super::segments::Segments;
use super::transfer::remote;
use crate::common::{report, system};
use crate::rdma::DEVICE_FAILED;

/// The registration through which a transfer reaches the caller's memory.
pub(super) enum Registration {
    /// It lasts for this transfer.
    Transfer(MemoryRegion),
    /// It belongs to a region that the program has registered, or to a shareable segment.
    Lasting(Arc<MemoryRegion>),
}

impl Registration {
    pub(super) fn region(&self) -> &MemoryRegion {
        match self {
            Self::Transfer(region) => region,
            Self::Lasting(region) => region,
        }
    }
}

/// Who does a region's atomics, where the device and the processors are not atomic with each other.
/// Whichever a peer is offered first keeps them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Atomics {
    Undecided,
    Device,
    Processor,
}

/// Nothing is pinned until a link of this transport has a use for it.
struct Region {
    memory: NonNull<[u8]>,
    access: Access,
    atomics: Atomics,
    /// What peers reach it by, and what they may do.
    shared: Option<(MemoryRegion, Access)>,
    /// What this side's requests reach it by, once that has been tried. They may outlive the
    /// region, and the peers' rights must not.
    local: Option<Option<Arc<MemoryRegion>>>,
}

#[derive(Default)]
pub(super) struct Regions {
    loopback: Option<Loopback>,
    regions: BTreeMap<u32, Region>,
    by_address: BTreeSet<(usize, u32)>,
    pub(super) segments: Segments,
    exposures: Vec<Option<Registration>>,
    free_exposures: Vec<u32>,
}

fn window(memory: NonNull<[u8]>, region: &MemoryRegion) -> Window {
    Window { address: memory.addr().get() as u64, key: [region.remote_key().into(), 0] }
}

impl Links {
    /// Registers memory. Every caller has a slower way that needs no registration.
    ///
    /// # Safety
    ///
    /// As for [`MemoryRegion::new`].
    pub(super) unsafe fn register(
        &mut self,
        memory: NonNull<[u8]>,
        rights: Rights,
    ) -> Option<MemoryRegion> {
        // SAFETY: the caller's promise.
        let made = unsafe { MemoryRegion::new(&self.shared.domain, memory, rights) };
        made.map_err(|error| {
            let is_first = self.counters.refused_registrations == 0;
            let level = if is_first { Level::Warn } else { Level::Debug };
            report!(level, "{} takes a slower path: {}", self.local.device.name(), system(error));
            self.counters.refused_registrations += 1;
        })
        .ok()
    }

    /// # Safety
    ///
    /// As for [`MemoryRegion::new`].
    pub(super) unsafe fn register_for_transfer(
        &mut self,
        memory: NonNull<[u8]>,
        rights: Rights,
    ) -> Option<Registration> {
        // SAFETY: the caller's promise.
        let region = unsafe { self.register(memory, rights) }?;
        self.counters.transfer_registrations += 1;
        Some(Registration::Transfer(region))
    }
}

impl Regions {
    pub(super) fn insert(&mut self, number: u32, memory: NonNull<[u8]>, access: Access) {
        if !memory.is_empty() {
            let atomics = Atomics::Undecided;
            self.regions
                .insert(number, Region { memory, access, atomics, shared: None, local: None });
            self.by_address.insert((memory.addr().get(), number));
        }
    }

    pub(super) fn remove(&mut self, number: u32) {
        if let Some(region) = self.regions.remove(&number) {
            self.by_address.remove(&(region.memory.addr().get(), number));
        }
    }

    /// The registration of a region or shareable segment that covers `memory`.
    pub(super) fn local_registration(
        &mut self,
        links: &mut Links,
        memory: NonNull<[u8]>,
    ) -> Option<Registration> {
        // SAFETY: no peer gets any right.
        let of_segment = |it: &mut Self, links| unsafe {
            it.segments.registration(links, memory, Rights::LOCAL_WRITE)
        };
        self.of_region(links, memory).or_else(|| of_segment(self, links)).map(Registration::Lasting)
    }

    fn of_region(&mut self, links: &mut Links, memory: NonNull<[u8]>) -> Option<Arc<MemoryRegion>> {
        let start = memory.addr().get();
        let &(region_start, number) = self.by_address.range(..=(start, u32::MAX)).next_back()?;
        let region = self.regions.get_mut(&number)?;
        if start + memory.len() > region_start + region.memory.len() {
            return None;
        }
        // SAFETY: no peer gets any right.
        let mut register = || unsafe { links.register(region.memory, Rights::LOCAL_WRITE) };
        region.local.get_or_insert_with(|| register().map(Arc::new)).clone()
    }

    pub(super) fn share(&mut self, links: &mut Links, number: u32) -> Option<(Window, Access)> {
        let region = self.regions.get_mut(&number)?;
        if region.shared.is_none() {
            let atomicity = links.local.device.limits().atomicity;
            let has_atomics = match atomicity {
                Atomicity::None => false,
                Atomicity::Global => region.access.contains(Access::ATOMIC_BASIC),
                Atomicity::Device => {
                    region.access & Access::ATOMIC == Access::ATOMIC_BASIC
                        && region.atomics == Atomics::Undecided
                        && Loopback::ensure(&mut self.loopback, links)
                }
            };
            let mut access = region.access - Access::ATOMIC;
            access.set(Access::ATOMIC_BASIC, has_atomics);
            let mut rights = Rights::empty();
            for (offered, right) in [
                (Access::READ, Rights::REMOTE_READ),
                (Access::WRITE, Rights::REMOTE_WRITE),
                (Access::ATOMIC_BASIC, Rights::REMOTE_ATOMIC),
            ] {
                rights |= if access.contains(offered) { right } else { Rights::empty() };
            }
            if access.is_empty() {
                return None;
            }
            // SAFETY: the region was registered for this access, and `remove` ends it.
            region.shared = Some((unsafe { links.register(region.memory, rights) }?, access));
            if has_atomics && atomicity == Atomicity::Device {
                region.atomics = Atomics::Device;
            }
        }
        region.shared.as_ref().map(|(shared, access)| (window(region.memory, shared), *access))
    }

    pub(super) fn cede_atomics(&mut self, number: u32) -> bool {
        match self.regions.get_mut(&number) {
            Some(Region { atomics: Atomics::Device, .. }) => return false,
            Some(region) => region.atomics = Atomics::Processor,
            None => {}
        }
        true
    }

    pub(super) fn device_atomic(
        &mut self,
        number: u32,
        offset: u64,
        operation: Atomic,
    ) -> Option<Result<u64, Error>> {
        let region = self.regions.get(&number).filter(|it| it.atomics == Atomics::Device)?;
        let at = remote(&window(region.memory, &region.shared.as_ref()?.0), offset);
        Some(self.loopback.as_mut().ok_or(DEVICE_FAILED).and_then(|it| it.apply(at, operation)))
    }

    /// # Safety
    ///
    /// Peers may read `memory` until `revoke`.
    pub(super) unsafe fn expose(
        &mut self,
        links: &mut Links,
        memory: NonNull<[u8]>,
    ) -> Option<(Exposure, Window)> {
        // SAFETY: the caller's promise, and peers may read all of a shareable segment.
        let registration = unsafe {
            match self.segments.registration(links, memory, Rights::REMOTE_READ) {
                Some(lasting) => Registration::Lasting(lasting),
                None => links.register_for_transfer(memory, Rights::REMOTE_READ)?,
            }
        };
        let index = self.free_exposures.pop().unwrap_or_else(|| {
            self.exposures.push(None);
            self.exposures.len() as u32 - 1
        });
        Some((
            Exposure(index),
            window(memory, self.exposures[index as usize].insert(registration).region()),
        ))
    }

    pub(super) fn revoke(&mut self, Exposure(index): Exposure) {
        if self.exposures.get_mut(index as usize).and_then(Option::take).is_some() {
            self.free_exposures.push(index);
        }
    }
}
