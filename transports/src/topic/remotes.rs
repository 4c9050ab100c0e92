//! A publisher's subscribers on other hosts: the core's sender, on UDP sockets.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;

use log::Level;
use spinwire_core::broadcast::repair::{
    Counters, JoinRequest, MIN_DATAGRAM_BYTES, Refusal, Remote, Request, Sender, SenderConfig,
};
use spinwire_core::broadcast::{History, Mode};
use spinwire_core::{Error, PeerOrigin};
use spinwire_linux::monotonic_ns;
use spinwire_linux::net::{Path, ReceiveBatch, UdpSocket, interface_towards, is_local_address};

use super::port::Port;
use super::watch::Watcher;
use super::{Publish, Setup, SubscriberId, SubscriberInfo};
use crate::common::{Name, Pace, on_first_free, report, system};

/// The most that UDP carries, less a margin.
const MAX_DATAGRAM_BYTES: usize = 65_000;

/// Where a datagram goes, and by which socket.
#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    port: usize,
    path: Path,
}

/// The multicast group, which is sent to on the interface that leads to its first member.
struct Group {
    address: SocketAddr,
    hops: u8,
    interface: Option<u32>,
}

pub(super) struct Remotes {
    sender: Sender<Target, Box<[Option<Remote<Target>>]>>,
    /// One for each of the name's addresses, and then that of the group.
    ports: Vec<Port>,
    named_ports: usize,
    group: Option<Group>,
    joins: VecDeque<JoinRequest<Target>>,
    cookies: RandomState,
    pace: Pace,
    datagram_bytes: usize,
    watcher: Watcher,
}

/// The closure by which the sender sends.
fn send_by(ports: &mut [Port]) -> impl FnMut(Target, &[u8], &[u8]) {
    |target, head, rest| ports[target.port].push(&target.path, head, rest)
}

/// Binds each of the name's addresses that this host has, all with one port.
fn bind(name: &Name) -> Result<Vec<(UdpSocket, SocketAddr)>, Error> {
    let mut addresses: Vec<_> =
        name.socket_addrs().filter(|it| is_local_address(it.ip())).collect();
    if addresses.is_empty() {
        // The kernel says why.
        addresses.extend(name.socket_addr());
    }
    let port = addresses[0].port();
    on_first_free(port..=port, |mut port| {
        let bind_one = |&(mut address): &SocketAddr| {
            address.set_port(port);
            UdpSocket::bind(address).inspect(|(_, bound)| port = bound.port()).map_err(system)
        };
        addresses.iter().map(bind_one).collect()
    })
}

impl Remotes {
    /// Opens the ports of a network name. Returns the name with the real port too.
    pub fn open(
        options: &Publish,
        stream: u64,
        watcher: Watcher,
        setup: &Setup,
    ) -> Result<(Self, Name), Error> {
        let datagram_bytes = setup.datagram_bytes;
        if !(MIN_DATAGRAM_BYTES..=MAX_DATAGRAM_BYTES).contains(&datagram_bytes) {
            return Err(Error::Invalid("`udp_datagram_bytes` must be from 256 to 65,000"));
        }
        let (sockets, addresses): (Vec<_>, Vec<_>) = bind(&options.name)?.into_iter().unzip();
        let ports = sockets.into_iter().map(|socket| Port::new(socket, datagram_bytes, &watcher));
        let timeout_ns = setup.silence_timeout_ns;
        let config = SenderConfig { stream, datagram_bytes, timeout_ns };
        let remotes = Self {
            sender: Sender::new(config, vec![None; options.max_subscribers].into(), monotonic_ns()),
            ports: ports.collect::<Result<_, _>>()?,
            named_ports: addresses.len(),
            group: options.group.map(|address| Group {
                address,
                hops: options.hops,
                interface: None,
            }),
            joins: VecDeque::new(),
            cookies: RandomState::new(),
            pace: setup.pace,
            datagram_bytes,
            watcher,
        };
        Ok((remotes, Name::from_addresses(addresses).unwrap_or(options.name)))
    }

    pub fn count(&self) -> usize {
        self.sender.remotes().count()
    }

    pub fn counters(&self) -> Counters {
        self.sender.counters()
    }

    /// The first byte that a reliable one still needs.
    pub fn gate(&self) -> Option<u64> {
        self.sender.gate()
    }

