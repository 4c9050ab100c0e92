//! Receives that the worker matches, and peeks and claims.

use std::collections::HashMap;

use slab::Slab;
use spinwire::{
    Buffer, Completion, Context, Envelope, HeapBuffer, Match, Posted, Refused, Request, Stored,
};

use super::shared::{Arrival, COMPLETION_FLAGS, Owner, Shared};
use crate::abi::*;
use crate::error::{Code, Result, ensure};
use crate::memory::IoVector;
use crate::resources::{Entry, ErrorEntry};

pub const PEEK_FLAGS: u64 = FI_PEEK | FI_CLAIM | FI_DISCARD;

#[derive(Clone, Copy)]
pub struct Receive {
    pub context: Opaque,
    /// Its kind and direction, and `FI_COMPLETION` if success is reported.
    pub flags: u64,
}

#[derive(Default)]
pub struct Receiver {
    pending: Slab<(Receive, Request)>,
    /// The buffers of pending receives that have several. The message goes to the heap first.
    scattered: HashMap<usize, IoVector>,
    /// Claimed messages, by the context of the peek.
    claimed: HashMap<Opaque, (Stored, Envelope)>,
}

impl Receiver {
    #[inline(always)]
    pub fn track(&mut self, cx: &mut Context, receive: Receive, request: Request) -> usize {
        let index = self.pending.insert((receive, request));
        Owner::Receive(index).attach(cx, request);
        index
    }

    /// Gives the worker a buffer by `post`, which receives or fetches.
    pub fn start(
        &mut self,
        shared: &mut Shared,
        receive: Receive,
        mut buffers: IoVector,
        post: impl FnOnce(&mut Context, Buffer) -> std::result::Result<Posted, Refused>,
    ) -> std::result::Result<(), Refused> {
        let (buffer, scattered) = match buffers.is_contiguous() {
            true => (buffers.split_off_front(usize::MAX).into(), None),
            false => (Buffer::from_vec(vec![0u8; buffers.len()]), Some(buffers)),
        };
        match post(shared.cx, buffer)? {
            Posted::Done(completion) => complete(shared, receive, &completion, scattered),
            Posted::Pending(request) => {
                let index = self.track(shared.cx, receive, request);
                self.scattered.extend(scattered.map(|buffers| (index, buffers)));
            }
        }
        Ok(())
    }

    /// Ends a pending receive, if its message is where it belongs and only has to be reported.
    #[inline(always)]
    pub fn take_contiguous(&mut self, index: usize) -> Option<Receive> {
        self.scattered
            .is_empty()
            .then(|| self.pending.try_remove(index))?
            .map(|(receive, _)| receive)
    }

    pub fn on_completion(&mut self, shared: &mut Shared, index: usize, completion: &Completion) {
        let (receive, _) = self.pending.remove(index);
        let scattered =
            if self.scattered.is_empty() { None } else { self.scattered.remove(&index) };
        complete(shared, receive, completion, scattered);
    }

    pub fn peek(
        &mut self,
        shared: &mut Shared,
        receive: Receive,
        wanted: Match,
        tag: u64,
        flags: u64,
    ) -> Result {
        let Receive { context, .. } = receive;
        if flags & FI_CLAIM != 0 {
            ensure(context != 0 && !self.claimed.contains_key(&context), FI_EINVAL)?;
        }
        let found = if flags == FI_PEEK {
            shared.cx.probe(wanted)?
        } else if let Some((message, envelope)) = shared.cx.claim(wanted)? {
            if flags & FI_CLAIM != 0 {
                self.claimed.insert(context, (message, envelope));
            } else {
                shared.cx.discard(message)?;
            }
            Some(envelope)
        } else {
            None
        };
        match found {
            // The answer is all that a peek is for, so it is never suppressed.
            Some(envelope) => {
                let entry = shared.entry(envelope.into(), context, FI_TAGGED | FI_RECV);
                shared.notify(entry);
            }
            None => {
                let mut entry = Entry::new(context, FI_TAGGED | FI_RECV);
                entry.fields.tag = tag;
                shared.notify_error(ErrorEntry { entry, error: None });
            }
        }
        Ok(())
    }

    /// Receives a claimed message, or with no buffers discards it.
    pub fn receive_claimed(
        &mut self,
        shared: &mut Shared,
        receive: Receive,
        buffers: Option<IoVector>,
    ) -> Result {
        let &(message, envelope) = self.claimed.get(&receive.context).ok_or(Code(FI_EINVAL))?;
        if let Some(buffers) = buffers {
            self.start(shared, receive, buffers, |cx, buffer| cx.fetch(message, buffer))?;
        } else {
            shared.cx.discard(message)?;
            if receive.flags & FI_COMPLETION != 0 {
                let entry = shared.entry(envelope.into(), receive.context, FI_TAGGED | FI_RECV);
                shared.notify(entry);
            }
        }
        self.claimed.remove(&receive.context);
        Ok(())
    }

    /// Cancels one unmatched receive with this context, and says whether there was one.
    pub fn cancel(&self, cx: &mut Context, context: Opaque) -> bool {
        let mut pending = self.pending.iter();
        pending.any(|(_, &(receive, request))| {
            receive.context == context && cx.cancel(request).is_ok()
        })
    }

    pub fn cancel_all(&mut self, cx: &mut Context) {
        self.scattered.clear();
        for (_, &(_, request)) in &self.pending {
            // One that has matched ends with its connection.
            let _ = cx.cancel(request);
        }
    }
}

pub fn complete(
    shared: &mut Shared,
    receive: Receive,
    completion: &Completion,
    scattered: Option<IoVector>,
) {
    if let Some(mut buffers) = scattered {
        buffers.scatter(0, completion.data());
    }
    let entry =
        shared.entry(Arrival::from(completion), receive.context, receive.flags & COMPLETION_FLAGS);
    shared.complete(receive.flags, entry, completion.status);
}
