//! The Unix socket behind each worker and each kind of listener.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::Path;

use spinwire_core::Error;
use spinwire_core::transport::Target;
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
    let Target::Listener(Name(Place::Network(address))) = *target else { return attempt(*target) };
    if !is_this_host(address) {
        return Err(Error::Unavailable("the listener is on another host"));
    }
    let every_v4 = address.is_ipv4().then_some((Ipv4Addr::UNSPECIFIED, address.port()).into());
    let every_v6 = (Ipv6Addr::UNSPECIFIED, address.port()).into();
    [Some(address), every_v4, Some(every_v6)]
        .into_iter()
        .flatten()
        .map(|address| attempt(Target::Listener(address.into())))
        .find(|result| !matches!(result, Err(Error::Unreachable)))
        .unwrap_or(Err(Error::Unreachable))
}

/// Asks the kernel which address it would send from. Nothing is sent.
fn is_this_host(address: SocketAddr) -> bool {
    let any: IpAddr = match address {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let source = || {
        let socket = UdpSocket::bind((any, 0))?;
        socket.connect(address)?;
        socket.local_addr()
    };
    let host = address.ip();
    host == any || host.is_loopback() || source().is_ok_and(|source| source.ip() == host)
}