    /// Each one, and the first byte that it holds.
    pub fn list(&self, next_sequence: u64) -> impl Iterator<Item = (SubscriberInfo, Option<u64>)> {
        self.sender.remotes().map(move |remote| {
            let info = SubscriberInfo {
                is_multicast: remote.is_in_group,
                lag: next_sequence.saturating_sub(remote.sequence),
                missed: remote.missed,
                ..remote.address.describe(remote.id, &remote.request)
            };
            (info, (info.mode == Mode::Reliable).then_some(remote.released))
        })
    }

    /// Reads what has arrived: always if a socket `is_ready`, and else at an interval.
    pub fn receive(
        &mut self,
        ring: &History<'_>,
        batch: &mut ReceiveBatch,
        is_ready: bool,
        now_ns: u64,
    ) {
        if !self.pace.is_due(now_ns) && !is_ready {
            return;
        }
        for port in 0..if is_ready { self.ports.len() } else { self.named_ports } {
            if self.ports[port].receive(batch) == ReceiveBatch::CAPACITY {
                self.pace.hurry();
            }
            while let Some(path) = batch.advance() {
                let (arrival, send) =
                    ((Target { port, path }, batch.current()), &mut send_by(&mut self.ports));
                let cookie = || self.cookies.hash_one(path.remote);
                self.joins.extend(self.sender.receive(ring, arrival, cookie, now_ns, send));
            }
            self.ports[port].take_bounces(is_ready, |start| self.sender.receive_bounce(start));
        }
    }

    pub fn refuse(&mut self, join: JoinRequest<Target>, refusal: Refusal) {
        self.sender.refuse(join, refusal, &mut send_by(&mut self.ports));
    }

    /// The next subscriber that waits to be admitted or refused. One may have said hello twice.
    pub fn next_join(&mut self) -> Option<JoinRequest<Target>> {
        std::iter::from_fn(|| self.joins.pop_front()).find(|it| !self.sender.has_admitted(it))
    }

    pub fn admit(
        &mut self,
        ring: &History<'_>,
        id: SubscriberId,
        join: JoinRequest<Target>,
        now_ns: u64,
    ) {
        let peer = join.address.path.remote;
        let group = self.group_for(peer).unwrap_or_else(|error| {
            report!(Level::Warn, "subscriber {peer} is served without multicast: {error}");
            None
        });
        self.sender.admit(ring, (id.0, join), group, now_ns, &mut send_by(&mut self.ports));
    }

    fn group_for(&mut self, peer: SocketAddr) -> Result<Option<(SocketAddr, Target)>, Error> {
        let Some(group) = &mut self.group else { return Ok(None) };
        let interface = interface_towards(peer).map_err(system)?;
        if group.interface != Some(interface) {
            if self.sender.remotes().any(Remote::is_invited_to_group) {
                return Err(Error::Unavailable("the group is on another interface"));
            }
            let socket = UdpSocket::for_group(group.address, interface, group.hops);
            let port = Port::new(socket.map_err(system)?, self.datagram_bytes, &self.watcher)?;
            self.ports.truncate(self.named_ports);
            self.ports.push(port);
            group.interface = Some(interface);
        }
        let path = Path { remote: group.address, local: None };
        Ok(Some((group.address, Target { port: self.named_ports, path })))
    }

    /// Sends what is due. Returns how many datagrams of new data that was.
    pub fn transmit(&mut self, ring: &History<'_>, now_ns: u64) -> usize {
        let count = self.sender.transmit(ring, now_ns, &mut send_by(&mut self.ports));
        self.ports.iter_mut().for_each(Port::flush);
        if count > 1 {
            self.pace.hurry();
        }
        count
    }

    pub fn deadline_ns(&self, ring: &History<'_>) -> Option<u64> {
        self.sender.deadline_ns(ring)
    }

    pub fn close(&mut self, ring: &History<'_>) {
        let now_ns = monotonic_ns();
        self.sender.close(now_ns);
        self.transmit(ring, now_ns);
    }

    /// Drops one, or all, and tells them why. Returns whether there was any.
    pub fn disconnect(
        &mut self,
        ring: &History<'_>,
        id: Option<SubscriberId>,
        why: Refusal,
    ) -> bool {
        let is_chosen = |remote: &Remote<Target>| id.is_none_or(|id| id.0 == remote.id);
        let count = self.sender.disconnect(ring, why, is_chosen, &mut send_by(&mut self.ports));
        self.ports.iter_mut().for_each(Port::flush);
        count > 0
    }
}

impl Target {
    /// The subscriber that is here.
    pub fn describe(&self, id: u64, request: &Request) -> SubscriberInfo {
        let remote = self.path.remote;
        let address = SocketAddr::new(remote.ip().to_canonical(), remote.port());
        SubscriberInfo::new(id, request, PeerOrigin::Network(address))
    }
}
