//! Graceful closes that meet a full link, another close, a stopped peer or a paused one.

use std::time::{Duration, Instant};

use crate::support::*;

tests!(
    close_with_a_full_link_times_out_by_its_deadline,
    close_against_a_stopped_peer_times_out_by_its_deadline,
    close_from_both_sides_with_full_links_ends_on_both,
    close_during_wireup_delivers_what_was_queued,
    close_during_a_wireup_that_hangs_times_out_by_its_deadline,
    paused_receiver_gets_everything_of_a_sender_that_closed_and_exited,
    paused_receiver_gets_a_prefix_and_a_failure_if_the_close_timed_out,
    receiver_that_does_not_poll_sees_what_the_close_reported,
);

const SHORT: Duration = millis(200);
const MESSAGE_BYTES: usize = 1000;
/// More messages than a peer has credit for, even by header alone.
const FLOOD: u64 = 1500;

/// Closes, and requires a status by the deadline and an end of every other operation.
#[track_caller]
fn close(
    node: &mut Node,
    peer: Endpoint,
    timeout: Duration,
    rest: Vec<Posted>,
) -> Result<(), Error> {
    let mut closing = node.close(peer, timeout).unwrap();
    node.by(Instant::now() + timeout, |node| node.has_ended(&mut closing));
    let status = node.finish(closing).status;
    for operation in rest {
        let completion = node.finish(operation);
        assert!(status.is_err() || completion.status.is_ok(), "the close hid {completion:?}");
    }
    status
}

fn flood(node: &mut Node, peer: Endpoint) -> Vec<Posted> {
    let send = |number| node.send_tagged(peer, number, content(number, MESSAGE_BYTES)).unwrap();
    (0..FLOOD).map(send).collect()
}

/// A child's role: makes progress, receives nothing, and must see a failure.
fn ignore_messages(kind: TransportKind, parent: Parent) {
    let mut node = Node::new(kind);
    let peer = node.call(&parent);
    assert_eq!(node.bury(peer), EventKind::Failed(Error::PeerLost));
    node.assert_drained();
}

fn close_with_a_full_link_times_out_by_its_deadline(kind: TransportKind) {
    let mut node = Node::new(kind);
    let (mut child, peer) = node.invite(kind, ignore_messages);
    let sends = flood(&mut node, peer);
    assert_eq!(close(&mut node, peer, SHORT, sends), Err(Error::Timeout));
    node.join(&mut child);
    node.assert_drained();
}

fn close_against_a_stopped_peer_times_out_by_its_deadline(kind: TransportKind) {
    let mut node = Node::new(kind);
    let (mut child, peer) = node.invite(kind, ignore_messages);
    child.stop();
    let sends = vec![node.send_tagged(peer, 0, content(0, 1 << 20)).unwrap()];
    assert_eq!(close(&mut node, peer, SHORT, sends), Err(Error::Timeout));
    child.resume();
    node.join(&mut child);
    node.assert_drained();
}

fn close_from_both_sides_with_full_links_ends_on_both(kind: TransportKind) {
    fn flood_and_close(node: &mut Node, peer: Endpoint, other: &process::Channel) {
        let sends = flood(node, peer);
        node.until(|node| node.stats().unexpected_messages > 0);
        other.tell("full");
        node.await_cue(other);
        // Each side discards what the other sends, so neither has to wait for its deadline.
        assert_ne!(close(node, peer, PATIENCE / 2, sends), Err(Error::Timeout));
        node.assert_drained();
    }
    let mut node = Node::new(kind);
    for _ in 0..scaled(kind, 4) {
        let (mut child, peer) = node.invite(kind, |kind, parent| {
            let mut node = Node::new(kind);
            let peer = node.call(&parent);
            flood_and_close(&mut node, peer, &parent);
        });
        flood_and_close(&mut node, peer, &child);
        node.join(&mut child);
    }
}

