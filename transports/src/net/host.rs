//! Which addresses a worker gives out, and in what order it tries those of a peer.

use std::net::{IpAddr, SocketAddr};

use arrayvec::ArrayVec;
use spinwire_core::Error;
use spinwire_core::transport::{Routes, Target};
use spinwire_linux::net::{InterfaceAddress, has_interface, interface_addresses, is_local_address};

use super::routes;
use crate::common::{Name, system, warn_once};

/// How long each address of a name is given at first, so that a dead one delays the others little.
const FIRST_ROUND_NS: u64 = 250_000_000;

/// This host's addresses, as they were when the worker was built. A sandbox may hide them: the
/// worker can then still connect to others, and be given its own address.
pub(crate) struct Host(Result<Vec<InterfaceAddress>, Error>);

impl Host {
    pub(crate) fn find() -> Self {
        let mut found = interface_addresses().map_err(system);
        if let Ok(found) = &mut found {
            // Such an address means nothing without the peer's own interface number.
            found.retain(|it| !matches!(it.address, IpAddr::V6(ip) if ip.is_unicast_link_local()));
        }
        Self(found)
    }

    pub(super) fn interfaces(&self) -> Result<&[InterfaceAddress], Error> {
        self.0.as_deref().map_err(|error| *error)
    }

    /// The addresses to give out, best first: those `wanted` by interface or address, or else all
    /// that another host might reach.
    pub(super) fn choose(&self, wanted: &[String]) -> Result<Vec<IpAddr>, Error> {
        if wanted.is_empty() {
            return self.choose_all();
        }
        let (mut chosen, mut unusable) = (Vec::new(), Vec::new());
        for text in wanted.iter().map(|text| text.trim()) {
            let addresses = self.addresses_of(text)?;
            if addresses.is_empty() {
                unusable.push(text.to_owned());
            }
            for address in addresses {
                // An IPv6 address cannot be bound while it is tentative, or if it is a duplicate.
                if !is_local_address(address) {
                    unusable.push(address.to_string());
                } else if !chosen.contains(&address) {
                    chosen.push(address);
                }
            }
        }
        if chosen.is_empty() {
            return Err(Error::Invalid(
                "all of `interfaces` are down or without a usable address (see `ip address`)",
            ));
        }
        if !unusable.is_empty() {
            warn_once!(
                "leaving {unusable:?} out of `interfaces`: down, or not usable (see `ip address`)"
            );
        }
        Ok(chosen)
    }

    fn choose_all(&self) -> Result<Vec<IpAddr>, Error> {
        let all = self.interfaces()?;
        let is_alone = all.iter().all(|it| it.address.is_loopback());
        let mut usable: Vec<_> =
            all.iter().filter(|it| is_alone || !it.address.is_loopback()).collect();
        usable.sort_by_key(|it| (!it.is_running, it.address.is_ipv6()));
        if usable.is_empty() {
            return Err(Error::Invalid("a port was asked for, but no interface has an address"));
        }
        Ok(usable.iter().map(|it| it.address).collect())
    }

    /// What one entry of `interfaces` stands for.
    fn addresses_of(&self, text: &str) -> Result<Vec<IpAddr>, Error> {
        const MISSING: Error = Error::Invalid(
            "`interfaces` names one that this host does not have (see `ip address`)",
        );
        if let Ok(address) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
            let is_listed = self.0.iter().flatten().any(|it| it.address == address);
            let is_known = is_listed || (is_local_address(address) && !address.is_unspecified());
            return if is_known { Ok(vec![address]) } else { Err(MISSING) };
        }
        let named = self.interfaces()?.iter().filter(|it| it.name == text);
        let addresses: Vec<_> = named.map(|it| it.address).collect();
        if addresses.is_empty() && !has_interface(text) { Err(MISSING) } else { Ok(addresses) }
    }

    /// The `route`-th address to try for `target`, and how long to wait for its answer: a third of
    /// `timeout_ns` while others remain. A name's several addresses get a quick round first.
    pub(crate) fn route(
        &self,
        target: &Target<Name>,
        route: u8,
        timeout_ns: u64,
    ) -> Option<(SocketAddr, u64)> {
        let mut all = ArrayVec::<_, { Name::MAX_ADDRESSES + Routes::MAX_BYTES / 4 }>::new();
        let mut route = usize::from(route);
        match target {
            Target::Worker(_, routes) => {
                all.extend(routes::decode(routes.as_bytes()));
                all.sort_by_key(|address| self.distance(address.ip()));
            }
            Target::Listener(name) => {
                all.extend(name.socket_addrs());
                match all.len() {
                    ..=1 => {}
                    len if route < len => {
                        return Some((all[route], FIRST_ROUND_NS.min(timeout_ns / 3)));
                    }
                    len => route -= len,
                }
            }
        }
        Some((*all.get(route)?, if route + 1 == all.len() { timeout_ns } else { timeout_ns / 3 }))
    }

    /// Neighbours come first. An address that this host has too comes last: it leads back here,
    /// which is wrong unless all the peer's addresses do.
    fn distance(&self, peer: IpAddr) -> u8 {
        let own = self.interfaces().unwrap_or_default();
        if own.iter().any(|own| own.address == peer) {
            2
        } else {
            u8::from(!own.iter().any(|own| shares_subnet(own, peer)))
        }
    }
}

