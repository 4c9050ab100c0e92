//! What the fault tests do with a [`Node`], beyond waiting on it.

use std::process::ExitStatus;
use std::time::{Duration, Instant};

pub use spinwire::conformance::node::{Node, SILENCE_TIMEOUT, Wait, builder};

use super::*;

/// More passes than anything that is due takes to reach the handler.
const GRACE_PASSES: usize = 100;

pub trait Faults {
    fn memory(&mut self, is_shareable: bool, len: usize) -> Buffer;

    /// Makes progress for a while, with `each` between passes.
    fn run_for(&mut self, time: Duration, each: impl FnMut(&mut Self));

    /// Requires `holds` to come true by `deadline`. Passes are counted after that, not time, so a
    /// loaded machine does not fail the test.
    #[track_caller]
    fn by(&mut self, deadline: Instant, holds: impl FnMut(&mut Self) -> bool);

    /// Sleeps for `time` in all, and counts how often the worker had something to do.
    fn count_wakeups(&mut self, time: Duration) -> usize;

    #[track_caller]
    fn exit_of(&mut self, child: &mut Child) -> ExitStatus;

    #[track_caller]
    fn join(&mut self, child: &mut Child);

    /// Starts a child that calls [`Faults::call`], and waits for it to connect.
    #[track_caller]
    fn invite(&mut self, kind: TransportKind, role: process::Role) -> (Child, Endpoint);

    /// Connects to the parent that invited this process.
    #[track_caller]
    fn call(&mut self, parent: &Parent) -> Endpoint;

    /// Waits for an endpoint to end, and releases it.
    #[track_caller]
    fn bury(&mut self, peer: Endpoint) -> EventKind;

    /// Requires every pool to become full again, and every completion to have been expected.
    #[track_caller]
    fn assert_drained(&mut self);
}

impl Faults for Node {
    fn memory(&mut self, is_shareable: bool, len: usize) -> Buffer {
        if is_shareable { self.allocate_shared(len).unwrap() } else { Buffer::zeroed(len) }
    }

    fn run_for(&mut self, time: Duration, mut each: impl FnMut(&mut Self)) {
        let start = Instant::now();
        self.until(|node| {
            each(node);
            start.elapsed() >= time
        });
    }

    fn by(&mut self, deadline: Instant, mut holds: impl FnMut(&mut Self) -> bool) {
        self.until(|node| holds(node) || Instant::now() >= deadline);
        for _ in 0..GRACE_PASSES {
            if holds(self) {
                return;
            }
            self.poll();
        }
        panic!("the deadline has passed: {}", self.describe());
    }

    fn count_wakeups(&mut self, time: Duration) -> usize {
        let (end, mut wakeups) = (Instant::now() + time, 0);
        while end.checked_duration_since(Instant::now()).is_some_and(|left| self.sleep(left)) {
            self.poll();
            wakeups += 1;
        }
        wakeups
    }

    fn exit_of(&mut self, child: &mut Child) -> ExitStatus {
        self.until_some(|_| child.status())
    }

    fn join(&mut self, child: &mut Child) {
        self.exit_of(child);
        child.join();
    }

    fn invite(&mut self, kind: TransportKind, role: process::Role) -> (Child, Endpoint) {
        let child = Child::spawn(kind, role);
        child.tell(self.address());
        (child, self.accept())
    }

    fn call(&mut self, parent: &Parent) -> Endpoint {
        let peer = self.connect(&parent.hear()).unwrap();
        self.until(|node| !node.seen.connected.is_empty() || node.seen.ends.contains_key(&peer));
        assert_eq!(self.seen.connected.pop_front(), Some(peer), "{:?}", self.seen.ends);
        peer
    }

    fn bury(&mut self, peer: Endpoint) -> EventKind {
        let end = self.until_some(|node| node.seen.ends.remove(&peer));
        self.release(peer).unwrap();
        end
    }

    fn assert_drained(&mut self) {
        self.until(|node| {
            let stats = node.stats();
            let pools = [stats.endpoints, stats.links, stats.requests, stats.regions];
            let store = [stats.stored_messages, stats.stored_bytes];
            pools.iter().chain(&store).all(|pool| pool.used == 0)
                && stats.queued + stats.posted_receives + stats.unexpected_messages == 0
        });
        // The links' memory is unmapped in slices.
        self.until(|node| node.worker.progress(&mut spinwire::Hold) == 0);
        assert!(self.seen.completions.is_empty(), "{:?}", self.seen.completions);
    }
}

/// A key as a line of text.
pub fn key_text(key: Key) -> String {
    key.to_bytes().map(|byte| byte.to_string()).join(" ")
}

pub fn parse_key(text: &str) -> Key {
    Key::from_bytes(&text.split(' ').map(|byte| byte.parse().unwrap()).collect::<Vec<_>>()).unwrap()
}

/// A child's role: connects, and keeps up checked traffic until the endpoint ends.
pub fn serve(kind: TransportKind, parent: Parent) {
    let mut node = Node::new(kind);
    let peer = node.call(&parent);
    Stream::new(&mut node, peer).finish(&mut node);
}
