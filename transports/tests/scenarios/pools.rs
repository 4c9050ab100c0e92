//! A peer that is stopped or paused holds only its own share of a worker's requests and memory.

use crate::support::*;

on_each_transport!(
    stopped_peer_leaves_requests_for_the_others,
    several_stopped_peers_leave_requests_for_the_others,
    one_peer_takes_4096_queued_sends,
    paused_peer_runs_out_of_credit_although_the_store_grows,
);

type Start = fn(&mut Node, Endpoint, &Key) -> Result<Posted, Error>;

/// Each stays pending while its peer is stopped, at the latest once the link is full.
const OPERATIONS: [Start; 6] = [
    |node, peer, _| Ok(node.send(peer, 1, Buffer::zeroed(64))?),
    |node, peer, _| Ok(node.send_tagged(peer, Tag::new(1).synchronous(), Buffer::zeroed(8))?),
    |node, peer, key| Ok(node.put(peer, key, 0, Buffer::zeroed(2048))?),
    |node, peer, key| Ok(node.get(peer, key, 0, Buffer::zeroed(8))?),
    |node, peer, key| node.fetch_atomic(peer, key, 0, Atomic::Add(1u64)),
    |node, peer, key| node.get(peer, key, 0, Buffer::zeroed(8)).map(|_| node.flush(peer))?,
];

fn check_stopped_peers(kind: TransportKind, count: usize) {
    for start in OPERATIONS {
        let (mut feed, mut healthy) = (Node::with(builder(kind).requests(256)), node(kind));
        let (to_healthy, from_feed) = connect(&mut feed, &mut healthy);
        let mut stopped: Vec<_> = (0..count).map(|_| node(kind)).collect();
        let peers: Vec<_> =
            stopped.iter_mut().map(|it| (connect(&mut feed, it).0, register(it))).collect();
        for (peer, key) in &peers {
            let refusal = (0..1_000_000).find_map(|_| start(&mut feed, *peer, key).err());
            assert!(matches!(refusal, Some(Error::Exhausted(_))), "{refusal:?}");
        }
        assert_delivers(&mut feed, to_healthy, &mut healthy);
        assert_delivers(&mut healthy, from_feed, &mut feed);
        for (peer, _) in peers {
            let close = feed.close(peer, Duration::from_millis(1)).unwrap();
            // What is in a shared ring counts as delivered.
            let status = finish(&mut [&mut feed], close).status;
            assert!(matches!(status, Ok(()) | Err(Error::Timeout)), "{status:?}");
        }
    }
}

fn stopped_peer_leaves_requests_for_the_others(kind: TransportKind) {
    check_stopped_peers(kind, 1);
}

fn several_stopped_peers_leave_requests_for_the_others(kind: TransportKind) {
    check_stopped_peers(kind, 3);
}

fn one_peer_takes_4096_queued_sends(kind: TransportKind) {
    let (mut sender, mut receiver) = (node(kind), node(kind));
    // Before wireup none can leave.
    let peer = sender.connect(&receiver.address()).unwrap();
    for _ in 0..4096 {
        assert!(sender.send(peer, 1, Buffer::zeroed(8)).unwrap().request().is_some());
    }
    until(&mut [&mut receiver, &mut sender], |nodes| nodes[0].seen.messages_seen == 4096);
}

fn paused_peer_runs_out_of_credit_although_the_store_grows(kind: TransportKind) {
    let (mut sender, mut receiver) = (node(kind), Node::with(builder(kind).grows(true)));
    let (peer, paused) = connect(&mut sender, &mut receiver);
    receiver.pause(paused).unwrap();
    let (mut sent, most) = (0, 2 * receiver.limits().credit_bytes / 1000);
    for _ in 0..2000 {
        while sender.try_send(peer, 1, &[1u8; 1000]).is_ok() {
            sent += 1;
            assert!(sent <= most, "the sender has used twice its credit");
        }
        sender.poll();
        receiver.poll();
    }
    assert_eq!(receiver.seen.messages_seen, 0);
    receiver.resume(paused).unwrap();
    until(&mut [&mut receiver, &mut sender], |nodes| nodes[0].seen.messages_seen == sent);
}
