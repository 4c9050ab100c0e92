//! The domain, and the calls that open its objects.

use std::ffi::c_void;
use std::sync::OnceLock;

use super::address_vector::VectorObject;
use super::completion_queue::QueueObject;
use super::counter::CounterObject;
use super::event_queue::{EventQueueObject, EventQueueReference};
use super::info::Info;
use super::member::{DomainReference, FabricReference};
use super::memory_region::{self, RegionObject};
use super::object::{Class, array, publish, required, state, status};
use super::{atomic, endpoint};
use crate::abi::*;
use crate::domain::Domain;
use crate::error::{Code, Result, ensure};
use crate::library;
use crate::lock::Lock;
use crate::resources::Addressing;

pub struct DomainObject {
    reference: DomainReference,
    event_queue: OnceLock<EventQueueReference>,
}

impl DomainObject {
    /// # Safety
    ///
    /// Each pointer in `info` is null or valid.
    pub unsafe fn open(fabric: FabricReference, api_version: u32, info: &fi_info) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (fitted, given) =
            unsafe { (Info::fitting(info, api_version), info.domain_attr.as_ref()) };
        let fitted =
            fitted.map_err(|reason| library::refuse(c"fi_domain", reason, Code(FI_EINVAL)))?;
        const VIRTUAL: i32 = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
        let is_virtual =
            given.is_some_and(|it| it.mr_mode == FI_MR_BASIC || it.mr_mode & VIRTUAL == VIRTUAL);
        let domain = Domain::new(if is_virtual { Addressing::Virtual } else { Addressing::Offset });
        let lock = Lock::new(domain, fitted.domain.threading == FI_THREAD_DOMAIN);
        Ok(Self {
            reference: DomainReference::new(lock, fabric, api_version),
            event_queue: OnceLock::new(),
        })
    }
}

impl Class for DomainObject {
    type Public = fid_domain;
    const CLASS: usize = FI_CLASS_DOMAIN;

    fn public(&self, fid: fid) -> fid_domain {
        const TABLE: fi_ops_domain = table!(fi_ops_domain {
            av_open, cq_open, cntr_open, endpoint: endpoint_open, query_atomic: atomic::query;
            unsupported: scalable_ep, poll_open, stx_ctx, srx_ctx, query_collective, endpoint2
        });
        const MEMORY: fi_ops_mr = table!(fi_ops_mr { reg, regv, regattr });
        fid_domain { fid, ops: &TABLE, mr: &MEMORY }
    }

    fn close(&self) -> Result {
        ensure(self.reference.is_only_one(), FI_EBUSY)
    }

    unsafe fn bind(&self, other: Fid, flags: u64) -> Result {
        // Registration is synchronous, so `FI_REG_MR` has no events to ask for.
        ensure(flags == 0, FI_ENOSYS)?;
        // SAFETY: the caller's promise.
        let queue =
            unsafe { state::<EventQueueObject>(other) }?.bind_within(&self.reference.fabric)?;
        required(self.event_queue.set(queue).ok())
    }

    unsafe fn control(&self, command: i32, argument: *mut c_void) -> Result {
        // SAFETY: the caller's promise.
        unsafe { memory_region::control_domain(command, argument) }
    }
}

/// Defines a call that opens an object from its attributes.
macro_rules! open {
    ($($name:ident($attributes:ty) => $open:path;)*) => {$(
        unsafe extern "C" fn $name(domain: Fid, attributes: *mut $attributes, out: *mut Fid, context: Opaque) -> i32 {
            // SAFETY: the contract of `entry`.
            status(|| unsafe {
                let domain = state::<DomainObject>(domain)?.reference.clone();
                publish(out, context, || $open(domain, required(attributes.as_mut())?))
            })
        }
    )*};
}

open! {
    av_open(fi_av_attr) => VectorObject::open;
    cq_open(fi_cq_attr) => QueueObject::open;
    cntr_open(fi_cntr_attr) => CounterObject::open;
    endpoint_open(fi_info) => endpoint::open;
}

unsafe extern "C" fn reg(
    domain: Fid,
    iov_base: *mut u8,
    iov_len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: *mut Fid,
    context: Opaque,
) -> i32 {
    // SAFETY: the contract of `entry`.
    unsafe {
        regv(domain, &iovec { iov_base, iov_len }, 1, access, offset, key, flags, out, context)
    }
}

unsafe extern "C" fn regv(
    domain: Fid,
    list: *const iovec,
    len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: *mut Fid,
    context: Opaque,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        let domain = state::<DomainObject>(domain)?.reference.clone();
        ensure(flags == 0, FI_EBADFLAGS)?;
        ensure(offset == 0, FI_EINVAL)?;
        publish(out, context, || RegionObject::open(domain, array(list, len)?, access, key))
    })
}

unsafe extern "C" fn regattr(
    domain: Fid,
    attributes: *const fi_mr_attr,
    flags: u64,
    out: *mut Fid,
) -> i32 {
    if attributes.is_null() {
        return -FI_EINVAL;
    }
    // SAFETY: the contract of `entry`. The fields are read one by one, since the structure has grown.
    // Without `FI_HMEM` and authorization keys, the later ones have no meaning.
    unsafe {
        let (list, len, access) =
            ((*attributes).mr_iov, (*attributes).iov_count, (*attributes).access);
        let (offset, key) = ((*attributes).offset, (*attributes).requested_key);
        regv(domain, list, len, access, offset, key, flags, out, (*attributes).context)
    }
}
