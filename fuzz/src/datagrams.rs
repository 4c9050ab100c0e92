//! Datagrams into a live worker: honest ones, which are then altered, repeated, swapped or dropped.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use spinwire_core::Error;
use spinwire_core::datagram::{
    Carrier, Config, Datagrams, HEAD_BYTES, MIN_DATAGRAM_BYTES, Received, Route, Storage,
};
use spinwire_core::transport::{LinkId, Refusal, Target};

use super::input::Input;
use super::workload::{self, LIMITS};

type Queue = VecDeque<Vec<u8>>;

struct Vectors;

// SAFETY: a vector that nobody else can reach keeps its elements in place.
unsafe impl Storage for Vectors {
    type Array<T> = Vec<T>;

    fn array<T>(&mut self, len: usize, element: impl FnMut(usize) -> T) -> Result<Vec<T>, Error> {
        Ok((0..len).map(element).collect())
    }
}

struct Port {
    side: usize,
    queues: Rc<RefCell<[Queue; 2]>>,
    arrived: Vec<u8>,
}

// SAFETY: it panics only if a check fails, which ends the run.
unsafe impl Carrier for Port {
    type Name = ();
    type Peer = ();

    fn has_route(&self, _: &Target<()>, route: u8) -> bool {
        route == 0
    }

    fn route(&mut self, _: &Target<()>, _: u8) -> Result<Route<()>, Error> {
        Ok(Route { peer: (), timeout_ns: 1_000_000_000 })
    }

    fn open(&mut self, _: LinkId, (): &()) -> Result<usize, Error> {
        Ok(MIN_DATAGRAM_BYTES)
    }

    fn send(
        &mut self,
        _: Option<LinkId>,
        (): &(),
        head: &[u8; HEAD_BYTES],
        payload: &[u8],
    ) -> Result<(), Refusal> {
        self.queues.borrow_mut()[1 - self.side].push_back([head, payload].concat());
        Ok(())
    }

    fn receive(&mut self) -> Option<Received<'_, ()>> {
        self.arrived = self.queues.borrow_mut()[self.side].pop_front()?;
        Some(Received::Datagram((), &self.arrived))
    }
}

fn tamper(queue: &mut Queue, input: &mut Input) {
    let at = input.below(queue.len().max(1));
    let Some(mut datagram) = queue.remove(at) else {
        return queue.push_back(input.bytes(HEAD_BYTES + 8).to_vec());
    };
    match input.below(5) {
        0 => return,
        1 => queue.push_front(datagram.clone()),
        2 => datagram.resize(input.below(MIN_DATAGRAM_BYTES + 1), 0),
        3 => datagram
            .iter_mut()
            .skip(input.below(HEAD_BYTES + 40))
            .zip(input.bytes(2))
            .for_each(|(to, from)| *to ^= from),
        _ => {}
    }
    queue.push_back(datagram);
}

/// Runs the workload over reliable datagrams.
pub fn run(data: &[u8]) {
    let queues = Rc::<RefCell<[Queue; 2]>>::default();
    let transports = [0, 1].map(|side| {
        let mut config = Config::new("port", LIMITS.links(), MIN_DATAGRAM_BYTES, side as u64 + 1);
        config.shared_packets = 8;
        Datagrams::new(
            Port { side, queues: Rc::clone(&queues), arrived: Vec::new() },
            config,
            Vectors,
        )
        .unwrap()
    });
    workload::run(&mut Input(data), LIMITS, transports, |input| {
        tamper(&mut queues.borrow_mut()[input.below(2)], input)
    });
}
