//! The routes of TCP and UDP, which are the same bytes: the port, little-endian, then each address.
//!
//! An IPv6 address follows a zero, with which no usable IPv4 address starts. So the list can be cut
//! short at any byte when the worker's address runs out of room.

use std::net::{IpAddr, SocketAddr};

use spinwire_core::transport::Routes;

use crate::common::warn_once;

/// All of an address's room but the multiplexer's two bytes.
const MAX_BYTES: usize = Routes::MAX_BYTES - 2;
const IPV6_MARK: u8 = 0;

fn entry(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => [&[IPV6_MARK][..], &ip.octets()].concat(),
    }
}

/// How many addresses of the same family as this one fit.
pub(super) fn capacity(address: IpAddr) -> usize {
    (MAX_BYTES - size_of::<u16>()) / entry(address).len()
}

/// As many of `addresses` as fit, in order. The best of each family always does.
pub(super) fn encode(port: u16, addresses: &[IpAddr]) -> Routes {
    let mut bytes = port.to_le_bytes().to_vec();
    let best = [IpAddr::is_ipv4, IpAddr::is_ipv6].map(|is| addresses.iter().copied().find(is));
    let reserved: usize = best.iter().flatten().map(|&address| entry(address).len()).sum();
    let (mut room, mut left_out) = (MAX_BYTES - bytes.len() - reserved, Vec::new());
    for &address in addresses {
        let entry = entry(address);
        let cost = if best.contains(&Some(address)) { 0 } else { entry.len() };
        if cost > room || (address.is_ipv4() && entry[0] == IPV6_MARK) {
            left_out.push(address);
        } else {
            room -= cost;
            bytes.extend(entry);
        }
    }
    if !left_out.is_empty() {
        warn_once!(
            "the worker's address has no room for {left_out:?}; if peers need one of those, name it in `interfaces` (SPINWIRE_INTERFACES)"
        );
    }
    Routes::new(&bytes).unwrap_or(Routes::NONE)
}

/// The whole addresses in a peer's routes.
pub(super) fn decode(routes: &[u8]) -> impl Iterator<Item = SocketAddr> {
    let (port, mut rest) = routes.split_first_chunk().unwrap_or((&[0; 2], &[]));
    std::iter::from_fn(move || {
        let (ip, after) = match rest.split_first()? {
            (&IPV6_MARK, bytes) => {
                bytes.split_first_chunk::<16>().map(|(ip, after)| (IpAddr::from(*ip), after))?
            }
            _ => rest.split_first_chunk::<4>().map(|(ip, after)| (IpAddr::from(*ip), after))?,
        };
        rest = after;
        Some(SocketAddr::new(ip, u16::from_le_bytes(*port)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ips(texts: &[&str]) -> Vec<IpAddr> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    #[test]
    fn routes_cut_short_keep_their_whole_addresses() {
        let routes = encode(7, &ips(&["10.0.0.2", "fd00::1", "10.0.0.3"]));
        let counts =
            [1, 2, 5, 6, 22, 23, 26, 27].map(|len| decode(&routes.as_bytes()[..len]).count());
        assert_eq!(counts, [0, 0, 0, 1, 1, 2, 2, 3]);
        assert_eq!(decode(&[1; Routes::MAX_BYTES]).count(), 11);
    }

    #[test]
    fn many_addresses_of_one_family_leave_room_for_the_other() {
        let mut addresses: Vec<IpAddr> = (1..20).map(|host| [10, 0, 0, host].into()).collect();
        addresses.extend(ips(&["fd00::1", "fd00::2"]));
        let kept: Vec<_> = decode(encode(7, &addresses).as_bytes()).map(|it| it.ip()).collect();
        assert_eq!(kept, [&addresses[..6], &ips(&["fd00::1"])].concat());
    }
}
