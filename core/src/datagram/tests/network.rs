//! Two hosts on a seeded network that loses, duplicates and delays datagrams.

#![allow(unsafe_code)]

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use crate::Error;
use crate::datagram::*;
use crate::transport::*;

pub const MS: u64 = 1_000_000;
const STEP_NS: u64 = 50_000;

pub struct Heap;

// SAFETY: a vector that is never resized keeps its elements in place.
unsafe impl Storage for Heap {
    type Array<T> = Vec<T>;

    fn array<T>(&mut self, len: usize, element: impl FnMut(usize) -> T) -> Result<Vec<T>, Error> {
        Ok((0..len).map(element).collect())
    }
}

#[derive(Default)]
pub struct Network {
    pub now_ns: u64,
    pub random: u64,
    pub loss_percent: u64,
    pub duplicate_percent: u64,
    pub refusal_percent: u64,
    pub delay_ns: u64,
    pub jitter_ns: u64,
    /// Longer datagrams are silently dropped.
    pub black_hole_above: Option<usize>,
    /// Makes each side see its peer as one without the extension.
    pub hides_extension: bool,
    /// Whether the carriers retain their last datagram.
    pub retains: bool,
    /// Every datagram to this link is dropped, as if its peer were stopped.
    pub stopped_links: Vec<LinkId>,
    /// How many of each host's next datagrams are lost.
    pub lose_next: [u32; 2],
    /// Every datagram that each host has sent.
    pub sent: [Vec<Vec<u8>>; 2],
    /// For each host, datagrams by their time of arrival and a serial number.
    queues: [BTreeMap<(u64, u64), Vec<u8>>; 2],
    serial: u64,
}

impl Network {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.random >> 33) % bound
    }

    pub fn deliver(&mut self, to: usize, datagram: Vec<u8>) {
        let due_ns = self.now_ns + self.delay_ns + self.below(self.jitter_ns + 1);
        self.serial += 1;
        self.queues[to].insert((due_ns, self.serial), datagram);
    }
}

pub struct Port {
    network: Rc<RefCell<Network>>,
    host: usize,
    path_bytes: usize,
    received: Vec<u8>,
}

// SAFETY: it panics only if a check fails, which ends the run.
unsafe impl Carrier for Port {
    type Name = ();
    type Peer = usize;

    fn has_route(&self, _: &Target<()>, route: u8) -> bool {
        route == 0
    }

    fn route(&mut self, _: &Target<()>, _: u8) -> Result<Route<usize>, Error> {
        Ok(Route { peer: 1 - self.host, timeout_ns: 2000 * MS })
    }

    fn open(&mut self, _: LinkId, _: &usize) -> Result<usize, Error> {
        Ok(self.path_bytes)
    }

    fn send(
        &mut self,
        link: Option<LinkId>,
        &peer: &usize,
        head: &[u8; HEAD_BYTES],
        payload: &[u8],
    ) -> Result<(), Refusal> {
        let network = &mut *self.network.borrow_mut();
        if network.below(100) < network.refusal_percent {
            return Err(Refusal::Transport);
        }
        let mut datagram = [head, payload].concat();
        if network.hides_extension {
            match datagram[1] {
                1 | 2 => datagram[2] = 0,
                kind => assert!(kind == 3 || (kind <= 6 && payload.is_empty())),
            }
        }
        let is_dropped = network.black_hole_above.is_some_and(|most| datagram.len() > most)
            || link.is_some_and(|link| network.stopped_links.contains(&link));
        assert!(datagram.len() <= self.path_bytes);
        network.sent[self.host].push(datagram.clone());
        if network.lose_next[self.host] > 0 {
            network.lose_next[self.host] -= 1;
        } else if !is_dropped && network.below(100) >= network.loss_percent {
            if network.below(100) < network.duplicate_percent {
                network.deliver(peer, datagram.clone());
            }
            network.deliver(peer, datagram);
        }
        Ok(())
    }

