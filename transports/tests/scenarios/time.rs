//! A worker that has spun, and then polls rarely, still knows the time.

use std::thread::sleep;

use crate::support::*;

on_each_transport!(
    deadline_is_noticed_within_a_few_slow_passes,
    deadline_counts_from_the_call_and_not_from_the_last_pass,
    workers_that_are_both_away_do_not_take_each_other_for_dead,
);

/// Long enough for the worker to read the clock as rarely as it ever does.
fn spin(node: &mut Node, more_passes: usize) {
    for _ in 0..1000 + more_passes {
        node.poll();
    }
}

/// Starts a close that cannot succeed, since the peer is stopped.
fn close_stopped(node: &mut Node, peer: Endpoint, timeout: Duration) -> Posted {
    let _ = node.send_tagged(peer, 1, Buffer::zeroed(1 << 20)).unwrap();
    node.close(peer, timeout).unwrap()
}

fn deadline_is_noticed_within_a_few_slow_passes(kind: TransportKind) {
    for phase in [0, 11, 22] {
        let (mut closer, mut stopped) = (node(kind), node(kind));
        let (peer, _) = connect(&mut closer, &mut stopped);
        let mut close = close_stopped(&mut closer, peer, Duration::from_millis(20));
        spin(&mut closer, phase);
        for _ in 0..4 {
            sleep(Duration::from_millis(25));
            closer.poll();
        }
        assert!(closer.has_ended(&mut close));
    }
}

fn deadline_counts_from_the_call_and_not_from_the_last_pass(kind: TransportKind) {
    const TIMEOUT: Duration = Duration::from_millis(40);
    let (mut closer, mut stopped) = (node(kind), node(kind));
    let (peer, _) = connect(&mut closer, &mut stopped);
    spin(&mut closer, 0);
    sleep(2 * TIMEOUT);
    let start = Instant::now();
    let close = close_stopped(&mut closer, peer, TIMEOUT);
    assert_eq!(finish(&mut [&mut closer], close).status, Err(Error::Timeout));
    assert!(start.elapsed() >= TIMEOUT);
}

fn workers_that_are_both_away_do_not_take_each_other_for_dead(kind: TransportKind) {
    const TIMEOUT: Duration = Duration::from_millis(500);
    let impatient = || Node::with(builder(kind).silence_timeout(Some(TIMEOUT)));
    let (mut first, mut second) = (impatient(), impatient());
    let (peer, _) = connect(&mut first, &mut second);
    for _ in 0..1000 {
        first.poll();
        second.poll();
    }
    let _ = first.send(peer, 1, Buffer::zeroed(8000)).unwrap();
    sleep(2 * TIMEOUT);
    // A stale clock would jump in one of these, after the peer's datagrams were stamped with it.
    for _ in 0..40 {
        first.poll();
        second.poll();
        sleep(Duration::from_millis(2));
    }
    assert_eq!((first.failure(), second.failure()), (None, None));
    assert_delivers(&mut first, peer, &mut second);
    assert_eq!(second.seen.messages_seen, 1);
}