pub(super) fn shares_subnet(own: &InterfaceAddress, peer: IpAddr) -> bool {
    match (peer, own.address, own.netmask) {
        (IpAddr::V4(peer), IpAddr::V4(own), IpAddr::V4(mask)) => peer & mask == own & mask,
        (IpAddr::V6(peer), IpAddr::V6(own), IpAddr::V6(mask)) => peer & mask == own & mask,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ips(texts: &[&str]) -> Vec<IpAddr> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    fn host(all: &[(&str, &str)]) -> Host {
        let interface = |&(name, address): &(&str, &str)| InterfaceAddress {
            name: name.into(),
            address: address.parse().unwrap(),
            netmask: [255, 255, 255, 0].into(),
            is_running: name != "bridge",
        };
        Host(Ok(all.iter().map(interface).collect()))
    }

    fn usual_host() -> Host {
        host(&[("lo", "127.0.0.1"), ("bridge", "172.17.0.1"), ("eth0", "10.0.0.1")])
    }

    fn tried(target: Target<Name>, timeout_ns: u64) -> Vec<(String, u64)> {
        let all = (0..).map_while(|route| usual_host().route(&target, route, timeout_ns));
        all.map(|(address, wait_ns)| (address.to_string(), wait_ns)).collect()
    }

    #[test]
    fn loopback_is_given_out_only_when_named_and_idle_bridges_last() {
        assert_eq!(usual_host().choose(&[]), Ok(ips(&["10.0.0.1", "172.17.0.1"])));
        let named = [" lo".into(), "127.0.0.2".into(), "127.0.0.1".into()];
        assert_eq!(usual_host().choose(&named), Ok(ips(&["127.0.0.1", "127.0.0.2"])));
        assert!(matches!(usual_host().choose(&["nowhere0".into()]), Err(Error::Invalid(_))));
    }

    #[test]
    fn address_that_cannot_be_bound_stops_no_other() {
        let host = host(&[("wire", "2001:db8::7"), ("wire", "127.0.0.3")]);
        assert_eq!(host.choose(&["wire".into()]), Ok(ips(&["127.0.0.3"])));
        assert!(matches!(host.choose(&["2001:db8::7".into()]), Err(Error::Invalid(_))));
    }

    #[test]
    fn hidden_interfaces_are_needed_only_if_no_address_is_given() {
        let refusal = Error::System { action: "list the network interfaces", code: 97 };
        let host = Host(Err(refusal));
        assert_eq!(host.choose(&["127.0.0.1".into()]), Ok(ips(&["127.0.0.1"])));
        assert_eq!([host.choose(&[]), host.choose(&["lo".into()])], [Err(refusal), Err(refusal)]);
    }

    #[test]
    fn neighbours_are_tried_first_and_own_addresses_last() {
        let routes = routes::encode(7, &ips(&["172.17.0.1", "fd00::1", "10.0.0.2"]));
        let expected = [("10.0.0.2:7", 3), ("[fd00::1]:7", 3), ("172.17.0.1:7", 9)];
        assert_eq!(
            tried(Target::Worker(spinwire_core::WorkerId::new(1), routes), 9),
            expected.map(|(address, wait_ns)| (address.into(), wait_ns))
        );
    }

    #[test]
    fn addresses_of_a_name_get_a_quick_round_and_then_a_patient_one() {
        let (one, other, quick_ns) = ("10.0.0.2:7", "[fd00::1]:7", FIRST_ROUND_NS);
        let name = Name::from_addresses([one, other].map(|it| it.parse().unwrap())).unwrap();
        let expected = [(one, quick_ns), (other, quick_ns), (one, 1 << 30), (other, 3 << 30)];
        assert_eq!(
            tried(Target::Listener(name), 3 << 30),
            expected.map(|(address, wait_ns)| (address.into(), wait_ns))
        );
    }
}
