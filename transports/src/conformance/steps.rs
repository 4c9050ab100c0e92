//! What many cases do. A message's bytes are the pattern of its tag or id.
//!
//! The worker's own methods are inlined wherever they are called, so cases call these instead, which
//! keeps the suite quick to compile.

use std::time::Duration;

use super::deadline::{Deadline, scaled};
use super::log::Received;
use super::node::{Node, Wait};
use super::party::Party;
use super::pattern::{assert_pattern, fill, pattern};
use super::stage::Tested;
use crate::{
    Access, Active, Atomic, Buffer, Builder, Completion, Endpoint, EndpointInfo, Error, EventKind,
    HeapBuffer, Key, Match, Posted, Region, Request, Scope, Scoped, Tag,
};

/// The credit under [`tight`].
pub const TIGHT_MESSAGES: usize = 8;
pub const TIGHT_BYTES: usize = 4096;

/// Options under which a few unreceived messages stop their sender.
pub fn tight(builder: Builder) -> Builder {
    builder.credit_messages(TIGHT_MESSAGES).credit_bytes(TIGHT_BYTES).reply_slots(2)
}

/// A timeout that must not pass.
pub fn ample() -> Duration {
    scaled(Duration::from_secs(20))
}

/// A timeout that is meant to pass.
pub const BRIEF: Duration = Duration::from_millis(30);

/// Like `Scope::wait`, but it does not spin, and gives a failure's completion too.
#[track_caller]
pub fn wait_in_scope<T: Tested>(
    scope: &mut Scope<T>,
    operation: Result<Scoped, Error>,
) -> Completion {
    let (operation, mut deadline) = (operation.unwrap(), Deadline::default());
    loop {
        match scope.test(operation).unwrap() {
            Some(completion) => return completion,
            None => deadline.turn(scope.progress()),
        }
    }
}

/// What starting an operation gives.
pub trait Started: Sized {
    fn posted(self) -> Result<Posted, Error>;

    /// The request of an operation that cannot have ended yet.
    #[track_caller]
    fn pending(self) -> Request {
        match self.posted().unwrap() {
            Posted::Pending(request) => request,
            Posted::Done(completion) => panic!("it ended at once: {completion:?}"),
        }
    }

    /// Makes progress until the handler has the completion.
    #[track_caller]
    fn end<T: Tested>(self, party: &mut Party<T>) -> Completion {
        party.finish(self.posted().unwrap())
    }

    /// Like `end`, for what must succeed.
    #[track_caller]
    fn done<T: Tested>(self, party: &mut Party<T>) -> Completion {
        self.end(party).checked().unwrap()
    }

    /// The error, whether it comes at once or with the completion.
    #[track_caller]
    fn status<T: Tested>(self, party: &mut Party<T>) -> Result<(), Error> {
        party.finish(self.posted()?).status
    }
}

impl Started for Posted {
    fn posted(self) -> Result<Posted, Error> {
        Ok(self)
    }
}

impl Started for Request {
    fn posted(self) -> Result<Posted, Error> {
        Ok(self.into())
    }
}

impl<E: Into<Error>> Started for Result<Posted, E> {
    fn posted(self) -> Result<Posted, Error> {
        self.map_err(Into::into)
    }
}

