//! Sending to a multicast group, and receiving from one.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Errno;
use rustix::net::{self, SocketType, sockopt};

use super::{UdpSocket, interface_addresses, set_option};
use crate::{Error, Result, last_errno};

/// The index of the interface whose address this host uses towards `peer`. Nothing is sent.
pub fn interface_towards(peer: SocketAddr) -> Result<u32> {
    let failed = Error::during("find the interface for multicast");
    let peer = super::canonical(peer);
    let probe = super::open(peer, SocketType::DGRAM)?;
    let source = net::connect(&probe, &peer).and_then(|()| net::getsockname(&probe)?.try_into());
    let source: SocketAddr = source.map_err(&failed)?;
    let found = interface_addresses()?.into_iter().find(|it| it.address == source.ip());
    // An alias, such as `eth0:1`, has its interface's index.
    let name = found.and_then(|it| CString::new(it.name.split(':').next()?).ok());
    // SAFETY: the name ends with a zero.
    let index = name.map_or(0, |name| unsafe { libc::if_nametoindex(name.as_ptr()) });
    if index == 0 { Err(failed(Errno::NODEV)) } else { Ok(index) }
}

impl UdpSocket {
    /// A socket that receives what is sent to `group` on one interface, as others may too.
    pub fn join_group(group: SocketAddr, interface: u32) -> Result<Self> {
        let socket = Self::unbound(group, false)?;
        let join = || {
            sockopt::set_socket_reuseaddr(&socket, true)?;
            match group {
                SocketAddr::V4(group) => {
                    net::bind(&socket, &group)?;
                    let (any, interface) = (Ipv4Addr::UNSPECIFIED, interface as _);
                    sockopt::set_ip_add_membership_with_ifindex(
                        &socket,
                        group.ip(),
                        &any,
                        interface,
                    )
                }
                SocketAddr::V6(group) => {
                    net::bind(
                        &socket,
                        &SocketAddrV6::new(*group.ip(), group.port(), 0, interface),
                    )?;
                    sockopt::set_ipv6_add_membership(&socket, group.ip(), interface)
                }
            }
        };
        join().map_err(Error::during("join the multicast group"))?;
        Ok(socket)
    }

    /// A socket whose datagrams to groups of the family of `group` leave by one interface.
    pub fn for_group(group: SocketAddr, interface: u32, hops: u8) -> Result<Self> {
        let socket = Self::unbound(group, false)?;
        let set = |level, option, value| set_option(socket.as_fd(), level, option, value);
        let configure = || {
            if group.is_ipv6() {
                set(libc::IPPROTO_IPV6, libc::IPV6_MULTICAST_HOPS, hops.into())?;
                return set(libc::IPPROTO_IPV6, libc::IPV6_MULTICAST_IF, interface as i32);
            }
            set(libc::IPPROTO_IP, libc::IP_MULTICAST_TTL, hops.into())?;
            choose_ipv4_interface(&socket, interface)
        };
        configure().map_err(Error::during("configure multicast"))?;
        Ok(socket)
    }
}

/// Through `libc`, because `rustix` takes the interface only by an address of its family.
fn choose_ipv4_interface(socket: &UdpSocket, interface: u32) -> rustix::io::Result<()> {
    let any = libc::in_addr { s_addr: 0 };
    let request =
        libc::ip_mreqn { imr_multiaddr: any, imr_address: any, imr_ifindex: interface as i32 };
    let (place, len) = ((&raw const request).cast(), size_of_val(&request) as libc::socklen_t);
    // SAFETY: the pointer and the length describe `request`.
    let status = unsafe {
        let socket = socket.as_fd().as_raw_fd();
        libc::setsockopt(socket, libc::IPPROTO_IP, libc::IP_MULTICAST_IF, place, len)
    };
    if status == 0 { Ok(()) } else { Err(last_errno()) }
}
