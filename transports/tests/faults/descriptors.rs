//! Running out of descriptors, and not leaking any.

use std::fs::File;

use rustix::process::Resource;

use crate::support::system::{descriptors, limit, shared_mappings, status};
use crate::support::*;

tests!(
    worker_without_descriptors_serves_its_peers_and_accepts_again_later,
    connecting_without_descriptors_works_or_names_the_cause,
    connecting_and_closing_2000_times_leaks_nothing,
);

/// Takes every descriptor of the process but `spare`, until the result is dropped.
fn hoard(spare: usize) -> Vec<File> {
    limit(Resource::Nofile, Some(128));
    let mut files: Vec<_> = std::iter::from_fn(|| File::open("/proc/self/status").ok()).collect();
    files.truncate(files.len() - spare);
    files
}

fn worker_without_descriptors_serves_its_peers_and_accepts_again_later(kind: TransportKind) {
    let mut node = Node::with(builder(kind).may_sleep(true));
    let (present, peer) = node.invite(kind, serve);
    let mut steady = Stream::new(&mut node, peer);
    // Accepting takes several descriptors, and may run out at each.
    for spare in 0..if kind == Shm { 5 } else { 2 } {
        let mut newcomer = Child::spawn(kind, serve);
        // With the present peer silent, whatever wakes the worker is due to the newcomer.
        present.stop();
        let hoard = hoard(spare);
        newcomer.tell(node.address());
        node.run_for(millis(50), |_| {});
        let wakeups = node.count_wakeups(millis(200));
        assert!(wakeups < 100, "{wakeups} wakeups with {spare} descriptors to spare");
        present.resume();
        steady.advance(&mut node, 20);

        drop(hoard);
        node.sleep_until(|node| !node.seen.connected.is_empty());
        let peer = node.accept();
        let mut stream = Stream::new(&mut node, peer);
        stream.advance(&mut node, 5);
        newcomer.kill();
        stream.finish(&mut node);
    }
}

fn connecting_without_descriptors_works_or_names_the_cause(kind: TransportKind) {
    let mut node = Node::new(kind);
    let server = Child::spawn(kind, |kind, parent| {
        let mut node = Node::new(kind);
        parent.tell(node.address());
        node.await_cue(&parent);
    });
    let address = server.hear();
    for spare in 0.. {
        let _hoard = hoard(spare);
        let peer = node.connect(&address).unwrap();
        node.until(|node| !node.seen.connected.is_empty() || !node.seen.ends.is_empty());
        if !node.seen.connected.is_empty() {
            return;
        }
        let EventKind::Failed(error) = node.bury(peer) else { panic!("it was never open") };
        assert!(error.to_string().contains("too many open files"), "{spare} to spare: {error}");
        node.assert_drained();
    }
}

fn connecting_and_closing_2000_times_leaks_nothing(kind: TransportKind) {
    /// Runs the rounds, and compares what the process holds after the first tenth and at the end.
    fn repeat(
        kind: TransportKind,
        node: &mut Node,
        other: &process::Channel,
        round: impl Fn(&mut Node),
    ) {
        let [early, late] = [200, 1800].map(|rounds| {
            (0..scaled(kind, rounds)).for_each(|_| round(node));
            node.assert_drained();
            let held = (descriptors(), shared_mappings(), status("RssAnon"));
            other.tell("measured");
            node.await_cue(other);
            held
        });
        assert_eq!((early.0, early.1), (late.0, late.1), "descriptors and mappings");
        assert!(late.2 <= early.2 + 256, "memory grew from {} to {} KiB", early.2, late.2);
    }
    let mut node = Node::with(builder(kind).may_sleep(true));
    let mut client = Child::spawn(kind, |kind, parent| {
        let (mut node, address) = (Node::with(builder(kind).may_sleep(true)), parent.hear());
        repeat(kind, &mut node, &parent, |node| {
            let peer = node.connect(&address).unwrap();
            let send = node.send(peer, 1, Buffer::copy_of(b"hello")).unwrap();
            let mut closing = node.close(peer, PATIENCE).unwrap();
            node.sleep_until(|node| node.has_ended(&mut closing));
            assert_eq!([send, closing].map(|operation| node.finish(operation).status), [Ok(()); 2]);
        });
    });
    client.tell(node.address());
    repeat(kind, &mut node, &client, |node| {
        node.sleep_until(|node| {
            node.seen.connected.front().is_some_and(|peer| node.seen.ends.contains_key(peer))
        });
        let peer = node.accept();
        assert_eq!(node.bury(peer), EventKind::Closed);
        assert_eq!(node.seen.messages.pop_back().unwrap().data, b"hello");
    });
    node.join(&mut client);
}
