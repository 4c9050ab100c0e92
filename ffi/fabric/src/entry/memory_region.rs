//! `fi_mr_*`.

use std::ffi::c_void;

use super::member::DomainReference;
use super::object::{Class, array, copy_bytes, required};
use crate::abi::*;
use crate::attributes::REMOTE_ACCESS;
use crate::error::{Code, Result, ensure};
use crate::memory::RegisteredMemory;
use crate::resources::MemoryRegion;

pub struct RegionObject {
    domain: DomainReference,
    key: u64,
    /// Local transfers need no registration, so the domain knows only the regions of peers.
    is_remote: bool,
}

impl RegionObject {
    /// # Safety
    ///
    /// The memory stays valid for `access` until the region is closed.
    pub unsafe fn open(
        domain: DomainReference,
        list: &[iovec],
        access: u64,
        requested_key: u64,
    ) -> Result<Self> {
        let (&[iovec { iov_base, iov_len }], access) =
            (required(list.as_array())?, access & REMOTE_ACCESS);
        if access == 0 {
            return Ok(Self { domain, key: requested_key, is_remote: false });
        }
        // SAFETY: the caller's promise.
        let memory = unsafe { RegisteredMemory::new(iov_base, iov_len) };
        let key = domain.for_control().register(requested_key, MemoryRegion { memory, access })?;
        Ok(Self { domain, key, is_remote: true })
    }
}

impl Class for RegionObject {
    type Public = fid_mr;
    const CLASS: usize = FI_CLASS_MR;

    fn public(&self, fid: fid) -> fid_mr {
        fid_mr { fid, mem_desc: 0, key: self.key }
    }

    fn close(&self) -> Result {
        if self.is_remote { self.domain.for_control().deregister(self.key) } else { Ok(()) }
    }

    /// Every endpoint of the domain has the region already. No counter can count accesses to it.
    unsafe fn bind(&self, other: Fid, _flags: u64) -> Result {
        // SAFETY: the caller's promise.
        ensure(unsafe { (*other).fclass } == FI_CLASS_EP, FI_ENOSYS)
    }

    unsafe fn control(&self, command: i32, argument: *mut c_void) -> Result {
        match command {
            FI_ENABLE | FI_REFRESH => Ok(()),
            // SAFETY: the caller's promise.
            FI_GET_RAW_MR => unsafe {
                let raw = required(argument.cast::<fi_mr_raw_attr>().as_ref())?;
                ensure(
                    copy_bytes(&self.key.to_le_bytes(), raw.raw_key, raw.key_size)?,
                    FI_ETOOSMALL,
                )?;
                *required(raw.base_addr.as_mut())? = 0;
                Ok(())
            },
            _ => Err(Code(FI_ENOSYS)),
        }
    }
}

/// A domain's commands for raw keys, which are the usual keys as bytes.
///
/// # Safety
///
/// `argument` is null or what `command` takes.
pub unsafe fn control_domain(command: i32, argument: *mut c_void) -> Result {
    match command {
        FI_UNMAP_KEY => Ok(()),
        // SAFETY: the caller's promise.
        FI_MAP_RAW_MR => unsafe {
            let map = required(argument.cast::<fi_mr_map_raw>().as_ref())?;
            let bytes = required(array(map.raw_key, map.key_size)?.as_array())?;
            *required(map.key.as_mut())? = u64::from_le_bytes(*bytes);
            Ok(())
        },
        _ => Err(Code(FI_ENOSYS)),
    }
}
