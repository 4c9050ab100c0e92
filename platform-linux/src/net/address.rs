//! Socket addresses as C has them, and the addresses of this host's interfaces.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::{mem, ptr};

use rustix::net::{self, SocketType};

use crate::{Error, Result, last_errno};

/// One address of an interface that is up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InterfaceAddress {
    /// The interface's name, such as `eth0`.
    pub name: String,
    /// The address.
    pub address: IpAddr,
    /// The mask of its subnet.
    pub netmask: IpAddr,
    /// Whether the interface has a carrier. An unused container bridge has none.
    pub is_running: bool,
}

/// The IPv4 and IPv6 addresses of every interface that is up, in the kernel's order.
pub fn interface_addresses() -> Result<Vec<InterfaceAddress>> {
    let mut first = ptr::null_mut();
    // SAFETY: `first` is writable.
    if unsafe { libc::getifaddrs(&mut first) } != 0 {
        return Err(Error::during("list the network interfaces through a netlink socket")(
            last_errno(),
        ));
    }
    let (mut found, mut next) = (Vec::new(), first);
    // SAFETY: the list, its names and its addresses are valid until `freeifaddrs`.
    unsafe {
        while let Some(entry) = next.as_ref() {
            let has = |flag: libc::c_int| entry.ifa_flags & flag as u32 != 0;
            if let Some((address, netmask)) = decode(entry.ifa_addr).zip(decode(entry.ifa_netmask))
                && has(libc::IFF_UP)
            {
                found.push(InterfaceAddress {
                    name: CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned(),
                    address: address.ip(),
                    netmask: netmask.ip(),
                    is_running: has(libc::IFF_RUNNING),
                });
            }
            next = entry.ifa_next;
        }
        libc::freeifaddrs(first);
    }
    Ok(found)
}

/// Whether there is such an interface, up or down.
pub fn has_interface(name: &str) -> bool {
    interface_index(name).is_some()
}

pub(super) fn interface_index(name: &str) -> Option<u32> {
    let name = CString::new(name).ok()?;
    // SAFETY: the name ends with a zero.
    Some(unsafe { libc::if_nametoindex(name.as_ptr()) }).filter(|&index| index != 0)
}

/// Whether `ip` leads to this host now, as a wildcard does too. It needs no netlink, and sends
/// nothing.
pub fn is_local_address(ip: IpAddr) -> bool {
    /// Any port will do.
    const PORT: u16 = 9;
    let ip = ip.to_canonical();
    if ip.is_unspecified() || (ip.is_ipv4() && ip.is_loopback()) {
        return true;
    }
    // The kernel routes from an IPv4 address only if it is its own, even where it binds any. For
    // IPv6 it picks the destination as the source only then.
    let source = || {
        let socket = super::open((ip, PORT).into(), SocketType::DGRAM).ok()?;
        if ip.is_ipv4() {
            net::bind(&socket, &SocketAddr::new(ip, 0)).ok()?;
        }
        net::connect(&socket, &SocketAddr::new(ip, PORT)).ok()?;
        SocketAddr::try_from(net::getsockname(&socket).ok()?).ok()
    };
    !ip.is_multicast() && source().is_some_and(|source| source.ip() == ip)
}

/// Room for an address of either family.
pub(super) type RawAddress = libc::sockaddr_in6;

static_assertions::const_assert!(size_of::<RawAddress>() >= size_of::<libc::sockaddr_in>());

pub(super) fn encode(address: SocketAddr) -> RawAddress {
    // SAFETY: the structure is plain numbers.
    let mut raw: RawAddress = unsafe { mem::zeroed() };
    raw.sin6_port = address.port().to_be();
    match address {
        SocketAddr::V4(address) => {
            raw.sin6_family = libc::AF_INET as _;
            // This is where `sockaddr_in` has its address.
            raw.sin6_flowinfo = address.ip().to_bits().to_be();
        }
        SocketAddr::V6(address) => {
            raw.sin6_family = libc::AF_INET6 as _;
            raw.sin6_addr.s6_addr = address.ip().octets();
            raw.sin6_scope_id = address.scope_id();
        }
    }
    raw
}

static_assertions::const_assert_eq!(
    mem::offset_of!(RawAddress, sin6_flowinfo),
    mem::offset_of!(libc::sockaddr_in, sin_addr)
);

/// # Safety
///
/// `raw` is null, or points to a whole address of the family that it names.
pub(super) unsafe fn decode(raw: *const libc::sockaddr) -> Option<SocketAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match libc::c_int::from(raw.as_ref()?.sa_family) {
            libc::AF_INET => {
                let raw = raw.cast::<libc::sockaddr_in>().read_unaligned();
                Some((raw.sin_addr.s_addr.to_ne_bytes(), u16::from_be(raw.sin_port)).into())
            }
            libc::AF_INET6 => {
                let raw = raw.cast::<libc::sockaddr_in6>().read_unaligned();
                let (ip, port) = (raw.sin6_addr.s6_addr.into(), u16::from_be(raw.sin6_port));
                Some(SocketAddrV6::new(ip, port, 0, raw.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}
