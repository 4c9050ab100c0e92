//! Opening one listener with every transport that can, on each of its name's addresses.

use std::net::SocketAddr;

use spinwire_core::Error;
use spinwire_core::transport::Transport;
use spinwire_linux::net::is_local_address;

use super::Transports;
use super::members::with;
use super::routing::scope;
use crate::common::{Name, Scope, TransportKind, on_first_free, warn_user};

fn kinds_of(wanted: Scope) -> impl Iterator<Item = TransportKind> {
    TransportKind::ALL.iter().copied().filter(move |&kind| scope(kind) == wanted)
}

/// Those of a name's addresses that this host has. Without any, binding the first says why not.
fn own_addresses(name: &Name) -> Vec<SocketAddr> {
    let (own, mut others): (Vec<_>, Vec<_>) =
        name.socket_addrs().partition(|address| is_local_address(address.ip()));
    if own.is_empty() {
        others.truncate(1);
        return others;
    }
    others.retain(|address| !address.ip().is_loopback());
    if !others.is_empty() {
        warn_user(format_args!(
            "listening on {own:?}, but not on {others:?}, which this host cannot use"
        ));
    }
    if name.is_host_name() && own.iter().all(|address| address.ip().is_loopback()) {
        let (first, port) = (own[0], own[0].port());
        warn_user(format_args!(
            "listening only on {first}, which no other host reaches: here the host's name stands for loopback (see /etc/hosts, or listen on `:{port}`)"
        ));
    }
    own
}

impl Transports {
    pub(super) fn listen_everywhere(&mut self, listener: u32, name: &Name) -> Result<Name, Error> {
        let Some(port) = name.socket_addr().map(|address| address.port()) else {
            // If none is open, the reason is that of the first.
            let statuses = kinds_of(Scope::Host).map(|kind| self.status[kind as usize]);
            statuses.reduce(Result::or).transpose()?;
            return self.listen_by(kinds_of(Scope::Host), listener, name);
        };
        let addresses = own_addresses(name);
        on_first_free(port..=port, |port| {
            self.listen_on(&addresses, port, listener).inspect_err(|_| self.unlisten(listener))
        })
    }

    /// The transports for this host go first, so that a local caller who finds a network transport
    /// would find them too. They cannot while the kernel has yet to pick the port.
    fn listen_on(
        &mut self,
        addresses: &[SocketAddr],
        mut port: u16,
        listener: u32,
    ) -> Result<Name, Error> {
        let (mut bound, mut reason) = (Vec::new(), Error::Unreachable);
        for mut address in addresses.iter().copied() {
            address.set_port(port);
            let scopes = [Scope::Host, Scope::Network];
            let scopes = if port == 0 { [scopes[1], scopes[0]] } else { scopes };
            match self.listen_by(scopes.into_iter().flat_map(kinds_of), listener, &address.into()) {
                Ok(name) => bound.extend(name.socket_addr()),
                Err(error @ Error::Unavailable(_)) => reason = error,
                Err(error) => return Err(error),
            }
            port = bound.first().map_or(port, SocketAddr::port);
        }
        Name::from_addresses(bound).ok_or(reason)
    }

    /// Each transport listens on the name that the one before returned.
    fn listen_by(
        &mut self,
        kinds: impl Iterator<Item = TransportKind>,
        listener: u32,
        name: &Name,
    ) -> Result<Name, Error> {
        let mut bound = Err(Error::Unavailable("no enabled transport has listeners"));
        for kind in kinds {
            let name = bound.unwrap_or(*name);
            match with!(&mut self.members, kind, |member| member.listen(listener, &name)) {
                Some(Ok(name)) => bound = Ok(name),
                Some(Err(reason @ Error::Unavailable(_))) => bound = bound.or(Err(reason)),
                Some(Err(error)) => return Err(error),
                None => {}
            }
        }
        bound
    }
}
