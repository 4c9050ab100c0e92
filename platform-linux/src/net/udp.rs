//! UDP sockets, which move datagrams in batches, with segmentation and receive offload.

#![allow(unsafe_code)]

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::{mem, ptr};

use arrayvec::ArrayVec;
use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_UDP};
use rustix::io::{self, Errno};
use rustix::net::{self, SocketType, sockopt};

use super::address::{RawAddress, encode};
use super::control::{Control, Metadata};
use super::{Path, ReceiveBatch, SendBatch, set_option};
use crate::{Error, Result, last_errno};

/// Asked of the kernel for each direction; it grants what the administrator allows.
const BUFFER_BYTES: usize = 4 << 20;
/// What every kernel with segmentation offload takes in one message.
const MAX_SEGMENTS: usize = 64;
const MAX_SEGMENTED_BYTES: usize = 65_507;

/// A socket that talks to any number of peers, and learns which of their ports are closed.
#[derive(Debug)]
pub struct UdpSocket {
    socket: OwnedFd,
    can_segment: bool,
}

/// Why a datagram came back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bounce {
    /// Nobody has its port.
    PortClosed,
    /// Its host cannot be reached at present.
    HostUnreachable,
    /// Another reason, or too little of it came back.
    Other,
}

impl UdpSocket {
    /// Binds a socket for talking to those who call. Returns its address with the real port too.
    /// On a wildcard address, each datagram's [`Path`] says which address was called.
    pub fn bind(address: SocketAddr) -> Result<(Self, SocketAddr)> {
        Self::open(address, address.ip().is_unspecified())
    }

    /// Binds a socket for calling others, whose datagrams leave from the address that the kernel
    /// picks.
    pub fn bind_outgoing(address: SocketAddr) -> Result<(Self, SocketAddr)> {
        Self::open(address, false)
    }

    fn open(address: SocketAddr, reports_local: bool) -> Result<(Self, SocketAddr)> {
        let socket = Self::unbound(address, reports_local)?;
        let bound = super::bind(&socket, address, "bind the UDP port")?;
        Ok((socket, bound))
    }