/// A child that tells its address, and polls only from its cue on.
fn spawn_late_receiver(kind: TransportKind) -> (Child, Address) {
    let child = Child::spawn(kind, |kind, parent| {
        let mut node = Node::new(kind);
        parent.tell(node.address());
        parent.await_cue();
        let peer = node.accept();
        assert_eq!(node.bury(peer), EventKind::Closed);
        assert!(node.seen.messages.iter().map(|it| &it.data).eq([b"queued"]));
    });
    let address = child.hear();
    (child, address)
}

fn close_during_wireup_delivers_what_was_queued(kind: TransportKind) {
    let (mut node, (mut child, address)) = (Node::new(kind), spawn_late_receiver(kind));
    let peer = node.connect(&address).unwrap();
    let sends = vec![node.send(peer, 1, Buffer::copy_of(b"queued")).unwrap()];
    child.tell("poll");
    assert_eq!(close(&mut node, peer, PATIENCE / 2, sends), Ok(()));
    node.join(&mut child);
    node.assert_drained();
}

fn close_during_a_wireup_that_hangs_times_out_by_its_deadline(kind: TransportKind) {
    let (mut node, (_child, address)) = (Node::new(kind), spawn_late_receiver(kind));
    let peer = node.connect(&address).unwrap();
    let sends = vec![node.send(peer, 1, Buffer::copy_of(b"queued")).unwrap()];
    assert_eq!(close(&mut node, peer, SHORT, sends), Err(Error::Timeout));
    node.assert_drained();
}

/// Has a child send `count` messages, close and exit with unread input, while this side's endpoint
/// is paused or it does not poll at all. Returns whether the close succeeded.
fn send_close_and_exit(kind: TransportKind, count: u64, timeout: Duration, polls: bool) -> bool {
    let mut node = Node::new(kind);
    let (mut child, peer) = node.invite(kind, |kind, parent| {
        let mut node = Node::new(kind);
        let peer = node.call(&parent);
        let (count, timeout) = (node.hear(&parent), millis(parent.hear()));
        let send = |number| node.send(peer, 1, content(number, MESSAGE_BYTES)).unwrap();
        let sends = (0..count).map(send).collect();
        parent.tell(close(&mut node, peer, timeout, sends).is_ok());
        std::process::exit(0);
    });
    node.pause(peer).unwrap();
    node.try_send_tagged(peer, 0, b"never read").unwrap();
    child.tell(count);
    child.tell(timeout.as_millis());
    let succeeded = match polls {
        true => node.until_some(|node| {
            let _ = node.try_send_tagged(peer, 0, b"nor this");
            child.try_hear()
        }),
        false => child.hear(),
    };
    child.join();
    node.run_for(millis(20), |_| {});
    assert!(node.seen.messages.is_empty(), "the pause did not hold");

    node.resume(peer).unwrap();
    let end = node.bury(peer);
    for (number, message) in (0..).zip(&node.seen.messages) {
        assert!(is_content(number, MESSAGE_BYTES, &message.data));
    }
    if succeeded {
        assert_eq!((end, node.seen.messages.len() as u64), (EventKind::Closed, count));
    } else {
        assert_eq!(end, EventKind::Failed(Error::PeerLost));
    }
    node.assert_drained();
    succeeded
}

fn paused_receiver_gets_everything_of_a_sender_that_closed_and_exited(kind: TransportKind) {
    for count in [0, 1, 200] {
        assert!(send_close_and_exit(kind, count, PATIENCE / 2, true));
    }
}

fn paused_receiver_gets_a_prefix_and_a_failure_if_the_close_timed_out(kind: TransportKind) {
    assert!(!send_close_and_exit(kind, FLOOD, SHORT, true));
}

fn receiver_that_does_not_poll_sees_what_the_close_reported(kind: TransportKind) {
    // Only a ring holds messages for a receiver that does nothing.
    assert_eq!(send_close_and_exit(kind, 20, SHORT, false), kind == Shm);
    assert!(!send_close_and_exit(kind, FLOOD, SHORT, false));
}
