//! `fi_msg` and `fi_tagged`: eighteen spellings of send, inject and receive.

use super::object::required;
use super::transfer::{header, header_with_flags, inject_header, io_vector, list};
use crate::abi::*;
use crate::endpoint::{Endpoint, Header, Selector};
use crate::error::Result;
use crate::memory::UserBuffer;
use crate::resources::Resources;

/// # Safety
///
/// Each buffer is as for [`UserBuffer::new`].
#[inline(always)]
unsafe fn send_list(
    endpoint: &mut Endpoint,
    resources: &mut Resources,
    header: Header,
    tag: Option<u64>,
    buffers: &[iovec],
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        match *buffers {
            [iovec { iov_base, iov_len }] => {
                endpoint.send(resources, header, tag, UserBuffer::new(iov_base, iov_len)?)
            }
            _ => endpoint.send_vector(resources, header, tag, io_vector(buffers.iter().copied())?),
        }
    }
}

/// # Safety
///
/// Each buffer is as for [`UserBuffer::new`].
#[inline(always)]
unsafe fn receive_list(
    endpoint: &mut Endpoint,
    resources: &mut Resources,
    selector: Selector,
    buffers: &[iovec],
    context: Opaque,
    flags: Option<u64>,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        match *buffers {
            [iovec { iov_base, iov_len }] => endpoint.receive(
                resources,
                selector,
                UserBuffer::new(iov_base, iov_len)?,
                context,
                flags,
            ),
            _ => endpoint.receive_vector(
                resources,
                selector,
                io_vector(buffers.iter().copied())?,
                context,
                flags,
            ),
        }
    }
}

transfers!(UNTAGGED: fi_ops_msg, |endpoint, resources| {
    recv(start: *mut u8, len: usize, _: Opaque, from: u64, context: Opaque) {
        let selector = Selector { from, tag: None };
        endpoint.receive(resources, selector, UserBuffer::new(start, len)?, context, None)
    }
    recvv(start: *const iovec, _: Opaque, len: usize, from: u64, context: Opaque) {
        let selector = Selector { from, tag: None };
        receive_list(endpoint, resources, selector, list(start, len)?, context, None)
    }
    recvmsg(message: *const fi_msg, flags: u64) {
        let message = required(message.as_ref())?;
        let selector = Selector { from: message.addr, tag: None };
        let buffers = list(message.msg_iov, message.iov_count)?;
        receive_list(endpoint, resources, selector, buffers, message.context, Some(flags))
    }
    send(start: *mut u8, len: usize, _: Opaque, to: u64, context: Opaque) {
        endpoint.send(resources, header(to, context, None), None, UserBuffer::new(start, len)?)
    }
    sendv(start: *const iovec, _: Opaque, len: usize, to: u64, context: Opaque) {
        send_list(endpoint, resources, header(to, context, None), None, list(start, len)?)
    }
    sendmsg(message: *const fi_msg, flags: u64) {
        let message = required(message.as_ref())?;
        let header = header_with_flags(message.addr, message.context, message.data, flags);
        send_list(endpoint, resources, header, None, list(message.msg_iov, message.iov_count)?)
    }
    inject(start: *mut u8, len: usize, to: u64) {
        endpoint.send(resources, inject_header(to, None), None, UserBuffer::new(start, len)?)
    }
    senddata(start: *mut u8, len: usize, _: Opaque, data: u64, to: u64, context: Opaque) {
        let header = header(to, context, Some(data));
        endpoint.send(resources, header, None, UserBuffer::new(start, len)?)
    }
    injectdata(start: *mut u8, len: usize, data: u64, to: u64) {
        endpoint.send(resources, inject_header(to, Some(data)), None, UserBuffer::new(start, len)?)
    }
});

transfers!(TAGGED: fi_ops_tagged, |endpoint, resources| {
    recv(start: *mut u8, len: usize, _: Opaque, from: u64, tag: u64, ignore: u64, context: Opaque) {
        let selector = Selector { from, tag: Some((tag, ignore)) };
        endpoint.receive(resources, selector, UserBuffer::new(start, len)?, context, None)
    }
    recvv(start: *const iovec, _: Opaque, len: usize, from: u64, tag: u64, ignore: u64, context: Opaque) {
        let selector = Selector { from, tag: Some((tag, ignore)) };
        receive_list(endpoint, resources, selector, list(start, len)?, context, None)
    }
    recvmsg(message: *const fi_msg_tagged, flags: u64) {
        let message = required(message.as_ref())?;
        let selector = Selector { from: message.addr, tag: Some((message.tag, message.ignore)) };
        // A peek returns no data, and a discard's buffer may be anything.
        let len = if flags & (FI_PEEK | FI_DISCARD) == 0 { message.iov_count } else { 0 };
        let buffers = list(message.msg_iov, len)?;
        receive_list(endpoint, resources, selector, buffers, message.context, Some(flags))
    }
    send(start: *mut u8, len: usize, _: Opaque, to: u64, tag: u64, context: Opaque) {
        let header = header(to, context, None);
        endpoint.send(resources, header, Some(tag), UserBuffer::new(start, len)?)
    }
    sendv(start: *const iovec, _: Opaque, len: usize, to: u64, tag: u64, context: Opaque) {
        send_list(endpoint, resources, header(to, context, None), Some(tag), list(start, len)?)
    }
    sendmsg(message: *const fi_msg_tagged, flags: u64) {
        let message = required(message.as_ref())?;
        let header = header_with_flags(message.addr, message.context, message.data, flags);
        let buffers = list(message.msg_iov, message.iov_count)?;
        send_list(endpoint, resources, header, Some(message.tag), buffers)
    }
    inject(start: *mut u8, len: usize, to: u64, tag: u64) {
        endpoint.send(resources, inject_header(to, None), Some(tag), UserBuffer::new(start, len)?)
    }
    senddata(start: *mut u8, len: usize, _: Opaque, data: u64, to: u64, tag: u64, context: Opaque) {
        let header = header(to, context, Some(data));
        endpoint.send(resources, header, Some(tag), UserBuffer::new(start, len)?)
    }
    injectdata(start: *mut u8, len: usize, data: u64, to: u64, tag: u64) {
        let header = inject_header(to, Some(data));
        endpoint.send(resources, header, Some(tag), UserBuffer::new(start, len)?)
    }
});
