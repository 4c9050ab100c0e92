//! `fi_atomic`: ten spellings of the three families, and their queries.

use super::object::{required, status};
use super::transfer::{header, header_with_flags, inject_header, io_vector, list};
use crate::abi::*;
use crate::atomic::{AtomicOp, Family};
use crate::endpoint::{AtomicBuffers, Endpoint, Header};
use crate::error::{Code, Result};
use crate::resources::Resources;

/// The lists of operands, of compare values and of results. They are checked only if they are used.
type Lists = [(*const fi_ioc, usize); 3];

const NO_LIST: (*const fi_ioc, usize) = (std::ptr::null(), 0);

/// # Safety
///
/// The contract of `entry`.
unsafe fn post(
    (endpoint, resources): (&mut Endpoint, &mut Resources),
    header: Header,
    op: AtomicOp,
    [operands, compares, results]: Lists,
    ranges: &[fi_rma_ioc],
) -> Result {
    // SAFETY: the caller's promise.
    let vector = |(start, len)| unsafe {
        let in_bytes =
            |it: &fi_ioc| iovec { iov_base: it.addr, iov_len: it.count.saturating_mul(op.size()) };
        io_vector(list(start, len)?.iter().map(in_bytes))
    };
    let operands = vector(if op.writes() { operands } else { NO_LIST })?;
    let buffers =
        AtomicBuffers { operands, compares: vector(compares)?, results: vector(results)? };
    endpoint.atomic(resources, header, op, buffers, ranges)
}

/// # Safety
///
/// The contract of `entry`.
unsafe fn post_message(
    endpoint: (&mut Endpoint, &mut Resources),
    family: Family,
    message: *const fi_msg_atomic,
    [compares, results]: [(*const fi_ioc, usize); 2],
    flags: u64,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let message = required(message.as_ref())?;
        let header = header_with_flags(message.addr, message.context, message.data, flags);
        let op = AtomicOp::new(family, message.datatype, message.op)?;
        let lists = [(message.msg_iov, message.iov_count), compares, results];
        post(endpoint, header, op, lists, list(message.rma_iov, message.rma_iov_count)?)
    }
}

/// One remote range, as long as the call needs.
fn range(addr: u64, key: u64) -> [fi_rma_ioc; 1] {
    [fi_rma_ioc { addr, count: usize::MAX, key }]
}

