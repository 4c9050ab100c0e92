//! `FI_MULTI_RECV`: one buffer for many untagged messages.
//!
//! A message's place depends on the lengths of those before it, so such a buffer is not posted to the
//! worker. It claims each message once that has arrived. Later untagged receives wait behind it, and
//! claim in their turn, which gives the same matches as posting them would.

use std::collections::VecDeque;

use slab::Slab;
use spinwire::{Completion, Error, Match, Posted};

use super::receive::{Receive, Receiver};
use super::shared::{Arrival, COMPLETION_FLAGS, Owner, Shared, Status};
use crate::abi::*;
use crate::memory::{IoVector, UserBuffer};
use crate::resources::Entry;

struct MultiBuffer {
    receive: Receive,
    /// The space that is left.
    rest: UserBuffer,
    min_len: usize,
    is_used: bool,
    /// The messages that are still being placed in it.
    in_flight: usize,
    /// Why it takes no more messages, once that is so.
    end: Option<Status>,
}

enum Destination {
    Multi(usize),
    Single(Receive, IoVector),
}

#[derive(Default)]
pub struct MultiReceiver {
    waiting: VecDeque<(Match, Destination)>,
    buffers: Slab<MultiBuffer>,
}

impl MultiReceiver {
    /// Whether untagged receives must wait here.
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn push_multi(
        &mut self,
        wanted: Match,
        receive: Receive,
        rest: UserBuffer,
        min_len: usize,
    ) {
        let buffer =
            MultiBuffer { receive, rest, min_len, is_used: false, in_flight: 0, end: None };
        self.waiting.push_back((wanted, Destination::Multi(self.buffers.insert(buffer))));
    }

    pub fn push_single(&mut self, wanted: Match, receive: Receive, buffers: IoVector) {
        self.waiting.push_back((wanted, Destination::Single(receive, buffers)));
    }

    /// Gives the messages that have arrived to the waiting receives, in order.
    #[inline(never)]
    pub fn advance(&mut self, shared: &mut Shared, receiver: &mut Receiver) {
        let mut position = 0;
        while let Some(&(wanted, ref destination)) = self.waiting.get(position) {
            let is_done = match *destination {
                Destination::Multi(index) => self.fill(shared, index, wanted),
                // With no buffer before it, it can be posted. Otherwise it must match at once.
                Destination::Single(..) => position == 0 || shared.cx.probe(wanted) != Ok(None),
            };
            if !is_done {
                position += 1;
            } else if let Some((_, Destination::Single(receive, buffers))) =
                self.waiting.remove(position)
                && let Err(refused) = receiver
                    .start(shared, receive, buffers, |cx, buffer| cx.recv_tagged(wanted, buffer))
            {
                fail(shared, receive, 0, refused.error);
            }
        }
    }

    /// Places the messages that match, and says whether the buffer now takes no more.
    fn fill(&mut self, shared: &mut Shared, index: usize, wanted: Match) -> bool {
        let end = loop {
            let buffer = &mut self.buffers[index];
            match shared.cx.probe(wanted) {
                Ok(None) => return false,
                // It is left for the next buffer. Only one that is too long for a whole buffer is cut.
                Ok(Some(envelope)) if envelope.len > buffer.rest.len() && buffer.is_used => {
                    break Ok(());
                }
                Ok(Some(envelope)) => {
                    let place = buffer.rest.split_off_front(envelope.len);
                    let is_last = buffer.rest.len() < buffer.min_len.max(1);
                    let posted = match shared.cx.recv_tagged(wanted, place.into()) {
                        Ok(posted) => posted,
                        Err(refused) => break Err(refused.error),
                    };
                    (buffer.is_used, buffer.end) = (true, is_last.then_some(Ok(())));
                    buffer.in_flight += 1;
                    match posted {
                        Posted::Done(completion) => self.on_completion(shared, index, &completion),
                        Posted::Pending(request) => {
                            Owner::MultiReceive(index).attach(shared.cx, request)
                        }
                    }
                    if is_last {
                        return true;
                    }
                }
                Err(error) => break Err(error),
            }
        };
        self.buffers[index].end = Some(end);
        self.release_if_done(shared, index);
        true
    }

    pub fn on_completion(&mut self, shared: &mut Shared, index: usize, completion: &Completion) {
        let buffer = &mut self.buffers[index];
        buffer.in_flight -= 1;
        let Receive { context, flags } = buffer.receive;
        let mut entry = shared.entry(Arrival::from(completion), context, flags & COMPLETION_FLAGS);
        entry.fields.buf = completion.buffer.as_ptr().expose_provenance();
        // An error is read before earlier entries, so it must not be what releases their buffer.
        let releases =
            buffer.in_flight == 0 && buffer.end == Some(Ok(())) && completion.status.is_ok();
        if releases {
            entry.fields.flags |= FI_MULTI_RECV;
            shared.complete(flags | FI_COMPLETION, entry, Ok(()));
            self.buffers.remove(index);
        } else {
            shared.complete(flags, entry, completion.status);
            self.release_if_done(shared, index);
        }
    }

    fn release_if_done(&mut self, shared: &mut Shared, index: usize) {
        if let MultiBuffer { receive, in_flight: 0, end: Some(end), .. } = self.buffers[index] {
            self.buffers.remove(index);
            match end {
                Ok(()) => shared.notify(Entry::new(receive.context, FI_MULTI_RECV)),
                Err(error) => fail(shared, receive, FI_MULTI_RECV, error),
            }
        }
    }

    /// Cancels one waiting receive with this context, and says whether there was one.
    pub fn cancel(&mut self, shared: &mut Shared, context: Opaque) -> bool {
        let position = self.waiting.iter().position(|(_, destination)| match *destination {
            Destination::Multi(index) => self.buffers[index].receive.context == context,
            Destination::Single(receive, _) => receive.context == context,
        });
        match position.and_then(|position| self.waiting.remove(position)) {
            Some((_, Destination::Multi(index))) => {
                self.buffers[index].end = Some(Err(Error::Cancelled));
                self.release_if_done(shared, index);
            }
            Some((_, Destination::Single(receive, _))) => {
                fail(shared, receive, 0, Error::Cancelled)
            }
            None => return false,
        }
        true
    }

    pub fn cancel_all(&mut self) {
        self.waiting.clear();
    }
}

fn fail(shared: &mut Shared, Receive { context, flags }: Receive, more_flags: u64, error: Error) {
    shared.complete(flags, Entry::new(context, flags & COMPLETION_FLAGS | more_flags), Err(error));
}
