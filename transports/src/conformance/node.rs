//! A worker with a handler that records what it sees, and the ways in which a test waits on it.
//!
//! The conformance suite, the fault tests and the network tests are all built on this.

use std::fmt::Debug;
use std::ops::{Deref, DerefMut};
use std::str::FromStr;
use std::thread;
use std::time::Duration;

use spinwire_linux::wait_readable;

use super::deadline::Deadline;
use super::log::Log;
use super::process::Channel;
use super::stage::Tested;
use crate::{
    Builder, Completion, Endpoint, Error, EventKind, Name, Posted, TransportKind, Transports,
    Worker,
};

/// How long a test waits for something that should take a moment, before scaling.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// Long enough for a loaded machine, and the time that `ud` takes to notice a death.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);

/// A worker that has only this transport, and no port beyond loopback.
pub fn builder(kind: TransportKind) -> Builder {
    let builder = Builder::ignoring_environment().transports([kind]);
    let builder = builder.silence_timeout(Some(SILENCE_TIMEOUT));
    match kind {
        TransportKind::Tcp | TransportKind::Udp => builder.interfaces(["127.0.0.1"]).port(Some(0)),
        TransportKind::Rc | TransportKind::Ud => builder.port(Some(0)),
        _ => builder,
    }
}

/// Dereferences to its worker.
pub struct Node<T: Tested = Transports> {
    pub worker: Worker<T>,
    pub seen: Log<T>,
    idle_passes: u32,
}

impl Node {
    pub fn new(kind: TransportKind) -> Self {
        Self::with(builder(kind))
    }

    pub fn with(builder: Builder) -> Self {
        Self::of(builder.build().unwrap())
    }

    /// Listens, and returns the name with its real port.
    pub fn listen_on(&mut self, name: &str) -> Name {
        let listener = self.listen(&name.parse().unwrap()).unwrap();
        self.listener_name(listener).unwrap()
    }
}

impl<T: Tested> Node<T> {
    pub fn of(worker: Worker<T>) -> Self {
        Self { worker, seen: Log::default(), idle_passes: 0 }
    }

    /// Makes one pass, and returns the work done.
    #[inline(never)]
    pub fn poll(&mut self) -> usize {
        self.worker.progress(&mut self.seen)
    }

    /// Makes one pass, and gives the processor away if there has been no work for a while.
    pub fn pass(&mut self) -> usize {
        let work = self.poll();
        self.idle_passes = if work == 0 { self.idle_passes.saturating_add(1) } else { 0 };
        if self.idle_passes > 8 {
            thread::sleep(Duration::from_micros(self.idle_passes.min(300).into()));
        }
        work
    }

    /// Sleeps on the worker's descriptor unless there is work, and says whether it was woken.
    pub fn sleep(&mut self, timeout: Duration) -> bool {
        !self.arm().unwrap() || wait_readable(self.descriptor().unwrap(), Some(timeout))
    }

    pub fn transport_of(&self, peer: Endpoint) -> &'static str {
        self.endpoint_info(peer).unwrap().transport.unwrap()
    }

    /// An endpoint that has failed, if there is one.
    pub fn failure(&self) -> Option<(Endpoint, Error)> {
        self.seen.ends.iter().find_map(|(&peer, end)| match *end {
            EventKind::Failed(error) => Some((peer, error)),
            _ => None,
        })
    }

    /// Says whether an operation has ended. If so, it is `Done` from now on.
    pub fn has_ended(&mut self, operation: &mut Posted) -> bool {
        if let Posted::Pending(request) = *operation
            && let Some(completion) = self.seen.take_completion(request)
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

    /// The worker's state, for the message of a test that fails.
    pub fn describe(&self) -> String {
        let peers: Vec<_> = self.endpoints().take(4).map(|peer| self.endpoint_info(peer)).collect();
        format!("{:?} {peers:?}", self.stats())
    }
}

/// Waiting on a node. Each wait has a deadline.
pub trait Wait: Sized {
    type Transport: Tested;

    fn node(&mut self) -> &mut Node<Self::Transport>;

    /// Makes one pass of a waiting loop.
    #[track_caller]
    fn step(&mut self);

    /// How long one sleep may last before its wakeup counts as lost.
    fn longest_sleep() -> Duration {
        PATIENCE
    }

    /// Makes progress until `look` has an answer.
    #[track_caller]
    fn until_some<R>(&mut self, mut look: impl FnMut(&mut Self) -> Option<R>) -> R {
        let deadline = Deadline::after(PATIENCE);
        loop {
            if let Some(answer) = look(self) {
                return answer;
            }
            assert!(!deadline.has_passed(), "no end in sight: {}", self.node().describe());
            self.step();
        }
    }

    #[track_caller]
    fn until(&mut self, mut holds: impl FnMut(&mut Self) -> bool) {
        self.until_some(|it| holds(it).then_some(()));
    }

    /// Like `until`, but only the worker's descriptor ends a sleep.
    #[track_caller]
    fn sleep_until(&mut self, mut holds: impl FnMut(&mut Self) -> bool) {
        let deadline = Deadline::after(PATIENCE);
        while !holds(self) {
            let node = self.node();
            let is_awake = node.sleep(Self::longest_sleep()) && !deadline.has_passed();
            assert!(is_awake, "a wakeup was lost: {}", node.describe());
            node.poll();
        }
    }

    /// Makes progress until an operation has ended.
    #[track_caller]
    #[inline(never)]
    fn finish(&mut self, operation: Posted) -> Completion {
        let mut operation = Some(operation);
        self.until_some(|it| it.node().take(&mut operation))
    }

    /// Waits for an endpoint to connect.
    #[track_caller]
    fn accept(&mut self) -> Endpoint {
        self.until_some(|it| it.node().seen.connected.pop_front())
    }
}

impl<T: Tested> Wait for Node<T> {
    type Transport = T;

    fn node(&mut self) -> &mut Self {
        self
    }

    fn step(&mut self) {
        self.pass();
    }
}

impl<T: Tested> Node<T> {
    /// Makes progress until the other end of `channel` says something.
    #[track_caller]
    pub fn hear<V: FromStr<Err: Debug>>(&mut self, channel: &Channel) -> V {
        self.until_some(|_| channel.try_hear())
    }

    /// Makes progress until a line comes that is only a cue.
    #[track_caller]
    pub fn await_cue(&mut self, channel: &Channel) {
        self.hear::<String>(channel);
    }
}

impl<T: Tested> Deref for Node<T> {
    type Target = Worker<T>;

    fn deref(&self) -> &Worker<T> {
        &self.worker
    }
}

impl<T: Tested> DerefMut for Node<T> {
    fn deref_mut(&mut self) -> &mut Worker<T> {
        &mut self.worker
    }
}
