//! What an endpoint is bound to, and the worker that enabling it builds.

use std::cell::RefCell;
use std::rc::Rc;

use spinwire::{SetupError, Worker};

use super::books::Books;
use super::peers::Peers;
use super::{Port, Ports, Shared};
use crate::abi::*;
use crate::queue::Queue;
use crate::status::{Code, Result, report};
use crate::vector::Vector;

/// Peers beyond those that the vector expects: some may connect unasked, or be inserted later.
const SPARE_PEERS: usize = 256;

/// Where one direction's completions go.
#[derive(Clone)]
pub struct Binding {
    pub queue: Rc<Queue>,
    default_flags: u64,
    /// `FI_COMPLETION`, unless completions are selective.
    forced_flags: u64,
}

impl Binding {
    pub fn new(queue: Rc<Queue>, default_flags: u64, selective: bool) -> Self {
        Self { queue, default_flags, forced_flags: if selective { 0 } else { FI_COMPLETION } }
    }

    #[inline(always)]
    pub(super) fn flags(&self, given: Option<u64>) -> u64 {
        given.unwrap_or(self.default_flags) | self.forced_flags
    }
}

/// An endpoint's bindings.
#[derive(Default)]
pub struct Plan {
    pub capabilities: u64,
    pub vector: Option<Rc<Vector>>,
    pub transmit: Option<Binding>,
    pub receive: Option<Binding>,
}

impl Plan {
    /// Builds the port, and adds it to `siblings` and to all that it is bound to.
    pub fn enable(&self, siblings: &Ports) -> Result<Shared> {
        let vector = self.vector.clone().ok_or(Code(FI_ENOAV))?;
        // A direction that the endpoint lacks needs no queue, and never uses the one that it gets.
        let binding = |direction, own: &Option<Binding>, other: &Option<Binding>| {
            let stand_in = other.as_ref().filter(|_| self.capabilities & direction == 0);
            own.as_ref().or(stand_in).cloned().ok_or(Code(FI_ENOCQ))
        };
        let transmit = binding(FI_SEND, &self.transmit, &self.receive)?;
        let receive = binding(FI_RECV, &self.receive, &self.transmit)?;
        let worker = self.build(vector.expected_len()).map_err(|error| {
            report(format_args!("cannot enable the endpoint: {error}"));
            error.kind()
        })?;
        if let Ok(descriptor) = worker.descriptor() {
            transmit.queue.watch(descriptor)?;
            if !Rc::ptr_eq(&transmit.queue, &receive.queue) {
                receive.queue.watch(descriptor)?;
            }
        }
        let books = Books {
            capabilities: self.capabilities,
            transmit,
            receive,
            peers: Peers::new(vector),
            pending: Default::default(),
            untagged: Default::default(),
            unconfirmed: Default::default(),
            claimed: Default::default(),
            connections: Default::default(),
            closing: false,
        };
        let port = Rc::new(RefCell::new(Port { worker, books }));
        self.sets(siblings).for_each(|set| set.add(&port));
        Ok(port)
    }

    /// Undoes [`enable`](Self::enable), and closes the port's connections.
    pub fn disable(&self, port: &Shared, siblings: &Ports) {
        self.sets(siblings).for_each(|set| set.remove(port));
        let mut port = port.borrow_mut();
        if let Ok(descriptor) = port.worker.descriptor() {
            self.queues().for_each(|queue| queue.unwatch(descriptor));
        }
        port.close(siblings);
    }

    fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.transmit.iter().chain(&self.receive).map(|binding| &*binding.queue)
    }

    fn sets<'a>(&'a self, siblings: &'a Ports) -> impl Iterator<Item = &'a Ports> {
        let vector = self.vector.iter().map(|vector| &vector.ports);
        self.queues().map(|queue| &queue.ports).chain(vector).chain([siblings])
    }

    fn build(&self, expected_peers: usize) -> std::result::Result<Worker, SetupError> {
        let may_sleep = self.queues().any(|queue| queue.descriptor().is_some());
        let mut builder = Worker::builder().may_sleep(may_sleep);
        let peers = expected_peers.saturating_add(SPARE_PEERS).to_string();
        let defaults = [
            ("transports", "self,shm,rc,tcp"),
            ("port", "any"),
            ("grows", "yes"),
            ("peers", &peers),
        ];
        for (name, value) in defaults {
            let chosen = std::env::var(format!("SPINWIRE_{}", name.to_uppercase()));
            if !chosen.is_ok_and(|chosen| !chosen.trim().is_empty()) {
                builder.set(name, value)?;
            }
        }
        builder.build()
    }
}
