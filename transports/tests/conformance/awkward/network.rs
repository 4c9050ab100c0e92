//! What the workers of one test share: their nodes, and the wires between them.

use std::collections::{BTreeMap, VecDeque};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::SeqCst};

use spinwire::Atomic;
use spinwire::transport::Header;

/// The frames that may wait at each end of a wire.
pub const WINDOW: usize = 24;

#[derive(Default)]
pub struct Network {
    pub nodes: Vec<Node>,
    /// A wire is two ends, whose numbers differ in the lowest bit.
    pub ends: Vec<End>,
}

pub struct Node {
    pub alive: bool,
    pub armed: bool,
    pub bell: UnixDatagram,
    /// The name of each listener.
    pub listeners: BTreeMap<u32, u64>,
    /// Ends that wait to be accepted, with the listener that they came to.
    pub knocks: VecDeque<(usize, Option<u32>)>,
    /// Regions and exposures, by their windows' keys.
    pub spans: BTreeMap<[u64; 2], Span>,
}

pub struct End {
    pub node: usize,
    pub inbound: VecDeque<(Header, Vec<u8>)>,
    pub closed: bool,
}

impl Network {
    /// Lays a wire, and returns the end at `from`.
    pub fn lay(&mut self, from: usize, to: usize, listener: Option<u32>) -> usize {
        let near = self.ends.len();
        self.ends.extend([from, to].map(|node| End { node, inbound: [].into(), closed: false }));
        self.nodes[to].knocks.push_back((near ^ 1, listener));
        self.wake(near ^ 1);
        near
    }

    /// Tells the owner of `end` that something has changed.
    pub fn wake(&mut self, end: usize) {
        let node = &mut self.nodes[self.ends[end].node];
        if std::mem::take(&mut node.armed) && node.alive {
            node.bell.send(&[0]).unwrap();
        }
    }

    pub fn deliver(&mut self, from: usize, header: Header, body: Vec<u8>) {
        self.ends[from ^ 1].inbound.push_back((header, body));
        self.wake(from ^ 1);
    }

    pub fn close(&mut self, end: usize) {
        self.ends[end].closed = true;
        self.wake(end ^ 1);
    }
}

/// Memory that a node has offered. It is valid while the node's table has it.
#[derive(Clone, Copy)]
pub struct Span {
    pub address: u64,
    pub len: u64,
}

impl Span {
    fn byte(&self, offset: u64) -> Option<&AtomicU8> {
        let at = std::ptr::with_exposed_provenance_mut(self.address.wrapping_add(offset) as usize);
        // SAFETY: the byte lies inside the span, and the network's lock keeps that valid.
        (offset < self.len).then(|| unsafe { AtomicU8::from_ptr(at) })
    }

    /// What lies outside the span reads as rubbish.
    pub fn read(&self, offset: u64, out: &mut [u8]) {
        for (at, slot) in (0..).zip(out) {
            *slot = self.byte(offset.wrapping_add(at)).map_or(0xee, |byte| byte.load(SeqCst));
        }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        for (at, &byte) in (offset..).zip(bytes) {
            self.byte(at).expect("a write lies inside its span").store(byte, SeqCst);
        }
    }

    pub fn update(&self, offset: u64, operation: Atomic) -> u64 {
        assert!(offset + 8 <= self.len && (self.address + offset).is_multiple_of(8));
        let at = std::ptr::with_exposed_provenance_mut((self.address + offset) as usize);
        // SAFETY: the word is aligned and lies inside the span, which the network's lock keeps valid.
        let word = unsafe { AtomicU64::from_ptr(at) };
        match operation {
            Atomic::Add(operand) => word.fetch_add(operand, SeqCst),
            Atomic::CompareSwap { expected, new } => {
                word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|found| found)
            }
            other => panic!("{other:?} is not a native atomic"),
        }
    }
}
