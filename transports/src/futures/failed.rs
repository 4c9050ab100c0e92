//! The error of an operation that took a buffer.

use std::fmt;

use crate::{Buffer, Completion, Error, Refused, Resource};

/// An operation that was refused or has failed, and its buffer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Failed {
    /// Why.
    pub error: Error,
    /// The buffer, which after [`Error::Truncated`] holds the message's start. It is empty if the
    /// driver was dropped.
    pub buffer: Buffer,
}

impl Failed {
    pub(super) fn new(error: Error, buffer: Buffer) -> Self {
        Self { error: closed_if_stale(error), buffer }
    }

    #[inline]
    pub(super) fn check(completion: Completion) -> Result<Completion, Self> {
        match completion.status {
            Ok(()) => Ok(completion),
            Err(error) => Err(Self::new(error, completion.buffer)),
        }
    }
}

/// A `Peer` outlives its endpoint only if that was closed.
pub(super) fn closed_if_stale(error: Error) -> Error {
    if error == Error::Stale(Resource::Endpoint) { Error::Closed } else { error }
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self::new(error, Buffer::empty())
    }
}

impl From<Refused> for Failed {
    fn from(refused: Refused) -> Self {
        Self::new(refused.error, refused.buffer)
    }
}

impl From<Failed> for Error {
    fn from(failed: Failed) -> Self {
        failed.error
    }
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Failed {}
