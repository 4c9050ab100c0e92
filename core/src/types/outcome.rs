//! What comes of an operation.

use core::fmt;

use super::{Buffer, Endpoint, Error, Request};

/// The end of an operation.
#[derive(Debug)]
#[non_exhaustive]
// What a send that is done at once leaves zero comes last, and so is written in whole vectors. A
// copy that loads a vector from two narrower stores would wait for the message to reach its ring.
#[repr(C)]
pub struct Completion {
    /// Success, or the first error.
    pub status: Result<(), Error>,
    /// The operation's buffer at its whole length, however short the message; empty if it took
    /// none, or borrowed its memory.
    pub buffer: Buffer,
    /// The length of the message, put or get. A truncated message's exceeds its buffer's.
    pub len: usize,
    /// The peer: for a receive, the message's source.
    pub endpoint: Option<Endpoint>,
    /// The request that has ended, whose handle is now stale; `None` if it finished at once.
    pub request: Option<Request>,
    /// What `set_request_data` attached, or zero.
    pub user_data: u64,
    /// A received message's whole tag.
    pub tag: u64,
    /// A received message's extra bits.
    pub extra: u64,
    /// The word's earlier value, for a fetching atomic.
    pub fetched: u64,
}

impl Completion {
    /// The part of the buffer that the operation covered.
    #[inline]
    pub fn data(&self) -> &[u8] {
        &self.buffer[..self.len.min(self.buffer.len())]
    }

    /// The completion if it is a success, for use with `?`.
    #[inline]
    pub fn checked(self) -> Result<Self, Error> {
        self.status.map(|()| self)
    }

    /// Of a send or put that was copied on the spot.
    pub(crate) fn immediate(endpoint: Endpoint, len: usize, buffer: Buffer) -> Self {
        let endpoint = Some(endpoint);
        Self {
            request: None,
            user_data: 0,
            endpoint,
            status: Ok(()),
            buffer,
            len,
            tag: 0,
            extra: 0,
            fetched: 0,
        }
    }
}

/// An operation that was accepted.
#[derive(Debug)]
#[must_use = "an operation that is done at once holds its buffer and its status"]
pub enum Posted {
    /// It has ended already, and no handler will hear of it.
    Done(Completion),
    /// It completes exactly once: to `test` or `wait_for`, or else to the handler.
    Pending(Request),
}

impl Posted {
    /// The request, if the operation goes on.
    pub fn request(&self) -> Option<Request> {
        if let Self::Pending(request) = *self { Some(request) } else { None }
    }
}

impl From<Request> for Posted {
    fn from(request: Request) -> Self {
        Self::Pending(request)
    }
}

/// An operation that had no effect, and its buffer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Refused {
    /// Why.
    pub error: Error,
    /// The buffer, untouched.
    pub buffer: Buffer,
}

impl From<Refused> for Error {
    #[inline]
    fn from(refused: Refused) -> Self {
        refused.error
    }
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl core::error::Error for Refused {}

/// What a probe learns of a tagged message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The sender.
    pub source: Endpoint,
    /// The whole tag.
    pub tag: u64,
    /// The extra bits.
    pub extra: u64,
    /// The length of the data.
    pub len: usize,
}
