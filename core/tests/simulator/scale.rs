//! At ten times the usual load, a worker's steps and memory grow no faster than the load.
//!
//! Steps do not show a search inside one of them, so `.ci/simulator` also counts the instructions of
//! each load. The transport here costs the same for any number of links.

#![allow(unsafe_code)]

use std::{collections::VecDeque, ptr::NonNull, time::Instant};

use spinwire_core::{
    Buffer, Completion, Config, Context, Endpoint, Error, Handler, Limits, Match, Posted, Worker,
    transport::*,
};
use zerocopy::IntoBytes;

use crate::{
    machine::{
        adapter::{node_of, routes_to},
        host,
        links::Frame,
    },
    random::singleton,
};

singleton!(Vec<Mailbox>);

/// A node, and one of its links.
type Port = (usize, LinkId);

#[derive(Default)]
pub struct Mailbox {
    frames: VecDeque<(LinkId, Frame)>,
    events: VecDeque<LinkEvent>,
    callers: VecDeque<Port>,
    /// The other end of each link.
    peers: Vec<Port>,
}

struct Post {
    node: usize,
    slot: [u64; 8],
    current: Option<Frame>,
}

// SAFETY: the slot and the current frame stay in place until the call that ends them.
unsafe impl Transport for Post {
    type Name = usize;

    fn routes(&self) -> Routes {
        routes_to(self.node)
    }

    fn route_name(&self, _: &Target<usize>, route: u8) -> Option<&'static str> {
        (route == 0).then_some("post")
    }

    fn connect(&mut self, link: LinkId, target: &Target<usize>, _: u8) -> Result<(), Error> {
        with(|boxes| {
            let mailbox = &mut boxes[node_of(target).0];
            mailbox.callers.push_back((self.node, link));
            mailbox.events.push_back(LinkEvent::Incoming { listener: None });
        });
        Ok(())
    }

    fn accept(&mut self, link: Option<LinkId>) {
        with(|boxes| {
            let (own, caller) = (link.unwrap(), boxes[self.node].callers.pop_front().unwrap());
            boxes[self.node].peers[own.index()] = caller;
            boxes[caller.0].peers[caller.1.index()] = (self.node, own);
            boxes[caller.0].events.push_back(LinkEvent::Up(caller.1));
        });
    }

    fn properties(&self, _: LinkId) -> Properties {
        Properties::new("post", size_of_val(&self.slot))
    }

    fn close(&mut self, _: LinkId) {}

    fn release(&mut self, _: LinkId) -> bool {
        true
    }

    fn reserve(&mut self, _: LinkId, _: usize) -> Result<NonNull<u8>, Refusal> {
        Ok(NonNull::from(&mut self.slot).cast())
    }

    unsafe fn commit(&mut self, link: LinkId, header: Header, len: usize, _: bool) {
        with(|boxes| {
            let (node, link) = boxes[self.node].peers[link.index()];
            boxes[node].frames.push_back((link, Frame::new(header, &self.slot.as_bytes()[..len])));
        });
    }

    fn poll(&mut self, _: u64) {}

    fn receive(&mut self) -> Option<Arrival> {
        let (link, frame) = with(|boxes| boxes[self.node].frames.pop_front())?;
        let frame = self.current.insert(frame);
        let body = Some(frame.start(frame.len).cast());
        Some(Arrival { link, header: frame.header, len: frame.len, body })
    }

    fn consume(&mut self, _: LinkId) {}

    fn event(&mut self) -> Option<LinkEvent> {
        with(|boxes| boxes[self.node].events.pop_front())
    }
}

/// One worker in the middle, and its connected peers.
struct Star {
    hub: Worker<Post>,
    spokes: Vec<(Worker<Post>, Endpoint)>,
    cost: Cost,
}

#[derive(Clone, Copy, Debug, Default)]
struct Cost {
    /// The hub's passes, and the work that they reported.
    steps: usize,
    bytes: usize,
    received: usize,
}

impl Handler<Post> for Cost {
    fn on_completion(&mut self, _: &mut Context<Post>, completion: Completion) {
        self.received += usize::from(completion.checked().unwrap().tag != 0);
    }
}

