//! What many cases do. A message's bytes are the pattern of its tag or id.
//!
//! The worker's own methods are inlined wherever they are called, so cases call these instead, which
//! keeps the suite quick to compile.

use super::log::Seen;
use super::party::Party;
use super::pattern::{assert_pattern, pattern};
use super::stage::Tested;
use crate::{
    Buffer, Completion, Endpoint, EndpointInfo, Error, EventKind, HeapBuffer, Match, Posted,
    Request, Tag,
};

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
        party.completion(self.posted().unwrap())
    }

    /// Like `end`, for what must succeed.
    #[track_caller]
    fn done<T: Tested>(self, party: &mut Party<T>) -> Completion {
        self.end(party).checked().unwrap()
    }

    /// The error, whether it comes at once or with the completion.
    #[track_caller]
    fn status<T: Tested>(self, party: &mut Party<T>) -> Result<(), Error> {
        party.completion(self.posted()?).status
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

    #[track_caller]
    #[inline(never)]
    fn completion(&mut self, posted: Posted) -> Completion {
        let request = match posted {
            Posted::Done(completion) => return completion,
            Posted::Pending(request) => Some(request),
        };
        self.until_some(|party| {
            let completions = &mut party.log().completions;
            completions.remove(completions.iter().position(|it| it.request == request)?)
        })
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
    pub fn message(&mut self) -> Seen {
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
}
