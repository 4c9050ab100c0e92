//! Copies that the kernel refuses, or in whose middle the peer is stopped or killed.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::support::process::{eventually, stop_after};
use crate::support::*;

tests!([shm]
    large_messages_arrive_whole_when_cross_process_copy_is_denied,
    stopped_sender_does_not_hold_up_a_staged_copy,
);
tests!(
    receive_buffer_is_untouched_once_it_is_back,
    scoped_receive_is_untouched_after_the_scope,
    reused_send_buffer_never_reaches_a_reader_that_was_stopped,
    region_is_untouched_once_it_is_deregistered,
);

fn large_messages_arrive_whole_when_cross_process_copy_is_denied(kind: TransportKind) {
    const CALLS: [libc::c_long; 2] = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
    let mut node = Node::new(kind);
    // The children are denied either call or both; for the second half, this side is too.
    for is_denied_here in [false, true] {
        for (denied, is_early) in (0..3).flat_map(|denied| [(denied, true), (denied, false)]) {
            let mut child = Child::spawn(kind, |kind, parent| {
                let calls = [&CALLS[..1], &CALLS[1..], &CALLS][parent.hear::<usize>()];
                if parent.hear() {
                    seccomp::deny(calls, libc::ENOSYS);
                }
                let mut node = Node::new(kind);
                let peer = node.call(&parent);
                let mut stream = Stream::new(&mut node, peer);
                stream.advance(&mut node, 20);
                seccomp::deny(calls, libc::EPERM);
                stream.advance(&mut node, 60);
                parent.tell("all arrived");
                stream.finish(&mut node);
            });
            child.tell(denied);
            child.tell(is_early);
            child.tell(node.address());
            let peer = node.accept();
            let mut stream = Stream::new(&mut node, peer);
            stream.advance(&mut node, 20);
            if is_denied_here {
                seccomp::deny(&CALLS, libc::EPERM);
            }
            stream.advance(&mut node, 60);
            node.until(|node| stream.pump(node) && child.has_cued());
            child.kill();
            stream.finish(&mut node);
        }
    }
    node.assert_drained();
}

const POISON: u8 = 0xee;
/// How long the peer copies before it stops.
const HEAD_START: Duration = Duration::from_micros(400);
const SHORT: Duration = millis(20);

/// Far more than can be copied in the head start.
fn length(kind: TransportKind) -> usize {
    scaled(kind, 24 << 20) as usize
}

fn is_poisoned(memory: &[u8]) -> bool {
    memory.chunks(4096).all(|page| *page == [POISON; 4096][..page.len()])
}

/// Continues a stopped child until it has noticed the end of its endpoint, or kills it.
fn dismiss(mut child: Child, continues: bool) {
    if continues {
        child.resume();
        child.join();
    } else {
        child.kill();
    }
}

/// A child's role: offers a long message, and stops while it helps to move it.
fn send_and_stop(kind: TransportKind, parent: Parent) {
    let mut node = Node::new(kind);
    let peer = node.call(&parent);
    let send = node.send_tagged(peer, 1, content(1, length(kind))).unwrap();
    parent.await_cue();
    stop_after(HEAD_START);
    node.finish(send);
    node.bury(peer);
}

static IS_BACK: AtomicBool = AtomicBool::new(false);

