//! Microbenchmarks of the core's parts, on one thread with a warm cache.

mod harness;

use std::hint::black_box;
use std::time::{Duration, Instant};

use spinwire::{EndpointState, Hold, TransportKind, Worker};
use spinwire_core::arbiter::{Answer, Arbiter, Group};
use spinwire_core::fifo::{Entry, Geometry, Line, Mpsc, ring};
use spinwire_core::matching::{Pattern, Receives, UnexpectedQueue};
use spinwire_core::memory::{Arena, Links, NONE};
use spinwire_core::transport::Header;

use crate::harness::Harness;

fn main() {
    let harness = Harness::new();
    fifos(&harness);
    arbiter(&harness);
    matching(&harness);
    idle_pass(&harness);
}

fn fifos(harness: &Harness) {
    let geometry = Geometry::new(80 << 10, 4096).unwrap();
    for len in [8, 256, 4096] {
        let mut memory = vec![Line::ZERO; geometry.lines()];
        let (mut producer, mut consumer) = ring(&mut memory, geometry).unwrap();
        let (sent, mut received) = (vec![1; len], vec![0; len]);
        harness.measure(&format!("fifo: single producer, {len} B in and out"), || {
            while producer.push(Header([1, 2, 3]), black_box(&sent)).is_err() {
                consumer.free();
            }
            let copy = |_, body: &[u8]| black_box(&mut received).copy_from_slice(body);
            assert_eq!(consumer.pop_with(copy), Ok(Some(())));
        });
    }
    let entries: Vec<Entry<u64>> = (0..1024).map(|_| Entry::new()).collect();
    let queue = Mpsc::new(entries).unwrap();
    harness.measure("fifo: multi-producer, a word in and out", || {
        assert_eq!(queue.push(black_box(7)), Ok(()));
        assert_eq!(queue.pop(), Some(7));
    });
}

fn arbiter(harness: &Harness) {
    for groups in [1, 1000] {
        let mut nodes = vec![Links::default(); groups as usize];
        let mut arbiter: Arbiter<0, _> = Arbiter::new(vec![Group::default(); groups as usize], 4);
        for group in 0..groups {
            arbiter.push(&mut nodes[..], group, group);
            arbiter.schedule(group);
        }
        harness.measure(&format!("arbiter: serve one and queue one, groups: {groups}"), || {
            let arbiter = black_box(&mut arbiter);
            let mut budget = arbiter.begin(1);
            let turn = arbiter.next(&mut budget).unwrap();
            arbiter.answer(&mut nodes[..], &mut budget, turn, Answer::Remove);
            arbiter.push(&mut nodes[..], turn.group, turn.element);
            arbiter.schedule(turn.group);
        });
    }
}

fn matching(harness: &Harness) {
    const TAG: u64 = 1;
    let arena = |bytes| Arena::new(Box::leak(Box::new_uninit_slice(bytes)));
    let wanted = Pattern { tag: TAG, mask: u64::MAX, source: NONE };
    for depth in [0, 1000] {
        let capacity = depth as usize + 1;
        let mut receives = Receives::new(&mut arena(Receives::bytes(capacity, 8)), capacity, 8, 7);
        let mut arrivals =
            UnexpectedQueue::new(&mut arena(UnexpectedQueue::bytes(capacity)), capacity, 7);
        for other in 0..depth {
            let tag = 1000 + u64::from(other);
            receives.post(other, Pattern { tag, mask: 0xffff_ffff, source: NONE });
            arrivals.push(other, tag, 0);
        }
        harness.measure(&format!("matching: posted receive, behind {depth} others"), || {
            receives.post(depth, black_box(wanted));
            assert_eq!(black_box(&mut receives).take(black_box(TAG), 0), Some(depth));
        });
        harness.measure(&format!("matching: unexpected message, behind {depth} others"), || {
            arrivals.push(depth, black_box(TAG), 0);
            assert_eq!(black_box(&mut arrivals).find(black_box(wanted)), Some(depth));
            arrivals.remove(depth);
        });
    }
}

fn idle_pass(harness: &Harness) {
    for count in [0, 1, 64] {
        let mut worker = Worker::new().unwrap();
        let _peers: Vec<_> = (0..count).map(|_| connected_to(&mut worker)).collect();
        harness.measure(&format!("progress: idle pass, shm peers: {count}"), || {
            black_box(worker.progress(&mut Hold));
        });
    }
}

fn connected_to(worker: &mut Worker) -> Worker {
    let builder = Worker::builder().transports([TransportKind::Shm]).peers(1).ready_peers(0);
    let mut peer = builder.requests(8).build().unwrap();
    let (endpoint, start) = (peer.connect(&worker.address()).unwrap(), Instant::now());
    while peer.endpoint_info(endpoint).unwrap().state != EndpointState::Connected {
        assert!(start.elapsed() < Duration::from_secs(10), "{peer:?}");
        peer.progress(&mut Hold);
        worker.progress(&mut Hold);
    }
    peer
}
