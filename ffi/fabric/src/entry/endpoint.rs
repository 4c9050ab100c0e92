//! An endpoint's life: open, bind, enable, close.

use std::cell::{OnceCell, RefCell, RefMut};
use std::sync::Arc;

use super::fabric::{Domain, Events, Part};
use super::info::Offer;
use super::queue::Completions;
use super::{Class, copy_name, given, publish, state, status, transfer};
use crate::abi::*;
use crate::port::{Binding, Plan, Port, Shared};
use crate::status::{Code, Result, ensure};
use crate::vector::Vector;

pub(super) struct Endpoint {
    port: OnceCell<Shared>,
    plan: RefCell<Plan>,
    events: OnceCell<Arc<()>>,
    default_send_flags: u64,
    default_receive_flags: u64,
    domain: Domain,
}

/// The port of an endpoint, if that is enabled.
///
/// # Safety
///
/// As for [`state`].
#[inline(always)]
pub(super) unsafe fn port<'a>(endpoint: Fid) -> Result<RefMut<'a, Port>> {
    // SAFETY: the caller's promise.
    let endpoint = unsafe { state::<Endpoint>(endpoint) }?;
    Ok(endpoint.port.get().ok_or(Code(FI_EOPBADSTATE))?.borrow_mut())
}

impl Class for Endpoint {
    type Face = fid_ep;
    const CLASS: usize = FI_CLASS_EP;

    fn face(fid: fid) -> fid_ep {
        const TABLE: fi_ops_ep = table!(fi_ops_ep {
            cancel; absent: getopt, setopt, tx_ctx, rx_ctx, rx_size_left, tx_size_left
        });
        const CONNECTIONS: fi_ops_cm = table!(fi_ops_cm {
            getname; absent: setname, getpeer, connect, listen, accept, reject, shutdown, join
        });
        const MEMORY: fi_ops_rma = table!(fi_ops_rma {
            ; absent: read, readv, readmsg, write, writev, writemsg, inject, writedata, injectdata
        });
        const ATOMICS: fi_ops_atomic = table!(fi_ops_atomic {
            ; absent: write, writev, writemsg, inject, readwrite, readwritev, readwritemsg,
            compwrite, compwritev, compwritemsg, writevalid, readwritevalid, compwritevalid
        });
        const COLLECTIVES: fi_ops_collective = table!(fi_ops_collective {
            ; absent: barrier, broadcast, alltoall, allreduce, allgather, reduce_scatter, reduce,
            scatter, gather, msg, barrier2
        });
        fid_ep {
            fid,
            ops: &TABLE,
            cm: &CONNECTIONS,
            msg: &transfer::UNTAGGED,
            rma: &MEMORY,
            tagged: &transfer::TAGGED,
            atomic: &ATOMICS,
            collective: &COLLECTIVES,
        }
    }

    fn close(&self) -> Result {
        if let Some(port) = self.port.get() {
            self.plan.borrow().disable(port, &self.domain.ports);
        }
        Ok(())
    }

    unsafe fn bind(&self, other: Fid, flags: u64) -> Result {
        ensure(self.port.get().is_none(), FI_EOPBADSTATE)?;
        // SAFETY: the caller's promise.
        unsafe {
            match (*other).fclass {
                FI_CLASS_AV => self.bind_vector(state(other)?),
                FI_CLASS_CQ => self.bind_queue(state(other)?, flags),
                _ => {
                    given(self.events.set(state::<Events>(other)?.share_within(&self.domain)?).ok())
                }
            }
        }
    }

    unsafe fn control(&self, command: i32, _argument: Opaque) -> Result {
        ensure(command == FI_ENABLE, FI_ENOSYS)?;
        if self.port.get().is_none() {
            let port = self.plan.borrow().enable(&self.domain.ports)?;
            self.port.get_or_init(|| port);
        }
        Ok(())
    }
}

impl Endpoint {
    fn bind_vector(&self, vector: &Part<Vector>) -> Result {
        let mut plan = self.plan.borrow_mut();
        ensure(plan.vector.is_none(), FI_EINVAL)?;
        plan.vector = Some(vector.share_within(&self.domain)?);
        Ok(())
    }

    fn bind_queue(&self, completions: &Completions, flags: u64) -> Result {
        let (sends, receives) = (flags & FI_SEND != 0, flags & FI_RECV != 0);
        let known = flags & !(FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION) == 0;
        ensure(known && (sends || receives), FI_EBADFLAGS)?;
        let mut plan = self.plan.borrow_mut();
        ensure(
            !(sends && plan.transmit.is_some() || receives && plan.receive.is_some()),
            FI_EINVAL,
        )?;
        let queue = completions.queue.share_within(&self.domain)?;
        let binding = |defaults| {
            Some(Binding::new(queue.clone(), defaults, flags & FI_SELECTIVE_COMPLETION != 0))
        };
        if sends {
            plan.transmit = binding(self.default_send_flags);
        }
        if receives {
            plan.receive = binding(self.default_receive_flags);
        }
        Ok(())
    }
}

pub(super) unsafe extern "C" fn open(
    domain: Fid,
    info: *mut fi_info,
    out: *mut Fid,
    context: Opaque,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        let offer = given(Offer::fitting(given(info.as_ref())?, 0))?;
        let endpoint = Endpoint {
            port: OnceCell::new(),
            plan: RefCell::new(Plan { capabilities: offer.capabilities, ..Plan::default() }),
            events: OnceCell::new(),
            default_send_flags: offer.transmit.op_flags,
            default_receive_flags: offer.receive.op_flags,
            domain: state::<Domain>(domain)?.clone(),
        };
        publish(endpoint, out, context)
    })
}

unsafe extern "C" fn getname(endpoint: Fid, out: *mut u8, len: *mut usize) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe { ensure(copy_name(&port(endpoint)?.name(), out, len)?, FI_ETOOSMALL) })
}

unsafe extern "C" fn cancel(endpoint: Fid, context: Opaque) -> isize {
    // SAFETY: the contract of `entry`.
    status(|| unsafe { port(endpoint) }.map(|mut port| port.cancel(context))) as isize
}
