//! A worker's UDP sockets as a [`Carrier`]: one for each port that it has opened, and one for each
//! address family in which it connects.

#![allow(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use spinwire_core::Error;
use spinwire_core::datagram::{Carrier, Entrance, HEAD_BYTES, Received, Route};
use spinwire_core::transport::{LinkId, PeerOrigin, Refusal, Routes, Target};
use spinwire_linux::net::{Path, ReceiveBatch, SendBatch, UdpSocket};
use spinwire_linux::{Epoll, Errno, Interest};

use super::socket::Socket;
use crate::common::{Name, Pace, Settings, nanoseconds, system};
use crate::net::{Host, bind_worker_port, connect_error};

/// What every IPv6 path carries, for when the kernel cannot be asked.
const SAFE_DATAGRAM_BYTES: usize = 1232;

/// The other end of a link, and the socket through which it is reached.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    socket: usize,
    path: Path,
}

pub(crate) struct Sockets {
    pub(super) epoll: Epoll,
    pub(super) pace: Pace,
    host: Host,
    routes: Routes,
    connect_timeout_ns: u64,
    has_silence_timeout: bool,
    may_sleep: bool,
    now_ns: u64,
    sockets: Vec<Option<Socket>>,
    /// For each link, whether its path has refused segmentation offload.
    refuses_segments: Vec<bool>,
    outgoing: SendBatch,
    outgoing_socket: usize,
    incoming: ReceiveBatch,
    /// The socket that was read last.
    incoming_socket: usize,
    /// Whether some socket may have input.
    may_have_input: bool,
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
            has_silence_timeout: settings.silence_timeout.is_some(),
            may_sleep: settings.may_sleep,
            now_ns: 0,
            sockets: Vec::new(),
            refuses_segments: vec![false; settings.links],
            outgoing: SendBatch::new(settings.udp_datagram_bytes).map_err(system)?,
            outgoing_socket: 0,
            incoming: ReceiveBatch::new().map_err(system)?,
            incoming_socket: 0,
            may_have_input: false,
            bounced: [0; HEAD_BYTES],
        };
        for bound in bound {
            sockets.add(Socket::new(bound, Some(Entrance::Address)))?;
        }
        Ok(sockets)
    }

    fn add(&mut self, mut socket: Socket) -> Result<usize, Error> {
        let index = self.sockets.iter().position(Option::is_none).unwrap_or(self.sockets.len());
        socket.set_watched(&self.epoll, index, true)?;
        self.sockets.resize_with(self.sockets.len().max(index + 1), || None);
        self.sockets[index] = Some(socket);
        Ok(index)
    }

    fn find(&self, wanted: impl Fn(&Socket) -> bool) -> Option<usize> {
        self.sockets.iter().position(|socket| socket.as_ref().is_some_and(&wanted))
    }

    /// The socket from which `peer` is called.
    fn outgoing_socket_for(&mut self, peer: SocketAddr) -> Result<usize, Error> {
        if let Some(index) =
            self.find(|it| it.is_outgoing && it.address.is_ipv4() == peer.is_ipv4())
        {
            return Ok(index);
        }
        let any: IpAddr = match peer {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let bind = || UdpSocket::bind_outgoing((any, 0).into()).map_err(system);
        let mut bound = bind()?;
        if bound.1.port() == peer.port() {
            // It would call itself, and keep a server on this host from starting.
            bound = bind()?;
        }
        self.add(Socket::new(bound, None))
    }

    /// Closes a socket that nothing uses. One that has links is polled in each pass, so epoll
    /// watches it only if the worker may sleep: each datagram runs epoll's callback.
    fn update(&mut self, index: usize) {
        let Some(socket) = &mut self.sockets[index] else { return };
        let is_unused = socket.links == 0 && socket.entrance.is_none();
        let is_watched = !is_unused && (self.may_sleep || socket.links == 0);
        // If epoll has no memory for it, `housekeep` tries again.
        _ = socket.set_watched(&self.epoll, index, is_watched);
        if is_unused {
            self.sockets[index] = None;
            if self.incoming_socket == index {
                self.incoming.discard();
            }
        }
    }

    pub(super) fn find_readable(&mut self) {
        for ready in self.epoll.ready::<16>() {
            if let Some(socket) = &mut self.sockets[ready.token as usize] {
                socket.may_have_data = true;
                socket.may_have_bounces |= ready.flags.contains(Interest::ERR);
                self.may_have_input = true;
            }
        }
    }

    /// Reads the next socket that may have something. Returns whether that gave a bounce.
    fn read_next_socket(&mut self) -> bool {
        let count = self.sockets.len();
        let mut in_turn = (1..=count).map(|step| (self.incoming_socket + step) % count);
        let next =
            in_turn.find(|&at| self.sockets[at].as_ref().is_some_and(Socket::may_have_input));
        let Some((index, Some(socket))) = next.map(|index| (index, &mut self.sockets[index]))
        else {
            self.may_have_input = false;
            return false;
        };
        self.incoming_socket = index;
        let bounce = socket.read(&mut self.incoming, self.now_ns);
        if !self.incoming.is_drained() {
            self.pace.hurry();
        }
        bounce.map(|start| self.bounced = start).is_some()
    }

    /// Sends datagrams by segmentation offload. What the kernel has no room for is dropped, as the
    /// network might. Returns `false` if they must go one by one.
    fn send_segments(&mut self, link: LinkId, peer: &Peer, datagrams: &[&[u8]]) -> bool {
        self.flush();
        let Some(socket) = &mut self.sockets[peer.socket] else { return true };
        if socket.udp.send_segments(&peer.path, datagrams).is_ok() {
            return true;
        }
        // The error may be the late answer to an earlier datagram.
        (socket.may_have_bounces, self.may_have_input) = (true, true);
        let outcome = socket.udp.send_segments(&peer.path, datagrams);
        // The path's MTU has shrunk, or its device cannot compute checksums.
        let is_refused = matches!(outcome, Err(Errno::INVAL | Errno::MSGSIZE | Errno::IO));
        self.refuses_segments[link.index()] = is_refused;
        !is_refused
    }

    fn enqueue(&mut self, peer: &Peer, head: &[u8], payload: &[u8]) {
        if self.outgoing_socket != peer.socket || self.outgoing.is_full() {
            self.flush();
        }
        if self.sockets[peer.socket].is_some() {
            self.outgoing_socket = peer.socket;
            self.outgoing.push(&peer.path, head, payload);
        }
    }
}

