//! `fi_msg` and `fi_tagged`: eighteen spellings of send, inject and receive.

use std::ptr::NonNull;

use spinwire::Buffer;

use super::endpoint::port;
use super::{given, status};
use crate::abi::*;
use crate::port::{Outgoing, Wanted};
use crate::status::{Result, ensure};

/// Lends the program's memory to an operation.
///
/// # Safety
///
/// The memory is as [`Buffer::from_raw_parts`] demands, until the operation has ended.
#[inline(always)]
unsafe fn lend(start: *mut u8, len: usize) -> Result<Buffer> {
    ensure(len <= isize::MAX as usize, FI_EMSGSIZE)?;
    let start = given(NonNull::new(start).or((len == 0).then(NonNull::dangling)))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { Buffer::from_raw_parts(start, len, None) })
}

/// Like [`lend`], for a list within the `iov_limit` of one.
///
/// # Safety
///
/// `list` is null or has `len` elements, each as for [`lend`].
#[inline(always)]
unsafe fn lend_list(list: *const iovec, len: usize) -> Result<Buffer> {
    if len == 0 {
        return Ok(Buffer::empty());
    }
    ensure(len == 1, FI_EINVAL)?;
    // SAFETY: the caller's promise.
    unsafe { given(list.as_ref()).and_then(|part| lend(part.iov_base, part.iov_len)) }
}

/// Defines a table whose every entry is a call on the port, with its arguments as C passes them.
macro_rules! transfers {
    ($table:ident: $type:ident, |$port:ident| {
        $($entry:ident($($argument:tt: $kind:ty),*) $body:block)*
    }) => {
        pub(super) static $table: $type = {
            $(unsafe extern "C" fn $entry(endpoint: Fid, $($argument: $kind),*) -> isize {
                // SAFETY: the contract of `entry`, by which a buffer is ours until its completion.
                status(|| unsafe {
                    let mut $port = port(endpoint)?;
                    $body
                }) as isize
            })*
            table!($type { $($entry),* })
        };
    };
}

transfers!(UNTAGGED: fi_ops_msg, |port| {
    recv(start: *mut u8, len: usize, _: Opaque, from: u64, context: Opaque) {
        port.receive(Wanted { from, tag: None }, lend(start, len)?, context, None)
    }
    recvv(list: *const iovec, _: Opaque, len: usize, from: u64, context: Opaque) {
        port.receive(Wanted { from, tag: None }, lend_list(list, len)?, context, None)
    }
    recvmsg(message: *const fi_msg, flags: u64) {
        let fi_msg { msg_iov, iov_count, addr: from, context, .. } = *given(message.as_ref())?;
        let buffer = lend_list(msg_iov, iov_count)?;
        port.receive(Wanted { from, tag: None }, buffer, context, Some(flags))
    }
    send(start: *mut u8, len: usize, _: Opaque, to: u64, context: Opaque) {
        port.send(Outgoing { to, tag: None, data: None }, lend(start, len)?, context, None)
    }
    sendv(list: *const iovec, _: Opaque, len: usize, to: u64, context: Opaque) {
        port.send(Outgoing { to, tag: None, data: None }, lend_list(list, len)?, context, None)
    }
    sendmsg(message: *const fi_msg, flags: u64) {
        let fi_msg { msg_iov, iov_count, addr: to, context, data, .. } = *given(message.as_ref())?;
        let outgoing = Outgoing { to, tag: None, data: flagged(data, flags) };
        port.send(outgoing, lend_list(msg_iov, iov_count)?, context, Some(flags))
    }
    inject(start: *mut u8, len: usize, to: u64) {
        port.inject(Outgoing { to, tag: None, data: None }, &lend(start, len)?)
    }
    senddata(start: *mut u8, len: usize, _: Opaque, data: u64, to: u64, context: Opaque) {
        port.send(Outgoing { to, tag: None, data: Some(data) }, lend(start, len)?, context, None)
    }
    injectdata(start: *mut u8, len: usize, data: u64, to: u64) {
        port.inject(Outgoing { to, tag: None, data: Some(data) }, &lend(start, len)?)
    }
});

transfers!(TAGGED: fi_ops_tagged, |port| {
    recv(start: *mut u8, len: usize, _: Opaque, from: u64, tag: u64, ignore: u64, context: Opaque) {
        port.receive(Wanted { from, tag: Some((tag, ignore)) }, lend(start, len)?, context, None)
    }
    recvv(list: *const iovec, _: Opaque, len: usize, from: u64, tag: u64, ignore: u64, context: Opaque) {
        let wanted = Wanted { from, tag: Some((tag, ignore)) };
        port.receive(wanted, lend_list(list, len)?, context, None)
    }
    recvmsg(message: *const fi_msg_tagged, flags: u64) {
        let message = given(message.as_ref())?;
        let wanted = Wanted { from: message.addr, tag: Some((message.tag, message.ignore)) };
        // A peek returns no data, and a discard's buffer may be anything.
        let parts = if flags & (FI_PEEK | FI_DISCARD) == 0 { message.iov_count } else { 0 };
        port.receive(wanted, lend_list(message.msg_iov, parts)?, message.context, Some(flags))
    }
    send(start: *mut u8, len: usize, _: Opaque, to: u64, tag: u64, context: Opaque) {
        port.send(Outgoing { to, tag: Some(tag), data: None }, lend(start, len)?, context, None)
    }
    sendv(list: *const iovec, _: Opaque, len: usize, to: u64, tag: u64, context: Opaque) {
        port.send(Outgoing { to, tag: Some(tag), data: None }, lend_list(list, len)?, context, None)
    }
    sendmsg(message: *const fi_msg_tagged, flags: u64) {
        let message = given(message.as_ref())?;
        let data = flagged(message.data, flags);
        let outgoing = Outgoing { to: message.addr, tag: Some(message.tag), data };
        let buffer = lend_list(message.msg_iov, message.iov_count)?;
        port.send(outgoing, buffer, message.context, Some(flags))
    }
    inject(start: *mut u8, len: usize, to: u64, tag: u64) {
        port.inject(Outgoing { to, tag: Some(tag), data: None }, &lend(start, len)?)
    }
    senddata(start: *mut u8, len: usize, _: Opaque, data: u64, to: u64, tag: u64, context: Opaque) {
        let outgoing = Outgoing { to, tag: Some(tag), data: Some(data) };
        port.send(outgoing, lend(start, len)?, context, None)
    }
    injectdata(start: *mut u8, len: usize, data: u64, to: u64, tag: u64) {
        port.inject(Outgoing { to, tag: Some(tag), data: Some(data) }, &lend(start, len)?)
    }
});

#[inline(always)]
fn flagged(data: u64, flags: u64) -> Option<u64> {
    (flags & FI_REMOTE_CQ_DATA != 0).then_some(data)
}
