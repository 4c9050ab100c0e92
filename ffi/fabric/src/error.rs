//! Errors, as libfabric numbers them.

use std::fmt::Display;
use std::io::Write;

use spinwire::{Error, Refused};

use crate::abi::*;

/// A positive `FI_E*` number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub i32);

pub type Result<T = ()> = std::result::Result<T, Code>;

#[inline(always)]
pub fn ensure(holds: bool, otherwise: i32) -> Result {
    if holds { Ok(()) } else { Err(Code(otherwise)) }
}

impl From<Error> for Code {
    #[cold]
    fn from(error: Error) -> Self {
        Self(match error {
            Error::Full | Error::NotConnected => FI_EAGAIN,
            Error::Closed => FI_ESHUTDOWN,
            Error::PeerLost => FI_ECONNRESET,
            Error::Unreachable | Error::Unavailable(_) => FI_EHOSTUNREACH,
            Error::Rejected | Error::WrongWorker | Error::PeerFull | Error::Version { .. } => {
                FI_ECONNREFUSED
            }
            Error::Timeout => FI_ETIMEDOUT,
            Error::Cancelled => FI_ECANCELED,
            Error::Truncated { .. } => FI_ETRUNC,
            Error::TooLong { .. } => FI_EMSGSIZE,
            Error::Exhausted(_) => FI_ENOSPC,
            Error::Invalid(_) | Error::Stale(_) => FI_EINVAL,
            Error::StaleKey => FI_EKEYREJECTED,
            Error::OutOfBounds | Error::AccessDenied => FI_EACCES,
            Error::OutOfMemory { .. } => FI_ENOMEM,
            Error::System { code, .. } if code > 0 && code != FI_EAGAIN => code,
            _ => FI_EIO,
        })
    }
}

impl From<Refused> for Code {
    fn from(refused: Refused) -> Self {
        refused.error.into()
    }
}

impl From<rustix::io::Errno> for Code {
    fn from(errno: rustix::io::Errno) -> Self {
        Self(errno.raw_os_error())
    }
}

/// Tells the user what a number cannot. One write, so that the lines of ranks do not mix.
#[cold]
pub fn print(text: impl Display) {
    // A closed standard error is no reason to fail.
    let _ = std::io::stderr().write_all(format!("spinwire: {text}\n").as_bytes());
}
