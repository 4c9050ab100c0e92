//! What TCP and UDP have in common: addresses, ports, and the pace of polling.

mod host;
mod pace;
mod port;
#[cfg(test)]
mod tests;

use spinwire_core::Error;
use spinwire_linux::Errno;

pub(crate) use host::Host;
pub(crate) use pace::Pace;
pub(crate) use port::bind_worker_port;

use crate::system::system;

/// Why a connection could not be made: the peer's absence, or trouble on this host.
pub(crate) fn connect_error(error: spinwire_linux::Error) -> Error {
    match error.errno() {
        Errno::CONNREFUSED
        | Errno::CONNRESET
        | Errno::NOTCONN
        | Errno::TIMEDOUT
        | Errno::HOSTUNREACH
        | Errno::NETUNREACH => Error::Unreachable,
        _ => system(error),
    }
}

/// A duration on the core's clock, far enough from its end for sums not to overflow.
pub(crate) fn nanoseconds(duration: std::time::Duration) -> u64 {
    duration.as_nanos().min(1 << 60) as u64
}
