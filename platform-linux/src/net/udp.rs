//! UDP sockets, which move datagrams in batches.

#![allow(unsafe_code)]

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::{mem, ptr};

use rustix::io::{self, Errno};
use rustix::net::{self, SocketType, sockopt};

use super::address::{RawAddress, decode, encode};
use super::set_option;
use crate::{Error, Result, last_errno};

/// Asked of the kernel for each direction; it grants what the administrator allows.
const BUFFER_BYTES: usize = 4 << 20;

/// Room for the datagrams of one system call.
pub struct Batch {
    bytes: Vec<u8>,
    bytes_each: usize,
    addresses: [RawAddress; Self::CAPACITY],
    vectors: [libc::iovec; Self::CAPACITY],
    messages: [libc::mmsghdr; Self::CAPACITY],
    len: usize,
}

// SAFETY: the pointers lead into the batch itself, and are set afresh before each use.
unsafe impl Send for Batch {}

impl Batch {
    /// The most datagrams in a batch.
    pub const CAPACITY: usize = 16;

    /// An empty batch for datagrams of up to `bytes_each`.
    pub fn new(bytes_each: usize) -> Box<Self> {
        // SAFETY: all three are plain numbers and raw pointers.
        let (addresses, vectors, messages) = unsafe { mem::zeroed() };
        // Not zeros, which would leave the pages untouched.
        let bytes = vec![1; Self::CAPACITY.saturating_mul(bytes_each)];
        Box::new(Self { bytes, bytes_each, addresses, vectors, messages, len: 0 })
    }

    /// How many datagrams it holds.
    pub fn count(&self) -> usize {
        self.len
    }

    /// Adds a datagram made of two parts. Panics if the batch is full or the datagram too long.
    pub fn push(&mut self, to: SocketAddr, head: &[u8], payload: &[u8]) {
        let place = &mut self.bytes[self.len * self.bytes_each..][..self.bytes_each];
        place[..head.len()].copy_from_slice(head);
        place[head.len()..][..payload.len()].copy_from_slice(payload);
        self.addresses[self.len] = encode(to);
        self.messages[self.len].msg_len = (head.len() + payload.len()) as u32;
        self.len += 1;
    }

    /// A datagram and its sender. One that was too long is cut short.
    pub fn get(&self, index: usize) -> Option<(SocketAddr, &[u8])> {
        let len = self.messages[..self.len].get(index)?.msg_len as usize;
        // SAFETY: the place has room for an address of either family.
        let address = unsafe { decode(ptr::from_ref(&self.addresses[index]).cast()) }?;
        Some((address, &self.bytes[index * self.bytes_each..][..len]))
    }

    /// Points the first `count` messages at their places, whole or as far as they are filled.
    fn link(&mut self, count: usize, whole: bool) {
        let (bytes, addresses) = (self.bytes.as_mut_ptr(), self.addresses.as_mut_ptr());
        for (index, vector) in self.vectors[..count].iter_mut().enumerate() {
            let message = &mut self.messages[index];
            vector.iov_base = bytes.wrapping_add(index * self.bytes_each).cast();
            vector.iov_len = if whole { self.bytes_each } else { message.msg_len as usize };
            message.msg_hdr.msg_name = addresses.wrapping_add(index).cast();
            message.msg_hdr.msg_namelen = size_of::<RawAddress>() as _;
            (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (vector, 1);
        }
    }
}

/// A socket that talks to any number of peers, and learns which of their ports are closed.
#[derive(Debug)]
pub struct UdpSocket(OwnedFd);

impl UdpSocket {
    /// Binds a socket. Returns its address with the real port too.
    pub fn bind(address: SocketAddr) -> Result<(Self, SocketAddr)> {
        let socket = super::open(address, SocketType::DGRAM)?;
        let configure = || {
            sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES)?;
            sockopt::set_socket_send_buffer_size(&socket, BUFFER_BYTES)?;
            if address.is_ipv6() {
                set_option(socket.as_fd(), libc::IPPROTO_IPV6, libc::IPV6_RECVERR, 1)?;
            }
            set_option(socket.as_fd(), libc::IPPROTO_IP, libc::IP_RECVERR, 1)
        };
        configure().map_err(Error::during("configure a UDP socket"))?;
        let bound = super::bind(&socket, address, "bind the UDP port")?;
        Ok((Self(socket), bound))
    }

