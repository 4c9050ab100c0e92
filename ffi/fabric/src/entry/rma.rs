//! `fi_rma`: nine spellings of read and write.

use super::object::required;
use super::transfer::{header, header_with_flags, inject_header, io_vector, list};
use crate::abi::*;
use crate::endpoint::{Endpoint, Header};
use crate::error::Result;
use crate::resources::Resources;

/// A transfer with one remote range, which is as long as the buffers.
///
/// # Safety
///
/// The contract of `entry`.
unsafe fn one_range(
    (endpoint, resources): (&mut Endpoint, &mut Resources),
    header: Header,
    direction: u64,
    buffers: &[iovec],
    (addr, key): (u64, u64),
) -> Result {
    // SAFETY: the caller's promise.
    let buffers = unsafe { io_vector(buffers.iter().copied()) }?;
    let range = fi_rma_iov { addr, len: buffers.len(), key };
    endpoint.rma(resources, header, direction, buffers, &[range])
}

/// # Safety
///
/// The contract of `entry`.
unsafe fn many_ranges(
    (endpoint, resources): (&mut Endpoint, &mut Resources),
    direction: u64,
    message: *const fi_msg_rma,
    flags: u64,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let message = required(message.as_ref())?;
        let header = header_with_flags(message.addr, message.context, message.data, flags);
        let buffers = io_vector(list(message.msg_iov, message.iov_count)?.iter().copied())?;
        endpoint.rma(
            resources,
            header,
            direction,
            buffers,
            list(message.rma_iov, message.rma_iov_count)?,
        )
    }
}

transfers!(TABLE: fi_ops_rma, |endpoint, resources| {
    read(iov_base: *mut u8, iov_len: usize, _: Opaque, from: u64, addr: u64, key: u64, context: Opaque) {
        let (header, buffer) = (header(from, context, None), iovec { iov_base, iov_len });
        one_range((endpoint, resources), header, FI_READ, &[buffer], (addr, key))
    }
    readv(start: *const iovec, _: Opaque, len: usize, from: u64, addr: u64, key: u64, context: Opaque) {
        let header = header(from, context, None);
        one_range((endpoint, resources), header, FI_READ, list(start, len)?, (addr, key))
    }
    readmsg(message: *const fi_msg_rma, flags: u64) {
        many_ranges((endpoint, resources), FI_READ, message, flags)
    }
    write(iov_base: *mut u8, iov_len: usize, _: Opaque, to: u64, addr: u64, key: u64, context: Opaque) {
        let (header, buffer) = (header(to, context, None), iovec { iov_base, iov_len });
        one_range((endpoint, resources), header, FI_WRITE, &[buffer], (addr, key))
    }
    writev(start: *const iovec, _: Opaque, len: usize, to: u64, addr: u64, key: u64, context: Opaque) {
        let header = header(to, context, None);
        one_range((endpoint, resources), header, FI_WRITE, list(start, len)?, (addr, key))
    }
    writemsg(message: *const fi_msg_rma, flags: u64) {
        many_ranges((endpoint, resources), FI_WRITE, message, flags)
    }
    inject(iov_base: *mut u8, iov_len: usize, to: u64, addr: u64, key: u64) {
        let (header, buffer) = (inject_header(to, None), iovec { iov_base, iov_len });
        one_range((endpoint, resources), header, FI_WRITE, &[buffer], (addr, key))
    }
    writedata(iov_base: *mut u8, iov_len: usize, _: Opaque, data: u64, to: u64, addr: u64, key: u64, context: Opaque) {
        let (header, buffer) = (header(to, context, Some(data)), iovec { iov_base, iov_len });
        one_range((endpoint, resources), header, FI_WRITE, &[buffer], (addr, key))
    }
    injectdata(iov_base: *mut u8, iov_len: usize, data: u64, to: u64, addr: u64, key: u64) {
        let (header, buffer) = (inject_header(to, Some(data)), iovec { iov_base, iov_len });
        one_range((endpoint, resources), header, FI_WRITE, &[buffer], (addr, key))
    }
});
