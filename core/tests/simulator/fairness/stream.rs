//! Operations that a program repeats for ever.

use spinwire_core::{Atomic, Context, Error, Posted, Tag, transport::Transport};

use super::program::{Lengths, Peer, STREAM_ID, buffer};
use crate::random::pick;

/// Ends a burst of operations that finish at once and are never refused, such as mapped puts.
const MAX_BURST: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    ImmediateSends,
    ImmediateTagged,
    ImmediatePuts,
    Sends,
    Tagged,
    Synchronous,
    Puts,
    FencedPuts,
    Gets,
    Atomics,
    FetchingAtomics,
    Flushes,
    /// The other end of a tagged stream.
    Receives,
}

impl Sort {
    pub const ALL: &[Self] = {
        use Sort::*;
        &[
            ImmediateSends,
            ImmediateTagged,
            ImmediatePuts,
            Sends,
            Tagged,
            Synchronous,
            Puts,
            FencedPuts,
            Gets,
            Atomics,
            FetchingAtomics,
            Flushes,
        ]
    };

    pub fn is_immediate(self) -> bool {
        matches!(self, Self::ImmediateSends | Self::ImmediateTagged | Self::ImmediatePuts)
    }

    pub fn is_tagged(self) -> bool {
        matches!(self, Self::ImmediateTagged | Self::Tagged | Self::Synchronous)
    }

    pub fn random_len(self, lengths: Lengths) -> usize {
        match self {
            Self::Atomics | Self::FetchingAtomics | Self::Flushes => 8,
            _ if self.is_immediate() => pick(&[8, lengths.immediate]),
            Self::Sends => pick(&[8, lengths.eager]),
            _ => pick(&[8, lengths.eager, lengths.long, lengths.long]),
        }
    }
}

pub struct Stream {
    pub sort: Sort,
    pub peer: usize,
    pub has_advanced: bool,
    tag: u64,
    payload: Vec<u8>,
    /// How many more operations may be in flight.
    room: usize,
}

impl Stream {
    pub fn new(sort: Sort, peer: usize, tag: u64, len: usize, window: usize) -> Self {
        Self { sort, peer, has_advanced: false, tag, payload: vec![1; len], room: window }
    }

    pub fn on_completion(&mut self) {
        self.room += 1;
        self.has_advanced = true;
    }

    /// Starts all the operations that it can, and says how many. Their requests get `user_data`.
    pub fn fill<T: Transport>(
        &mut self,
        cx: &mut Context<T>,
        peer: Peer,
        user_data: u64,
    ) -> Result<usize, Error> {
        let (mut started, most) = (0, MAX_BURST.min(1 + (1 << 20) / self.payload.len()));
        while self.room != 0 && started < most {
            match self.start(cx, peer) {
                Ok(Some(Posted::Pending(request))) => {
                    cx.set_request_data(request, user_data)?;
                    self.room -= 1;
                }
                Ok(_) => self.has_advanced = true,
                Err(Error::Full) if self.sort.is_immediate() => break,
                Err(error) => return Err(error),
            }
            started += 1;
        }
        Ok(started)
    }

    fn start<T: Transport>(
        &self,
        cx: &mut Context<T>,
        Peer { endpoint, key }: Peer,
    ) -> Result<Option<Posted>, Error> {
        let (bytes, tag) = (&self.payload[..], Tag::new(self.tag));
        let data = || buffer(bytes.len());
        Ok(Some(match self.sort {
            Sort::ImmediateSends => return cx.try_send(endpoint, STREAM_ID, bytes).map(|()| None),
            Sort::ImmediateTagged => {
                return cx.try_send_tagged(endpoint, tag, bytes).map(|()| None);
            }
            Sort::ImmediatePuts => return cx.try_put(endpoint, &key, 8, bytes).map(|()| None),
            Sort::Sends => cx.send(endpoint, STREAM_ID, data())?,
            Sort::Tagged => cx.send_tagged(endpoint, tag, data())?,
            Sort::Synchronous => cx.send_tagged(endpoint, tag.synchronous(), data())?,
            Sort::Puts => cx.put(endpoint, &key, 8, data())?,
            Sort::FencedPuts => {
                cx.fence(endpoint)?;
                cx.put(endpoint, &key, 8, data())?
            }
            Sort::Gets => cx.get(endpoint, &key, 8, data())?,
            Sort::Atomics => cx.atomic(endpoint, &key, 0, Atomic::Add(1u64))?,
            Sort::FetchingAtomics => cx.fetch_atomic(endpoint, &key, 0, Atomic::Add(1u64))?,
            Sort::Flushes => cx.flush(endpoint)?,
            Sort::Receives => cx.recv_tagged(self.tag, data())?,
        }))
    }
}
