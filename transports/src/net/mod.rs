//! What TCP and UDP have in common: addresses and ports.

mod host;
mod lanes;
mod port;
mod routes;
#[cfg(test)]
mod tests;

use spinwire_core::Error;
use spinwire_linux::Errno;

pub(crate) use host::Host;
pub(crate) use port::bind_worker_port;

use crate::common::{Capabilities, Scope, system};

/// The routes of both are a list of addresses, which may be cut to a port and one IPv4 address.
pub(crate) const fn ip_capabilities(wire_id: u8) -> Capabilities {
    Capabilities { shortest_routes_bytes: Some(6), ..Capabilities::new(wire_id, Scope::Network) }
}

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
