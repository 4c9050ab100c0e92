//! A worker's UDP sockets: one for each port that it has opened, and one for each address family
//! in which it connects.

#![allow(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use spinwire_core::Error;
use spinwire_core::datagram::{Carrier, Entrance, HEAD_BYTES, Received, Route};
use spinwire_core::transport::{LinkId, Refusal, Routes, Target};
use spinwire_linux::net::{Batch, UdpSocket};
use spinwire_linux::{Epoll, Interest};

use crate::common::{Name, Pace, Settings, nanoseconds, system};
use crate::net::{Host, bind_worker_port, connect_error};

/// What every IPv6 path carries, for when the kernel cannot be asked.
const SAFE_DATAGRAM_BYTES: usize = 1232;

/// The other end of a link, and the socket through which it is reached.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    socket: usize,
    address: SocketAddr,
}

struct Socket {
    udp: UdpSocket,
    address: SocketAddr,
    /// `None` refuses new connections, and the socket ends with its last link.
    entrance: Option<Entrance>,
    is_outgoing: bool,
    links: usize,
    may_have_data: bool,
    may_have_bounces: bool,
    /// A datagram that came back. It waits until the socket is drained, because what the peer sent
    /// before it died comes first.
    bounce: Option<[u8; HEAD_BYTES]>,
}

pub(crate) struct Sockets {
    pub(super) epoll: Epoll,
    pub(super) pace: Pace,
    host: Host,
    routes: Routes,
    connect_timeout_ns: u64,
    sockets: Vec<Option<Socket>>,
    outgoing: Box<Batch>,
    outgoing_socket: usize,
    incoming: Box<Batch>,
    /// The socket that was read last.
    incoming_socket: usize,
    /// The next datagram of `incoming`.
    cursor: usize,
    /// Whether some socket may have data or bounces.
    has_news: bool,
    bounced: [u8; HEAD_BYTES],
}

impl Sockets {
    pub(super) fn open(settings: &Settings) -> Result<Self, Error> {
        let host = Host::find();
        let bind = |address| UdpSocket::bind(address).map(|bound @ (_, real)| (bound, real));
        let (bound, routes) = bind_worker_port(settings, &host, false, bind)?;
        let mut sockets = Self {
            epoll: Epoll::new().map_err(system)?,
            pace: Pace::new(settings),
            host,
            routes,
            connect_timeout_ns: nanoseconds(settings.handshake_timeout),
            sockets: Vec::new(),
            outgoing: Batch::new(settings.udp_datagram_bytes),
            outgoing_socket: 0,
            // One byte more, so that a datagram that is too long still looks it.
            incoming: Batch::new(settings.udp_datagram_bytes + 1),
            incoming_socket: 0,
            cursor: 0,
            has_news: false,
            bounced: [0; HEAD_BYTES],
        };
        for bound in bound {
            sockets.add(bound, Some(Entrance::Address))?;
        }
        Ok(sockets)
    }

    fn add(
        &mut self,
        (udp, address): (UdpSocket, SocketAddr),
        entrance: Option<Entrance>,
    ) -> Result<usize, Error> {
        let index = self.sockets.iter().position(Option::is_none).unwrap_or(self.sockets.len());
        self.epoll.add(&udp, index as u64, Interest::IN).map_err(system)?;
        self.sockets.resize_with(self.sockets.len().max(index + 1), || None);
        self.sockets[index] = Some(Socket {
            udp,
            address,
            entrance,
            is_outgoing: entrance.is_none(),
            links: 0,
            may_have_data: false,
            may_have_bounces: false,
            bounce: None,
        });
        Ok(index)
    }

    fn find(&self, wanted: impl Fn(&Socket) -> bool) -> Option<usize> {
        self.sockets.iter().position(|socket| socket.as_ref().is_some_and(&wanted))
    }

    fn remove_if_unused(&mut self, index: usize) {
        let is_unused = |socket: &mut Socket| socket.links == 0 && socket.entrance.is_none();
        if let Some(socket) = self.sockets[index].take_if(is_unused) {
            self.epoll.remove(&socket.udp);
            if self.incoming_socket == index {
                self.cursor = Batch::CAPACITY;
            }
        }
    }

    pub(super) fn find_readable(&mut self) {
        for ready in self.epoll.ready::<16>() {
            if let Some(socket) = &mut self.sockets[ready.token as usize] {
                socket.may_have_data = true;
                socket.may_have_bounces |= ready.flags.contains(Interest::ERR);
                self.has_news = true;
            }
        }
    }

    /// Reads the next socket that may have something. Returns whether that gave a bounce.
    fn read_next_socket(&mut self) -> bool {
        let count = self.sockets.len();
        let has_news = |it: &Socket| it.may_have_data || it.may_have_bounces || it.bounce.is_some();
        let mut in_turn = (1..=count).map(|step| (self.incoming_socket + step) % count);
        let next = in_turn.find(|&index| self.sockets[index].as_ref().is_some_and(has_news));
        let Some((index, Some(socket))) = next.map(|index| (index, &mut self.sockets[index]))
        else {
            self.has_news = false;
            return false;
        };
        if socket.bounce.is_none() && socket.may_have_bounces {
            let mut start = [0; HEAD_BYTES];
            let report = socket.udp.receive_bounce(&mut start);
            socket.may_have_bounces = report.is_some();
            socket.bounce = (report == Some(true)).then_some(start);
        }
        let failed = socket.udp.receive(&mut self.incoming).is_err();
        (self.incoming_socket, self.cursor) = (index, 0);
        socket.may_have_bounces |= failed;
        socket.may_have_data = self.incoming.count() == Batch::CAPACITY;
        if self.incoming.count() > 0 {
            self.pace.hurry();
        }
        let is_drained = !failed && self.incoming.count() == 0;
        socket.bounce.take_if(|_| is_drained).map(|start| self.bounced = start).is_some()
    }
}

