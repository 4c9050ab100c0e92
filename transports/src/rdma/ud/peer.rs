//! Where a datagram goes, and how an address says so.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use spinwire_core::transport::Routes;
use spinwire_linux::verbs::{Completion, GRH_BYTES};

/// The service id of a worker's address, which no listener has.
pub(super) const ADDRESS_SERVICE_ID: u8 = 0;

#[derive(Clone, Copy)]
pub(crate) enum Peer {
    /// From a worker's address.
    Worker(Destination),
    /// A listener, which rdma_cm has to look up.
    Listener(SocketAddr),
    /// The sender of a datagram. The way back is worked out only if it is needed.
    Sender(Completion, [u8; GRH_BYTES]),
}

/// A datagram's immediate bits.
#[derive(Clone, Copy)]
pub(super) struct Immediate {
    /// Where its sender receives. Such a number has 24 bits.
    pub(super) queue_pair: u32,
    /// Which listener a request to connect is for.
    pub(super) service_id: u8,
}

impl Immediate {
    pub(super) fn of(completion: &Completion) -> Option<Self> {
        completion.immediate().map(|bits| Self { queue_pair: bits >> 8, service_id: bits as u8 })
    }

    pub(super) fn bits(self) -> u32 {
        self.queue_pair << 8 | u32::from(self.service_id)
    }
}

/// A queue pair on some port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Destination {
    pub(super) queue_pair: u32,
    /// Zero on RoCE.
    pub(super) lid: u16,
    /// `None` where a LID is enough.
    pub(super) gid: Option<Ipv6Addr>,
}

impl Destination {
    /// Three bytes of queue pair, two of LID, and a GID of 0, 4 or 16.
    pub(super) fn encode(self) -> Routes {
        let mut bytes = [&self.queue_pair.to_le_bytes()[..3], &self.lid.to_le_bytes()].concat();
        match self.gid.map(|gid| gid.to_ipv4_mapped().ok_or(gid)) {
            Some(Ok(short)) => bytes.extend(short.octets()),
            Some(Err(long)) => bytes.extend(long.octets()),
            None => {}
        }
        Routes::new(&bytes).unwrap_or(Routes::NONE)
    }

    pub(super) fn decode(routes: &Routes) -> Option<Self> {
        let (&[low, middle, high], rest) = routes.as_bytes().split_first_chunk()?;
        let (&lid, gid) = rest.split_first_chunk()?;
        let gid = match <[u8; 4]>::try_from(gid) {
            _ if gid.is_empty() => None,
            Ok(short) => Some(Ipv4Addr::from(short).to_ipv6_mapped()),
            Err(_) => Some(<[u8; 16]>::try_from(gid).ok()?.into()),
        };
        let queue_pair = u32::from_le_bytes([low, middle, high, 0]);
        Some(Self { queue_pair, lid: u16::from_le_bytes(lid), gid })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn route_names_a_port_by_lid_or_gid_in_few_bytes() {
        for (lid, gid, len) in [
            (0xbeef, None, 5),
            (0, Some("::ffff:192.0.2.1"), 9),
            (0, Some("2001:db8::1"), 21),
            (7, Some("fe80::2:c903:1:2"), 21),
        ] {
            let gid = gid.map(|gid| gid.parse().unwrap());
            let destination = Destination { queue_pair: 0xab_cdef, lid, gid };
            let routes = destination.encode();
            assert_eq!(
                (routes.as_bytes().len(), Destination::decode(&routes)),
                (len, Some(destination))
            );
        }
    }

    #[test]
    fn route_of_another_length_is_refused() {
        for len in (0..=Routes::MAX_BYTES).filter(|len| ![5, 9, 21].contains(len)) {
            assert_eq!(Destination::decode(&Routes::new(&vec![1; len]).unwrap()), None);
        }
    }
}