    /// A socket of the family of `address`.
    pub(super) fn unbound(address: SocketAddr, reports_local: bool) -> Result<Self> {
        let socket = super::open(address, SocketType::DGRAM)?;
        let set = |level, option, value: i32| set_option(socket.as_fd(), level, option, value);
        let configure = || {
            sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES)?;
            sockopt::set_socket_send_buffer_size(&socket, BUFFER_BYTES)?;
            set(IPPROTO_IP, libc::IP_RECVERR, 1)?;
            if address.is_ipv4() {
                return set(IPPROTO_IP, libc::IP_PKTINFO, reports_local.into());
            }
            set(IPPROTO_IPV6, libc::IPV6_RECVERR, 1)?;
            set(IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, reports_local.into())
        };
        configure().map_err(Error::during("configure a UDP socket"))?;
        // A kernel without these offloads moves each datagram by itself.
        let _ = set(SOL_UDP, libc::UDP_GRO, 1);
        let can_segment = set(SOL_UDP, libc::UDP_SEGMENT, 0).is_ok();
        Ok(Self { socket, can_segment })
    }

    /// The longest datagram that reaches `peer` in one piece, as far as the kernel knows. Nothing
    /// is sent.
    pub fn path_bytes(peer: SocketAddr) -> Result<usize> {
        let peer = super::canonical(peer);
        let probe = super::open(peer, SocketType::DGRAM)?;
        let bytes = net::connect(&probe, &peer).and_then(|()| match peer {
            SocketAddr::V4(_) => sockopt::ip_mtu(&probe).map(|mtu| mtu.saturating_sub(20 + 8)),
            SocketAddr::V6(_) => sockopt::ipv6_mtu(&probe).map(|mtu| mtu.saturating_sub(40 + 8)),
        });
        bytes.map(|bytes| bytes as usize).map_err(Error::during("connect"))
    }

    /// Sends a batch and empties it. What the kernel refuses is dropped, as the network might.
    /// Returns whether all went well; if not, `receive_bounce` may have a report.
    pub fn send(&self, batch: &mut SendBatch) -> bool {
        let messages = batch.take();
        let (mut next, mut failed_at) = (0, None);
        while let rest @ [_, ..] = &mut messages[next..] {
            // SAFETY: the messages point at memory of the batch.
            let sent = unsafe {
                libc::sendmmsg(self.socket.as_raw_fd(), rest.as_mut_ptr(), rest.len() as _, 0)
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

    /// How many of the first `datagrams` one `send_segments` can take: they are equally long, except
    /// that the last may be shorter.
    pub fn segment_count(&self, datagrams: &[&[u8]]) -> usize {
        let Some(len) = datagrams.first().map(|first| first.len()) else { return 0 };
        let most = if self.can_segment { MAX_SEGMENTED_BYTES / len.max(1) } else { 1 };
        let datagrams = &datagrams[..datagrams.len().min(most.clamp(1, MAX_SEGMENTS))];
        match datagrams.iter().position(|datagram| datagram.len() != len) {
            Some(at) => at + usize::from(datagrams[at].len() < len),
            None => datagrams.len(),
        }
    }

    /// Sends as many datagrams as `segment_count` allowed, in one message and with no copy before
    /// the kernel's. After an error, `receive_bounce` may have a report.
    pub fn send_segments(&self, path: &Path, datagrams: &[&[u8]]) -> io::Result<()> {
        let vector =
            |bytes: &&[u8]| libc::iovec { iov_base: bytes.as_ptr() as _, iov_len: bytes.len() };
        let mut vectors: ArrayVec<_, MAX_SEGMENTS> = datagrams.iter().map(vector).collect();
        let (mut address, mut control) = (encode(path.remote), Control::default());
        // SAFETY: all zeros are an empty message.
        let mut message: libc::msghdr = unsafe { mem::zeroed() };
        message.msg_name = (&raw mut address).cast();
        message.msg_namelen = size_of::<RawAddress>() as _;
        (message.msg_iov, message.msg_iovlen) = (vectors.as_mut_ptr(), vectors.len() as _);
        control.attach(&mut message, path.local, datagrams.first().map(|it| it.len() as u16));
        // SAFETY: the message points at the locals above and at `datagrams`, which are only read.
        let sent = unsafe { libc::sendmsg(self.socket.as_raw_fd(), &message, 0) };
        if sent < 0 { Err(last_errno()) } else { Ok(()) }
    }

    /// Replaces the batch by up to `most` messages that have arrived, and says how many. After an
    /// error, `receive_bounce` may have a report.
    pub fn receive(&self, batch: &mut ReceiveBatch, most: usize) -> io::Result<usize> {
        let mut errno = Errno::AGAIN;
        let count = batch.fill(most, |messages| {
            let (first, len) = (messages.as_mut_ptr(), messages.len() as _);
            // SAFETY: the messages point at memory of the batch.
            let count =
                unsafe { libc::recvmmsg(self.socket.as_raw_fd(), first, len, 0, ptr::null_mut()) };
            usize::try_from(count).inspect_err(|_| errno = last_errno()).unwrap_or(0)
        });
        if errno == Errno::AGAIN { Ok(count) } else { Err(errno) }
    }

    /// Takes one report of a datagram that was not delivered, and copies its start.
    pub fn receive_bounce(&self, start: &mut [u8]) -> Option<Bounce> {
        let mut vector = libc::iovec { iov_base: start.as_mut_ptr().cast(), iov_len: start.len() };
        let mut control = Control::default();
        // SAFETY: the message points at the two buffers with their lengths, and the kernel fills it.
        let (len, metadata) = unsafe {
            let mut message: libc::msghdr = mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&mut vector, 1);
            control.offer(&mut message);
            let len = libc::recvmsg(self.socket.as_raw_fd(), &mut message, libc::MSG_ERRQUEUE);
            (usize::try_from(len).ok()?, Metadata::of(message, &control))
        };
        Some(match metadata.errno.filter(|_| len == start.len()).map(|errno| errno as i32) {
            Some(libc::ECONNREFUSED) => Bounce::PortClosed,
            Some(libc::EHOSTUNREACH | libc::ENETUNREACH | libc::EACCES) => Bounce::HostUnreachable,
            _ => Bounce::Other,
        })
    }
}

impl AsFd for UdpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
