//! What becomes of data that a peer is not reading.

use std::time::Duration;

use spinwire::{Endpoint, Error, TransportKind};

use crate::node::{NETWORK, Node, Talk, close, on_loopback, until};

/// A client whose link is full, its endpoint, the server, and the messages that were accepted.
fn backed_up(kind: TransportKind) -> (Node, Endpoint, Node, usize) {
    let roomy = || on_loopback(&[kind]).credit_bytes(32 << 20).credit_messages(32 << 10);
    let [mut client, mut server] = [(); 2].map(|()| Node::with(roomy().peers(1).ready_peers(1)));
    let peer = Talk::by_address(&mut client, &mut server).peers[0];
    let accepted =
        (0..).take_while(|_| client.worker.try_send(peer, 1, &[0; 1024]).is_ok()).count();
    (client, peer, server, accepted)
}

fn received_before_the_end(mut server: Node) -> usize {
    until(|| {
        server.poll();
        server.failure()
    });
    server.seen.messages.len()
}

#[test]
fn data_that_is_still_on_this_host_is_discarded_when_the_program_gives_up() {
    for (kind, is_forced) in NETWORK.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let (mut client, peer, server, accepted) = backed_up(kind);
        if is_forced {
            client.worker.release(peer).unwrap();
        } else {
            assert_eq!(close(&mut client, peer, Duration::from_millis(20)), Err(Error::Timeout));
        }
        let received = received_before_the_end(server);
        // More is missing than tcp's own buffer holds.
        assert!(received + 32 < accepted, "{kind}: {received} of {accepted}");
    }
}

#[test]
fn dropped_worker_leaves_its_data_to_the_kernel_as_an_exit_does() {
    for kind in NETWORK {
        let (client, _, server, accepted) = backed_up(kind);
        drop(client);
        let received = received_before_the_end(server);
        assert!(received + 32 > accepted, "{kind}: {received} of {accepted}");
    }
}
