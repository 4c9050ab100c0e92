//! Workers that sleep on their descriptors.

use std::thread::sleep;
use std::time::Instant;

use crate::support::*;

tests!(
    no_wakeup_is_lost_when_both_sides_sleep,
    sender_asleep_on_a_full_link_wakes_when_there_is_room,
    death_of_the_peer_wakes_a_sleeper,
    idle_worker_wakes_only_for_its_named_timers,
);

fn sleeper(kind: TransportKind) -> Node {
    Node::with(builder(kind).may_sleep(true))
}

/// Each side answers after a random delay, so that messages meet every stage of falling asleep.
fn rally(kind: TransportKind, node: &mut Node, peer: Endpoint, serves: bool) {
    let mut random = Random(serves.into());
    for round in 0..scaled(kind, 600) {
        let len = [8, 8, 8, 5000, 200_000][round as usize % 5];
        for is_sending in [serves, !serves] {
            let (start, delay) = (Instant::now(), random.micros(60));
            while start.elapsed() < delay {}
            if random.below(8) == 0 {
                sleep(random.micros(1500));
            }
            let operation = match is_sending {
                true => node.send_tagged(peer, round, content(round, len)),
                false => node.recv_tagged(round, Buffer::zeroed(len)),
            };
            let mut operation = operation.unwrap();
            node.sleep_until(|node| node.has_ended(&mut operation));
            assert!(is_content(round, len, node.finish(operation).checked().unwrap().data()));
        }
    }
}

fn no_wakeup_is_lost_when_both_sides_sleep(kind: TransportKind) {
    let mut node = sleeper(kind);
    let mut child = Child::spawn(kind, |kind, parent| {
        let mut node = sleeper(kind);
        let peer = node.connect(&parent.hear()).unwrap();
        rally(kind, &mut node, peer, true);
        let mut closing = node.close(peer, PATIENCE).unwrap();
        node.sleep_until(|node| node.has_ended(&mut closing));
    });
    child.tell(node.address());
    node.sleep_until(|node| !node.seen.connected.is_empty());
    let peer = node.accept();
    rally(kind, &mut node, peer, false);
    node.sleep_until(|node| node.seen.ends.contains_key(&peer));
    assert_eq!(node.bury(peer), EventKind::Closed);
    node.join(&mut child);
}

fn sender_asleep_on_a_full_link_wakes_when_there_is_room(kind: TransportKind) {
    const COUNT: u64 = 3000;
    /// Short messages run out of slots, and long ones out of bytes.
    fn length(number: u64) -> usize {
        if number < COUNT / 2 { 8 } else { 1000 }
    }
    let mut node = sleeper(kind);
    let (mut child, peer) = node.invite(kind, |kind, parent| {
        let (mut node, mut random) = (sleeper(kind), Random(9));
        let peer = node.call(&parent);
        parent.await_cue();
        for number in 0..COUNT {
            if random.below(300) == 0 {
                sleep(random.micros(20_000));
            }
            let mut receive = node.recv_tagged(Match::ANY, Buffer::zeroed(1000)).unwrap();
            node.sleep_until(|node| node.has_ended(&mut receive));
            assert!(is_content(number, length(number), node.finish(receive).data()));
        }
        assert_eq!(node.bury(peer), EventKind::Closed);
    });
    let mut refusals = 0;
    for number in 0..COUNT {
        node.sleep_until(|node| {
            let outcome = node.try_send_tagged(peer, number, &content(number, length(number)));
            assert!(matches!(outcome, Ok(()) | Err(Error::Full)));
            refusals += u64::from(outcome.is_err());
            if outcome.is_err() && refusals == 1 {
                child.tell("the link is full");
            }
            outcome.is_ok()
        });
    }
    assert!(refusals < 10 * COUNT, "the sender spins: {refusals} refusals");
    let mut closing = node.close(peer, PATIENCE).unwrap();
    node.sleep_until(|node| node.has_ended(&mut closing));
    node.join(&mut child);
}

fn death_of_the_peer_wakes_a_sleeper(kind: TransportKind) {
    let mut node = sleeper(kind);
    for is_link_full in [false, true] {
        let (child, peer) = node.invite(kind, |kind, parent| {
            let mut node = Node::new(kind);
            node.call(&parent);
            node.hear::<process::ThreadPath>(&parent).await_sleep();
            process::crash()
        });
        let receive = node.recv_tagged(Match::ANY.from(peer), Buffer::empty()).unwrap();
        child.tell(process::ThreadPath::current());
        while is_link_full && node.try_send_tagged(peer, 0, &[0; 1000]).is_ok() {}
        node.sleep_until(|node| node.seen.ends.contains_key(&peer));
        assert_eq!(node.finish(receive).status, Err(Error::PeerLost));
        assert_eq!(node.bury(peer), EventKind::Failed(Error::PeerLost));
    }
}

fn idle_worker_wakes_only_for_its_named_timers(kind: TransportKind) {
    let mut node = sleeper(kind);
    let (_child, peer) = node.invite(kind, |kind, parent| {
        let mut node = sleeper(kind);
        node.call(&parent);
        node.sleep_until(|node| !node.seen.ends.is_empty());
    });
    node.try_send(peer, 1, b"hello").unwrap();
    let flush = node.flush(peer).unwrap();
    node.finish(flush).checked().unwrap();
    node.run_for(millis(100), |_| {});
    let wakeups = node.count_wakeups(millis(1200));
    let allowed = match kind {
        Shm => 0,
        // The health check after the last send.
        Tcp | Rc => 2,
        // Three keepalives of each side, with their acknowledgements and the timers of those.
        _ => 18,
    };
    assert!(wakeups <= allowed, "{wakeups} wakeups");
    assert!(node.seen.ends.is_empty());
}