    /// The longest datagram that reaches `peer` in one piece, as far as the kernel knows. Nothing
    /// is sent.
    pub fn path_bytes(peer: SocketAddr) -> Result<usize> {
        let peer = match peer.ip().to_canonical() {
            ip if ip.is_ipv4() => SocketAddr::new(ip, peer.port()),
            _ => peer,
        };
        let probe = super::open(peer, SocketType::DGRAM)?;
        let bytes = net::connect(&probe, &peer).and_then(|()| match peer {
            SocketAddr::V4(_) => sockopt::ip_mtu(&probe).map(|mtu| mtu.saturating_sub(20 + 8)),
            SocketAddr::V6(_) => sockopt::ipv6_mtu(&probe).map(|mtu| mtu.saturating_sub(40 + 8)),
        });
        bytes.map(|bytes| bytes as usize).map_err(Error::during("connect"))
    }

    /// Sends a batch and empties it. What the kernel refuses is dropped, as the network might.
    /// Returns whether all went well; if not, `receive_bounce` may have news.
    pub fn send(&self, batch: &mut Batch) -> bool {
        let len = mem::take(&mut batch.len);
        batch.link(len, false);
        let (mut next, mut failed_at) = (0, None);
        while next < len {
            let rest = &mut batch.messages[next..len];
            // SAFETY: `link` has pointed these messages at memory of the batch.
            let sent = unsafe {
                libc::sendmmsg(self.0.as_raw_fd(), rest.as_mut_ptr(), rest.len() as _, 0)
            };
            // An error may be the late answer to an earlier datagram, so each gets a second try.
            next += if sent > 0 {
                sent as usize
            } else {
                (failed_at.replace(next) == Some(next)).into()
            };
        }
        failed_at.is_none()
    }

    /// Replaces the batch by what has arrived. After an error, `receive_bounce` may have news.
    pub fn receive(&self, batch: &mut Batch) -> io::Result<()> {
        batch.len = 0;
        batch.link(Batch::CAPACITY, true);
        let (socket, messages) = (self.0.as_raw_fd(), batch.messages.as_mut_ptr());
        // SAFETY: `link` has pointed every message at memory of the batch.
        let count =
            unsafe { libc::recvmmsg(socket, messages, Batch::CAPACITY as _, 0, ptr::null_mut()) };
        match usize::try_from(count).map_err(|_| last_errno()) {
            Ok(count) => batch.len = count,
            Err(Errno::AGAIN) => {}
            Err(errno) => return Err(errno),
        }
        Ok(())
    }

    /// Takes one report of a datagram that was not delivered, and copies its start. The answer
    /// says whether that fills `start` and the reason is a closed port, which alone is final.
    pub fn receive_bounce(&self, start: &mut [u8]) -> Option<bool> {
        let mut vector = libc::iovec { iov_base: start.as_mut_ptr().cast(), iov_len: start.len() };
        let mut control = [0_u64; 16];
        // SAFETY: the message points at the two buffers with their lengths. The kernel starts the
        // one control message of this queue with a `sock_extended_err`, for which there is room.
        unsafe {
            let mut message: libc::msghdr = mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&mut vector, 1);
            message.msg_control = control.as_mut_ptr().cast();
            message.msg_controllen = size_of_val(&control) as _;
            let len = libc::recvmsg(self.0.as_raw_fd(), &mut message, libc::MSG_ERRQUEUE);
            let (len, report) = (usize::try_from(len).ok()?, libc::CMSG_FIRSTHDR(&message));
            let errno = (!report.is_null())
                .then(|| libc::CMSG_DATA(report).cast::<libc::sock_extended_err>().read().ee_errno);
            Some(len == start.len() && errno == Some(libc::ECONNREFUSED as u32))
        }
    }
}

impl AsFd for UdpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
