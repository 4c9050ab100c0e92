//! Peers that are killed or stopped at any moment.

use std::time::Instant;

use crate::support::process::{assert_killed, crash};
use crate::support::*;

const LOST: EventKind = EventKind::Failed(Error::PeerLost);

tests!(
    killing_one_client_costs_the_other_nothing,
    full_link_to_stopped_peer_ends_in_an_error_when_it_is_killed,
    full_link_to_stopped_peer_delivers_everything_when_it_continues,
);
tests!([shm tcp udp] killed_peer_is_reported_within_100_ms);

fn killing_one_client_costs_the_other_nothing(kind: TransportKind) {
    let (mut node, mut random) = (Node::new(kind), Random(1));
    let (mut bystander, peer) = node.invite(kind, serve);
    let mut steady = Stream::new(&mut node, peer);
    let mut victims = Vec::new();
    for round in 0..scaled(kind, 20) {
        let crashes_itself = round % 2 == 1;
        let (mut child, peer) =
            node.invite(kind, if crashes_itself { crash_mid_write } else { serve });
        let mut stream = Stream::new(&mut node, peer);
        node.run_for(random.micros(10_000), |node| {
            assert!(steady.pump(node) && stream.pump(node));
        });
        if crashes_itself {
            child.tell("crash");
            assert_killed(node.until_some(|node| {
                stream.pump(node);
                child.status()
            }));
        } else {
            child.kill();
        }
        steady.advance(&mut node, 5);
        victims.push(stream);
    }
    for stream in victims {
        assert_eq!(stream.finish(&mut node), LOST);
    }
    assert!(node.seen.messages.is_empty(), "half a message was delivered");
    steady.advance(&mut node, 20);
    bystander.kill();
    assert_eq!(steady.finish(&mut node), LOST);
    node.assert_drained();
}

fn crash_mid_write(kind: TransportKind, parent: Parent) {
    let mut node = Node::new(kind);
    let peer = node.call(&parent);
    let mut stream = Stream::new(&mut node, peer);
    node.until(|node| stream.pump(node) && parent.has_cued());
    node.until(|node| {
        let half_written = |slot: &mut [u8]| {
            slot[..500].fill(0xff);
            crash()
        };
        assert_eq!(node.try_send_with(peer, 1, 1000, half_written), Err(Error::Full));
        false
    });
}

const MESSAGE_BYTES: usize = 1000;
const QUEUED: u64 = 50;

/// Stops a receiver, sends until that is refused, and queues some more. Returns the count in all.
fn fill_link(kind: TransportKind, node: &mut Node) -> (Child, Endpoint, u64, Vec<Posted>) {
    let (child, peer) = node.invite(kind, |kind, parent| {
        let mut node = Node::new(kind);
        let peer = node.call(&parent);
        let count = node.hear(&parent);
        assert_eq!(node.bury(peer), EventKind::Closed);
        assert_eq!(node.seen.messages.len(), count);
        for (number, message) in (0..).zip(&node.seen.messages) {
            assert!(is_content(number, MESSAGE_BYTES, &message.data));
        }
    });
    child.stop();
    let mut sent = 0;
    node.run_for(millis(50), |node| {
        loop {
            match node.try_send(peer, 1, &content(sent, MESSAGE_BYTES)) {
                Ok(()) => sent += 1,
                Err(error) => break assert_eq!(error, Error::Full),
            }
            assert!(sent < 100_000, "the link never fills");
        }
    });
    let queue = |number| node.send(peer, 1, content(number, MESSAGE_BYTES)).unwrap();
    let queued = (sent..sent + QUEUED).map(queue).collect();
    (child, peer, sent + QUEUED, queued)
}

fn full_link_to_stopped_peer_ends_in_an_error_when_it_is_killed(kind: TransportKind) {
    let mut node = Node::new(kind);
    let (mut child, peer, _, queued) = fill_link(kind, &mut node);
    child.kill();
    let last = node.until_some(|node| {
        Some(node.try_send(peer, 1, &[0; MESSAGE_BYTES])).filter(|it| *it != Err(Error::Full))
    });
    assert_eq!(last, Err(Error::PeerLost));
    let statuses: Vec<_> = queued.into_iter().map(|send| node.finish(send).status).collect();
    assert_eq!(statuses.last(), Some(&Err(Error::PeerLost)));
    assert_eq!(node.try_send(peer, 1, &[]), Err(Error::PeerLost));
    assert_eq!(node.bury(peer), LOST);
    node.assert_drained();
}

fn full_link_to_stopped_peer_delivers_everything_when_it_continues(kind: TransportKind) {
    let mut node = Node::new(kind);
    let (mut child, peer, count, queued) = fill_link(kind, &mut node);
    child.tell(count);
    child.resume();
    let closing = node.close(peer, PATIENCE).unwrap();
    for operation in queued.into_iter().chain([closing]) {
        assert_eq!(node.finish(operation).status, Ok(()));
    }
    node.join(&mut child);
    node.assert_drained();
}

fn killed_peer_is_reported_within_100_ms(kind: TransportKind) {
    let mut node = Node::new(kind);
    for idle_ms in [0, 1, 30, 150] {
        let (mut child, peer) = node.invite(kind, serve);
        node.run_for(millis(idle_ms), |_| {});
        child.kill();
        let death = Instant::now();
        // A datagram link learns of it only by sending: this, or the next keepalive.
        if kind == Udp {
            let _ = node.try_send(peer, 1, &[]);
        }
        node.by(death + millis(100), |node| node.seen.ends.contains_key(&peer));
        println!("reported after {:?}", death.elapsed());
        assert_eq!(node.bury(peer), LOST);
    }
}
