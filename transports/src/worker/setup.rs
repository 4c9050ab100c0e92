//! What building a worker gives to a transport, and why it can fail.

use std::fmt;
use std::os::fd::AsFd;

use spinwire_core::{Error, Limits};
use spinwire_linux::{Epoll, Interest};

use super::host::IGNORED_TOKEN;
use crate::common::system;

/// Why a worker could not be built, or a setting not be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetupError {
    cause: Error,
    /// The setting and its value, if one is to blame.
    subject: Option<String>,
}

impl SetupError {
    pub(super) fn about(subject: String, cause: Error) -> Self {
        Self { cause, subject: Some(subject) }
    }

    /// The error, without the setting that it concerns.
    pub fn kind(&self) -> Error {
        self.cause
    }
}

impl From<Error> for SetupError {
    fn from(cause: Error) -> Self {
        Self { cause, subject: None }
    }
}

impl From<SetupError> for Error {
    fn from(error: SetupError) -> Self {
        error.cause
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.subject.iter().try_for_each(|subject| write!(f, "{subject}: "))?;
        self.cause.fmt(f)
    }
}

impl std::error::Error for SetupError {}

/// What [`Builder::build_with`](crate::Builder::build_with) tells a transport of the program's own.
#[derive(Debug)]
pub struct TransportSetup {
    pub(super) limits: Limits,
    pub(super) epoll: Epoll,
}

impl TransportSetup {
    /// The worker's limits, among them the number of [`links`](Limits::links).
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Makes the worker's sleep end while `descriptor` is readable.
    pub fn watch(&self, descriptor: impl AsFd) -> Result<(), Error> {
        self.epoll.add(descriptor, IGNORED_TOKEN, Interest::IN).map_err(system)
    }
}