transfers!(TABLE: fi_ops_atomic, |endpoint, resources| {
    write(operands: *mut u8, count: usize, _: Opaque, to: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Opaque) {
        let (op, operands) = (AtomicOp::new(Family::Base, datatype, op)?, fi_ioc { addr: operands, count });
        let lists = [(&raw const operands, 1), NO_LIST, NO_LIST];
        post((endpoint, resources), header(to, context, None), op, lists, &range(addr, key))
    }
    writev(operands: *const fi_ioc, _: Opaque, len: usize, to: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Opaque) {
        let (op, lists) = (AtomicOp::new(Family::Base, datatype, op)?, [(operands, len), NO_LIST, NO_LIST]);
        post((endpoint, resources), header(to, context, None), op, lists, &range(addr, key))
    }
    writemsg(message: *const fi_msg_atomic, flags: u64) {
        post_message((endpoint, resources), Family::Base, message, [NO_LIST; 2], flags)
    }
    inject(operands: *mut u8, count: usize, to: u64, addr: u64, key: u64, datatype: u32, op: u32) {
        let (op, operands) = (AtomicOp::new(Family::Base, datatype, op)?, fi_ioc { addr: operands, count });
        let lists = [(&raw const operands, 1), NO_LIST, NO_LIST];
        post((endpoint, resources), inject_header(to, None), op, lists, &range(addr, key))
    }
    readwrite(
        operands: *mut u8, count: usize, _: Opaque, results: *mut u8, _: Opaque,
        to: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Opaque
    ) {
        let op = AtomicOp::new(Family::Fetch, datatype, op)?;
        let [operands, results] = [operands, results].map(|addr| fi_ioc { addr, count });
        let lists = [(&raw const operands, 1), NO_LIST, (&raw const results, 1)];
        post((endpoint, resources), header(to, context, None), op, lists, &range(addr, key))
    }
    readwritev(
        operands: *const fi_ioc, _: Opaque, len: usize, results: *const fi_ioc, _: Opaque, results_len: usize,
        to: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Opaque
    ) {
        let op = AtomicOp::new(Family::Fetch, datatype, op)?;
        let lists = [(operands, len), NO_LIST, (results, results_len)];
        post((endpoint, resources), header(to, context, None), op, lists, &range(addr, key))
    }
    readwritemsg(message: *const fi_msg_atomic, results: *const fi_ioc, _: Opaque, results_len: usize, flags: u64) {
        post_message((endpoint, resources), Family::Fetch, message, [NO_LIST, (results, results_len)], flags)
    }
    compwrite(
        operands: *mut u8, count: usize, _: Opaque, compares: *mut u8, _: Opaque, results: *mut u8, _: Opaque,
        to: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Opaque
    ) {
        let op = AtomicOp::new(Family::Compare, datatype, op)?;
        let elements = [operands, compares, results].map(|addr| fi_ioc { addr, count });
        let lists = elements.each_ref().map(|list| (std::ptr::from_ref(list), 1));
        post((endpoint, resources), header(to, context, None), op, lists, &range(addr, key))
    }
    compwritev(
        operands: *const fi_ioc, _: Opaque, len: usize, compares: *const fi_ioc, _: Opaque, compares_len: usize,
        results: *const fi_ioc, _: Opaque, results_len: usize,
        to: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Opaque
    ) {
        let op = AtomicOp::new(Family::Compare, datatype, op)?;
        let lists = [(operands, len), (compares, compares_len), (results, results_len)];
        post((endpoint, resources), header(to, context, None), op, lists, &range(addr, key))
    }
    compwritemsg(
        message: *const fi_msg_atomic, compares: *const fi_ioc, _: Opaque, compares_len: usize,
        results: *const fi_ioc, _: Opaque, results_len: usize, flags: u64
    ) {
        let lists = [(compares, compares_len), (results, results_len)];
        post_message((endpoint, resources), Family::Compare, message, lists, flags)
    }
}, writevalid, readwritevalid, compwritevalid);

/// Defines the query of one family.
macro_rules! valid {
    ($($name:ident => $family:expr;)*) => {$(
        unsafe extern "C" fn $name(_: Fid, datatype: u32, op: u32, count: *mut usize) -> i32 {
            status(|| {
                let op = AtomicOp::new($family, datatype, op)?;
                // SAFETY: the contract of `entry`.
                if let Some(count) = unsafe { count.as_mut() } {
                    *count = op.max_count();
                }
                Ok(())
            })
        }
    )*};
}

valid! {
    writevalid => Family::Base;
    readwritevalid => Family::Fetch;
    compwritevalid => Family::Compare;
}

pub unsafe extern "C" fn query(
    _: Fid,
    datatype: u32,
    op: u32,
    out: *mut fi_atomic_attr,
    flags: u64,
) -> i32 {
    status(|| {
        let family = match flags {
            0 => Family::Base,
            FI_FETCH_ATOMIC => Family::Fetch,
            FI_COMPARE_ATOMIC => Family::Compare,
            _ if flags & FI_TAGGED != 0 => return Err(Code(FI_EOPNOTSUPP)),
            _ => return Err(Code(FI_EBADFLAGS)),
        };
        let op = AtomicOp::new(family, datatype, op)?;
        // SAFETY: the contract of `entry`.
        if let Some(out) = unsafe { out.as_mut() } {
            *out = fi_atomic_attr { count: op.max_count(), size: op.size() };
        }
        Ok(())
    })
}
