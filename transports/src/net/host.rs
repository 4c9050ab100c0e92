//! Which addresses a worker gives out, and in what order a peer tries them.
//!
//! The routes of TCP and UDP are the same bytes: the port, little-endian, then each address. An
//! IPv6 address follows a zero, with which no usable IPv4 address starts. So the list can be cut
//! short at any byte when the worker's address runs out of room.

use std::net::{IpAddr, SocketAddr};

use arrayvec::ArrayVec;
use spinwire_core::Error;
use spinwire_core::transport::{Routes, Target};
use spinwire_linux::net::{InterfaceAddress, interface_addresses};

use crate::common::Name;

/// Room for seven IPv4 addresses, or three and one of IPv6.
const ROUTE_BYTES: usize = 31;
const IPV6_MARK: u8 = 0;

type Candidates = ArrayVec<SocketAddr, { Routes::MAX_BYTES / 4 }>;

/// This host's addresses, as they were when the worker was built.
pub(crate) struct Host(Vec<InterfaceAddress>);

impl Host {
    /// A sandbox may hide the interfaces. The worker can then still connect to others.
    pub(crate) fn find() -> Self {
        let mut found = interface_addresses().unwrap_or_default();
        // Such an address means nothing without the peer's own interface number.
        found.retain(|it| !matches!(it.address, IpAddr::V6(ip) if ip.is_unicast_link_local()));
        Self(found)
    }

    /// The addresses to give out, best first: those `wanted` by interface or address, or else all
    /// that another host might reach.
    pub(super) fn choose(&self, wanted: &[String]) -> Result<Vec<IpAddr>, Error> {
        let mut chosen = Vec::new();
        for text in wanted.iter().map(|text| text.trim()) {
            let address = text.trim_matches(['[', ']']).parse().ok();
            let mut matching = self
                .0
                .iter()
                .filter(|it| it.name == text || Some(it.address) == address)
                .peekable();
            matching.peek().ok_or(Error::Invalid(
                "`interfaces` names one that is missing, down or without an address (see `ip address`)",
            ))?;
            for interface in matching {
                if !chosen.contains(&interface.address) {
                    chosen.push(interface.address);
                }
            }
        }
        if wanted.is_empty() {
            let is_alone = self.0.iter().all(|it| it.address.is_loopback());
            let mut usable: Vec<_> =
                self.0.iter().filter(|it| is_alone || !it.address.is_loopback()).collect();
            usable.sort_by_key(|it| (!it.is_running, it.address.is_ipv6()));
            chosen.extend(usable.iter().map(|it| it.address));
        }
        if chosen.is_empty() {
            return Err(Error::Invalid("a port was asked for, but no interface has an address"));
        }
        Ok(chosen)
    }

    /// As many of `addresses` as fit.
    pub(super) fn routes(port: u16, addresses: &[IpAddr]) -> Routes {
        let mut bytes = port.to_le_bytes().to_vec();
        for address in addresses {
            let entry = match address {
                IpAddr::V4(ip) if ip.octets()[0] == IPV6_MARK => continue,
                IpAddr::V4(ip) => ip.octets().to_vec(),
                IpAddr::V6(ip) => [&[IPV6_MARK][..], &ip.octets()].concat(),
            };
            if bytes.len() + entry.len() <= ROUTE_BYTES {
                bytes.extend(entry);
            }
        }
        Routes::new(&bytes).unwrap_or(Routes::NONE)
    }

    /// The `route`-th best address of `target`, and how long to wait for its answer: a third of
    /// `timeout_ns` while others remain.
    pub(crate) fn route(
        &self,
        target: &Target<Name>,
        route: u8,
        timeout_ns: u64,
    ) -> Option<(SocketAddr, u64)> {
        let mut all = match target {
            Target::Worker(_, routes) => parse(routes.as_bytes())?,
            Target::Listener(name) => name.socket_addr().into_iter().collect(),
        };
        all.sort_by_key(|address| self.distance(address.ip()));
        let is_last = usize::from(route) + 1 == all.len();
        Some((*all.get(usize::from(route))?, if is_last { timeout_ns } else { timeout_ns / 3 }))
    }

