//! A subscriber's link to a publisher on another host: the core's receiver, on UDP sockets.
//!
//! What arrives is written to a ring of the subscriber's own, which it reads like a publisher's.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use log::Level;
use spinwire_core::Error;
use spinwire_core::broadcast::repair::{
    Answer, Counters, Join, MIN_DATAGRAM_BYTES, Receiver, Request, Welcome,
};
use spinwire_core::broadcast::{Cursor, Mode, Place};
use spinwire_linux::net::{Path, ReceiveBatch, UdpSocket, interface_towards};
use spinwire_linux::random_bytes;

use super::Setup;
use super::memory::{Appender, MappedRing, Page, PrivateWords, RingOwner, Source, create_ring};
use super::port::Port;
use super::subscription::Joined;
use super::watch::Watcher;
use crate::common::{Name, report, system};

/// Says hello to each of a name's addresses, until one answers.
pub(super) struct Connector {
    join: Join,
    port: Port,
    mode: Mode,
    /// Whether a challenge was answered since the last hello.
    has_answered: bool,
}

impl Connector {
    pub fn open(name: &Name, request: Request, watcher: &Watcher) -> Result<Self, Error> {
        let over_ipv6 = name.socket_addrs().any(|address| address.is_ipv6());
        let bound =
            match over_ipv6.then(|| UdpSocket::bind_outgoing((Ipv6Addr::UNSPECIFIED, 0).into())) {
                Some(bound) if bound.is_ok() || name.socket_addrs().all(|it| it.is_ipv6()) => bound,
                _ => UdpSocket::bind_outgoing((Ipv4Addr::UNSPECIFIED, 0).into()),
            };
        let join = Join::new(request, u64::from_ne_bytes(random_bytes().map_err(system)?));
        let port = Port::new(bound.map_err(system)?.0, MIN_DATAGRAM_BYTES, watcher)?;
        Ok(Self { join, port, mode: request.mode, has_answered: false })
    }

    pub fn send_hellos(&mut self, name: &Name) {
        for remote in name.socket_addrs() {
            self.hello(Path { remote, local: None }, 0);
        }
        self.has_answered = false;
    }

    /// Takes up a challenge, unless it has just taken up another.
    pub fn answer(&mut self, path: Path, cookie: u64) {
        if !std::mem::replace(&mut self.has_answered, true) {
            self.hello(path, cookie);
        }
    }

    fn hello(&mut self, path: Path, cookie: u64) {
        self.join.hello(cookie, |head, rest| self.port.push(&path, head, rest));
        self.port.flush();
    }

    /// The first final answer that has arrived, or else the last challenge.
    pub fn receive(&mut self, batch: &mut ReceiveBatch) -> Option<(Path, Answer)> {
        self.port.take_bounces(true, |_| {});
        self.port.receive(batch);
        let mut found = None;
        while let Some(path) = batch.advance() {
            match self.join.receive(batch.current()) {
                Some(challenge @ Answer::Challenge(_)) => found = Some((path, challenge)),
                Some(answer) => return Some((path, answer)),
                None => {}
            }
        }
        found
    }
}

pub(super) struct RemoteLink {
    receiver: Receiver<PrivateWords>,
    port: Port,
    path: Path,
    group: Option<Port>,
    appender: Appender,
    ring: RingOwner,
    cursor: Arc<Page<Cursor>>,
    is_reliable: bool,
}

fn join_group(group: SocketAddr, publisher: SocketAddr, watcher: &Watcher) -> Option<Port> {
    let socket = interface_towards(publisher).and_then(|it| UdpSocket::join_group(group, it));
    let port = socket.map_err(system).and_then(|it| Port::new(it, MIN_DATAGRAM_BYTES, watcher));
    port.inspect_err(|error| report!(Level::Warn, "not receiving from {group}: {error}")).ok()
}

impl RemoteLink {
    pub fn begin(
        connector: Connector,
        (path, welcome): (Path, Welcome),
        watcher: &Watcher,
        setup: &Setup,
        now_ns: u64,
    ) -> Result<(Self, Joined), Error> {
        let start = Place { position: 0, sequence: welcome.start.sequence };
        let (appender, ring) = create_ring(welcome.capacity as usize, start.sequence)?;
        let cursor = Arc::new(Page::<Cursor>::create(c"spinwire-cursor")?.0);
        cursor.advance(start);
        let source = Source { ring: MappedRing::map(ring.file())?, cursor: Arc::clone(&cursor) };
        let memory = PrivateWords::new(Receiver::words(welcome.capacity))?;
        let receiver = connector.join.begin(welcome, memory, setup.silence_timeout_ns, now_ns);
        let joined = Joined { stream: receiver.stream(), start, source };
        let link = Self {
            receiver,
            port: connector.port,
            path,
            group: welcome.group.and_then(|group| join_group(group, path.remote, watcher)),
            appender,
            ring,
            cursor,
            is_reliable: connector.mode == Mode::Reliable,
        };
        Ok((link, joined))
    }

    /// Receives, passes on and reports. Returns how many records have reached the subscriber's
    /// ring, or why no more will.
    pub fn pass(
        &mut self,
        batch: &mut ReceiveBatch,
        is_ready: bool,
        now_ns: u64,
    ) -> Result<usize, Error> {
        for port in [&mut self.port].into_iter().chain(&mut self.group) {
            port.receive(batch);
            while batch.advance().is_some() {
                self.receiver.receive(batch.current(), now_ns);
            }
        }
        self.port.take_bounces(is_ready, |start| self.receiver.receive_bounce(start));
        let forwarded = self.forward()?;
        let send = |head: &[u8], rest: &[u8]| self.port.push(&self.path, head, rest);
        self.receiver.transmit(&self.cursor, now_ns, send);
        self.port.flush();
        // An end that was just found has no deadline, and must not wait for another pass.
        if forwarded == 0 && self.deadline_ns().is_none() { self.forward() } else { Ok(forwarded) }
    }

    fn forward(&mut self) -> Result<usize, Error> {
        let may_release = |position| !self.is_reliable || position <= self.cursor.place().position;
        self.appender.forward(&mut self.ring, &mut self.receiver, may_release)
    }

    pub fn deadline_ns(&self) -> Option<u64> {
        self.receiver.deadline_ns()
    }

    pub fn counters(&self) -> Counters {
        self.receiver.counters()
    }
}

impl Drop for RemoteLink {
    fn drop(&mut self) {
        if !self.port.is_forked() {
            self.receiver.leave(|head, rest| self.port.push(&self.path, head, rest));
            self.port.flush();
        }
    }
}
