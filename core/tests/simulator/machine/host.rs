//! A node's clock, memory, alarm and signal.

#![allow(unsafe_code)]

use std::{mem::MaybeUninit, ptr::NonNull};

use spinwire_core::{Error, Host, Memory, MemoryLimit, Trace};

use crate::{
    coverage,
    random::{log, now_ns, percent, singleton},
    world,
};

singleton!(Hosts);

#[derive(Clone, Copy, Default)]
pub struct Switches {
    pub alarm_ns: Option<u64>,
    pub signalled: bool,
    /// The process is being killed, so its worker gets no chance to clean up.
    pub killed: bool,
}

#[derive(Default)]
pub struct Hosts {
    pub nodes: Vec<Switches>,
    pub shortage_percent: usize,
    /// All memory that workers have been given.
    pub given_bytes: usize,
    memory: Vec<NonNull<[MaybeUninit<u8>]>>,
    hosts: Vec<NonNull<NodeHost>>,
}

impl Hosts {
    pub fn memory(&mut self, bytes: usize) -> Memory {
        self.given_bytes += bytes;
        let mut memory = NonNull::from(Box::leak(Box::new_uninit_slice(bytes)));
        self.memory.push(memory);
        // SAFETY: it is freed only by `reset`, after the run's workers.
        unsafe { memory.as_mut() }
    }

    pub fn host(&mut self, node: usize) -> &'static mut dyn Host {
        self.nodes[node] = Switches::default();
        let mut host = NonNull::from(Box::leak(Box::new(NodeHost(node))));
        self.hosts.push(host);
        // SAFETY: as in `memory`.
        unsafe { host.as_mut() }
    }

    /// Frees what the last run's workers were given. They must be gone.
    pub fn reset(&mut self, nodes: usize) {
        // SAFETY: each was leaked from a box, and its worker is gone.
        unsafe {
            self.memory.drain(..).for_each(|memory| drop(Box::from_raw(memory.as_ptr())));
            self.hosts.drain(..).for_each(|host| drop(Box::from_raw(host.as_ptr())));
        }
        *self = Self { nodes: vec![Switches::default(); nodes], ..Self::default() };
    }
}

struct NodeHost(usize);

impl Host for NodeHost {
    fn now_ns(&mut self) -> u64 {
        now_ns()
    }

    fn more_memory(&mut self, bytes: usize) -> Result<Memory, Error> {
        if percent(with(|hosts| hosts.shortage_percent)) {
            coverage::count("host", "out of memory");
            let kind = MemoryLimit::Available;
            return Err(Error::OutOfMemory { wanted: bytes as u64, kind, limit: 0 });
        }
        Ok(with(|hosts| hosts.memory(bytes)))
    }

    fn arm(&mut self, alarm_ns: Option<u64>) -> bool {
        with(|hosts| {
            hosts.nodes[self.0].alarm_ns = alarm_ns;
            !hosts.nodes[self.0].signalled
        })
    }

    fn sleep(&mut self, timeout_ns: u64) {
        let end_ns = now_ns() + timeout_ns;
        while now_ns() < end_ns && !world::is_woken(self.0) {
            world::meanwhile(self.0);
        }
    }

    fn take_signal(&mut self) -> bool {
        with(|hosts| std::mem::take(&mut hosts.nodes[self.0].signalled))
    }

    fn is_forked_copy(&self) -> bool {
        with(|hosts| hosts.nodes[self.0].killed)
    }

    fn trace(&mut self, trace: &Trace) {
        log!("node {}   {trace:?}", self.0);
        match *trace {
            Trace::Received(frame) => coverage::count("frame", frame.kind),
            Trace::Step { subject, detail } => coverage::count(subject, detail),
            _ => {}
        }
    }
}
