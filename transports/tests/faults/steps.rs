//! Either side is killed at each step of each protocol.
//!
//! A step is a pass that did some work. One victim after another dies a step later than the last,
//! until one gets through its part.

use spinwire::Region;

use crate::support::process::{assert_killed, crash};
use crate::support::*;

tests!(
    killing_the_initiator_at_each_step_ends_every_request_once,
    killing_the_target_at_each_step_ends_every_request_once,
    killing_the_caller_at_each_step_of_wireup_leaves_nothing,
    killing_the_called_at_each_step_of_wireup_ends_every_request_once,
);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Protocol {
    Fragments,
    Synchronous,
    Rendezvous,
    Put,
    Get,
    Add,
    Flush,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    protocol: Protocol,
    shareable: bool,
}

fn cases(kind: TransportKind) -> Vec<Case> {
    use Protocol::*;
    let on_heap = [Fragments, Synchronous, Rendezvous, Put, Get, Add, Flush];
    let on_shareable = if kind == Shm { &on_heap[2..] } else { &[] };
    let heap_cases = on_heap.map(|protocol| Case { protocol, shareable: false });
    let shareable_cases = on_shareable.iter().map(|&protocol| Case { protocol, shareable: true });
    heap_cases.into_iter().chain(shareable_cases).collect()
}

const LONG_BYTES: usize = 600_000;
/// RDMA is tested in an emulated machine. This is still long enough for a direct read.
const EMULATED_LONG_BYTES: usize = 70_000;
const DATA: u64 = 1;
const DONE: u64 = 2;

/// One side's part in a case.
struct Part {
    case: Case,
    peer: Endpoint,
    region: Option<Region>,
    len: usize,
    operations: Vec<Posted>,
}

impl Part {
    fn new(node: &Node, peer: Endpoint, case: Case) -> Self {
        let len = match case.protocol {
            Protocol::Fragments => node.endpoint_info(peer).unwrap().eager_limit,
            Protocol::Synchronous | Protocol::Flush => 64,
            _ if matches!(node.endpoint_info(peer).unwrap().transport, Some("rc" | "ud")) => {
                EMULATED_LONG_BYTES
            }
            _ => LONG_BYTES,
        };
        Self { case, peer, region: None, len, operations: Vec::new() }
    }

    fn memory(&self, node: &mut Node, seed: u64) -> Buffer {
        let mut buffer = node.memory(self.case.shareable, self.len);
        stream::fill(seed, &mut buffer);
        buffer
    }

    /// Opens a region, and posts the receives for the data and for the initiator's last word.
    fn await_initiator(&mut self, node: &mut Node) -> String {
        let memory = self.memory(node, DATA);
        let region = *self.region.insert(node.register(memory, Access::all()).unwrap());
        let is_message = matches!(
            self.case.protocol,
            Protocol::Fragments | Protocol::Synchronous | Protocol::Rendezvous
        );
        for tag in is_message.then_some(DATA).into_iter().chain([DONE]) {
            let room = self.memory(node, 0);
            self.operations.push(node.recv_tagged(Match::tag(tag).from(self.peer), room).unwrap());
        }
        key_text(node.key(region).unwrap())
    }

    /// The peer may be dead already, so each call may be refused.
    fn initiate(&mut self, node: &mut Node, key: &str) -> Result<(), Error> {
        let (key, peer, data) = (parse_key(key), self.peer, self.memory(node, DATA));
        self.operations.push(match self.case.protocol {
            Protocol::Fragments | Protocol::Rendezvous => node.send_tagged(peer, DATA, data)?,
            Protocol::Synchronous => node.send_tagged(peer, Tag::new(DATA).synchronous(), data)?,
            Protocol::Put | Protocol::Flush => node.put(peer, &key, 0, data)?,
            Protocol::Get => node.get(peer, &key, 0, Buffer::zeroed(self.len))?,
            Protocol::Add => node.fetch_atomic(peer, &key, 0, Atomic::Add(1u64))?,
        });
        if self.case.protocol == Protocol::Flush {
            self.operations.extend([node.flush(peer)?, node.flush_all()?]);
        }
        node.fence(peer)?;
        self.operations.push(node.send_tagged(
            peer,
            Tag::new(DONE).synchronous(),
            Buffer::empty(),
        )?);
        Ok(())
    }

    fn has_ended(&mut self, node: &mut Node) -> bool {
        self.operations.iter_mut().all(|operation| node.has_ended(operation))
    }

    /// Each request has the right bytes or says that the peer is lost, and its buffer is back.
    fn conclude(self, node: &mut Node) {
        let carries_data = self.case.protocol != Protocol::Add;
        for (at, operation) in self.operations.into_iter().enumerate() {
            let completion = node.finish(operation);
            assert!(matches!(completion.status, Ok(()) | Err(Error::PeerLost)), "{completion:?}");
            if at == 0 && carries_data {
                assert_eq!(completion.buffer.len(), self.len, "{:?}", self.case);
                let is_whole =
                    completion.tag == DONE || is_content(DATA, self.len, completion.data());
                assert!(is_whole || completion.status.is_err(), "{:?}", self.case);
            }
        }
        assert_eq!(node.bury(self.peer), EventKind::Failed(Error::PeerLost));
        if let Some(region) = self.region {
            let deregistration = node.deregister(region).unwrap();
            assert_eq!(node.finish(deregistration).checked().unwrap().buffer.len(), self.len);
        }
    }
}