fn worker(node: usize, limits: Limits) -> Worker<Post> {
    with(|boxes| boxes[node].peers = vec![(0, LinkId(0)); limits.links()]);
    let (memory, host) = host::with(|it| (it.memory(limits.bytes::<Post>()), it.host(node)));
    let seed = [1, 2, 3].map(|word| (node as u64 + word).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let transport = Post { node, slot: [0; 8], current: None };
    Worker::new(Config::new(limits, seed), memory, host, transport).unwrap()
}

impl Star {
    fn new(peers: usize, messages_each: usize) -> Self {
        host::with(|hosts| hosts.reset(peers + 1));
        with(|boxes| *boxes = (0..=peers).map(|_| Mailbox::default()).collect());
        let mut limits = Limits::TINY;
        (limits.peers, limits.ready_peers) = (peers, peers);
        (limits.requests, limits.credit_messages) = (peers * messages_each + 1, messages_each);
        let hub = worker(0, limits);
        let cost = Cost { bytes: host::with(|hosts| hosts.given_bytes), ..Cost::default() };
        let spokes = (1..=peers).map(|node| {
            let mut spoke = worker(node, Limits::TINY);
            let endpoint = spoke.connect(&hub.address()).unwrap();
            (spoke, endpoint)
        });
        let mut star = Self { spokes: spokes.collect(), hub, cost };
        star.settle();
        star
    }

    fn settle(&mut self) {
        loop {
            while let work @ 1.. = self.hub.progress(&mut self.cost) {
                self.cost.steps += 1 + work;
            }
            let spokes = self.spokes.iter_mut();
            if spokes.map(|(spoke, _)| spoke.progress(&mut Cost::default())).sum::<usize>() == 0 {
                return;
            }
        }
    }

    fn send(&mut self, spoke: usize, tag: usize) {
        let (spoke, hub) = &mut self.spokes[spoke];
        spoke.try_send_tagged(*hub, tag as u64, &[]).unwrap();
    }

    fn receive(&mut self, wanted: Match) {
        self.cost.steps += 1;
        if let Posted::Done(completion) = self.hub.recv_tagged(wanted, Buffer::empty()).unwrap() {
            self.cost.on_completion(&mut self.hub, completion);
        }
    }

    fn finish(mut self, messages: usize) -> Cost {
        self.settle();
        assert_eq!(self.cost.received, messages);
        self.cost
    }
}

/// Every other receive is masked. The order is the worst for a search from the oldest.
fn wanted(tag: usize) -> Match {
    Match::tag(tag as u64).mask(u64::MAX >> (tag % 2))
}

fn peers(count: usize) -> Cost {
    let mut star = Star::new(count, 1);
    for source in star.hub.endpoints().collect::<Vec<_>>() {
        star.receive(Match::tag(1).from(source));
    }
    (0..count).rev().for_each(|spoke| star.send(spoke, 1));
    star.finish(count)
}

fn posted_receives(count: usize) -> Cost {
    let mut star = Star::new(1, count);
    (1..=count).for_each(|tag| star.receive(wanted(tag)));
    (1..=count).rev().for_each(|tag| star.send(0, tag));
    star.finish(count)
}

fn with_unexpected_messages(count: usize) -> Star {
    let mut star = Star::new(1, count);
    (1..=count).for_each(|tag| star.send(0, tag));
    star.settle();
    assert_eq!(star.hub.stats().unexpected_messages, count);
    star
}

fn unexpected_messages(count: usize) -> Cost {
    let mut star = with_unexpected_messages(count);
    (1..=count).rev().for_each(|tag| star.receive(wanted(tag)));
    star.finish(count)
}

/// Classes that were used once must not keep the indexes from the class that is used now.
fn receives_after_other_probes(count: usize) -> Cost {
    let mut star = with_unexpected_messages(count);
    for mask in [0xff << 56, u64::MAX, 0xffff << 48] {
        assert!(star.hub.probe(Match::tag(1 << 60).mask(mask)).unwrap().is_none());
    }
    let source = star.hub.endpoints().next().unwrap();
    (1..=count).rev().for_each(|tag| star.receive(Match::tag(tag as u64).from(source)));
    star.finish(count)
}

/// With `SPINWIRE_LOAD=N` it only runs N times the usual load, for a tool that counts from outside.
fn check_growth(load: fn(usize) -> Cost, usual: usize) {
    if let Ok(factor) = std::env::var("SPINWIRE_LOAD") {
        load(usual * factor.parse::<usize>().unwrap());
        return;
    }
    let [small, large] = [usual, 10 * usual].map(|count| {
        let (start, cost) = (Instant::now(), load(count));
        println!("{count}: {cost:?} in {:?}", start.elapsed());
        cost
    });
    // Tables round up to a power of two, which may take a little more than its share.
    assert!(large.steps <= 11 * small.steps && large.bytes <= 11 * small.bytes);
}

#[test]
fn cost_follows_the_number_of_peers() {
    check_growth(peers, Limits::DEFAULT.peers);
}

#[test]
fn cost_follows_the_number_of_posted_receives() {
    check_growth(posted_receives, Limits::DEFAULT.requests);
}

#[test]
fn cost_follows_the_number_of_unexpected_messages() {
    check_growth(unexpected_messages, Limits::DEFAULT.credit_messages);
}

#[test]
fn cost_follows_the_number_of_receives_after_other_probes() {
    check_growth(receives_after_other_probes, Limits::DEFAULT.credit_messages);
}
