//! A worker that remembers what it saw, and checks that nothing ends twice.

use std::collections::{HashMap, VecDeque};
use std::fmt::Debug;
use std::ops::{Deref, DerefMut};
use std::process::ExitStatus;
use std::str::FromStr;
use std::time::{Duration, Instant};

use spinwire::{Builder, Completion, Context, Event, Handler, Message, Request, Worker};
use spinwire_linux::wait_readable;

use super::process::Line;
use super::*;

/// Long enough for a loaded machine, and the time that `ud` takes to notice a death.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
/// More passes than anything that is due takes to reach the handler.
const GRACE_PASSES: usize = 100;

/// A worker that has only this transport, and no port beyond loopback.
pub fn builder(kind: TransportKind) -> Builder {
    let builder = Builder::ignoring_environment().transports([kind]);
    let builder = builder.silence_timeout(Some(SILENCE_TIMEOUT));
    match kind {
        Tcp | Udp => builder.interfaces(["127.0.0.1"]).port(Some(0)),
        Rc | Ud => builder.port(Some(0)),
        _ => builder,
    }
}

#[derive(Default)]
pub struct Seen {
    /// Endpoints that have connected, until a test takes them.
    pub connected: VecDeque<Endpoint>,
    /// How endpoints have ended, until they are released.
    pub ends: HashMap<Endpoint, EventKind>,
    pub messages: Vec<Vec<u8>>,
    completions: HashMap<Request, Completion>,
}

impl Handler for Seen {
    fn on_message(&mut self, _: &mut Context, message: Message) {
        assert!(!self.ends.contains_key(&message.endpoint()), "a message came after the end");
        self.messages.push(message.data().unwrap().to_vec());
    }

    fn on_completion(&mut self, _: &mut Context, completion: Completion) {
        let earlier = self.completions.insert(completion.request.unwrap(), completion);
        assert!(earlier.is_none(), "a request ended twice: {earlier:?}");
    }

    fn on_event(&mut self, cx: &mut Context, event: Event) {
        assert!(cx.endpoint_info(event.endpoint).is_ok(), "{event:?} came after the release");
        assert!(!self.ends.contains_key(&event.endpoint), "{event:?} came after the end");
        match event.kind {
            EventKind::Connected => self.connected.push_back(event.endpoint),
            EventKind::Closed | EventKind::Failed(_) => {
                self.ends.insert(event.endpoint, event.kind);
            }
            _ => {}
        }
    }
}

pub struct Node {
    pub worker: Worker,
    pub seen: Seen,
    idle_passes: u32,
}

impl Node {
    pub fn new(kind: TransportKind) -> Self {
        Self::with(builder(kind))
    }

    pub fn with(builder: Builder) -> Self {
        Self { worker: builder.build().unwrap(), seen: Seen::default(), idle_passes: 0 }
    }

    pub fn memory(&mut self, is_shareable: bool, len: usize) -> Buffer {
        if is_shareable { self.allocate_shared(len).unwrap() } else { Buffer::zeroed(len) }
    }

    /// Makes one pass, and gives the processor away if there has been no work for a while.
    pub fn pass(&mut self) -> usize {
        let work = self.worker.progress(&mut self.seen);
        self.idle_passes = if work == 0 { self.idle_passes.saturating_add(1) } else { 0 };
        if self.idle_passes > 8 {
            std::thread::sleep(Duration::from_micros(self.idle_passes.min(300).into()));
        }
        work
    }

