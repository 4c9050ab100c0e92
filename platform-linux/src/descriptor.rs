//! Keeps our descriptors off the numbers of the standard streams.
//!
//! A program may run with those closed, and still print. Its lines must not go into our sockets.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use rustix::fs::{Mode, OFlags, open};
use rustix::io::fcntl_dupfd_cloexec;

/// The first number after standard input, output and error.
pub(crate) const LOWEST: RawFd = 3;

/// Moves a new descriptor above 2, unless it is there already.
pub fn above_stdio(descriptor: OwnedFd) -> rustix::io::Result<OwnedFd> {
    if descriptor.as_raw_fd() >= LOWEST {
        Ok(descriptor)
    } else {
        fcntl_dupfd_cloexec(&descriptor, LOWEST)
    }
}

/// Runs `call` while 0 to 2 are all taken, for a library that keeps the descriptors that it opens.
/// Reading or writing a placeholder fails, as it does while the number is closed.
pub fn with_stdio_reserved<R>(call: impl FnOnce() -> R) -> R {
    let placeholder = || open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    let _placeholders: Vec<OwnedFd> =
        std::iter::from_fn(placeholder).take_while(|it| it.as_raw_fd() < LOWEST).collect();
    call()
}
