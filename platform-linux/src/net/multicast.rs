//! Sending to a multicast group, and receiving from one.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::net::{self, sockopt};

use super::address::interface_index;
use super::{UdpSocket, interface_addresses, set_option};
use crate::{Error, Result};

/// The index of the interface whose address this host uses towards `peer`. Nothing is sent.
pub fn interface_towards(peer: SocketAddr) -> Result<u32> {
    let failed = Error::during("find the interface for multicast");
    let source = super::source_towards(peer).map_err(|error| failed(error.errno()))?;
    let found = interface_addresses()?.into_iter().find(|it| it.address == source);
    // An alias, such as `eth0:1`, has its interface's index.
    found.and_then(|it| interface_index(it.name.split(':').next()?)).ok_or(failed(Errno::NODEV))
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
        let set = |level, option, value: i32| set_option(socket.as_fd(), level, option, value);
        let configure = || {
            if group.is_ipv6() {
                set(libc::IPPROTO_IPV6, libc::IPV6_MULTICAST_HOPS, hops.into())?;
                return set(libc::IPPROTO_IPV6, libc::IPV6_MULTICAST_IF, interface as i32);
            }
            set(libc::IPPROTO_IP, libc::IP_MULTICAST_TTL, hops.into())?;
            // `rustix` takes the interface only by an address of its family.
            let (any, imr_ifindex) = (libc::in_addr { s_addr: 0 }, interface as i32);
            let request = libc::ip_mreqn { imr_multiaddr: any, imr_address: any, imr_ifindex };
            set_option(socket.as_fd(), libc::IPPROTO_IP, libc::IP_MULTICAST_IF, request)
        };
        configure().map_err(Error::during("configure multicast"))?;
        Ok(socket)
    }
}