    fn receive(&mut self) -> Option<Received<'_, usize>> {
        let network = &mut *self.network.borrow_mut();
        let first = network.queues[self.host].first_entry();
        self.received = first.filter(|first| first.key().0 <= network.now_ns)?.remove();
        Some(Received::Datagram(1 - self.host, &self.received))
    }

    fn retained(&self) -> Option<&[u8]> {
        self.network.borrow().retains.then_some(&self.received)
    }
}

pub struct Host {
    pub transport: Datagrams<Port, Heap>,
    pub frames: Vec<(u64, Vec<u8>)>,
    pub events: Vec<LinkEvent>,
    pub is_paused: bool,
    accepted: u32,
    pub most_accepted: u32,
}

impl Host {
    pub fn send(&mut self, link: u32, number: u64, body: &[u8], more: bool) -> Result<(), Refusal> {
        self.transport.send(LinkId(link), Header([number, 0, 0]), body, more)
    }

    pub fn failure(&self) -> Option<Error> {
        self.events.iter().find_map(|event| match event {
            LinkEvent::Down(_, error) => Some(*error),
            _ => None,
        })
    }

    fn pass(&mut self, now_ns: u64) {
        self.transport.poll(now_ns);
        while let Some(Arrival { link, header, len, body }) = self.transport.receive() {
            let body = body.unwrap().as_ptr();
            assert!(body.addr().is_multiple_of(8));
            // SAFETY: an arrival's body is readable until `consume`.
            self.frames
                .push((header.0[0], unsafe { std::slice::from_raw_parts(body, len) }.into()));
            self.transport.consume(link);
        }
        while let Some(event) = self.transport.event() {
            if let LinkEvent::Incoming { .. } = event {
                self.transport
                    .accept((self.accepted < self.most_accepted).then_some(LinkId(self.accepted)));
                self.accepted += 1;
            }
            self.events.push(event);
        }
    }
}

pub struct Pair {
    pub network: Rc<RefCell<Network>>,
    pub hosts: [Host; 2],
}

impl Pair {
    pub fn new(network: Network, path_bytes: usize, adjust: impl Fn(&mut Config)) -> Self {
        let seed = network.random;
        let network = Rc::new(RefCell::new(network));
        let hosts = [0, 1].map(|host| {
            let mut config = Config::new("test", 4, 1472, seed ^ host as u64);
            config.silence_timeout_ns = Some(1000 * MS);
            adjust(&mut config);
            let port = Port { network: network.clone(), host, path_bytes, received: Vec::new() };
            let transport = Datagrams::new(port, config, Heap).unwrap();
            let (frames, events) = (vec![], vec![]);
            Host { transport, frames, events, is_paused: false, accepted: 0, most_accepted: 4 }
        });
        Self { network, hosts }
    }

    /// A perfect network, with link 0 up on both hosts.
    pub fn connected(adjust: impl Fn(&mut Config)) -> Self {
        let mut pair = Self::new(Network::default(), 1472, adjust);
        pair.connect(0);
        pair
    }

    pub fn connect(&mut self, link: u32) {
        self.hosts[0].events.clear();
        self.hosts[0].transport.connect(LinkId(link), &Target::Listener(()), 0).unwrap();
        self.run_until(|pair| pair.hosts[0].events.contains(&LinkEvent::Up(LinkId(link))));
    }

    fn step(&mut self) {
        self.network.borrow_mut().now_ns += STEP_NS;
        let now_ns = self.network.borrow().now_ns;
        self.hosts.iter_mut().filter(|host| !host.is_paused).for_each(|host| host.pass(now_ns));
    }

    pub fn run_for(&mut self, duration_ns: u64) {
        (0..duration_ns / STEP_NS).for_each(|_| self.step());
    }

    /// Returns how long it took.
    pub fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) -> u64 {
        let mut elapsed_ns = 0;
        while !done(self) {
            assert!(elapsed_ns < 30_000 * MS, "no end: {:?}", self.hosts[0].events.last());
            self.step();
            elapsed_ns += STEP_NS;
        }
        elapsed_ns
    }
}