    /// Makes progress until `look` has an answer.
    #[track_caller]
    pub fn until_some<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(answer) = look(self) {
                return answer;
            }
            assert!(start.elapsed() < PATIENCE, "no end in sight: {}", self.describe());
            self.pass();
        }
    }

    #[track_caller]
    pub fn until(&mut self, mut holds: impl FnMut(&mut Self) -> bool) {
        self.until_some(|node| holds(node).then_some(()));
    }

    /// Makes progress for a while, with `each` between passes.
    pub fn run_for(&mut self, time: Duration, mut each: impl FnMut(&mut Self)) {
        let start = Instant::now();
        self.until(|node| {
            each(node);
            start.elapsed() >= time
        });
    }

    /// Requires `holds` to come true by `deadline`. Passes are counted after that, not time, so a
    /// loaded machine does not fail the test.
    #[track_caller]
    pub fn by(&mut self, deadline: Instant, mut holds: impl FnMut(&mut Self) -> bool) {
        self.until(|node| holds(node) || Instant::now() >= deadline);
        for _ in 0..GRACE_PASSES {
            if holds(self) {
                return;
            }
            self.worker.progress(&mut self.seen);
        }
        panic!("the deadline has passed: {}", self.describe());
    }

    /// Sleeps on the worker's descriptor unless there is work, and says whether it was woken.
    fn doze(&mut self, timeout: Duration) -> bool {
        !self.worker.arm().unwrap() || wait_readable(self.descriptor().unwrap(), Some(timeout))
    }

    /// Sleeps for `time` in all, and counts how often the worker had something to do.
    pub fn count_wakeups(&mut self, time: Duration) -> usize {
        let (end, mut wakeups) = (Instant::now() + time, 0);
        while end.checked_duration_since(Instant::now()).is_some_and(|left| self.doze(left)) {
            self.worker.progress(&mut self.seen);
            wakeups += 1;
        }
        wakeups
    }

    /// Like `until`, but only the worker's descriptor ends a sleep.
    #[track_caller]
    pub fn sleep_until(&mut self, mut holds: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !holds(self) {
            let is_awake = self.doze(PATIENCE) && start.elapsed() < PATIENCE;
            assert!(is_awake, "a wakeup was lost: {}", self.describe());
            self.worker.progress(&mut self.seen);
        }
    }

    /// Says whether an operation has ended. If so, it is `Done` from now on.
    pub fn has_ended(&mut self, operation: &mut Posted) -> bool {
        if let Posted::Pending(request) = operation
            && let Some(completion) = self.seen.completions.remove(request)
        {
            *operation = Posted::Done(completion);
        }
        matches!(operation, Posted::Done(_))
    }

    /// Takes an operation's completion, if there is an operation and it has ended.
    pub fn take(&mut self, operation: &mut Option<Posted>) -> Option<Completion> {
        match operation.take_if(|operation| self.has_ended(operation))? {
            Posted::Done(completion) => Some(completion),
            Posted::Pending(_) => None,
        }
    }

    #[track_caller]
    pub fn finish(&mut self, operation: Posted) -> Completion {
        let mut operation = Some(operation);
        self.until_some(|node| node.take(&mut operation))
    }

    #[track_caller]
    pub fn hear<T: FromStr<Err: Debug>>(&mut self, line: &Line) -> T {
        self.until_some(|_| line.try_hear())
    }

    #[track_caller]
    pub fn await_cue(&mut self, line: &Line) {
        self.hear::<String>(line);
    }

    #[track_caller]
    pub fn exit_of(&mut self, child: &mut Child) -> ExitStatus {
        self.until_some(|_| child.status())
    }

    #[track_caller]
    pub fn join(&mut self, child: &mut Child) {
        self.exit_of(child);
        child.join();
    }

    #[track_caller]
    pub fn accept(&mut self) -> Endpoint {
        self.until_some(|node| node.seen.connected.pop_front())
    }

    /// Starts a child that calls [`Node::call`], and waits for it to connect.
    #[track_caller]
    pub fn invite(&mut self, kind: TransportKind, role: process::Role) -> (Child, Endpoint) {
        let child = Child::spawn(kind, role);
        child.tell(self.address());
        (child, self.accept())
    }

    /// Connects to the parent that invited this process.
    #[track_caller]
    pub fn call(&mut self, parent: &Parent) -> Endpoint {
        let peer = self.connect(&parent.hear()).unwrap();
        self.until(|node| !node.seen.connected.is_empty() || node.seen.ends.contains_key(&peer));
        assert_eq!(self.seen.connected.pop_front(), Some(peer), "{:?}", self.seen.ends);
        peer
    }

    /// Waits for an endpoint to end, and releases it.
    #[track_caller]
    pub fn bury(&mut self, peer: Endpoint) -> EventKind {
        let end = self.until_some(|node| node.seen.ends.remove(&peer));
        self.release(peer).unwrap();
        end
    }

    /// Requires every pool to become full again, and every completion to have been expected.
    #[track_caller]
    pub fn assert_drained(&mut self) {
        self.until(|node| {
            let stats = node.stats();
            let pools = [stats.endpoints, stats.links, stats.requests, stats.regions];
            let store = [stats.stored_messages, stats.stored_bytes];
            pools.iter().chain(&store).all(|pool| pool.used == 0)
                && stats.queued + stats.posted_receives + stats.unexpected_messages == 0
        });
        assert!(self.seen.completions.is_empty(), "{:?}", self.seen.completions);
    }

    fn describe(&self) -> String {
        let peers: Vec<_> = self.endpoints().take(4).map(|peer| self.endpoint_info(peer)).collect();
        format!("{:?} {peers:?}", self.stats())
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

impl Deref for Node {
    type Target = Worker;

    fn deref(&self) -> &Worker {
        &self.worker
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Worker {
        &mut self.worker
    }
}
