//! Too little memory, address space or lockable memory.

use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::Resource;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use spinwire::MemoryLimit;

use crate::support::system::{limit, status};
use crate::support::*;

tests!([shm tcp udp]
    too_little_address_space_at_the_start_is_an_error_with_size_and_limit,
    too_little_address_space_for_a_peer_refuses_only_that_peer,
    too_little_lockable_memory_is_an_error_with_size_and_limit,
);
tests!([shm] too_little_shared_memory_is_an_error_with_size_and_limit);

const STEP_BYTES: usize = 32 << 10;

/// Runs `body` with only so much more address space.
fn with_headroom<T>(bytes: usize, body: impl FnOnce() -> T) -> T {
    limit(Resource::As, Some(status("VmSize") * 1024 + bytes as u64));
    let result = body();
    limit(Resource::As, None);
    result
}

#[track_caller]
fn assert_names_size_and_limit(error: impl ToString, what: &str) {
    let text = error.to_string();
    assert!(
        text.contains("cannot get ") && text.contains(&format!("{what} is limited to ")),
        "{text}"
    );
}

fn too_little_address_space_at_the_start_is_an_error_with_size_and_limit(kind: TransportKind) {
    // The first step is left to the heap, whose exhaustion aborts any Rust program.
    for headroom in (256 << 10..).step_by(STEP_BYTES) {
        let builder = builder(kind);
        match with_headroom(headroom, || builder.build()) {
            Ok(_) => return assert!(headroom > 1 << 20, "the limit had no effect"),
            Err(error) => assert_names_size_and_limit(error, "address space"),
        }
    }
}

fn too_little_address_space_for_a_peer_refuses_only_that_peer(kind: TransportKind) {
    let mut node = Node::with(builder(kind).ready_peers(1));
    let (_present, peer) = node.invite(kind, serve);
    let caller = Child::spawn(kind, |kind, parent| {
        let (mut node, address) = (Node::new(kind), parent.hear());
        loop {
            parent.await_cue();
            let peer = node.connect(&address).unwrap();
            node.until(|node| !node.seen.connected.is_empty() || !node.seen.ends.is_empty());
            if !node.seen.connected.is_empty() {
                parent.tell(true);
                return node.await_cue(&parent);
            }
            assert_eq!(node.bury(peer), EventKind::Failed(Error::PeerFull));
            parent.tell(false);
        }
    });
    caller.tell(node.address());

    // A peer of our own choosing is refused with the figures.
    let stranger = Node::new(kind).address();
    assert_names_size_and_limit(
        with_headroom(0, || node.connect(&stranger)).unwrap_err(),
        "address space",
    );

    let attempts = (0..).step_by(STEP_BYTES).position(|headroom| {
        with_headroom(headroom, || {
            caller.tell("call");
            node.hear(&caller)
        })
    });
    assert!(attempts > Some(0), "the limit had no effect");
    Stream::new(&mut node, peer).advance(&mut node, 20);
}

fn too_little_lockable_memory_is_an_error_with_size_and_limit(kind: TransportKind) {
    let mut rights = capabilities(None).unwrap();
    rights.effective -= CapabilitySet::IPC_LOCK;
    set_capabilities(None, rights).unwrap();
    limit(Resource::Memlock, Some(1 << 20));
    // As a trading process does, so that nothing of it is ever paged out.
    mlockall(MlockAllFlags::FUTURE).unwrap();
    let error = builder(kind).build().unwrap_err();
    assert_names_size_and_limit(&error, "locked memory");
    assert!(error.to_string().contains("limited to 1 MiB"), "{error}");
}

fn too_little_shared_memory_is_an_error_with_size_and_limit(kind: TransportKind) {
    let mut node = Node::new(kind);
    let error = node.allocate_shared(1 << 46).unwrap_err();
    assert!(
        matches!(error, Error::OutOfMemory { wanted, kind: MemoryLimit::Available, limit: 1.. } if wanted == 1 << 46),
        "{error:?}"
    );
    limit(Resource::Fsize, Some(2 << 20));
    assert_names_size_and_limit(node.allocate_shared(4 << 20).unwrap_err(), "file size");
    // What is granted is really there: touching it raises no SIGBUS.
    node.allocate_shared(2 << 20).unwrap().fill(1);
}
