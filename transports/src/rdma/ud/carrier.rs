//! `ud` as a [`Carrier`].

#![allow(unsafe_code)]

use spinwire_core::Error;
use spinwire_core::datagram::{Carrier, Entrance, HEAD_BYTES, Received, Route};
use spinwire_core::transport::{LinkId, Refusal, Routes, Target};
use spinwire_linux::Epoll;

use super::peer::{ADDRESS_SERVICE_ID, Destination, Immediate, Peer};
use super::queues::{PathState, Queues};
use crate::common::{Name, Settings, nanoseconds, system};
use crate::rdma::DevicePort;

pub(crate) struct Adapter {
    pub(super) local: DevicePort,
    pub(super) epoll: Epoll,
    /// Made by the first connection or listener, because it locks memory.
    pub(super) queues: Option<Box<Queues>>,
    /// `NONE` unless the worker was asked to be reachable.
    routes: Routes,
    links: usize,
    send_queues: u32,
    connect_timeout_ns: u64,
}

fn peer_of(target: &Target<Name>, route: u8) -> Option<Peer> {
    match target {
        Target::Worker(_, routes) => {
            Destination::decode(routes).filter(|_| route == 0).map(Peer::Worker)
        }
        Target::Listener(name) => name.socket_addrs().nth(route.into()).map(Peer::Listener),
    }
}

impl Adapter {
    pub(super) fn open(settings: &Settings) -> Result<Self, Error> {
        let send_queues = match settings.ud_send_queues {
            count @ 1..=64 => count as u32,
            _ => return Err(Error::Invalid("`ud_send_queues` must be from 1 to 64")),
        };
        let mut adapter = Self {
            local: DevicePort::choose(&settings.interfaces)?,
            epoll: Epoll::new().map_err(system)?,
            queues: None,
            routes: Routes::NONE,
            links: settings.links,
            send_queues,
            connect_timeout_ns: nanoseconds(settings.handshake_timeout),
        };
        if settings.ports.is_some() {
            let (lid, gid) = adapter.local.own_destination();
            let queue_pair = adapter.start()?.0.own_number();
            adapter.routes = Destination { queue_pair, lid, gid }.encode();
        }
        Ok(adapter)
    }

    fn start(&mut self) -> Result<(&mut Queues, &Epoll), Error> {
        let queues = match self.queues.take() {
            Some(queues) => queues,
            None => Box::new(Queues::open(&self.local, self.links, self.send_queues, &self.epoll)?),
        };
        let queues = self.queues.insert(queues);
        queues.broken.map_or(Ok((queues, &self.epoll)), Err)
    }
}

// SAFETY: every failure is returned or dropped, and no panic of the program's code gets through.
unsafe impl Carrier for Adapter {
    type Name = Name;
    type Peer = Peer;

    fn routes(&self) -> Routes {
        self.routes
    }

    fn has_route(&self, target: &Target<Name>, route: u8) -> bool {
        peer_of(target, route).is_some()
    }

    fn route(&mut self, target: &Target<Name>, route: u8) -> Result<Route<Peer>, Error> {
        let peer = peer_of(target, route).ok_or(Error::Unreachable)?;
        if let Peer::Worker(Destination { lid, gid, .. }) = peer
            && ((lid == 0) != self.local.port.ethernet
                || gid.is_none() && self.local.port.needs_gid)
        {
            return Err(Error::Unavailable("the peer's RDMA port is on another kind of fabric"));
        }
        Ok(Route { peer, timeout_ns: self.connect_timeout_ns })
    }

    fn listen(&mut self, listener: u32, name: &Name) -> Result<Name, Error> {
        let name = name.socket_addr().ok_or(Error::Unavailable("ud listens only at host:port"))?;
        let (queues, epoll) = self.start()?;
        queues.listen(epoll, listener, name).map(Name::from)
    }

    fn unlisten(&mut self, listener: u32) {
        if let Some(acceptor) = self.queues.as_mut().and_then(|queues| queues.acceptor.as_mut()) {
            acceptor.unlisten(listener);
        }
    }

    fn entrance(&self, peer: &Peer) -> Option<Entrance> {
        let (Some(queues), Peer::Sender(completion, grh)) = (&self.queues, peer) else {
            return None;
        };
        match Immediate::of(completion)?.service_id {
            ADDRESS_SERVICE_ID => (self.routes != Routes::NONE).then_some(Entrance::Address),
            service_id => {
                let path = || queues.path_back(*completion, grh);
                queues
                    .acceptor
                    .as_ref()?
                    .admit(&self.local, service_id, path)?
                    .map(Entrance::Listener)
            }
        }
    }

    fn open(&mut self, link: LinkId, peer: &Peer) -> Result<usize, Error> {
        let (queues, epoll) = self.start()?;
        queues.paths[link.index()] = match *peer {
            Peer::Worker(Destination { queue_pair, lid, gid }) => {
                let path = queues.local.path_to(lid, gid);
                PathState::Resolved(queues.send_address(path, queue_pair, ADDRESS_SERVICE_ID)?)
            }
            Peer::Listener(name) => queues.start_lookup(epoll, link, name)?,
            Peer::Sender(completion, grh) => {
                PathState::Resolved(queues.reply_address(completion, &grh)?)
            }
        };
        Ok(self.local.port.mtu_bytes)
    }

    fn close(&mut self, link: LinkId, _peer: &Peer) {
        if let Some(queues) = &mut self.queues {
            queues.close(link);
        }
    }

    fn send(
        &mut self,
        link: Option<LinkId>,
        peer: &Peer,
        head: &[u8; HEAD_BYTES],
        payload: &[u8],
    ) -> Result<(), Refusal> {
        self.queues.as_mut().map_or(Ok(()), |queues| queues.send(link, peer, head, payload))
    }

    fn flush(&mut self) {
        if let Some(queues) = &mut self.queues {
            queues.flush();
        }
    }

    fn poll(&mut self, _now_ns: u64) {
        if let Some(queues) = &mut self.queues {
            queues.poll();
        }
    }

    fn receive(&mut self) -> Option<Received<'_, Peer>> {
        self.queues.as_mut()?.receive()
    }

    fn arm(&mut self) -> bool {
        self.queues.as_mut().is_none_or(|queues| queues.arm())
    }
}