    /// Neighbours come first. An address that this host has too comes last: it leads back here,
    /// which is wrong unless all the peer's addresses do.
    fn distance(&self, peer: IpAddr) -> u8 {
        let shares_subnet = |own: &InterfaceAddress| match (peer, own.address, own.netmask) {
            (IpAddr::V4(peer), IpAddr::V4(own), IpAddr::V4(mask)) => peer & mask == own & mask,
            (IpAddr::V6(peer), IpAddr::V6(own), IpAddr::V6(mask)) => peer & mask == own & mask,
            _ => false,
        };
        if self.0.iter().any(|own| own.address == peer) {
            2
        } else {
            u8::from(!self.0.iter().any(shares_subnet))
        }
    }
}

fn parse(routes: &[u8]) -> Option<Candidates> {
    let (port, mut rest) = routes.split_first_chunk()?;
    let next = || {
        let (ip, after) = match rest.split_first()? {
            (&IPV6_MARK, bytes) => {
                bytes.split_first_chunk::<16>().map(|(ip, after)| (IpAddr::from(*ip), after))?
            }
            _ => rest.split_first_chunk::<4>().map(|(ip, after)| (IpAddr::from(*ip), after))?,
        };
        rest = after;
        Some(SocketAddr::new(ip, u16::from_le_bytes(*port)))
    };
    Some(std::iter::from_fn(next).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ips(texts: &[&str]) -> Vec<IpAddr> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    fn host() -> Host {
        let interface = |(name, address): (&str, &str)| InterfaceAddress {
            name: name.into(),
            address: address.parse().unwrap(),
            netmask: [255, 255, 255, 0].into(),
            is_running: name != "bridge",
        };
        let all = [("lo", "127.0.0.1"), ("bridge", "172.17.0.1"), ("eth0", "10.0.0.1")];
        Host(all.map(interface).into())
    }

    #[test]
    fn loopback_is_given_out_only_when_named_and_idle_bridges_last() {
        assert_eq!(host().choose(&[]), Ok(ips(&["10.0.0.1", "172.17.0.1"])));
        let named = [" lo".into(), "10.0.0.1".into(), "eth0".into()];
        assert_eq!(host().choose(&named), Ok(ips(&["127.0.0.1", "10.0.0.1"])));
        assert!(matches!(host().choose(&["eth1".into()]), Err(Error::Invalid(_))));
    }

    #[test]
    fn neighbours_are_tried_first_and_own_addresses_last() {
        let routes = Host::routes(7, &ips(&["172.17.0.1", "fd00::1", "10.0.0.2"]));
        let target = Target::Worker(spinwire_core::WorkerId::new(1), routes);
        let tried: Vec<_> = (0..).map_while(|route| host().route(&target, route, 9)).collect();
        let expected = [("10.0.0.2:7", 3), ("[fd00::1]:7", 3), ("172.17.0.1:7", 9)];
        assert_eq!(tried, expected.map(|(address, wait)| (address.parse().unwrap(), wait)));
    }

    #[test]
    fn routes_cut_short_keep_their_whole_addresses() {
        let routes = Host::routes(7, &ips(&["10.0.0.2", "fd00::1", "fd00::2", "10.0.0.3"]));
        let bytes = routes.as_bytes();
        let counts =
            [1, 2, 5, 6, 22, 23, 26, 27].map(|len| parse(&bytes[..len]).map(|all| all.len()));
        assert_eq!(counts, [None, Some(0), Some(0), Some(1), Some(1), Some(2), Some(2), Some(3)]);
        assert_eq!(parse(&[1; Routes::MAX_BYTES]).unwrap().len(), 11);
    }
}
