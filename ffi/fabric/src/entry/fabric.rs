//! The fabric, the domain, and an event queue that stays empty.

use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use super::info::{Offer, may_be_ours};
use super::{Class, endpoint, given, publish, queue, state, status, vector};
use crate::abi::*;
use crate::port::Ports;
use crate::status::{Result, ensure};

/// Counts its children, which may be on different threads.
#[derive(Clone)]
struct Fabric(Arc<()>);

impl Class for Fabric {
    type Face = fid_fabric;
    const CLASS: usize = FI_CLASS_FABRIC;

    fn face(fid: fid) -> fid_fabric {
        const TABLE: fi_ops_fabric = table!(fi_ops_fabric {
            domain, eq_open, trywait: queue::try_wait; absent: passive_ep, wait_open, domain2
        });
        fid_fabric { fid, ops: &TABLE, api_version: 0 }
    }

    fn close(&self) -> Result {
        ensure(Arc::strong_count(&self.0) == 1, FI_EBUSY)
    }
}

pub(super) unsafe extern "C" fn open(
    attributes: *const fi_fabric_attr,
    out: *mut Fid,
    context: Opaque,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        ensure(may_be_ours(given(attributes.as_ref())?.name), FI_ENODATA)?;
        publish(Fabric(Arc::default()), out, context)
    })
}

#[derive(Clone)]
pub(super) struct Domain {
    pub ports: Rc<Ports>,
    fabric: Fabric,
    api_version: u32,
}

impl Class for Domain {
    type Face = fid_domain;
    const CLASS: usize = FI_CLASS_DOMAIN;

    fn face(fid: fid) -> fid_domain {
        const TABLE: fi_ops_domain = table!(fi_ops_domain {
            av_open: vector::open, cq_open: queue::open, endpoint: endpoint::open;
            absent: scalable_ep, cntr_open, poll_open, stx_ctx, srx_ctx, query_atomic, query_collective, endpoint2
        });
        const MEMORY: fi_ops_mr = table!(fi_ops_mr { ; absent: reg, regv, regattr });
        fid_domain { fid, ops: &TABLE, mr: &MEMORY }
    }

    fn close(&self) -> Result {
        ensure(Rc::strong_count(&self.ports) == 1, FI_EBUSY)
    }
}

unsafe extern "C" fn domain(
    fabric: Fid,
    info: *mut fi_info,
    out: *mut Fid,
    context: Opaque,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        given(Offer::fitting(given(info.as_ref())?, 0))?;
        let parent = state::<Fabric>(fabric)?.clone();
        // libfabric wrote it there after `open`.
        let api_version = (*fabric.cast::<fid_fabric>()).api_version;
        publish(Domain { ports: Rc::default(), fabric: parent, api_version }, out, context)
    })
}

/// A part of a domain that endpoints are bound to.
pub(super) struct Part<T> {
    shared: Rc<T>,
    domain: Domain,
}

impl<T> Part<T> {
    pub fn new(part: T, domain: &Domain) -> Self {
        Self { shared: Rc::new(part), domain: domain.clone() }
    }

    pub fn share_within(&self, domain: &Domain) -> Result<Rc<T>> {
        ensure(Rc::ptr_eq(&self.domain.ports, &domain.ports), FI_EDOMAIN)?;
        Ok(Rc::clone(&self.shared))
    }

    pub fn api_version(&self) -> u32 {
        self.domain.api_version
    }

    pub fn check_unbound(&self) -> Result {
        ensure(Rc::strong_count(&self.shared) == 1, FI_EBUSY)
    }
}

impl<T> Deref for Part<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.shared
    }
}

/// Nothing that the provider does has events, but programs open a queue for them all the same.
pub(super) struct Events {
    fabric: Fabric,
    bound: Arc<()>,
}

impl Events {
    /// The queue cannot be closed while the result exists.
    pub fn share_within(&self, domain: &Domain) -> Result<Arc<()>> {
        ensure(Arc::ptr_eq(&self.fabric.0, &domain.fabric.0), FI_EINVAL)?;
        Ok(Arc::clone(&self.bound))
    }
}

impl Class for Events {
    type Face = fid_eq;
    const CLASS: usize = FI_CLASS_EQ;

    fn face(fid: fid) -> fid_eq {
        const TABLE: fi_ops_eq = table!(fi_ops_eq {
            read: no_event, readerr: no_event, sread: await_event, strerror: queue::describe; absent: write
        });
        fid_eq { fid, ops: &TABLE }
    }

    fn close(&self) -> Result {
        ensure(Arc::strong_count(&self.bound) == 1, FI_EBUSY)
    }
}

unsafe extern "C" fn eq_open(
    fabric: Fid,
    attributes: *mut fi_eq_attr,
    out: *mut Fid,
    context: Opaque,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        let attributes = given(attributes.as_ref())?;
        let waits = matches!(attributes.wait_obj, FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_YIELD);
        ensure(waits && attributes.flags & !FI_AFFINITY == 0, FI_ENOSYS)?;
        publish(
            Events { fabric: state::<Fabric>(fabric)?.clone(), bound: Arc::default() },
            out,
            context,
        )
    })
}

extern "C" fn no_event() -> isize {
    -FI_EAGAIN as isize
}

extern "C" fn await_event(
    _: Fid,
    _: Opaque,
    _: Opaque,
    _: usize,
    timeout_ms: i32,
    _: u64,
) -> isize {
    // SAFETY: with no descriptors this only sleeps, until the time is up or a signal handler has run.
    unsafe { libc::poll(std::ptr::null_mut(), 0, timeout_ms) };
    no_event()
}
