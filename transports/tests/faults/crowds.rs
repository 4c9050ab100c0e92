//! Hundreds of peers, and the memory that they take.

use rustix::process::Resource;
use spinwire::Builder;

use crate::support::system::{limit, memory_kib};
use crate::support::*;

tests!(five_hundred_peers_connect_while_the_target_is_not_polling);
tests!([shm tcp udp]
    default_worker_takes_16_mib_and_256_peers_of_1_mib_each,
    #[ignore = "needs 2,100 descriptors and 1 GiB of memory"]
    frugal_worker_holds_1000_peers_in_128_mib,
);

const PROCESSES: u64 = 4;

/// A child's role: many small workers, each of which sends its number and waits for the echo.
fn crowd(kind: TransportKind, parent: Parent) {
    limit(Resource::Nofile, None);
    let (first, count, address): (u64, u64, Address) =
        (parent.hear(), parent.hear(), parent.hear());
    // Their rings are of the usual size, so that the target's setting decides.
    let small = || {
        let builder = builder(kind).peers(1).requests(4).regions(0).udp_datagram_bytes(256);
        Node::with(builder.credit_messages(4).credit_bytes(2048).silence_timeout(None))
    };
    let mut nodes: Vec<Node> = (0..count).map(|_| small()).collect();
    parent.tell("built");
    parent.await_cue();
    let mut echoes = Vec::new();
    for (number, node) in (first..).zip(&mut nodes) {
        let peer = node.connect(&address).unwrap();
        echoes.push(node.recv_tagged(Match::tag(number).from(peer), Buffer::empty()).unwrap());
        let _ = node.send_tagged(peer, number, Buffer::empty()).unwrap();
    }
    for round in 0.. {
        let mut are_done = true;
        for (node, echo) in nodes.iter_mut().zip(&mut echoes) {
            node.worker.progress(&mut node.seen);
            are_done &= node.has_ended(echo);
        }
        if round == 10 {
            parent.tell("no call has blocked");
        } else if round > 10 && are_done {
            break;
        }
        std::thread::sleep(millis(2));
    }
    for (node, echo) in nodes.iter_mut().zip(echoes) {
        node.finish(echo).checked().unwrap();
    }
    parent.tell("answered");
    parent.await_cue();
}

/// Has `count` peers call at once, before `node` makes any progress, and then answers each.
fn gather(kind: TransportKind, node: &mut Node, count: u64) -> Vec<Child> {
    limit(Resource::Nofile, None);
    let each = count / PROCESSES;
    let children: Vec<Child> = (0..PROCESSES).map(|_| Child::spawn(kind, crowd)).collect();
    for (number, child) in (0..).zip(&children) {
        child.tell(number * each);
        child.tell(each);
        child.tell(node.address());
    }
    children.iter().for_each(|child| child.await_cue());
    children.iter().for_each(|child| child.tell("call"));
    children.iter().for_each(|child| child.await_cue());
    for _ in 0..each * PROCESSES {
        let call = node.recv_tagged(Match::ANY, Buffer::empty()).unwrap();
        let call = node.finish(call).checked().unwrap();
        node.try_send_tagged(call.endpoint.unwrap(), call.tag, &[]).unwrap();
    }
    children.iter().for_each(|child| node.await_cue(child));
    assert_eq!(node.stats().endpoints.used as u64, each * PROCESSES);
    assert!(node.seen.ends.is_empty(), "{:?}", node.seen.ends);
    children
}

/// The crowd falls silent once it is answered.
fn target(kind: TransportKind) -> Builder {
    builder(kind).silence_timeout(None)
}

/// The setting that the manual gives for many peers.
fn frugal(kind: TransportKind) -> Builder {
    let builder = target(kind).peers(1000).credit_messages(64).credit_bytes(16 << 10);
    builder.ring_slots(32).ring_bytes(8 << 10)
}

fn five_hundred_peers_connect_while_the_target_is_not_polling(kind: TransportKind) {
    gather(kind, &mut Node::with(frugal(kind)), scaled(kind, 500));
}

fn default_worker_takes_16_mib_and_256_peers_of_1_mib_each(kind: TransportKind) {
    let before_kib = memory_kib();
    let mut node =
        Node::with(if kind == Shm { Builder::ignoring_environment() } else { target(kind) });
    let alone_kib = memory_kib() - before_kib;
    let _crowd = gather(kind, &mut node, 256);
    let each_kib = (memory_kib() - before_kib - alone_kib) / 256;
    println!("{kind}: {alone_kib} KiB alone, and {each_kib} KiB for each peer");
    assert!(alone_kib <= 16 << 10 && each_kib <= 1 << 10);

    let mut one_more = Node::new(kind);
    let peer = one_more.connect(&node.address()).unwrap();
    node.until(|_| one_more.pass() == 0 && !one_more.seen.ends.is_empty());
    assert_eq!(one_more.bury(peer), EventKind::Failed(Error::PeerFull));
}

fn frugal_worker_holds_1000_peers_in_128_mib(kind: TransportKind) {
    let before_kib = memory_kib();
    let mut node = Node::with(frugal(kind));
    let _crowd = gather(kind, &mut node, 1000);
    let all_kib = memory_kib() - before_kib;
    println!("{kind}: {all_kib} KiB with 1,000 peers");
    assert!(all_kib <= 128 << 10);
}
