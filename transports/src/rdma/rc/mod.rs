//! `rc`: one reliable connection for each lane of a peer. Those of a port share one receive queue.
//!
//! A frame is one send. Its 32 immediate bits count the frames that its sender has consumed, which
//! is how receive credit returns; a send without bytes is a grant alone.

mod close;
mod connection;
mod credit;
mod handshake;
mod links;
mod loopback;
mod rails;
mod receive;
mod regions;
mod segments;
mod send;
mod transfer;
mod transport;

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use links::Links;
pub(crate) use rails::Rails;
use regions::Regions;
use spinwire_core::Error;
use spinwire_core::transport::{Header, LinkId, Properties, Routes, Target};
use spinwire_linux::Epoll;

use crate::common::{Capabilities, Member, Name, Scope, Settings, system};
use crate::rdma::{DevicePort, RdmaCounters};

const NAME: &str = "rc";
/// Part of the wire format, since the peer's receive buffers must hold it.
const MAX_BODY: usize = 8 * 1024 + 192 - Header::BYTES;
const FRAME_BYTES: usize = Header::BYTES + MAX_BODY;

/// The transport on one port.
pub(crate) struct Rc {
    local: DevicePort,
    epoll: Epoll,
    /// Made by the first connection or listener, because it locks memory.
    links: Option<Box<Links>>,
    regions: Regions,
    routes: Routes,
    max_links: usize,
    timeout: Duration,
}

impl Rc {
    fn on_port(local: DevicePort, settings: &Settings) -> Result<Self, Error> {
        Ok(Self {
            local,
            epoll: Epoll::new().map_err(system)?,
            links: None,
            regions: Regions::default(),
            routes: Routes::NONE,
            max_links: settings.links,
            timeout: settings.tcp_timeout,
        })
    }

    /// Whether a link's other end is this very port.
    fn is_peer_local(&mut self, link: LinkId) -> bool {
        let path = self.links.as_mut().and_then(|links| links.connection(link)?.id.path().ok());
        path.is_some_and(|path| self.local.is_end_of(path))
    }

    fn start(&mut self) -> Result<&mut Links, Error> {
        let links = match self.links.take() {
            Some(links) => links,
            None => Box::new(Links::open(&self.local, self.max_links, self.timeout, &self.epoll)?),
        };
        let links = self.links.insert(links);
        links.broken.map_or(Ok(links), Err)
    }

    pub(crate) fn counters(&self) -> RdmaCounters {
        self.links.as_ref().map(|links| links.counters).unwrap_or_default()
    }

    /// Stops answering without a word to the peer, as a host does that loses power.
    #[cfg(test)]
    pub(crate) fn stop_answering(&mut self, link: LinkId) {
        self.start().unwrap().connection(link).unwrap().pair = None;
    }

    /// Pretends that the completion queue is shorter.
    #[cfg(test)]
    pub(crate) fn limit_outstanding(&mut self, requests: u32) {
        self.start().unwrap().max_outstanding = requests;
    }

    /// The closed queue pairs that wait for their last-WQE event, and the requests outstanding.
    #[cfg(test)]
    pub(crate) fn leftovers(&mut self) -> (usize, u32) {
        let links = self.start().unwrap();
        (links.draining.len(), links.outstanding)
    }
}

impl Member for Rc {
    const CAPABILITIES: Capabilities =
        Capabilities { survives_fork: false, ..Capabilities::new(2, Scope::Network) };

    fn open(settings: &Settings) -> Result<Self, Error> {
        let mut rc = Self::on_port(DevicePort::choose(&settings.interfaces)?, settings)?;
        let address = rc.local.address()?;
        if let Some(ports) = settings.ports.clone() {
            let listen = |port| rc.start()?.listen(None, SocketAddr::new(address, port));
            let bound = crate::common::on_first_free(ports, listen)?;
            rc.routes = encode_route(bound);
        }
        Ok(rc)
    }

    fn limits(&self) -> Properties {
        let mut properties = Properties::new(NAME, MAX_BODY);
        properties.gather_from = 2048;
        // Each side pays two system calls for its registration.
        properties.expose_from = 64 * 1024;
        properties.max_copy = self.local.port.message_bytes.min(1 << 20);
        properties.shares_regions = true;
        properties
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    fn serve_descriptor(&mut self, _now_ns: u64) {
        if let Some(links) = &mut self.links {
            links.serve(&self.epoll);
        }
    }

    fn cede_atomics(&mut self, region: u32) -> bool {
        self.regions.cede_atomics(region)
    }
}

/// The port, then 4 or 16 bytes of address.
fn encode_route(address: SocketAddr) -> Routes {
    let mut bytes = address.port().to_le_bytes().to_vec();
    match address.ip() {
        IpAddr::V4(ip) => bytes.extend(ip.octets()),
        IpAddr::V6(ip) => bytes.extend(ip.octets()),
    }
    Routes::new(&bytes).unwrap_or(Routes::NONE)
}

fn decode_route(route: &[u8]) -> Option<SocketAddr> {
    let (port, ip) = route.split_first_chunk()?;
    let v4 = <[u8; 4]>::try_from(ip).map(IpAddr::from);
    let ip = v4.or_else(|_| <[u8; 16]>::try_from(ip).map(IpAddr::from)).ok()?;
    Some(SocketAddr::new(ip, u16::from_le_bytes(*port)))
}

fn destination(target: &Target<Name>, route: u8) -> Option<SocketAddr> {
    match target {
        Target::Listener(name) => name.socket_addrs().nth(route.into()),
        Target::Worker(..) if route > 0 => None,
        Target::Worker(_, routes) => decode_route(routes.as_bytes()),
    }
}
