//! The control messages of UDP sockets.

#![allow(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr};
use std::{mem, ptr};

use libc::{IP_PKTINFO, IP_RECVERR, IPPROTO_IP, IPPROTO_IPV6, IPV6_PKTINFO, IPV6_RECVERR, SOL_UDP};

/// Room for a local address of either family, and for a segment length or an error report.
#[derive(Clone, Copy, Default)]
pub(super) struct Control([u64; 16]);

/// What the control messages of a received datagram say.
#[derive(Default)]
pub(super) struct Metadata {
    /// The address to which it was sent.
    pub local: Option<IpAddr>,
    /// If the kernel has joined several datagrams: the length of each but the last.
    pub segment_bytes: Option<usize>,
    /// From the error queue: why it was not delivered.
    pub errno: Option<u32>,
}

impl Control {
    /// Makes this the place for the control messages that come with `message`.
    pub fn offer(&mut self, message: &mut libc::msghdr) {
        message.msg_control = self.0.as_mut_ptr().cast();
        message.msg_controllen = size_of::<Self>() as _;
    }

    /// Has `message` leave from `local`, and be cut into datagrams of `segment_bytes`.
    pub fn attach(
        &mut self,
        message: &mut libc::msghdr,
        local: Option<IpAddr>,
        segment_bytes: Option<u16>,
    ) {
        let mut len = match local {
            None => 0,
            Some(IpAddr::V4(ip)) => {
                let address = libc::in_addr { s_addr: ip.to_bits().to_be() };
                let info =
                    libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: address, ipi_addr: address };
                self.put(0, IPPROTO_IP, IP_PKTINFO, info)
            }
            Some(IpAddr::V6(ip)) => {
                let ipi6_addr = libc::in6_addr { s6_addr: ip.octets() };
                self.put(
                    0,
                    IPPROTO_IPV6,
                    IPV6_PKTINFO,
                    libc::in6_pktinfo { ipi6_addr, ipi6_ifindex: 0 },
                )
            }
        };
        if let Some(bytes) = segment_bytes {
            len = self.put(len, SOL_UDP, libc::UDP_SEGMENT, bytes);
        }
        (message.msg_control, message.msg_controllen) = (self.0.as_mut_ptr().cast(), len as _);
    }

    /// Writes a control message at `offset`, and returns where it ends.
    fn put<T>(&mut self, offset: usize, level: libc::c_int, kind: libc::c_int, value: T) -> usize {
        // SAFETY: the header is plain numbers, and the assertion keeps both writes inside `self`.
        unsafe {
            let end = offset + libc::CMSG_SPACE(size_of::<T>() as _) as usize;
            assert!(end <= size_of::<Self>());
            let mut header: libc::cmsghdr = mem::zeroed();
            header.cmsg_len = libc::CMSG_LEN(size_of::<T>() as _) as _;
            (header.cmsg_level, header.cmsg_type) = (level, kind);
            let place = self.0.as_mut_ptr().byte_add(offset).cast::<libc::cmsghdr>();
            place.write_unaligned(header);
            libc::CMSG_DATA(place).cast::<T>().write_unaligned(value);
            end
        }
    }
}

impl Metadata {
    /// # Safety
    ///
    /// The kernel has filled in `message`, to which `control` was offered.
    pub unsafe fn of(mut message: libc::msghdr, control: &Control) -> Self {
        /// A message's data, unless it was cut short.
        unsafe fn data<T>(header: *const libc::cmsghdr) -> Option<T> {
            // SAFETY: the caller passes a header that the kernel wrote, with its length.
            unsafe {
                let is_whole = (*header).cmsg_len as u32 >= libc::CMSG_LEN(size_of::<T>() as _);
                is_whole.then(|| ptr::read_unaligned(libc::CMSG_DATA(header).cast()))
            }
        }
        // The pointer that was offered came from a borrow that has ended.
        message.msg_control = control.0.as_ptr().cast_mut().cast();
        let mut found = Self::default();
        // SAFETY: the caller's promise. Each kind of message holds the type that is read from it.
        unsafe {
            let mut header = libc::CMSG_FIRSTHDR(&message);
            while !header.is_null() {
                match ((*header).cmsg_level, (*header).cmsg_type) {
                    (IPPROTO_IP, IP_PKTINFO) => {
                        let bits =
                            data::<libc::in_pktinfo>(header).map(|it| it.ipi_spec_dst.s_addr);
                        found.local = bits.map(|bits| Ipv4Addr::from(u32::from_be(bits)).into());
                    }
                    (IPPROTO_IPV6, IPV6_PKTINFO) => {
                        let info = data::<libc::in6_pktinfo>(header);
                        found.local = info.map(|info| info.ipi6_addr.s6_addr.into());
                    }
                    (SOL_UDP, libc::UDP_GRO) => {
                        found.segment_bytes = data::<u32>(header).map(|bytes| bytes as usize);
                    }
                    (IPPROTO_IP, IP_RECVERR) | (IPPROTO_IPV6, IPV6_RECVERR) => {
                        found.errno = data::<libc::sock_extended_err>(header).map(|it| it.ee_errno);
                    }
                    _ => {}
                }
                header = libc::CMSG_NXTHDR(&message, header);
            }
        }
        found
    }
}
