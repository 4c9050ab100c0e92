//! A peer that makes no progress is reported, and one that is merely busy is not.

use std::thread::sleep;

use crate::support::*;

on_each_transport!(
    stopped_peer_is_silent_after_the_timeout_and_responsive_when_it_goes_on,
    saturated_peer_is_never_silent,
    own_absence_is_not_the_peers_silence,
    sleeping_worker_wakes_to_report_silence,
);

const TIMEOUT: Duration = Duration::from_millis(12);
const PERIOD: Duration = Duration::from_millis(3);

/// Only the first has heartbeats on.
fn watcher_and_peer(kind: TransportKind) -> (Node, Endpoint, Node) {
    let watching = builder(kind).may_sleep(true).heartbeat_timeout(Some(TIMEOUT));
    let (mut watcher, mut peer) = (Node::with(watching), node(kind));
    let (endpoint, _) = connect(&mut watcher, &mut peer);
    watcher.seen.lists_events = true;
    (watcher, endpoint, peer)
}

fn count(node: &Node, kind: EventKind) -> usize {
    node.seen.events.iter().filter(|(event, _)| event.kind == kind).count()
}

fn stopped_peer_is_silent_after_the_timeout_and_responsive_when_it_goes_on(kind: TransportKind) {
    let (mut watcher, endpoint, mut peer) = watcher_and_peer(kind);
    for round in 1..=3 {
        let start = Instant::now();
        assert_delivers(&mut watcher, endpoint, &mut peer);
        while watcher.poll() != 0 {}
        // Each of these rounds ends a period, however late it is. Four passes learn the time.
        for _ in 0..5 {
            sleep(2 * PERIOD);
            (0..3).for_each(|_| _ = watcher.poll());
            while watcher.poll() != 0 {}
        }
        assert!(count(&watcher, EventKind::Silent) == round && start.elapsed() >= TIMEOUT);
        let info = watcher.endpoint_info(endpoint).unwrap();
        assert!(info.is_silent && info.since_heard >= Some(TIMEOUT), "{info:?}");
        assert_eq!(info.state, EndpointState::Connected);
        until(&mut [&mut watcher, &mut peer], |it| count(it[0], EventKind::Responsive) == round);
    }
}

/// A question to this peer would wait behind a full link.
fn saturated_peer_is_never_silent(kind: TransportKind) {
    let (mut watcher, endpoint, mut peer) = watcher_and_peer(kind);
    peer.seen.hook = Some(Box::new(|_, _| {
        sleep(Duration::from_micros(20));
        None
    }));
    for _ in 0..20 {
        while watcher.try_send(endpoint, 1, &[0; 64]).is_ok() {}
        sleep(PERIOD);
        peer.poll();
        watcher.poll();
    }
    assert_eq!(count(&watcher, EventKind::Silent), 0);
}

fn own_absence_is_not_the_peers_silence(kind: TransportKind) {
    let (mut watcher, _, mut peer) = watcher_and_peer(kind);
    for _ in 0..8 {
        sleep(2 * TIMEOUT);
        watcher.poll();
        while peer.poll() != 0 {}
    }
    assert_eq!(count(&watcher, EventKind::Silent), 0);
}

fn sleeping_worker_wakes_to_report_silence(kind: TransportKind) {
    let (mut watcher, _, _stopped) = watcher_and_peer(kind);
    watcher.sleep_until(|watcher| count(watcher, EventKind::Silent) == 1);
}

#[test]
fn timeout_below_ten_milliseconds_is_refused() {
    let mut builder = Builder::ignoring_environment();
    builder.set("heartbeat_timeout", "9ms").unwrap();
    assert!(builder.build().unwrap_err().to_string().contains("`heartbeat_timeout`"));
}
