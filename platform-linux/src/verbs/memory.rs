//! Protection domains and registered memory.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use super::device::Device;
use super::handle::Handle;
use super::sys::*;
use crate::{Errno, Error, Result, Shortage};

/// The scope within which queue pairs can use memory regions.
pub struct ProtectionDomain {
    pub(super) handle: Handle<ibv_pd>,
    pub(super) device: Arc<Device>,
}

bitflags::bitflags! {
    /// What a device may do to a region, besides reading it for a local request.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Rights: u32 {
        /// Receive or read into it.
        const LOCAL_WRITE = IBV_ACCESS_LOCAL_WRITE;
        /// Serve a peer's read.
        const REMOTE_READ = IBV_ACCESS_REMOTE_READ;
        /// Serve a peer's write. Verbs refuse this without the local right.
        const REMOTE_WRITE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
        /// Serve a peer's atomic. Verbs refuse this without the local right.
        const REMOTE_ATOMIC = IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE;
    }
}

/// Pinned memory that a device can reach. Once this is dropped, it cannot.
pub struct MemoryRegion {
    handle: Handle<ibv_mr>,
    _domain: Arc<ProtectionDomain>,
}

/// A range of local memory in a work request.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Segment(pub(super) ibv_sge);

impl ProtectionDomain {
    /// A domain with nothing in it.
    pub fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        // SAFETY: the context is open, and outlives the domain.
        let handle = unsafe {
            let domain = || (device.verbs.ibv_alloc_pd)(device.context.raw());
            Handle::new(domain, device.verbs.ibv_dealloc_pd, "create an RDMA protection domain")?
        };
        Ok(Arc::new(Self { handle, device: device.clone() }))
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }
}

impl MemoryRegion {
    /// Registers `memory`, which must not be empty.
    ///
    /// # Safety
    ///
    /// Until the region is dropped, peers may do to `memory` whatever the remote `rights` allow.
    pub unsafe fn new(
        domain: &Arc<ProtectionDomain>,
        memory: NonNull<[u8]>,
        rights: Rights,
    ) -> Result<Self> {
        let (verbs, start) = (domain.device.verbs, memory.cast().as_ptr());
        // SAFETY: the caller's promise; the kernel checks that the range is mapped.
        let made = unsafe {
            let region =
                || (verbs.ibv_reg_mr)(domain.handle.raw(), start, memory.len(), rights.bits());
            Handle::new(region, verbs.ibv_dereg_mr, "register memory with the RDMA device")
        };
        match made {
            Ok(handle) => Ok(Self { handle, _domain: domain.clone() }),
            // A limit of zero gives EPERM.
            Err(error) if matches!(error.errno(), Errno::NOMEM | Errno::PERM) => {
                Err(Error::shortage(memory.len(), Shortage::Locked))
            }
            Err(error) => Err(error),
        }
    }

    /// What a peer must show to reach the region.
    pub fn remote_key(&self) -> u32 {
        // SAFETY: the region is alive.
        unsafe { (*self.handle.raw()).rkey }
    }

    /// Names a part of the region, of less than 2 GiB. The device refuses any other range.
    pub fn segment(&self, part: NonNull<[u8]>) -> Segment {
        // SAFETY: the region is alive.
        Segment(ibv_sge { lkey: unsafe { (*self.handle.raw()).lkey }, ..Segment::inline(part).0 })
    }
}

impl Segment {
    /// Names memory that need not be registered, for a request that is sent inline.
    pub fn inline(bytes: NonNull<[u8]>) -> Self {
        let addr = bytes.as_ptr().expose_provenance() as u64;
        Self(ibv_sge { addr, length: bytes.len() as u32, lkey: 0 })
    }
}
