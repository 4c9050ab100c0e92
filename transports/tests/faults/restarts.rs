//! Servers that are killed, and start again under the same name.

use std::collections::HashSet;
use std::{env, fs, process};

use crate::support::system::{descriptors, shared_mappings};
use crate::support::*;

tests!(server_restarts_100_times_under_one_name);
tests!([shm] server_restarts_100_times_under_one_socket_path);

fn restart(kind: TransportKind, name: Name) {
    let mut node = Node::new(kind);
    let (mut identities, mut held) = (HashSet::new(), None);
    for round in 0..scaled(kind, 100) {
        let mut server = Child::spawn(kind, |kind, parent| {
            let mut node = Node::new(kind);
            node.listen(&parent.hear()).unwrap();
            parent.tell("listening");
            let peer = node.accept();
            let greeting = node.recv_tagged(0, Buffer::zeroed(8)).unwrap();
            let greeting = node.finish(greeting).checked().unwrap();
            node.try_send_tagged(peer, 0, greeting.data()).unwrap();
            node.bury(peer);
        });
        server.tell(name);
        // Every other time, the client is first.
        if round % 2 == 0 {
            server.await_cue();
        }
        let peer = node.connect_with(Connect::listener(name).retry_for(PATIENCE)).unwrap();
        let echo = node.recv_tagged(Match::ANY.from(peer), Buffer::zeroed(8)).unwrap();
        let greeting = node.send_tagged(peer, 0, content(round, 8)).unwrap();
        node.finish(greeting).checked().unwrap();
        assert!(is_content(round, 8, node.finish(echo).checked().unwrap().data()));
        assert!(identities.insert(node.endpoint_info(peer).unwrap().peer.unwrap()));

        server.kill();
        // This spares a datagram link the wait for its keepalive.
        let _ = node.try_send(peer, 1, &[]);
        assert_eq!(node.bury(peer), EventKind::Failed(Error::PeerLost));
        node.assert_drained();
        let now = (descriptors(), shared_mappings());
        assert_eq!(*held.get_or_insert(now), now, "descriptors and mappings");
    }
}

fn server_restarts_100_times_under_one_name(kind: TransportKind) {
    restart(kind, stable_name(kind, 0));
}

fn server_restarts_100_times_under_one_socket_path(kind: TransportKind) {
    let folder = env::temp_dir().join(format!("spinwire-restarts-{}", process::id()));
    fs::create_dir(&folder).unwrap();
    let path = folder.join("server.sock");
    let name = path.to_str().unwrap().parse().unwrap();
    restart(kind, name);
    // A killed server cannot remove its socket, but the next one that stops in order does.
    Node::new(kind).listen(&name).unwrap();
    fs::remove_dir(&folder).expect("nothing is left in the folder");
}