impl<T: Tested> Party<'_, T> {
    pub fn info(&self) -> EndpointInfo<'_> {
        self.endpoint_info(self.peer()).unwrap()
    }

    /// A length that takes a rendezvous and many frames.
    pub fn long(&self) -> usize {
        (self.info().eager_limit.max(self.info().lent_limit) + 1).max(70_001)
    }

    /// Lengths on both sides of every threshold, ascending.
    pub fn lengths(&self) -> Vec<usize> {
        let info = self.info();
        let limits = [info.immediate_limit, info.eager_limit, info.lent_limit];
        let thresholds = [1, 8, 32, 40, 256, 1 << 16].into_iter().chain(limits);
        let around = thresholds.chain(info.direct_from).flat_map(|at| at - 1..=at + 1);
        let mut lengths: Vec<_> = around.chain([self.stage.large_bytes]).collect();
        lengths.sort_unstable();
        lengths.dedup();
        lengths
    }

    /// Zeroed memory: the fixture's own kind if that is asked for and exists, or else the heap's.
    pub fn memory(&mut self, special: bool, len: usize) -> Buffer {
        let supplier = &self.stage.supplier;
        special.then(|| supplier.memory(self, len)).flatten().unwrap_or_else(|| Buffer::zeroed(len))
    }

    /// The endpoint's next event, other than `Writable` and `Stalled`.
    #[track_caller]
    #[inline(never)]
    pub fn event(&mut self, peer: Endpoint) -> EventKind {
        self.event_among(peer, &|kind| !matches!(kind, EventKind::Writable | EventKind::Stalled)).0
    }

    /// The endpoint's next such event, and the number of active messages that came before it.
    #[track_caller]
    pub fn event_among(
        &mut self,
        peer: Endpoint,
        wanted: &dyn Fn(EventKind) -> bool,
    ) -> (EventKind, usize) {
        self.until_some(|party| {
            let events = &mut party.log().events;
            let at = events.iter().position(|(it, _)| it.endpoint == peer && wanted(it.kind))?;
            let (event, messages) = events.remove(at);
            Some((event.kind, messages))
        })
    }

    /// The next active message.
    #[track_caller]
    #[inline(never)]
    pub fn message(&mut self) -> Received {
        self.until_some(|party| party.log().messages.pop_front())
    }

    #[track_caller]
    #[inline(never)]
    pub fn post_buffer(&mut self, tag: Tag, buffer: Buffer) -> Posted {
        let peer = self.peer();
        self.send_tagged(peer, tag, buffer).unwrap()
    }

    #[track_caller]
    pub fn post_tagged(&mut self, tag: u64, len: usize) -> Posted {
        self.post_buffer(tag.into(), pattern(tag, len))
    }

    #[track_caller]
    #[inline(never)]
    pub fn post_receive_into(&mut self, wanted: Match, buffer: Buffer) -> Posted {
        self.recv_tagged(wanted, buffer).unwrap()
    }

    #[track_caller]
    pub fn post_receive(&mut self, wanted: impl Into<Match>, len: usize) -> Posted {
        self.post_receive_into(wanted.into(), Buffer::zeroed(len))
    }

    /// Waits for a receive, and checks which message it took.
    #[track_caller]
    #[inline(never)]
    pub fn check_received(&mut self, receive: Posted, tag: u64, len: usize) {
        let completion = receive.done(self);
        assert_eq!((completion.tag, completion.len), (tag, len));
        assert_pattern(completion.data(), tag, len);
    }

    /// Receives the message with this tag.
    #[track_caller]
    pub fn expect_tagged(&mut self, tag: u64, len: usize) {
        let receive = self.post_receive(tag, len);
        self.check_received(receive, tag, len);
    }

    /// Waits for operations that must succeed.
    #[track_caller]
    #[inline(never)]
    pub fn all_done(&mut self, operations: Vec<Posted>) {
        for operation in operations {
            operation.done(self);
        }
    }

    /// Opens a scope with the suite's handler.
    pub fn scoped<'data, R>(
        &mut self,
        timeout: Duration,
        body: impl FnOnce(&mut Scope<'_, 'data, T>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let Node { worker, seen, .. } = self.node();
        worker.scope(seen, timeout, body)
    }

    /// Repeats an immediate operation while it is refused as full.
    #[track_caller]
    pub fn retry_while_full(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.until_some(|party| Some(attempt(party)).filter(|it| *it != Err(Error::Full)))
    }

    #[inline(never)]
    pub fn try_tagged(&mut self, tag: u64, len: usize) -> Result<(), Error> {
        let peer = self.peer();
        self.try_send_tagged(peer, tag, &pattern(tag, len))
    }

    /// Sends one byte under each of the first tags, until the peer's [`tight`] credit is used up.
    #[track_caller]
    pub fn use_up_credit(&mut self) {
        for tag in 0..TIGHT_MESSAGES as u64 {
            self.retry_while_full(|party| party.try_tagged(tag, 1)).unwrap();
        }
    }

    /// Receives what `use_up_credit` sent.
    #[track_caller]
    pub fn free_up_credit(&mut self) {
        for tag in 0..TIGHT_MESSAGES as u64 {
            self.expect_tagged(tag, 1);
        }
    }

    #[track_caller]
    #[inline(never)]
    pub fn post_active_with(&mut self, active: Active, buffer: Buffer) -> Posted {
        let peer = self.peer();
        self.send(peer, active, buffer).unwrap()
    }

    #[track_caller]
    pub fn post_active(&mut self, id: u16, len: usize) -> Posted {
        self.post_active_with(id.into(), pattern(id.into(), len))
    }

    /// Checks the next active message, and fetches it if it was kept.
    #[track_caller]
    #[inline(never)]
    pub fn expect_active(&mut self, id: u16, len: usize) -> Received {
        let seen = self.message();
        assert_eq!((seen.id, seen.len), (id, len));
        match seen.kept {
            Some(kept) => {
                let fetched = self.fetch(kept, Buffer::zeroed(len)).done(self);
                assert_pattern(fetched.data(), id.into(), len);
            }
            None => assert_pattern(&seen.data, id.into(), len),
        }
        seen
    }

    /// Checks that a request stays pending.
    #[track_caller]
    pub fn assert_pending(&mut self, request: Request) {
        self.run_briefly();
        let ended = self.log().completions.iter().find(|it| it.request == Some(request));
        assert!(ended.is_none(), "it ended too early: {ended:?}");
    }

    /// Flushes the endpoint, and returns the verdict.
    #[track_caller]
    #[inline(never)]
    pub fn flushed(&mut self) -> Result<(), Error> {
        let peer = self.peer();
        self.flush(peer).status(self)
    }

    /// Waits for the event of the endpoint's end, and releases it.
    #[track_caller]
    pub fn expect_end(&mut self, peer: Endpoint, kind: EventKind) {
        assert_eq!(self.event(peer), kind);
        self.release(peer).unwrap();
    }
}