// SAFETY: every failure is returned or dropped, and no panic of the program's code gets through.
// The last datagram lies in the mapping of `incoming`, which only `receive` fills and advances.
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
        let (remote, mut timeout_ns) = found.ok_or(Error::Unreachable)?;
        // Silence may be a peer that is not polling. ICMP tells if it is not there at all.
        if !self.has_silence_timeout && !self.has_route(target, 1) {
            timeout_ns = u64::MAX;
        }
        UdpSocket::path_bytes(remote).map_err(connect_error)?;
        let socket = self.outgoing_socket_for(remote)?;
        Ok(Route { peer: Peer { socket, path: Path { remote, local: None } }, timeout_ns })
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
        self.add(Socket::new(bound, entrance)).map(|_| address.into())
    }

    fn unlisten(&mut self, listener: u32) {
        for index in 0..self.sockets.len() {
            if let Some(socket) = &mut self.sockets[index] {
                socket.entrance.take_if(|entrance| *entrance == Entrance::Listener(listener));
                self.update(index);
            }
        }
    }

    fn entrance(&self, peer: &Peer) -> Option<Entrance> {
        self.sockets[peer.socket].as_ref()?.entrance
    }

    fn origin(&self, peer: &Peer) -> PeerOrigin {
        PeerOrigin::Network(peer.path.remote)
    }

    fn open(&mut self, link: LinkId, peer: &Peer) -> Result<usize, Error> {
        self.sockets[peer.socket].as_mut().ok_or(Error::Closed)?.links += 1;
        self.update(peer.socket);
        self.refuses_segments[link.index()] = false;
        Ok(UdpSocket::path_bytes(peer.path.remote).unwrap_or(SAFE_DATAGRAM_BYTES))
    }

    fn close(&mut self, _link: LinkId, peer: &Peer) {
        if let Some(socket) = &mut self.sockets[peer.socket] {
            socket.links -= 1;
            self.update(peer.socket);
        }
    }

    fn send(
        &mut self,
        _link: Option<LinkId>,
        peer: &Peer,
        head: &[u8; HEAD_BYTES],
        payload: &[u8],
    ) -> Result<(), Refusal> {
        self.enqueue(peer, head, payload);
        Ok(())
    }

    fn send_burst(&mut self, link: LinkId, peer: &Peer, datagrams: &[&[u8]]) -> usize {
        let mut rest = datagrams;
        while let ([first, ..], Some(socket)) = (rest, &self.sockets[peer.socket]) {
            let may_segment = rest.len() > 1 && !self.refuses_segments[link.index()];
            let count = if may_segment { socket.udp.segment_count(rest) } else { 1 };
            if count == 1 {
                self.enqueue(peer, first, &[]);
            } else if !self.send_segments(link, peer, &rest[..count]) {
                continue;
            }
            rest = &rest[count..];
        }
        datagrams.len()
    }

    fn flush(&mut self) {
        if !self.outgoing.is_empty()
            && let Some(socket) = &mut self.sockets[self.outgoing_socket]
            && !socket.udp.send(&mut self.outgoing)
        {
            (socket.may_have_bounces, self.may_have_input) = (true, true);
        }
    }

    fn poll(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
        if self.pace.is_due(now_ns) {
            for socket in self.sockets.iter_mut().flatten().filter(|socket| socket.links > 0) {
                (socket.may_have_data, self.may_have_input) = (true, true);
            }
        }
    }

    fn receive(&mut self) -> Option<Received<'_, Peer>> {
        // Twice round at most, so that a socket that keeps failing cannot hold up the pass.
        for _ in 0..2 * self.sockets.len() {
            if !self.incoming.is_drained() || !self.may_have_input {
                break;
            }
            if self.read_next_socket() {
                return Some(Received::Bounced(&self.bounced));
            }
        }
        let peer = Peer { socket: self.incoming_socket, path: self.incoming.advance()? };
        Some(Received::Datagram(peer, self.incoming.current()))
    }

    fn retained(&self) -> Option<&[u8]> {
        Some(self.incoming.current())
    }

    fn housekeep(&mut self, _now_ns: u64) {
        for index in 0..self.sockets.len() {
            self.update(index);
        }
    }

    fn arm(&mut self) -> bool {
        self.incoming.is_drained() && self.find(Socket::holds_bounce).is_none()
    }

    fn disarm(&mut self) {
        self.pace.hurry();
    }
}
