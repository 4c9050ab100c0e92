//! What a worker meets, and leaves, in the process around it.

#![allow(unsafe_code)]

use crate::support::system::{descriptors, shared_mappings};
use crate::support::*;

tests!([shm tcp udp] no_descriptor_takes_the_place_of_a_closed_standard_stream);
tests!([shm] dropped_worker_frees_a_region_that_its_peer_has_not_let_go);
tests!([shm] middle_message_is_copied_directly_only_from_shareable_memory);
tests!([tcp udp] listener_that_starts_during_a_connect_is_reached_by_shared_memory);

/// Connects two workers of this thread, and gives the first one's endpoint and the second one's.
fn join(one: &mut Node, other: &mut Node) -> (Endpoint, Endpoint) {
    let peer = one.connect(&other.address()).unwrap();
    other.until(|other| {
        one.pass();
        !one.seen.connected.is_empty() && !other.seen.connected.is_empty()
    });
    one.accept();
    (peer, other.accept())
}

fn no_descriptor_takes_the_place_of_a_closed_standard_stream(kind: TransportKind) {
    // SAFETY: nothing uses the streams until they are back.
    let saved = [0, 1, 2].map(|stream| unsafe {
        let copy = libc::fcntl(stream, libc::F_DUPFD_CLOEXEC, 100);
        libc::close(stream);
        (copy, stream)
    });
    let [mut one, mut other] = [(); 2].map(|()| Node::with(builder(kind).may_sleep(true)));
    one.listen(&stable_name(kind, 0)).unwrap();
    let (peer, _) = join(&mut one, &mut other);
    let (message, room) = (one.memory(true, 1 << 20), other.memory(true, 1 << 20));
    one.send_tagged(peer, 1, message).map(drop).unwrap();
    let mut receive = other.recv_tagged(1, room).unwrap();
    other.until(|other| {
        one.pass();
        other.has_ended(&mut receive)
    });
    // SAFETY: it only asks about a number, and puts the stream back.
    let were_taken = saved.map(|(copy, stream)| unsafe {
        let is_taken = libc::fcntl(stream, libc::F_GETFD) >= 0;
        libc::dup2(copy, stream);
        is_taken
    });
    assert_eq!(were_taken, [false; 3]);
}

fn dropped_worker_frees_a_region_that_its_peer_has_not_let_go(kind: TransportKind) {
    let before = (descriptors(), shared_mappings());
    let (mut owner, mut reader) = (Node::new(kind), Node::new(kind));
    let memory = owner.memory(true, 2 << 20);
    let region = owner.register(memory, Access::READ | Access::WRITE).unwrap();
    let (to_owner, _) = join(&mut reader, &mut owner);
    let mut get = reader.get(to_owner, &owner.key(region).unwrap(), 0, Buffer::zeroed(8)).unwrap();
    reader.until(|reader| {
        owner.pass();
        reader.has_ended(&mut get)
    });
    drop(owner);
    drop(reader);
    assert_eq!((descriptors(), shared_mappings()), before);
}

/// Two workers stand for the two halves of one listener, so that the race is certain.
fn listener_that_starts_during_a_connect_is_reached_by_shared_memory(kind: TransportKind) {
    let (name, mut by_network, mut by_memory) =
        (stable_name(kind, 0), Node::new(kind), Node::new(Shm));
    let mut client = Node::with(builder(kind).transports([Shm, kind]));
    by_network.listen(&name).unwrap();
    let peer = client.connect_with(Connect::listener(name)).unwrap();
    by_memory.listen(&name).unwrap();
    client.until(|client| {
        by_network.pass();
        by_memory.pass();
        !client.seen.connected.is_empty()
    });
    let info = client.endpoint_info(peer).unwrap();
    assert_eq!((info.transport, info.passed_over.len()), (Some("shm"), 0));
    assert!(by_network.seen.connected.is_empty());
}

fn middle_message_is_copied_directly_only_from_shareable_memory(kind: TransportKind) {
    let (mut sender, mut receiver) = (Node::new(kind), Node::new(kind));
    let (peer, _) = join(&mut sender, &mut receiver);
    for is_shareable in [false, true] {
        let message = sender.memory(is_shareable, 64 << 10);
        let send = sender.send_tagged(peer, 1, message).unwrap();
        assert_eq!(matches!(send, Posted::Pending(_)), is_shareable);
    }
}
