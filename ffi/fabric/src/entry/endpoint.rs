//! An endpoint's life: open, bind, enable, close.

use std::ffi::c_void;

use super::address_vector::VectorObject;
use super::completion_queue::QueueObject;
use super::counter::CounterObject;
use super::event_queue::EventQueueObject;
use super::info::Info;
use super::member::DomainReference;
use super::object::{Class, copy_bytes, read_address, required, state, status};
use super::options::{getopt, setopt};
use super::transfer::{EndpointHandle, handle, with_endpoint};
use super::{atomic, messages, rma};
use crate::abi::*;
use crate::address::FabricAddress;
use crate::endpoint::{Config, Setup};
use crate::error::{Code, Result, ensure};
use crate::library;

/// # Safety
///
/// Each pointer in `info` is null or valid.
pub unsafe fn open(domain: DomainReference, info: &fi_info) -> Result<EndpointHandle> {
    // SAFETY: the caller's promise.
    let info = unsafe { Info::fitting(info, domain.api_version) };
    let info = info.map_err(|reason| library::refuse(c"fi_endpoint", reason, Code(FI_EINVAL)))?;
    let config = Config::new(info.capabilities, &info.transmit, &info.receive);
    let id = domain.for_control().open_endpoint(Setup::new(config, info.source));
    Ok(EndpointHandle::new(domain, id))
}

impl Class for EndpointHandle {
    type Public = fid_ep;
    const CLASS: usize = FI_CLASS_EP;

    fn public(&self, fid: fid) -> fid_ep {
        const TABLE: fi_ops_ep = table!(fi_ops_ep {
            cancel, getopt, setopt; unsupported: tx_ctx, rx_ctx, rx_size_left, tx_size_left
        });
        const CONNECTIONS: fi_ops_cm = table!(fi_ops_cm {
            getname, setname; unsupported: getpeer, connect, listen, accept, reject, shutdown, join
        });
        const COLLECTIVES: fi_ops_collective = table!(fi_ops_collective {
            ; unsupported: barrier, broadcast, alltoall, allreduce, allgather, reduce_scatter, reduce,
            scatter, gather, msg, barrier2
        });
        fid_ep {
            fid,
            ops: &TABLE,
            cm: &CONNECTIONS,
            msg: &messages::UNTAGGED,
            rma: &rma::TABLE,
            tagged: &messages::TAGGED,
            atomic: &atomic::TABLE,
            collective: &COLLECTIVES,
        }
    }

    fn close(&self) -> Result {
        self.domain.for_control().close_endpoint(self.id());
        Ok(())
    }

    unsafe fn bind(&self, other: Fid, flags: u64) -> Result {
        let mut domain = self.domain.for_control();
        // SAFETY: the caller's promise.
        unsafe {
            if (*other).fclass == FI_CLASS_MR {
                // Every endpoint of the domain has the region already.
                return Ok(());
            }
            let config = &mut domain.setup(self.id())?.config;
            match (*other).fclass {
                FI_CLASS_AV => {
                    let VectorObject { domain, index } = state(other)?;
                    self.domain.check_same(domain).and_then(|()| config.bind_vector(*index))
                }
                FI_CLASS_CQ => {
                    let QueueObject { domain, index, .. } = state(other)?;
                    self.domain.check_same(domain).and_then(|()| config.bind_queue(*index, flags))
                }
                FI_CLASS_CNTR => {
                    let CounterObject { domain, index, .. } = state(other)?;
                    self.domain.check_same(domain).and_then(|()| config.bind_counter(*index, flags))
                }
                _ => {
                    let queue =
                        state::<EventQueueObject>(other)?.bind_within(&self.domain.fabric)?;
                    required(self.event_queue.set(queue).ok())
                }
            }
        }
    }

    unsafe fn control(&self, command: i32, argument: *mut c_void) -> Result {
        let mut domain = self.domain.for_control();
        // SAFETY: this is called for the commands that take flags.
        let flags = || required(unsafe { argument.cast::<u64>().as_mut() });
        match command {
            FI_ENABLE => domain.enable(self.id()).map(|id| self.set_id(id)),
            FI_GETOPSFLAG => {
                *flags()? = domain.config(self.id()).default_flags(*flags()?)?;
                Ok(())
            }
            FI_SETOPSFLAG => domain.config(self.id()).set_default_flags(*flags()?),
            _ => Err(Code(FI_ENOSYS)),
        }
    }
}

unsafe extern "C" fn getname(object: Fid, out: *mut u8, len: *mut usize) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        let handle = handle(object);
        // A program that only asks for the length should not fix the worker's options by that.
        let address = match *required(len.as_ref())? {
            0 => FabricAddress::Service(FabricAddress::ANY_SOURCE),
            _ => FabricAddress::Worker(handle.domain.for_control().address(handle.id())?),
        };
        ensure(copy_bytes(&address.to_bytes(), out, len)?, FI_ETOOSMALL)
    })
}

unsafe extern "C" fn setname(object: Fid, address: *const u8, len: usize) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        let (handle, FabricAddress::Service(source)) =
            (handle(object), read_address(address, len)?)
        else {
            return Err(Code(FI_EINVAL));
        };
        handle.domain.for_control().setup(handle.id())?.set_source(source)
    })
}

unsafe extern "C" fn cancel(object: Fid, context: Opaque) -> isize {
    // SAFETY: the contract of `entry`.
    unsafe {
        with_endpoint(object, |endpoint, resources| {
            endpoint.cancel(resources, context);
            Ok(())
        })
    }
}
