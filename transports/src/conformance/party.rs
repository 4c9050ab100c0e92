//! One side of a case: its worker, and how it waits for the others.

use std::fmt::{Debug, Display};
use std::ops::{Deref, DerefMut};
use std::str::FromStr;
use std::sync::mpsc::{Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::deadline::{Deadline, scaled};
use super::log::Log;
use super::node::{Node, Wait};
use super::process::{Channel, ThreadPath};
use super::stage::{Stage, Tested};
use crate::{Address, Connect, Endpoint, EventKind, Worker};

/// A party's node. Cases look at the order of its events.
pub fn new_node<T: Tested>(worker: Worker<T>) -> Box<Node<T>> {
    let mut node = Box::new(Node::of(worker));
    node.seen.lists_events = true;
    node
}

/// Parties that share a worker pass it on whenever they wait.
pub type Handoff<T> = (Sender<Box<Node<T>>>, Receiver<Box<Node<T>>>);

/// Dereferences to its worker. Party 0 has a side channel to each other one.
pub struct Party<'stage, T: Tested> {
    pub stage: &'stage Stage<T>,
    pub rank: usize,
    /// Party 0's endpoints in the order of rank; another's endpoint to party 0.
    pub peers: Vec<Endpoint>,
    pub deadline: Deadline,
    channels: Vec<Channel>,
    node: Option<Box<Node<T>>>,
    handoff: Option<Handoff<T>>,
}

impl<'stage, T: Tested> Party<'stage, T> {
    pub fn new(
        stage: &'stage Stage<T>,
        rank: usize,
        channels: Vec<Channel>,
        node: Option<Box<Node<T>>>,
        handoff: Option<Handoff<T>>,
    ) -> Self {
        let node = node.or_else(|| handoff.as_ref()?.1.recv().ok());
        Self { stage, rank, peers: vec![], deadline: Deadline::default(), channels, node, handoff }
    }

    pub fn log(&mut self) -> &mut Log<T> {
        &mut self.node().seen
    }

    pub fn peer(&self) -> Endpoint {
        self.peers[0]
    }

    #[track_caller]
    fn end_turn(&mut self, work: usize) {
        if let (Some((give, take)), 0) = (&self.handoff, work) {
            self.node =
                self.node.take().and_then(|node| give.send(node).ok().and(take.recv().ok()));
            assert!(self.node.is_some(), "the other party has ended");
        }
        self.deadline.turn(work);
    }

    /// Makes progress for long enough that what must not happen would have.
    pub fn run_briefly(&mut self) {
        let end = Instant::now() + scaled(Duration::from_millis(10));
        (0..200).for_each(|_| self.step());
        self.until(|_| Instant::now() > end);
    }

    /// Party 0 tells all others; another tells party 0.
    #[track_caller]
    pub fn tell(&mut self, line: impl Display) {
        for channel in &self.channels {
            channel.tell(&line);
        }
    }

    /// Makes progress until party 0 says something, or in party 0 until party 1 does.
    #[track_caller]
    pub fn hear<V: FromStr>(&mut self) -> V {
        let line = self.hear_from(0);
        line.parse().unwrap_or_else(|_| panic!("the parties are out of step: heard {line:?}"))
    }

    #[track_caller]
    fn hear_from(&mut self, channel: usize) -> String {
        self.until_some(|party| party.channels[channel].try_hear())
    }

    /// Like `hear`, but makes no progress.
    #[track_caller]
    pub fn hear_still<V: FromStr<Err: Debug>>(&mut self) -> V {
        self.channels[0].hear()
    }

    /// Waits for a line, and makes progress meanwhile only if the worker is this party's alone.
    #[track_caller]
    pub fn hear_unless_shared(&mut self) {
        while !self.channels[0].has_cued() {
            if self.handoff.is_some() { self.end_turn(0) } else { self.step() }
        }
    }

    /// Makes progress until every party has come here.
    #[track_caller]
    pub fn meet(&mut self) {
        if self.rank != 0 {
            self.tell("meet");
        }
        for channel in 0..self.channels.len() {
            assert_eq!(self.hear_from(channel), "meet", "the parties are out of step");
        }
        if self.rank == 0 {
            self.tell("meet");
        }
    }

    /// Like `meet` for two parties, but makes no progress.
    #[track_caller]
    pub fn meet_still(&mut self) {
        self.tell("still");
        assert_eq!(self.channels[0].hear::<String>(), "still", "the parties are out of step");
    }

    /// Makes no progress while the other party is in `while_frozen`.
    #[track_caller]
    pub fn freeze(&mut self) {
        self.meet();
        self.tell("frozen");
        while !self.channels[0].has_cued() {
            self.end_turn(0);
        }
    }

