//! An event queue. Nothing that the provider does has events, but programs open one all the same.

use std::ffi::c_void;
use std::sync::Arc;

use super::member::FabricReference;
use super::object::{Class, strerror};
use super::wait;
use crate::abi::*;
use crate::error::{Result, ensure};
use crate::resources::WaitObject;

/// The queue cannot be closed while one of these exists.
pub type EventQueueReference = Arc<WaitObject>;

pub struct EventQueueObject {
    fabric: FabricReference,
    wait_object: EventQueueReference,
}

impl EventQueueObject {
    pub fn open(fabric: FabricReference, attributes: &fi_eq_attr) -> Result<Self> {
        ensure(attributes.flags & !FI_AFFINITY == 0, FI_ENOSYS)?;
        Ok(Self { fabric, wait_object: Arc::new(WaitObject::new(attributes.wait_obj)?) })
    }

    pub fn bind_within(&self, fabric: &FabricReference) -> Result<EventQueueReference> {
        ensure(Arc::ptr_eq(&self.fabric, fabric), FI_EINVAL)?;
        Ok(Arc::clone(&self.wait_object))
    }
}

impl Class for EventQueueObject {
    type Public = fid_eq;
    const CLASS: usize = FI_CLASS_EQ;

    fn public(&self, fid: fid) -> fid_eq {
        const TABLE: fi_ops_eq = table!(fi_ops_eq {
            read: no_event, readerr: no_event, sread, strerror; unsupported: write
        });
        fid_eq { fid, ops: &TABLE }
    }

    fn close(&self) -> Result {
        ensure(Arc::strong_count(&self.wait_object) == 1, FI_EBUSY)
    }

    unsafe fn control(&self, command: i32, argument: *mut c_void) -> Result {
        // SAFETY: the caller's promise.
        unsafe { wait::control(&self.wait_object, command, argument) }
    }
}

extern "C" fn no_event() -> isize {
    -FI_EAGAIN as isize
}

extern "C" fn sread(_: Fid, _: Opaque, _: Opaque, _: usize, timeout_ms: i32, _: u64) -> isize {
    // SAFETY: with no descriptors this only sleeps, until the time is up or a signal handler has run.
    unsafe { libc::poll(std::ptr::null_mut(), 0, timeout_ms) };
    no_event()
}
