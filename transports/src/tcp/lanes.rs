//! Where further lanes go: to the port through which the first came, on its other addresses.

use std::net::{IpAddr, SocketAddr};

use spinwire_core::transport::{LinkId, Routes};

use super::Tcp;

impl Tcp {
    /// Our end of a link, and the peer's.
    fn ends(&self, link: LinkId) -> Option<(SocketAddr, SocketAddr)> {
        let stream = &self.links[link.index()].as_ref()?.stream;
        let canonical = |it: SocketAddr| match it.ip().to_canonical() {
            ip @ IpAddr::V4(_) => SocketAddr::new(ip, it.port()),
            IpAddr::V6(_) => it,
        };
        Some((canonical(stream.local_address()?), canonical(stream.peer_address()?)))
    }

    /// The other addresses of an incoming link's port, or if it has none, those of the worker.
    pub(super) fn other_addresses(&self, link: LinkId) -> Routes {
        let Some((own, _)) = self.ends(link) else { return Routes::NONE };
        let bound = self.listeners.sockets.iter().filter_map(|it| it.socket.local_address());
        let bound: Vec<_> = bound.filter(|it| it.port() == own.port()).map(|it| it.ip()).collect();
        self.host.lane_routes(own, &bound, &self.interfaces).unwrap_or(self.routes)
    }

    /// The source and the destination for each pair of interfaces, from that of `first` on.
    pub(super) fn pairs(&self, first: LinkId, routes: &Routes) -> Vec<(IpAddr, SocketAddr)> {
        let pairs = |(own, peer): (SocketAddr, SocketAddr)| {
            self.host.lane_pairs((own.ip(), peer), routes, &self.interfaces)
        };
        self.ends(first).map(pairs).unwrap_or_default()
    }
}