// SAFETY: every failure is returned or dropped, and no panic of the program's code gets through.
unsafe impl Carrier for Sockets {
    type Name = Name;
    type Peer = Peer;

    fn routes(&self) -> Routes {
        self.routes
    }

    fn has_route(&self, target: &Target<Name>, route: u8) -> bool {
        self.host.route(target, route, 0).is_some()
    }

    fn route(&mut self, target: &Target<Name>, route: u8) -> Result<Route<Peer>, Error> {
        let found = self.host.route(target, route, self.connect_timeout_ns);
        let (address, timeout_ns) = found.ok_or(Error::Unreachable)?;
        UdpSocket::path_bytes(address).map_err(connect_error)?;
        let fits = |it: &Socket| it.is_outgoing && it.address.is_ipv4() == address.is_ipv4();
        let socket = match self.find(fits) {
            Some(index) => index,
            None => {
                let any: IpAddr = match address {
                    SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
                    SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
                };
                self.add(UdpSocket::bind((any, 0).into()).map_err(system)?, None)?
            }
        };
        Ok(Route { peer: Peer { socket, address }, timeout_ns })
    }

    fn listen(&mut self, listener: u32, name: &Name) -> Result<Name, Error> {
        let address = name.socket_addr().ok_or(Error::Unavailable("udp needs `host:port`"))?;
        let entrance = Some(Entrance::Listener(listener));
        // The links of an earlier listener may still hold the port.
        let is_left = |it: &&mut Socket| it.address == address && it.entrance.is_none();
        if let Some(socket) = self.sockets.iter_mut().flatten().find(is_left) {
            socket.entrance = entrance;
            return Ok(*name);
        }
        let bound @ (_, address) = UdpSocket::bind(address).map_err(system)?;
        self.add(bound, entrance).map(|_| address.into())
    }

    fn unlisten(&mut self, listener: u32) {
        if let Some(index) = self.find(|it| it.entrance == Some(Entrance::Listener(listener))) {
            self.sockets[index].iter_mut().for_each(|socket| socket.entrance = None);
            self.remove_if_unused(index);
        }
    }

    fn entrance(&self, peer: &Peer) -> Option<Entrance> {
        self.sockets[peer.socket].as_ref()?.entrance
    }

    fn open(&mut self, _link: LinkId, peer: &Peer) -> Result<usize, Error> {
        self.sockets[peer.socket].as_mut().ok_or(Error::Closed)?.links += 1;
        Ok(UdpSocket::path_bytes(peer.address).unwrap_or(SAFE_DATAGRAM_BYTES))
    }

    fn close(&mut self, _link: LinkId, peer: &Peer) {
        self.sockets[peer.socket].iter_mut().for_each(|socket| socket.links -= 1);
        self.remove_if_unused(peer.socket);
    }

    fn send(
        &mut self,
        _link: Option<LinkId>,
        peer: &Peer,
        head: &[u8; HEAD_BYTES],
        payload: &[u8],
    ) -> Result<(), Refusal> {
        if self.outgoing_socket != peer.socket || self.outgoing.count() == Batch::CAPACITY {
            self.flush();
        }
        if self.sockets[peer.socket].is_some() {
            self.outgoing_socket = peer.socket;
            self.outgoing.push(peer.address, head, payload);
        }
        Ok(())
    }

    fn flush(&mut self) {
        if self.outgoing.count() > 0
            && let Some(socket) = &mut self.sockets[self.outgoing_socket]
            && !socket.udp.send(&mut self.outgoing)
        {
            (socket.may_have_bounces, self.has_news) = (true, true);
        }
    }

    #[inline]
    fn poll(&mut self, now_ns: u64) {
        if self.pace.is_due(now_ns) {
            for socket in self.sockets.iter_mut().flatten().filter(|socket| socket.links > 0) {
                (socket.may_have_data, self.has_news) = (true, true);
            }
        }
    }

    #[inline]
    fn receive(&mut self) -> Option<Received<'_, Peer>> {
        // Twice round at most, so that a socket that keeps failing cannot hold up the pass.
        for _ in 0..2 * self.sockets.len() {
            if self.cursor < self.incoming.count() || !self.has_news {
                break;
            }
            if self.read_next_socket() {
                return Some(Received::Bounced(&self.bounced));
            }
        }
        let (address, bytes) = self.incoming.get(self.cursor)?;
        self.cursor += 1;
        Some(Received::Datagram(Peer { socket: self.incoming_socket, address }, bytes))
    }

    fn arm(&mut self) -> bool {
        let holds_bounce = self.find(|socket| socket.bounce.is_some()).is_some();
        self.cursor >= self.incoming.count() && !holds_bounce
    }

    fn disarm(&mut self) {
        self.pace.hurry();
    }
}
