//! Processes that fork while their worker is busy.

#![allow(unsafe_code)]

use std::io::{Read, Write};

use rustix::process::{Pid, WaitOptions, waitpid};

use crate::support::system::descriptors;
use crate::support::*;

tests!(forked_child_that_drops_its_copy_harms_nobody, no_descriptor_survives_exec);
tests!([shm tcp udp] inherited_endpoint_fails_in_the_child_and_goes_on_in_the_parent);
tests!([shm tcp udp] child_takes_over_a_worker_that_has_no_endpoints);
tests!([shm]
    death_is_noticed_while_a_forked_child_keeps_its_copy,
    only_one_process_gets_the_worker_until_that_one_ends,
    child_allocates_no_shareable_memory_that_its_parent_does,
);

/// The child's number in the parent, and `None` in the child.
fn fork() -> Option<Pid> {
    // SAFETY: this process has one thread.
    Pid::from_raw(unsafe { libc::fork() })
}

/// Runs `act` in a forked child, and waits for that to succeed.
fn in_child(act: impl FnOnce()) {
    let Some(child) = fork() else {
        act();
        std::process::exit(0)
    };
    reap(child);
}

fn reap(child: Pid) {
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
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

fn inherited_endpoint_fails_in_the_child_and_goes_on_in_the_parent(kind: TransportKind) {
    let mut node = Node::with(builder(kind).may_sleep(true));
    let (_child, peer) = node.invite(kind, serve);
    let name = stable_name(kind, 0);
    let mut stream = Stream::new(&mut node, peer);
    stream.advance(&mut node, 10);
    in_child(|| {
        assert_eq!(node.try_send(peer, 1, b"from the child"), Err(Error::Forked));
        assert_eq!(node.send_tagged(peer, 1, Buffer::zeroed(8)).unwrap_err().error, Error::Forked);
        assert_eq!((node.listen(&name), node.arm()), (Err(Error::Forked), Err(Error::Forked)));
        let receive = node.recv_tagged(u64::MAX, Buffer::zeroed(8)).unwrap();
        assert_eq!(node.finish(receive).status, Err(Error::Forked));
        let other = node.connect_with(Connect::listener(name).retry_for(PATIENCE)).unwrap();
        for endpoint in [peer, other] {
            assert_eq!(node.bury(endpoint), EventKind::Failed(Error::Forked));
        }
    });
    stream.advance(&mut node, 20);
}

fn child_takes_over_a_worker_that_has_no_endpoints(kind: TransportKind) {
    const LEN: usize = 1 << 20;
    let path = std::env::temp_dir().join(format!("spinwire-daemon-{}", std::process::id()));
    for parent_drops in [false, true] {
        let name = if kind == Shm {
            path.to_str().unwrap().parse().unwrap()
        } else {
            stable_name(kind, 0)
        };
        let (mut node, mut buffer) = (Node::new(kind), Buffer::zeroed(LEN));
        node.listen(&name).unwrap();
        let Some(daemon) = fork() else {
            let peer = node.accept();
            for _ in 0..8 {
                let receive = node.recv_tagged(1, buffer).unwrap();
                buffer = node.finish(receive).checked().unwrap().buffer;
                assert!(buffer.iter().all(|&byte| byte == 7));
                let send = node.send_tagged(peer, 2, buffer).unwrap();
                buffer = node.finish(send).checked().unwrap().buffer;
                buffer.fill(0);
            }
            node.bury(peer);
            drop(node);
            std::process::exit(0)
        };
        let _kept = (!parent_drops).then_some(node);
        let mut client = Node::new(kind);
        let peer = client.connect_with(Connect::listener(name)).unwrap();
        for _ in 0..8 {
            let send = client.send_tagged(peer, 1, Buffer::from_vec(vec![7u8; LEN])).unwrap();
            let receive = client.recv_tagged(2, Buffer::zeroed(LEN)).unwrap();
            client.finish(send).checked().unwrap();
            assert!(client.finish(receive).checked().unwrap().buffer.iter().all(|&it| it == 7));
        }
        let close = client.close(peer, PATIENCE).unwrap();
        client.finish(close);
        reap(daemon);
        assert!(buffer.iter().all(|&byte| byte == 0), "the parent's memory was written");
    }
    assert!(!path.exists());
}

fn only_one_process_gets_the_worker_until_that_one_ends(kind: TransportKind) {
    let (mut node, name) = (Node::new(kind), stable_name(kind, 0));
    in_child(|| assert!(node.listen(&name).is_ok()));
    let listener = node.listen(&name).unwrap();
    node.stop_listening(listener).unwrap();

    let (mut ours, mut theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    let Some(owner) = fork() else {
        node.pass();
        theirs.write_all(b"!").and_then(|()| theirs.read_exact(&mut [0])).unwrap();
        std::process::exit(0)
    };
    ours.read_exact(&mut [0]).unwrap();
    in_child(|| assert_eq!(node.listen(&name), Err(Error::Forked)));
    assert_eq!(node.listen(&name), Err(Error::Forked));
    ours.write_all(b"!").unwrap();
    reap(owner);
}

fn child_allocates_no_shareable_memory_that_its_parent_does(kind: TransportKind) {
    let mut node = Node::new(kind);
    let (_kept, mut freed) = (node.memory(true, 64), node.memory(true, 64));
    freed.fill(7);
    in_child(|| {
        drop(std::mem::take(&mut freed));
        node.memory(true, 64).fill(9);
    });
    assert_eq!(freed[..], [7; 64]);
}
