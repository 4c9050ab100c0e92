//! The operations under way, and how each one's end is reported.

use std::collections::{BTreeMap, HashMap};

use spinwire::{
    Completion, Context, Endpoint, Envelope, Error, Event, EventKind, Handler, Message, Posted,
    Request, Stored,
};

use super::peers::Peers;
use super::untagged::Untagged;
use super::{Binding, HAS_DATA, id};
use crate::abi::*;
use crate::offer::LATE_COMPLETION;
use crate::queue::{Entry, Failure};

/// The flags of an operation that its completion repeats.
const SHOWN: u64 = FI_MSG | FI_TAGGED | FI_SEND | FI_RECV;

#[derive(Clone, Copy)]
pub struct Operation {
    pub context: Opaque,
    /// Its kind and direction, `FI_COMPLETION` if success is reported, and its completion level.
    pub flags: u64,
    /// For an untagged receive, the extra bits of its message.
    pub extra: u64,
    /// For a send that ends with its peer's confirmation, the token of that.
    pub token: u64,
}

impl Operation {
    #[inline(always)]
    pub fn new(context: Opaque, flags: u64) -> Self {
        Self { context, flags, extra: 0, token: 0 }
    }
}

/// What a receive learns of its message.
#[derive(Clone, Copy, Default)]
pub struct Arrival {
    pub source: Option<Endpoint>,
    pub tag: u64,
    pub extra: u64,
    /// The bytes that were placed, or that a peek saw.
    pub len: usize,
}

impl From<Envelope> for Arrival {
    fn from(Envelope { source, tag, extra, len, .. }: Envelope) -> Self {
        Self { source: Some(source), tag, extra, len }
    }
}

/// Operations that are requests of the worker. Each request's user data is its index here.
#[derive(Default)]
pub struct Pending {
    slots: Vec<Option<(Request, Operation)>>,
    vacant: Vec<usize>,
}

impl Pending {
    #[inline(always)]
    fn insert(&mut self, request: Request, operation: Operation) -> usize {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[index] = Some((request, operation));
        index
    }

    #[inline(always)]
    fn take(&mut self, index: usize) -> Option<Operation> {
        let slot = self.slots.get_mut(index)?;
        let (_, Operation { context, flags, extra, token }) = *slot.as_ref()?;
        *slot = None;
        self.vacant.push(index);
        Some(Operation { context, flags, extra, token })
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Request, Operation)> {
        self.slots.iter().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.vacant.len() == self.slots.len()
    }
}

pub struct Books {
    pub capabilities: u64,
    pub transmit: Binding,
    pub receive: Binding,
    pub peers: Peers,
    pub pending: Pending,
    pub untagged: Untagged,
    pub unconfirmed: super::confirm::Unconfirmed,
    /// Claimed messages, by the context of the peek.
    pub claimed: HashMap<Opaque, (Stored, Envelope)>,
    /// How many peers each transport has connected, past ones included.
    pub connections: BTreeMap<&'static str, usize>,
    /// A closing endpoint reports nothing.
    pub closing: bool,
}

impl Books {
    /// Reports an operation now if it is done, and else when it is.
    #[inline(always)]
    pub fn track(&mut self, cx: &mut Context, operation: Operation, posted: Posted) {
        match posted {
            Posted::Done(completion) => self.finish(cx, operation, completion),
            Posted::Pending(request) => {
                let attached =
                    cx.set_request_data(request, self.pending.insert(request, operation) as u64);
                debug_assert!(attached.is_ok());
            }
        }
    }

