//! Several workers on one thread.

use std::sync::atomic::{AtomicUsize, Ordering};
pub use std::time::{Duration, Instant};

pub use spinwire::conformance::deadline::Deadline;
pub use spinwire::conformance::node::{Node, Wait};
pub use spinwire::*;

/// A peer that is left out does not count as dead.
pub fn builder(kind: TransportKind) -> Builder {
    conformance::node::builder(kind).peers(8).silence_timeout(None)
}

pub fn node(kind: TransportKind) -> Node {
    Node::with(builder(kind))
}

/// Makes passes on all of `nodes` until `holds`.
#[track_caller]
pub fn until(nodes: &mut [&mut Node], mut holds: impl FnMut(&mut [&mut Node]) -> bool) {
    let mut deadline = Deadline::default();
    while !holds(nodes) {
        deadline.turn(nodes.iter_mut().map(|node| node.poll()).sum());
    }
}

/// Waits for an operation of the first node.
#[track_caller]
pub fn finish(nodes: &mut [&mut Node], mut operation: Posted) -> Completion {
    until(nodes, |nodes| nodes[0].has_ended(&mut operation));
    nodes[0].take(&mut Some(operation)).unwrap()
}

/// Returns each one's endpoint for the other.
#[track_caller]
pub fn connect(caller: &mut Node, callee: &mut Node) -> (Endpoint, Endpoint) {
    caller.connect(&callee.address()).unwrap();
    await_wireup(caller, callee)
}

#[track_caller]
pub fn await_wireup(caller: &mut Node, callee: &mut Node) -> (Endpoint, Endpoint) {
    until(&mut [caller, callee], |nodes| nodes.iter().all(|node| !node.seen.connected.is_empty()));
    (caller.seen.connected.pop_front().unwrap(), callee.seen.connected.pop_front().unwrap())
}

pub fn listen(kind: TransportKind, node: &mut Node) -> Name {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let local = format!("limits-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
    node.listen_on(if kind == TransportKind::Shm { &local } else { "127.0.0.1:0" })
}

pub fn register(node: &mut Node) -> Key {
    let memory = Buffer::from_vec(vec![0u64; 512]);
    let region = node.register(memory, Access::READ | Access::WRITE | Access::ATOMIC).unwrap();
    node.key(region).unwrap()
}

/// A long tagged message needs a request and frames on both sides.
#[track_caller]
pub fn assert_delivers(sender: &mut Node, peer: Endpoint, receiver: &mut Node) {
    const TAG: u64 = 0x600d;
    let send = sender.send_tagged(peer, TAG, Buffer::from_vec(vec![7u8; 100_000])).unwrap();
    let receive = receiver.recv_tagged(TAG, Buffer::zeroed(100_000)).unwrap();
    assert_eq!(finish(&mut [receiver, sender], receive).checked().unwrap().data(), [7; 100_000]);
    finish(&mut [sender, receiver], send).status.unwrap();
}
