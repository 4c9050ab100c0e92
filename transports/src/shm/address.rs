//! The Unix socket behind each worker and each kind of listener.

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
    let Target::Listener(name @ Name(Place::Network(_))) = target else { return attempt(*target) };
    let mut bindings = name.local_bindings().peekable();
    bindings.peek().ok_or(Error::Unavailable("the listener is on another host"))?;
    bindings
        .map(|address| attempt(Target::Listener(address.into())))
        .find(|result| !matches!(result, Err(Error::Unreachable)))
        .unwrap_or(Err(Error::Unreachable))
}