    /// A plain success is reported from registers: a call that took the completion or the
    /// operation by pointer would put both on the stack for every message.
    #[inline(always)]
    fn finish(&mut self, cx: &mut Context, operation: Operation, completion: Completion) {
        let Operation { context, flags, extra: kept_extra, token } = operation;
        let Completion { endpoint: source, status, tag, extra, len, buffer, .. } = completion;
        let room = buffer.len();
        drop(buffer);
        let (tag, extra) = if flags & FI_TAGGED != 0 { (tag, extra) } else { (0, kept_extra) };
        let arrival = Arrival { source, tag, extra, len: len.min(room) };
        if status.is_err() || flags & LATE_COMPLETION != 0 {
            let operation = Operation { context, flags, extra, token };
            self.finish_otherwise(cx, operation, arrival, status);
        } else if flags & FI_SEND == 0 {
            self.report_receive(cx, Operation::new(context, flags), arrival, Ok(()));
        } else {
            self.report_send(Operation::new(context, flags), Ok(()));
        }
    }

    #[cold]
    #[inline(never)]
    fn finish_otherwise(
        &mut self,
        cx: &mut Context,
        operation: Operation,
        arrival: Arrival,
        status: Result<(), Error>,
    ) {
        match operation.flags & FI_SEND {
            0 => self.report_receive(cx, operation, arrival, status),
            _ => self.finish_send(cx, operation, arrival.source, status),
        }
    }

    #[inline(always)]
    pub fn report_send(&self, operation: Operation, status: Result<(), Error>) {
        let entry = Entry::new(operation.context, operation.flags & SHOWN);
        self.report(&self.transmit, operation, entry, status);
    }

    #[inline(always)]
    pub fn report_receive(
        &mut self,
        cx: &mut Context,
        operation: Operation,
        arrival: Arrival,
        status: Result<(), Error>,
    ) {
        let mut entry = Entry::new(operation.context, operation.flags & SHOWN);
        (entry.fields.tag, entry.fields.len) = (arrival.tag, arrival.len);
        if arrival.extra & HAS_DATA != 0 {
            entry.fields.flags |= FI_REMOTE_CQ_DATA;
            entry.fields.data = arrival.extra & (HAS_DATA - 1);
        }
        if self.capabilities & FI_SOURCE != 0
            && let Some(index) = arrival.source.and_then(|source| self.peers.index_of(cx, source))
        {
            entry.source = index as u64;
        }
        self.report(&self.receive, operation, entry, status);
    }

    #[inline(always)]
    fn report(&self, to: &Binding, operation: Operation, entry: Entry, status: Result<(), Error>) {
        match status {
            _ if self.closing => {}
            Ok(()) if operation.flags & FI_COMPLETION == 0 => {}
            Ok(()) => to.queue.push(entry),
            Err(error) => to.queue.fail(Failure { entry, error: Some(error) }),
        }
    }

    #[cold]
    fn on_end(&mut self, cx: &mut Context, peer: Endpoint, error: Error) {
        self.fail_untagged(cx, peer, error);
        self.end_unconfirmed(peer, error);
        self.peers.on_end(cx, peer, error);
    }
}

impl Handler for Books {
    #[inline(always)]
    fn on_completion(&mut self, cx: &mut Context, completion: Completion) {
        if let Some(operation) = self.pending.take(completion.user_data as usize) {
            self.finish(cx, operation, completion);
        }
    }

    #[inline(never)]
    fn on_message(&mut self, cx: &mut Context, message: Message<'_>) {
        let word = |index| {
            message.header().as_chunks().0.get(index).copied().map_or(0, u64::from_le_bytes)
        };
        let words = [word(0), word(1)];
        match message.id() {
            id::UNTAGGED => self.on_untagged(cx, message, words),
            id::CONFIRM => super::confirm::answer(cx, message.endpoint(), words[0]),
            id::CONFIRMED => self.on_confirmed(message.endpoint(), words[0]),
            _ => cx.drop_unknown(message),
        }
    }

    fn on_event(&mut self, cx: &mut Context, event: Event) {
        match event.kind {
            EventKind::Connected => {
                if let Ok(Some(transport)) =
                    cx.endpoint_info(event.endpoint).map(|info| info.transport)
                {
                    *self.connections.entry(transport).or_default() += 1;
                }
            }
            EventKind::Closed => self.on_end(cx, event.endpoint, Error::Closed),
            EventKind::Failed(error) => self.on_end(cx, event.endpoint, error),
            _ => {}
        }
    }
}
