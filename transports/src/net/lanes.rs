//! Which pairs of interfaces can carry the lanes between two hosts.

use std::net::{IpAddr, SocketAddr};

use spinwire_core::transport::Routes;
use spinwire_linux::net::source_towards;

use super::host::{Host, shares_subnet};
use super::routes;

impl Host {
    /// The addresses other than `own` of a port that is `bound` to these, if it has any.
    pub(crate) fn lane_routes(
        &self,
        own: SocketAddr,
        bound: &[IpAddr],
        wanted: &[String],
    ) -> Option<Routes> {
        let is_wildcard = bound.iter().any(IpAddr::is_unspecified);
        let mut others = if is_wildcard { self.choose(wanted).ok()? } else { bound.to_vec() };
        others.retain(|it| *it != own.ip() && it.is_ipv4() == own.is_ipv4());
        others.truncate(routes::capacity(own.ip()));
        (!others.is_empty()).then(|| routes::encode(own.port(), &others))
    }

    /// `first`, and then each of the peer's addresses that another of our interfaces leads to: by its
    /// subnet, or else by the routing table.
    pub(crate) fn lane_pairs(
        &self,
        first: (IpAddr, SocketAddr),
        peer: &Routes,
        wanted: &[String],
    ) -> Vec<(IpAddr, SocketAddr)> {
        let all = self.interfaces().unwrap_or_default();
        let is_own = |ip: IpAddr| ip.is_loopback() || all.iter().any(|it| it.address == ip);
        let mut pairs = vec![first];
        if is_own(first.1.ip()) {
            return pairs;
        }
        let allowed = self.choose(wanted).unwrap_or_default();
        let mut unused: Vec<_> = all.iter().filter(|it| allowed.contains(&it.address)).collect();
        for address in routes::decode(peer.as_bytes()) {
            let used = all.iter().find(|it| pairs.last().is_some_and(|last| last.0 == it.address));
            unused.retain(|it| used.is_none_or(|used| used.name != it.name));
            if is_own(address.ip()) || address.ip() == first.1.ip() {
                continue;
            }
            let by_table = || {
                let source = source_towards(address).ok()?;
                unused.iter().find(|it| it.address == source)
            };
            let own = unused.iter().find(|it| shares_subnet(it, address.ip())).or_else(by_table);
            pairs.extend(own.map(|own| (own.address, address)));
        }
        pairs
    }
}
