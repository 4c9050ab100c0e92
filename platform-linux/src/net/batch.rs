//! Room for the datagrams of one system call.

#![allow(unsafe_code)]

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::{mem, ptr};

use super::address::{RawAddress, decode, encode};
use super::control::{Control, Metadata};
use crate::{Mapping, Result};

/// The most messages in one system call.
const CAPACITY: usize = 16;
/// The longest message, into which the kernel may have joined many datagrams.
const RECEIVED_BYTES: usize = 1 << 16;

/// The two ends of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// The peer.
    pub remote: SocketAddr,
    /// Which of this host's addresses is meant, if the socket has several. `None` leaves the choice
    /// to the kernel.
    pub local: Option<IpAddr>,
}

/// Messages, each with a buffer, an address and control data. It lives in a box.
struct Messages {
    buffers: Mapping,
    bytes_each: usize,
    addresses: [RawAddress; CAPACITY],
    controls: [Control; CAPACITY],
    vectors: [libc::iovec; CAPACITY],
    headers: [libc::mmsghdr; CAPACITY],
    len: usize,
}

// SAFETY: the pointers lead into the value itself, and only the kernel follows them.
unsafe impl Send for Messages {}

impl Messages {
    fn new(bytes_each: usize) -> Result<Box<Self>> {
        let buffers = Mapping::private(CAPACITY.saturating_mul(bytes_each))?;
        // SAFETY: all four are plain numbers and raw pointers.
        let (addresses, controls, vectors, headers) = unsafe { mem::zeroed() };
        Ok(Box::new(Self { buffers, bytes_each, addresses, controls, vectors, headers, len: 0 }))
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping is private, and written only through `&mut self`.
        unsafe { self.buffers.bytes().as_ref() }
    }

    fn buffer_mut(&mut self, index: usize) -> &mut [u8] {
        // SAFETY: the mapping is private, and reached only through `self`.
        let bytes = unsafe { self.buffers.bytes().as_mut() };
        &mut bytes[index * self.bytes_each..][..self.bytes_each]
    }

    /// Points a message at its address, and at `len` bytes of its buffer.
    fn link(&mut self, index: usize, len: usize) -> (&mut libc::msghdr, &mut Control) {
        let start = self.buffers.start().as_ptr().wrapping_add(index * self.bytes_each);
        self.vectors[index] = libc::iovec { iov_base: start.cast(), iov_len: len };
        let header = &mut self.headers[index].msg_hdr;
        header.msg_name = (&raw mut self.addresses[index]).cast();
        header.msg_namelen = size_of::<RawAddress>() as _;
        (header.msg_iov, header.msg_iovlen) = (&raw mut self.vectors[index], 1);
        (header, &mut self.controls[index])
    }
}

/// Copies of datagrams that wait to be sent.
pub struct SendBatch(Box<Messages>);

impl SendBatch {
    /// An empty batch for datagrams of up to `bytes_each`.
    pub fn new(bytes_each: usize) -> Result<Self> {
        Messages::new(bytes_each).map(Self)
    }

    /// Whether it holds no datagram.
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// Whether it takes no further datagram.
    pub fn is_full(&self) -> bool {
        self.0.len == CAPACITY
    }

    /// Adds a datagram made of two parts. Panics if the batch is full or the datagram too long.
    pub fn push(&mut self, path: &Path, head: &[u8], payload: &[u8]) {
        let (index, len) = (self.0.len, head.len() + payload.len());
        let buffer = self.0.buffer_mut(index);
        buffer[..head.len()].copy_from_slice(head);
        buffer[head.len()..len].copy_from_slice(payload);
        self.0.addresses[index] = encode(path.remote);
        let (header, control) = self.0.link(index, len);
        control.attach(header, path.local, None);
        self.0.len += 1;
    }

    /// Empties the batch. The messages point into it, and are good until the next `push`.
    pub(super) fn take(&mut self) -> &mut [libc::mmsghdr] {
        let len = mem::take(&mut self.0.len);
        &mut self.0.headers[..len]
    }
}

/// Datagrams that have arrived, and a cursor over them.
pub struct ReceiveBatch {
    messages: Box<Messages>,
    next_message: usize,
    /// What is left of the message under the cursor.
    rest: Range<usize>,
    segment_bytes: usize,
    path: Option<Path>,
    current: Range<usize>,
}

impl ReceiveBatch {
    /// The most messages in a batch. With receive offload, each may hold many datagrams.
    pub const CAPACITY: usize = CAPACITY;

    /// An empty batch.
    pub fn new() -> Result<Self> {
        let (messages, rest, current) = (Messages::new(RECEIVED_BYTES)?, 0..0, 0..0);
        Ok(Self { messages, next_message: 0, rest, segment_bytes: 0, path: None, current })
    }

    /// Whether `advance` has nothing more to yield.
    pub fn is_drained(&self) -> bool {
        self.rest.is_empty() && self.next_message == self.messages.len
    }

    /// Drops what has not been yielded.
    pub fn discard(&mut self) {
        (self.rest, self.next_message) = (0..0, self.messages.len);
    }

    /// Moves on to the next datagram, and says where it came from.
    pub fn advance(&mut self) -> Option<Path> {
        if self.rest.is_empty() {
            let index = self.next_message;
            let header = self.messages.headers[..self.messages.len].get(index)?;
            // SAFETY: the kernel has filled in this message, and an address of either family fits.
            let (metadata, remote) = unsafe {
                let address = ptr::from_ref(&self.messages.addresses[index]);
                (
                    Metadata::of(header.msg_hdr, &self.messages.controls[index]),
                    decode(address.cast()),
                )
            };
            let (start, len) = (index * RECEIVED_BYTES, header.msg_len as usize);
            (self.rest, self.next_message) = (start..start + len, index + 1);
            self.segment_bytes = metadata.segment_bytes.filter(|&it| it > 0).unwrap_or(len);
            self.path = remote.map(|remote| Path { remote, local: metadata.local });
        }
        self.current = self.rest.start..self.rest.end.min(self.rest.start + self.segment_bytes);
        self.rest.start = self.current.end;
        self.path
    }

    /// The datagram that `advance` has reached. It stays in place until the batch is filled again.
    pub fn current(&self) -> &[u8] {
        &self.messages.bytes()[self.current.clone()]
    }

    /// Has `receive` fill up to `most` messages, and say how many it did.
    pub(super) fn fill(
        &mut self,
        most: usize,
        receive: impl FnOnce(&mut [libc::mmsghdr]) -> usize,
    ) -> usize {
        let most = most.min(CAPACITY);
        for index in 0..most {
            let (header, control) = self.messages.link(index, RECEIVED_BYTES);
            control.offer(header);
        }
        self.messages.len = receive(&mut self.messages.headers[..most]);
        (self.rest, self.next_message) = (0..0, 0);
        self.messages.len
    }
}