/// Reuses a buffer the moment that it is freed.
unsafe fn poison(start: NonNull<u8>, len: usize) {
    // SAFETY: these are the parts of a buffer that is being dropped.
    unsafe { start.write_bytes(POISON, len) };
    IS_BACK.store(true, Relaxed);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Exit {
    Release,
    Close,
    DropWorker,
}

/// Leaves a receive while its sender is stopped. Says whether the buffer had to be held back.
fn leave_receive(kind: TransportKind, memory: &mut [u8], exit: Exit, continues: bool) -> bool {
    // A worker that may sleep has no staging ring, so a local sender writes its buffer directly.
    let mut node = Node::with(builder(kind).may_sleep(true));
    let (child, peer) = node.invite(kind, send_and_stop);
    node.until_some(|node| node.probe(1).unwrap());
    IS_BACK.store(false, Relaxed);
    let len = memory.len();
    // SAFETY: `memory` is not used again until the worker and the child are gone.
    let buffer =
        unsafe { Buffer::from_raw_parts(NonNull::from(&mut *memory).cast(), len, Some(poison)) };
    let mut receive = Some(node.recv_tagged(1, buffer).unwrap());
    child.tell("copy");
    eventually(|| child.is_stopped().then_some(()));
    // The receiver does its own part, and then wants the sender's back.
    node.run_for(SHORT, |_| {});

    match exit {
        Exit::Release => node.release(peer).unwrap(),
        Exit::Close => {
            let mut closing = node.close(peer, SHORT).unwrap();
            node.by(Instant::now() + SHORT, |node| node.has_ended(&mut closing));
        }
        Exit::DropWorker => {}
    }
    let mut node = Some(node).filter(|_| exit != Exit::DropWorker);
    node.iter_mut().for_each(|node| node.run_for(SHORT, |node| drop(node.take(&mut receive))));
    let was_held = !IS_BACK.load(Relaxed);

    dismiss(child, continues);
    if let Some(mut node) = node {
        receive.map(|receive| node.finish(receive));
        assert!(IS_BACK.load(Relaxed));
        node.assert_drained();
    }
    assert!(!IS_BACK.load(Relaxed) || is_poisoned(memory), "written after {exit:?}");
    was_held
}

fn receive_buffer_is_untouched_once_it_is_back(kind: TransportKind) {
    let mut memory = Buffer::zeroed(length(kind));
    for exit in [Exit::Release, Exit::Close, Exit::DropWorker] {
        for continues in [true, false] {
            let mut attempts = (0..20).map(|_| leave_receive(kind, &mut memory, exit, continues));
            if kind == Shm {
                assert!(attempts.any(|was_held| was_held), "no sender stopped inside a write");
            } else {
                assert_eq!(attempts.next(), Some(false), "only a local peer can hold a buffer");
            }
        }
    }
}

fn stopped_sender_does_not_hold_up_a_staged_copy(kind: TransportKind) {
    let mut node = Node::new(kind);
    let (child, peer) = node.invite(kind, send_and_stop);
    node.until_some(|node| node.probe(1).unwrap());
    let receive = node.recv_tagged(1, Buffer::zeroed(length(kind))).unwrap();
    child.tell("copy");
    node.until(|_| child.is_stopped());
    let mut memory = node.finish(receive).checked().unwrap().buffer;
    assert!(is_content(1, length(kind), &memory));
    memory.fill(POISON);
    node.release(peer).unwrap();
    dismiss(child, true);
    node.assert_drained();
    assert!(is_poisoned(&memory));
}

fn scoped_receive_is_untouched_after_the_scope(kind: TransportKind) {
    let (mut node, mut memory) = (Node::new(kind), Buffer::zeroed(length(kind)));
    let (child, peer) = node.invite(kind, send_and_stop);
    node.until_some(|node| node.probe(1).unwrap());
    let outcome = node.scope(&mut Hold, SHORT, |scope| {
        let receive = scope.recv_tagged(1, &mut memory[..])?;
        child.tell("copy");
        eventually(|| child.is_stopped().then_some(()));
        scope.wait(receive).map(drop)
    });
    match outcome {
        Ok(()) => assert!(is_content(1, length(kind), &memory)),
        Err(error) => assert_eq!(error, Error::Timeout),
    }
    memory.fill(POISON);
    child.resume();
    node.run_for(5 * SHORT, |_| {});
    node.release(peer).unwrap();
    dismiss(child, true);
    node.assert_drained();
    assert!(is_poisoned(&memory));
}

fn reused_send_buffer_never_reaches_a_reader_that_was_stopped(kind: TransportKind) {
    let mut node = Node::new(kind);
    for is_shareable in [false, true] {
        let (child, peer) = node.invite(kind, |kind, parent| {
            let (mut node, room) = (Node::new(kind), Buffer::zeroed(length(kind)));
            let peer = node.call(&parent);
            node.until_some(|node| node.probe(1).unwrap());
            let receive = node.recv_tagged(1, room).unwrap();
            stop_after(HEAD_START);
            match node.finish(receive).checked() {
                Ok(message) => assert!(is_content(1, length(kind), message.data())),
                Err(error) => assert_eq!(error, Error::PeerLost),
            }
            node.bury(peer);
        });
        let mut memory = node.memory(is_shareable, length(kind));
        stream::fill(1, &mut memory);
        let mut send = node.send_tagged(peer, 1, memory).unwrap();
        node.until(|_| child.is_stopped());
        node.release(peer).unwrap();
        // A reader cannot hold the buffer back.
        node.by(Instant::now(), |node| node.has_ended(&mut send));
        let mut memory = node.finish(send).buffer;
        memory.fill(POISON);
        dismiss(child, true);
    }
    node.assert_drained();
}

fn region_is_untouched_once_it_is_deregistered(kind: TransportKind) {
    let mut node = Node::new(kind);
    for (is_shareable, continues) in [(false, true), (true, true), (true, false)] {
        let (child, peer) = node.invite(kind, |kind, parent| {
            let mut node = Node::new(kind);
            let peer = node.call(&parent);
            let (key, data) = (parent.hear::<String>(), content(1, length(kind)));
            let key = parse_key(&key);
            // The first operation attaches the region.
            let get = node.get(peer, &key, 0, Buffer::zeroed(8)).unwrap();
            node.finish(get).checked().unwrap();
            stop_after(HEAD_START);
            let put = node.put(peer, &key, 0, data).unwrap();
            node.finish(put);
            node.bury(peer);
        });
        let memory = node.memory(is_shareable, length(kind));
        let region = node.register(memory, Access::all()).unwrap();
        child.tell(key_text(node.key(region).unwrap()));
        node.until(|_| child.is_stopped());

        let mut deregistration = Some(node.deregister(region).unwrap());
        node.release(peer).unwrap();
        node.run_for(SHORT, |_| {});
        let mut early = node.take(&mut deregistration).map(|completion| completion.buffer);
        assert_eq!(early.is_none(), kind == Shm && is_shareable, "only a mapped region is held");
        early.iter_mut().for_each(|memory| memory.fill(POISON));
        dismiss(child, continues);
        match early {
            Some(memory) => assert!(is_poisoned(&memory)),
            None => assert_eq!(node.finish(deregistration.unwrap()).buffer.len(), length(kind)),
        }
        node.assert_drained();
    }
}