/// Remote memory.
impl<T: Tested> Party<'_, T> {
    /// Registers the pattern of seed 0, and tells the others its key.
    #[track_caller]
    pub fn open_region(&mut self, special: bool, len: usize, access: Access) -> Region {
        let mut memory = self.memory(special, len);
        fill(&mut memory, 0);
        let region = self.register(memory, access).unwrap();
        self.tell(self.key(region).unwrap().to_bytes().map(|byte| byte.to_string()).join(" "));
        region
    }

    #[track_caller]
    pub fn hear_key(&mut self) -> Key {
        let text: String = self.hear();
        let bytes: Vec<u8> = text.split(' ').map(|byte| byte.parse().unwrap()).collect();
        Key::from_bytes(&bytes).unwrap()
    }

    /// Deregisters a region once the others have come to `meet`, and returns its memory.
    #[track_caller]
    pub fn close_region(&mut self, region: Region) -> Buffer {
        self.meet();
        self.deregister(region).done(self).buffer
    }

    #[track_caller]
    #[inline(never)]
    pub fn peek(&self, region: Region, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.read_region(region, offset as u64, &mut bytes).unwrap();
        bytes
    }

    #[inline(never)]
    pub fn post_put(&mut self, key: &Key, offset: usize, data: Buffer) -> Result<Posted, Error> {
        let peer = self.peer();
        self.put(peer, key, offset as u64, data).posted()
    }

    #[inline(never)]
    pub fn post_get(&mut self, key: &Key, offset: usize, len: usize) -> Result<Posted, Error> {
        let peer = self.peer();
        self.get(peer, key, offset as u64, Buffer::zeroed(len)).posted()
    }

    #[inline(never)]
    pub fn try_put_bytes(&mut self, key: &Key, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let peer = self.peer();
        self.try_put(peer, key, offset as u64, bytes)
    }

    /// Does a fetching atomic, and returns the word's earlier value.
    #[track_caller]
    pub fn fetched(&mut self, key: &Key, offset: u64, atomic: Atomic) -> u64 {
        let peer = self.peer();
        self.fetch_atomic(peer, key, offset, atomic).done(self).fetched
    }
}
