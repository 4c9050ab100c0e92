//! What every kind of operation borrows, and how each reports its completion.

use spinwire::{Completion, Context, Envelope, Error, Request};

use super::config::Config;
use super::peers::{Peer, Peers};
use crate::abi::*;
use crate::error::Result;
use crate::resources::{Entry, ErrorEntry, Resources};
use crate::wire;

pub type Status = std::result::Result<(), Error>;

/// The flags of an operation that its completion repeats.
pub const COMPLETION_FLAGS: u64 =
    FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE;

/// Whose a request of the worker is, with an index in that owner's table. It is the request's user data.
#[derive(Clone, Copy)]
pub enum Owner {
    Receive(usize),
    MultiReceive(usize),
    Transfer(usize),
    Confirmation(usize),
}

impl Owner {
    /// Zero is left for the requests that have no owner.
    #[inline(always)]
    pub fn attach(self, cx: &mut Context, request: Request) {
        let (index, kind) = match self {
            Self::Receive(index) => (index, 1),
            Self::MultiReceive(index) => (index, 2),
            Self::Transfer(index) => (index, 3),
            Self::Confirmation(index) => (index, 4),
        };
        let attached = cx.set_request_data(request, (index as u64) << 8 | kind);
        debug_assert!(attached.is_ok());
    }

    #[inline(always)]
    pub fn of(user_data: u64) -> Option<Self> {
        let index = (user_data >> 8) as usize;
        Some(match user_data as u8 {
            1 => Self::Receive(index),
            2 => Self::MultiReceive(index),
            3 => Self::Transfer(index),
            4 => Self::Confirmation(index),
            _ => return None,
        })
    }
}

/// What a receive learns of its message.
#[derive(Clone, Copy, Default)]
pub struct Arrival {
    pub source: Option<Peer>,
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

impl From<&Completion> for Arrival {
    #[inline(always)]
    fn from(completion: &Completion) -> Self {
        let Completion { endpoint: source, tag, extra, len, ref buffer, .. } = *completion;
        Self { source, tag, extra, len: len.min(buffer.len()) }
    }
}

impl Arrival {
    /// Its entry, without the source.
    #[inline(always)]
    pub fn entry(self, context: Opaque, flags: u64) -> Entry {
        let mut entry = Entry::new(context, flags);
        (entry.fields.tag, entry.fields.len) = (self.tag, self.len);
        if let Some(data) = wire::unpack_cq_data(self.extra) {
            entry.fields.flags |= FI_REMOTE_CQ_DATA;
            entry.fields.data = data;
        }
        entry
    }
}

pub struct Shared<'a> {
    pub cx: &'a mut Context,
    pub config: &'a Config,
    pub peers: &'a mut Peers,
    pub resources: &'a mut Resources,
}

impl Shared<'_> {
    /// The peer at an index of the address vector, to which this connects if need be.
    pub fn peer(&mut self, index: u64) -> Result<Peer> {
        match self.peers.known(index) {
            Some(peer) => Ok(peer),
            None => {
                self.peers.connect(self.cx, &mut self.resources.vectors[self.config.vector], index)
            }
        }
    }

    /// An arrival's entry, with its source if the endpoint reports those.
    pub fn entry(&mut self, arrival: Arrival, context: Opaque, flags: u64) -> Entry {
        let mut entry = arrival.entry(context, flags);
        if self.config.capabilities & FI_SOURCE != 0
            && let Some(source) = arrival.source
        {
            let vector = &self.resources.vectors[self.config.vector];
            entry.source = self.peers.index_of(self.cx, vector, source).unwrap_or(FI_ADDR_NOTAVAIL);
        }
        entry
    }

    /// Counts an operation with these flags, and writes its entry if it failed or asked for that.
    pub fn complete(&mut self, flags: u64, entry: Entry, status: Status) {
        if let Some(counter) = self.config.counter(flags) {
            self.resources.counters[counter].add(status.is_err(), 1);
        }
        let direction =
            if flags & FI_RECV != 0 { self.config.receive } else { self.config.transmit };
        match (self.resources.queues.get_mut(direction.queue), status) {
            (Some(queue), Err(error)) => queue.push_error(ErrorEntry { entry, error: Some(error) }),
            (Some(queue), Ok(())) if flags & FI_COMPLETION != 0 => queue.push(entry),
            _ => {}
        }
    }

    /// Writes an entry to the receive queue that no counter counts, and no flag suppresses.
    pub fn notify(&mut self, entry: Entry) {
        if let Some(queue) = self.resources.queues.get_mut(self.config.receive.queue) {
            queue.push(entry);
        }
    }

    pub fn notify_error(&mut self, entry: ErrorEntry) {
        if let Some(queue) = self.resources.queues.get_mut(self.config.receive.queue) {
            queue.push_error(entry);
        }
    }
}