    #[track_caller]
    pub fn while_frozen<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R {
        self.meet();
        assert_eq!(self.hear_from(0), "frozen", "the parties are out of step");
        let result = body(self);
        self.tell("thaw");
        result
    }

    /// Says that this party is about to sleep, which the other awaits with `await_sleep`.
    #[track_caller]
    pub fn announce_sleep(&mut self) {
        self.tell(ThreadPath::current());
    }

    /// Makes progress until the other party announces its sleep, and none until it is blocked in it.
    #[track_caller]
    pub fn await_sleep(&mut self) {
        self.hear::<ThreadPath>().await_sleep();
    }

    /// Tells the other party this one's address, and learns its.
    #[track_caller]
    pub fn swap_addresses(&mut self) -> Address {
        self.tell(self.address());
        self.hear()
    }

    /// Drops the worker without a goodbye, and builds another.
    pub fn restart(&mut self) {
        self.node = None;
        self.node = Some(new_node(self.stage.supplier.worker(self.stage.builder())));
    }

    /// Starts to connect, and makes that endpoint this party's peer.
    #[track_caller]
    pub fn connect_peer(&mut self, connect: Connect<T::Name>) -> Endpoint {
        self.peers = vec![self.connect_with(connect).unwrap()];
        self.peer()
    }

    /// Waits for someone to connect, and makes that endpoint this party's peer.
    #[track_caller]
    pub fn accept_peer(&mut self) -> Endpoint {
        self.until(|party| party.log().events.iter().any(|it| it.0.kind == EventKind::Connected));
        let events = &mut self.log().events;
        let at = events.iter().position(|it| it.0.kind == EventKind::Connected).unwrap();
        self.peers = vec![events.remove(at).0.endpoint];
        self.peer()
    }

    pub fn connect_star(&mut self) {
        if self.rank == 0 {
            self.tell(self.address());
            for channel in 0..self.channels.len() {
                let id = self.hear_from(channel).parse::<Address>().unwrap().id();
                let peer = self.until_some(|party| {
                    party.endpoints().find(|&it| party.endpoint_info(it).unwrap().peer == Some(id))
                });
                self.peers.push(peer);
            }
        } else {
            let address = self.swap_addresses();
            self.connect_peer(Connect::address(&address));
        }
        if self.rank == 0 || self.handoff.is_none() {
            for peer in self.peers.clone() {
                assert_eq!(self.event(peer), EventKind::Connected);
            }
        }
        self.meet();
    }

    /// Checks that the case has left nothing over: no request, and nothing seen twice.
    pub fn leave(mut self) {
        self.meet();
        self.until(|party| {
            let stats = party.stats();
            (stats.requests.used, stats.queued, stats.stored_messages.used) == (0, 0, 0)
        });
        assert_eq!(self.stats().stored_bytes.used, 0);
        assert_none("completions", self.log().completions.iter());
        assert_none("messages", self.log().messages.iter().map(|seen| (seen.id, seen.len)));
        let routine = [EventKind::Writable, EventKind::Stalled];
        assert_none("events", self.log().events.iter().filter(|it| !routine.contains(&it.0.kind)));
        self.meet();
        if let Some((give, _)) = &self.handoff {
            // The last party to leave has nobody to give it to.
            let _ = self.node.take().map(|node| give.send(node));
        }
    }
}

impl<T: Tested> Wait for Party<'_, T> {
    type Transport = T;

    fn node(&mut self) -> &mut Node<T> {
        self.node.as_mut().expect("the party has its worker")
    }

    #[inline(never)]
    fn step(&mut self) {
        let work = self.node().poll();
        self.end_turn(work);
    }

    /// Shorter than a transport's own timers, which would hide the loss.
    fn longest_sleep() -> Duration {
        scaled(Duration::from_secs(5))
    }
}

#[track_caller]
fn assert_none(what: &str, items: impl Iterator<Item = impl Debug>) {
    let items: Vec<_> = items.collect();
    assert!(items.is_empty(), "{what} that the case did not expect: {items:?}");
}

impl<T: Tested> Drop for Party<'_, T> {
    fn drop(&mut self) {
        if let (true, Some(node)) = (thread::panicking(), &self.node) {
            let (test, worker) = (thread::current(), &node.worker);
            eprintln!("party {} of {}: {worker:?}", self.rank, test.name().unwrap_or("the test"));
            worker.endpoints().for_each(|peer| eprintln!("  {:?}", worker.endpoint_info(peer)));
        }
    }
}

impl<T: Tested> Deref for Party<'_, T> {
    type Target = Worker<T>;

    fn deref(&self) -> &Worker<T> {
        &self.node.as_ref().expect("the party has its worker").worker
    }
}

impl<T: Tested> DerefMut for Party<'_, T> {
    fn deref_mut(&mut self) -> &mut Worker<T> {
        &mut self.node().worker
    }
}