/// Crashes after `steps`, or exits without a word to the peer once it is through.
fn die_after(steps: u64, node: &mut Node, mut is_through: impl FnMut(&mut Node) -> bool) -> ! {
    let mut taken = 0;
    while taken < steps {
        if is_through(node) {
            std::process::exit(0);
        }
        taken += u64::from(node.pass() != 0);
    }
    crash()
}

/// Calls `attempt` for more and more steps, until its child gets through. Long transfers repeat one
/// step many times, so the later counts are sampled.
fn at_each_step(node: &mut Node, mut attempt: impl FnMut(&mut Node, u64) -> Child) {
    let mut steps = 0;
    loop {
        let mut child = attempt(node, steps);
        match node.exit_of(&mut child) {
            status if status.success() => return,
            status => assert_killed(status),
        }
        steps += 1 + steps / 4;
    }
}

fn kill_in_each_case(kind: TransportKind, victim: process::Role, is_target: bool) {
    let mut node = Node::new(kind);
    let mut parts = Vec::new();
    for (number, case) in cases(kind).into_iter().enumerate() {
        at_each_step(&mut node, |node, steps| {
            let (child, peer) = node.invite(kind, victim);
            let mut part = Part::new(node, peer, case);
            child.tell(number);
            child.tell(steps);
            if is_target {
                let key: String = node.hear(&child);
                assert!(matches!(part.initiate(node, &key), Ok(()) | Err(Error::PeerLost)));
            } else {
                child.tell(part.await_initiator(node));
            }
            parts.push(part);
            child
        });
    }
    println!("{} victims", parts.len());
    for part in parts {
        part.conclude(&mut node);
    }
    node.assert_drained();
}

fn take_part(kind: TransportKind, parent: &Parent) -> (Node, Part, u64) {
    let mut node = Node::new(kind);
    let peer = node.call(parent);
    let case = cases(kind)[node.hear::<usize>(parent)];
    let part = Part::new(&node, peer, case);
    (node, part, parent.hear())
}

fn killing_the_initiator_at_each_step_ends_every_request_once(kind: TransportKind) {
    let initiator = |kind, parent: Parent| {
        let (mut node, mut part, steps) = take_part(kind, &parent);
        part.initiate(&mut node, &parent.hear::<String>()).unwrap();
        die_after(steps, &mut node, |node| part.has_ended(node))
    };
    kill_in_each_case(kind, initiator, false);
}

fn killing_the_target_at_each_step_ends_every_request_once(kind: TransportKind) {
    let target = |kind, parent: Parent| {
        let (mut node, mut part, steps) = take_part(kind, &parent);
        parent.tell(part.await_initiator(&mut node));
        die_after(steps, &mut node, |node| part.has_ended(node))
    };
    kill_in_each_case(kind, target, true);
}

fn killing_the_caller_at_each_step_of_wireup_leaves_nothing(kind: TransportKind) {
    let mut node = Node::with(builder(kind).greeting_timeout(node::SILENCE_TIMEOUT));
    at_each_step(&mut node, |node, steps| {
        let child = Child::spawn(kind, |kind, parent| {
            let (mut node, address, steps) = (Node::new(kind), parent.hear(), parent.hear());
            node.connect(&address).unwrap();
            die_after(steps, &mut node, |node| !node.seen.connected.is_empty())
        });
        child.tell(node.address());
        child.tell(steps);
        child
    });
    // Whoever got far enough to be seen is reported lost. The others leave no trace.
    node.until(|node| {
        while let Some(peer) = node.seen.connected.pop_front() {
            assert_eq!(node.bury(peer), EventKind::Failed(Error::PeerLost));
        }
        node.stats().links.used == 0
    });
    node.assert_drained();
}

fn killing_the_called_at_each_step_of_wireup_ends_every_request_once(kind: TransportKind) {
    let mut node = Node::with(builder(kind).greeting_timeout(node::SILENCE_TIMEOUT));
    let mut calls = Vec::new();
    at_each_step(&mut node, |node, steps| {
        let child = Child::spawn(kind, |kind, parent| {
            let mut node = Node::new(kind);
            parent.tell(node.address());
            die_after(parent.hear(), &mut node, |node| !node.seen.connected.is_empty())
        });
        let address = node.hear(&child);
        let peer = node.connect(&address).unwrap();
        let send = node.send_tagged(peer, Tag::new(DATA).synchronous(), content(DATA, 64));
        let receive = node.recv_tagged(Match::ANY.from(peer), Buffer::zeroed(64));
        calls.push((peer, [send.unwrap(), receive.unwrap(), node.flush(peer).unwrap()]));
        child.tell(steps);
        child
    });
    for (peer, operations) in calls {
        let [send, receive, _flush] = operations.map(|operation| node.finish(operation).status);
        let EventKind::Failed(error) = node.bury(peer) else {
            panic!("a crash looks like a close")
        };
        assert!(matches!(error, Error::PeerLost | Error::Unreachable), "{error}");
        assert_eq!([send, receive], [Err(error); 2]);
    }
    node.assert_drained();
}
