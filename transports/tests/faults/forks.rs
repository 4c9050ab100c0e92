//! Processes that fork while their worker is busy.

#![allow(unsafe_code)]

use rustix::process::{Pid, WaitOptions, waitpid};

use crate::support::system::descriptors;
use crate::support::*;

tests!(forked_child_that_drops_its_copy_harms_nobody, no_descriptor_survives_exec);
tests!([shm] death_is_noticed_while_a_forked_child_keeps_its_copy);

/// The child's number in the parent, and `None` in the child.
fn fork() -> Option<Pid> {
    // SAFETY: this process has one thread.
    Pid::from_raw(unsafe { libc::fork() })
}

/// Keeps a forked child alive until the test lets go of its parent's line.
fn linger() -> ! {
    let _ = std::io::stdin().read_line(&mut String::new());
    std::process::exit(0)
}

/// A child's role: forks again and again in the middle of traffic.
fn fork_during_traffic(kind: TransportKind, parent: Parent) {
    let mut node = Node::with(builder(kind).may_sleep(true));
    let peer = node.call(&parent);
    let path = std::env::temp_dir().join(format!("spinwire-forks-{}", std::process::id()));
    let name =
        if kind == Shm { path.to_str().unwrap().parse().unwrap() } else { stable_name(kind, 0) };
    let listener = node.listen(&name).unwrap();
    let mut stream = Stream::new(&mut node, peer);
    for _ in 0..scaled(kind, 10) {
        stream.advance(&mut node, 7);
        let Some(copy) = fork() else { return };
        let (_, status) = waitpid(Some(copy), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0));
    }
    stream.advance(&mut node, 20);

    // Its listener, its address and its descriptor still work.
    parent.tell(name);
    parent.tell(node.address());
    node.sleep_until(|node| node.seen.connected.len() == 2);
    node.stop_listening(listener).unwrap();
    if fork().is_none() {
        drop((stream, node));
        parent.tell("the last copy is dropped");
        linger();
    }
    stream.finish(&mut node);
}

fn forked_child_that_drops_its_copy_harms_nobody(kind: TransportKind) {
    let mut node = Node::new(kind);
    let (mut child, peer) = node.invite(kind, fork_during_traffic);
    let mut stream = Stream::new(&mut node, peer);
    let name = node.until_some(|node| {
        assert!(stream.pump(node));
        child.try_hear()
    });
    let mut newcomers = [Connect::listener(name), Connect::address(&child.hear())].map(|connect| {
        let mut newcomer = Node::new(kind);
        newcomer.connect_with(connect).unwrap();
        newcomer.accept();
        newcomer
    });
    node.until(|_| newcomers.iter_mut().map(Node::pass).sum::<usize>() == 0 && child.has_cued());
    stream.advance(&mut node, 20);
    child.kill();
    assert_eq!(stream.finish(&mut node), EventKind::Failed(Error::PeerLost));
    node.assert_drained();
}

fn death_is_noticed_while_a_forked_child_keeps_its_copy(kind: TransportKind) {
    let mut node = Node::new(kind);
    let (mut child, peer) = node.invite(kind, |kind, parent| {
        let mut node = Node::new(kind);
        let peer = node.call(&parent);
        let mut stream = Stream::new(&mut node, peer);
        stream.advance(&mut node, 10);
        if fork().is_none() {
            linger();
        }
        parent.tell("forked");
        stream.finish(&mut node);
    });
    let mut stream = Stream::new(&mut node, peer);
    node.until(|node| stream.pump(node) && child.has_cued());
    child.kill();
    assert_eq!(stream.finish(&mut node), EventKind::Failed(Error::PeerLost));
    node.assert_drained();
}

fn no_descriptor_survives_exec(kind: TransportKind) {
    let inherited = || Child::spawn(kind, |_, parent| parent.tell(descriptors())).hear::<usize>();
    let without_worker = inherited();
    let mut node = Node::with(builder(kind).may_sleep(true));
    node.listen(&stable_name(kind, 0)).unwrap();
    let (_child, peer) = node.invite(kind, serve);
    let mut stream = Stream::new(&mut node, peer);
    stream.advance(&mut node, 20);
    assert_eq!(inherited(), without_worker);
    stream.advance(&mut node, 20);
}
