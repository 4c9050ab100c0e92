//! TCP and UDP sockets, and the addresses of this host.

#![allow(unsafe_code)]

mod address;
mod batch;
mod control;
mod multicast;
mod tcp;
mod udp;

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

pub use address::{InterfaceAddress, has_interface, interface_addresses, is_local_address};
pub use batch::{Path, ReceiveBatch, SendBatch};
pub use multicast::interface_towards;
pub use tcp::{TcpHealth, TcpListener, TcpStream};
pub use udp::{Bounce, UdpSocket};

use crate::{Error, Result, above_stdio, last_errno};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A socket of the family of `address`. One for IPv6 serves IPv4 as well.
fn open(address: SocketAddr, kind: SocketType) -> Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, kind, FLAGS, None).and_then(above_stdio);
    let socket = socket.map_err(Error::during("open a socket"))?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false).map_err(Error::during("open a socket"))?;
    }
    Ok(socket)
}

/// The address from which the routing table would send to `peer`. Nothing is sent.
pub fn source_towards(peer: SocketAddr) -> Result<IpAddr> {
    let peer = canonical(peer);
    let probe = open(peer, SocketType::DGRAM)?;
    let source = net::connect(&probe, &peer).and_then(|()| net::getsockname(&probe)?.try_into());
    source.map(|it: SocketAddr| it.ip()).map_err(Error::during("find a route"))
}

/// An IPv4 address that is written as one of IPv6, as itself.
fn canonical(address: SocketAddr) -> SocketAddr {
    let ip = address.ip().to_canonical();
    if ip.is_ipv4() { SocketAddr::new(ip, address.port()) } else { address }
}

/// Binds `socket`, and returns its address with the real port.
fn bind(socket: impl AsFd, address: SocketAddr, action: &'static str) -> Result<SocketAddr> {
    let bound = net::bind(&socket, &address).and_then(|()| net::getsockname(&socket)?.try_into());
    bound.map_err(Error::during(action))
}

/// Sets an option that rustix does not know.
fn set_option<T: Copy>(
    socket: BorrowedFd<'_>,
    level: libc::c_int,
    option: libc::c_int,
    value: T,
) -> rustix::io::Result<()> {
    let (place, len) = ((&raw const value).cast(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the pointer and the length describe `value`.
    let status = unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, place, len) };
    if status == 0 { Ok(()) } else { Err(last_errno()) }
}
