//! One side of a case: its worker, and how it waits for the others.

use std::fmt::{Debug, Display};
use std::ops::{Deref, DerefMut};
use std::str::FromStr;
use std::sync::mpsc::{Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::log::Log;
use super::patience::{Deadline, scaled};
use super::process::Channel;
use super::stage::{Stage, Tested};
use crate::{Address, Connect, Endpoint, EventKind, Worker};

pub struct Side<T: Tested> {
    pub worker: Worker<T>,
    pub log: Log<T>,
}

impl<T: Tested> Side<T> {
    pub fn new(worker: Worker<T>) -> Box<Self> {
        Box::new(Self { worker, log: Log::new() })
    }
}

/// Parties that share a worker pass it on whenever they wait.
pub type Baton<T> = (Sender<Box<Side<T>>>, Receiver<Box<Side<T>>>);

/// Dereferences to its worker. Party 0 has a side channel to each other one.
pub struct Party<'stage, T: Tested> {
    pub stage: &'stage Stage<T>,
    pub rank: usize,
    /// Party 0's endpoints in the order of rank; another's endpoint to party 0.
    pub peers: Vec<Endpoint>,
    pub deadline: Deadline,
    channels: Vec<Channel>,
    side: Option<Box<Side<T>>>,
    baton: Option<Baton<T>>,
}

impl<'stage, T: Tested> Party<'stage, T> {
    pub fn new(
        stage: &'stage Stage<T>,
        rank: usize,
        channels: Vec<Channel>,
        side: Option<Box<Side<T>>>,
        baton: Option<Baton<T>>,
    ) -> Self {
        let side = side.or_else(|| baton.as_ref()?.1.recv().ok());
        Self { stage, rank, peers: vec![], deadline: Deadline::default(), channels, side, baton }
    }

    pub fn side(&mut self) -> &mut Side<T> {
        self.side.as_mut().expect("the party has its worker")
    }

    pub fn log(&mut self) -> &mut Log<T> {
        &mut self.side().log
    }

    pub fn peer(&self) -> Endpoint {
        self.peers[0]
    }

    /// Makes one pass.
    #[track_caller]
    #[inline(never)]
    pub fn step(&mut self) {
        let Side { worker, log } = self.side();
        let work = worker.progress(log);
        self.end_turn(work);
    }

    #[track_caller]
    fn end_turn(&mut self, work: usize) {
        if let (Some((give, take)), 0) = (&self.baton, work) {
            self.side =
                self.side.take().and_then(|side| give.send(side).ok().and(take.recv().ok()));
            assert!(self.side.is_some(), "the other party has ended");
        }
        self.deadline.turn(work);
    }

    /// Makes progress until `look` finds something.
    #[track_caller]
    pub fn until_some<R>(&mut self, mut look: impl FnMut(&mut Self) -> Option<R>) -> R {
        loop {
            match look(self) {
                Some(found) => return found,
                None => self.step(),
            }
        }
    }

    #[track_caller]
    pub fn until(&mut self, mut holds: impl FnMut(&mut Self) -> bool) {
        self.until_some(|party| holds(party).then_some(()));
    }

    /// Makes progress for long enough that what must not happen would have.
    pub fn linger(&mut self) {
        let end = Instant::now() + scaled(Duration::from_millis(10));
        (0..200).for_each(|_| self.step());
        self.until(|_| Instant::now() > end);
    }

    /// Party 0 tells all others; another tells party 0.
    #[track_caller]
    pub fn tell(&mut self, line: impl Display) {
        for channel in &mut self.channels {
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

    /// Waits for a line, and makes progress meanwhile only if the worker is this party's alone.
    #[track_caller]
    pub fn hear_unless_shared(&mut self) {
        while self.channels[0].try_hear().is_none() {
            if self.baton.is_some() { self.end_turn(0) } else { self.step() }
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
        assert_eq!(self.channels[0].hear(), "still", "the parties are out of step");
    }

    /// Makes no progress while the other party is in `while_frozen`.
    #[track_caller]
    pub fn freeze(&mut self) {
        self.meet();
        self.tell("frozen");
        while self.channels[0].try_hear().is_none() {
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

    /// Tells the other party this one's address, and learns its.
    #[track_caller]
    pub fn swap_addresses(&mut self) -> Address {
        self.tell(self.address());
        self.hear()
    }

    /// Drops the worker without a goodbye, and builds another.
    pub fn restart(&mut self) {
        self.side = None;
        self.side = Some(Side::new(self.stage.supplier.worker(self.stage.builder())));
    }

    /// Starts to connect, and makes that endpoint this party's peer.
    #[track_caller]
    pub fn dial(&mut self, connect: Connect<T::Name>) -> Endpoint {
        self.peers = vec![self.connect_with(connect).unwrap()];
        self.peer()
    }

    /// Waits for someone to connect, and makes that endpoint this party's peer.
    #[track_caller]
    pub fn answer(&mut self) -> Endpoint {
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
            self.dial(Connect::address(&address));
        }
        if self.rank == 0 || self.baton.is_none() {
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
        if let Some((give, _)) = &self.baton {
            // The last party to leave has nobody to give it to.
            let _ = self.side.take().map(|side| give.send(side));
        }
    }
}

#[track_caller]
fn assert_none(what: &str, items: impl Iterator<Item = impl Debug>) {
    let items: Vec<_> = items.collect();
    assert!(items.is_empty(), "{what} that the case did not expect: {items:?}");
}

impl<T: Tested> Drop for Party<'_, T> {
    fn drop(&mut self) {
        if let (true, Some(side)) = (thread::panicking(), &self.side) {
            let (test, worker) = (thread::current(), &side.worker);
            eprintln!("party {} of {}: {worker:?}", self.rank, test.name().unwrap_or("the test"));
            worker.endpoints().for_each(|peer| eprintln!("  {:?}", worker.endpoint_info(peer)));
        }
    }
}

impl<T: Tested> Deref for Party<'_, T> {
    type Target = Worker<T>;

    fn deref(&self) -> &Worker<T> {
        &self.side.as_ref().expect("the party has its worker").worker
    }
}

impl<T: Tested> DerefMut for Party<'_, T> {
    fn deref_mut(&mut self) -> &mut Worker<T> {
        &mut self.side().worker
    }
}
