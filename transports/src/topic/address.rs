//! The Unix sockets behind a topic's name. Topics and listeners have separate local names.

use std::path::Path;

use spinwire_core::Error;
use spinwire_linux::{Errno, LocalAddress, LocalListener, LocalSocket};

use crate::common::{Name, Place, system};

fn with_address<R>(name: &Name, act: impl FnOnce(LocalAddress<'_>) -> R) -> R {
    match &name.0 {
        Place::Path(path) => act(LocalAddress::Path(Path::new(path.as_str()))),
        _ => act(LocalAddress::Abstract(&format!("spinwire/topic/{name}"))),
    }
}

/// A network name has a socket for each of its addresses.
pub(super) fn listen(name: &Name) -> Result<Vec<LocalListener>, Error> {
    let names =
        name.socket_addrs().map(Name::from).chain(name.socket_addr().is_none().then_some(*name));
    names.map(|name| with_address(&name, LocalListener::bind).map_err(system)).collect()
}

/// `None` if there is no publisher on this host just now, or its backlog is full.
pub(super) fn connect(name: &Name) -> Result<Option<LocalSocket>, Error> {
    let names =
        name.local_bindings().map(Name::from).chain(name.socket_addr().is_none().then_some(*name));
    for name in names {
        match with_address(&name, LocalSocket::connect) {
            Ok(socket) => return Ok(Some(socket)),
            Err(error)
                if matches!(error.errno(), Errno::CONNREFUSED | Errno::NOENT | Errno::AGAIN) => {}
            Err(error) => return Err(system(error)),
        }
    }
    Ok(None)
}
