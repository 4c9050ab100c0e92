//! The Unix socket behind each worker and each kind of listener.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use spinwire_core::Error;
use spinwire_core::transport::Target;
use spinwire_linux::net::is_local_address;
use spinwire_linux::{LocalAddress, LocalSocket};

use super::handshake::connection_error;
use crate::common::{Name, Place};

/// Calls `act` with the socket address that stands for `target`.
pub(super) fn with_address<R>(target: &Target<Name>, act: impl FnOnce(LocalAddress<'_>) -> R) -> R {
    let name = match target {
        Target::Worker(id, _) => format!("spinwire/worker/{id}"),
        Target::Listener(Name(Place::Local(name))) => format!("spinwire/name/{name}"),
        Target::Listener(Name(Place::Network(address))) => format!("spinwire/port/{address}"),
        Target::Listener(Name(Place::Path(path))) => {
            return act(LocalAddress::Path(Path::new(path.as_str())));
        }
    };
    act(LocalAddress::Abstract(&name))
}

/// Connects to `target`. A listener on a port of this host may be bound to the very address, or to
/// every address.
pub(super) fn connect(target: &Target<Name>) -> Result<LocalSocket, Error> {
    let attempt =
        |target| with_address(&target, |at| LocalSocket::connect(at).map_err(connection_error));
    let Target::Listener(name @ Name(Place::Network(_))) = target else { return attempt(*target) };
    let mut local = name.socket_addrs().filter(|address| is_local_address(address.ip())).peekable();
    local.peek().ok_or(Error::Unavailable("the listener is on another host"))?;
    let bindings = |address: SocketAddr| {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        let every_v4 = ip.is_ipv4().then_some((Ipv4Addr::UNSPECIFIED, port).into());
        [Some(address), every_v4, Some((Ipv6Addr::UNSPECIFIED, port).into())].into_iter().flatten()
    };
    local
        .flat_map(bindings)
        .map(|address| attempt(Target::Listener(address.into())))
        .find(|result| !matches!(result, Err(Error::Unreachable)))
        .unwrap_or(Err(Error::Unreachable))
}
