//! The fabric, and `fi_trywait`.

use std::sync::Arc;

use super::completion_queue::QueueObject;
use super::counter::CounterObject;
use super::domain::DomainObject;
use super::event_queue::EventQueueObject;
use super::info::check_name;
use super::member::FabricReference;
use super::object::{Class, array, is_ours, publish, required, state, status};
use crate::abi::*;
use crate::error::{Code, Result, ensure};
use crate::library;

struct FabricObject(FabricReference);

impl Class for FabricObject {
    type Public = fid_fabric;
    const CLASS: usize = FI_CLASS_FABRIC;

    fn public(&self, fid: fid) -> fid_fabric {
        const TABLE: fi_ops_fabric = table!(fi_ops_fabric {
            domain, eq_open, trywait; unsupported: passive_ep, wait_open, domain2
        });
        fid_fabric { fid, ops: &TABLE, api_version: 0 }
    }

    fn close(&self) -> Result {
        ensure(Arc::strong_count(&self.0) == 1, FI_EBUSY)
    }
}

pub unsafe extern "C" fn open(
    attributes: *const fi_fabric_attr,
    out: *mut Fid,
    context: Opaque,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        check_name("fabric_attr->name", required(attributes.as_ref())?.name)
            .map_err(|reason| library::refuse(c"fi_fabric", reason, Code(FI_ENODATA)))?;
        publish(out, context, || Ok(FabricObject(Arc::default())))
    })
}

unsafe extern "C" fn domain(
    fabric: Fid,
    info: *mut fi_info,
    out: *mut Fid,
    context: Opaque,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        let parent = state::<FabricObject>(fabric)?.0.clone();
        // libfabric wrote it there after `open`.
        let api_version = (*fabric.cast::<fid_fabric>()).api_version;
        publish(out, context, || DomainObject::open(parent, api_version, required(info.as_ref())?))
    })
}

unsafe extern "C" fn eq_open(
    fabric: Fid,
    attributes: *mut fi_eq_attr,
    out: *mut Fid,
    context: Opaque,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        let parent = state::<FabricObject>(fabric)?.0.clone();
        publish(out, context, || EventQueueObject::open(parent, required(attributes.as_ref())?))
    })
}

unsafe extern "C" fn trywait(_fabric: Fid, objects: *const Fid, len: i32) -> i32 {
    // SAFETY: the contract of `entry`: the array has `len` elements.
    status(|| unsafe {
        array(objects, required(usize::try_from(len).ok())?)?.iter().try_for_each(|&object| {
            ensure(is_ours(object), FI_EINVAL)?;
            match (*object).fclass {
                // No event ever comes, so none can be missed.
                FI_CLASS_EQ => Ok(()),
                FI_CLASS_CNTR => state::<CounterObject>(object)?.try_wait(),
                _ => state::<QueueObject>(object)?.try_wait(),
            }
        })
    })
}
