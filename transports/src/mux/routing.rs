//! Which transports can reach a target, and their parts of an address.
//!
//! Routes are a list of items: a byte with a bit for each transport that the value is for, a byte
//! with its length, and the value. An item for no known transport is skipped.

use arrayvec::ArrayVec;
use spinwire_core::Error;
use spinwire_core::transport::{Routes, Target, Transport};

use super::Transports;
use super::kinds::Kinds;
use super::members::with;
use crate::common::{Name, TransportKind};

/// A port and one IPv4 address.
const SHORTEST_IP_ROUTES_BYTES: usize = 6;

/// Packs each transport's routes. Equal values are stored once.
///
/// The routes of TCP and UDP are a list of addresses, best first, and are cut to the room that is left.
pub(super) fn pack(parts: impl Iterator<Item = (TransportKind, Routes)>) -> Result<Routes, Error> {
    let mut items = Vec::<(Kinds, Routes)>::new();
    for (kind, value) in parts.filter(|(_, value)| *value != Routes::NONE) {
        match items.iter_mut().find(|(_, known)| *known == value) {
            Some((kinds, _)) => *kinds = kinds.with(kind),
            None => items.push((Kinds::only(kind), value)),
        }
    }
    let needed: usize = items.iter().map(|(_, value)| 2 + value.as_bytes().len()).sum();
    let mut excess = needed.saturating_sub(Routes::MAX_BYTES);
    let mut bytes = Vec::new();
    for (kinds, value) in items {
        let mut len = value.as_bytes().len();
        if { kinds }.all(|kind| matches!(kind, TransportKind::Tcp | TransportKind::Udp)) {
            let cut = excess.min(len.saturating_sub(SHORTEST_IP_ROUTES_BYTES));
            (len, excess) = (len - cut, excess - cut);
        }
        bytes.extend([kinds.0, len as u8]);
        bytes.extend(&value.as_bytes()[..len]);
    }
    Routes::new(&bytes).ok_or(Error::Invalid(
        "the worker's address has no room for so many routes (enable fewer transports)",
    ))
}

fn unpack(routes: &Routes, kind: TransportKind) -> Option<Routes> {
    let mut rest = routes.as_bytes();
    loop {
        let (&[kinds, len], tail) = rest.split_first_chunk()?;
        let (value, tail) = tail.split_at_checked(len.into())?;
        if Kinds(kinds).contains(kind) {
            return Routes::new(value);
        }
        rest = tail;
    }
}

/// One way to a target: a transport's own route, or the reason why it has none.
pub(super) struct Way {
    pub(super) kind: TransportKind,
    pub(super) route: Result<(Target<Name>, u8), Error>,
}

fn is_network(kind: TransportKind) -> bool {
    !matches!(kind, TransportKind::Loopback | TransportKind::Shm)
}

impl Transports {
    /// The `route`-th best way to `target`.
    pub(super) fn way(&self, target: &Target<Name>, route: u8) -> Option<Way> {
        let relevant = TransportKind::ALL.iter().filter(|&&kind| match target {
            Target::Worker(id, _) => kind != TransportKind::Loopback || *id == self.worker,
            Target::Listener(name) if is_network(kind) => name.socket_addr().is_some(),
            Target::Listener(_) => kind == TransportKind::Shm,
        });
        let mut skip = route;
        for &kind in relevant {
            let routes = self.routes_by(kind, target);
            let count = routes.map_or(1, |(_, count)| count);
            if skip < count {
                return Some(Way { kind, route: routes.map(|(target, _)| (target, skip)) });
            }
            skip -= count;
        }
        None
    }

    /// The target as one transport sees it, and how many routes that has to it: at least one.
    fn routes_by(
        &self,
        kind: TransportKind,
        target: &Target<Name>,
    ) -> Result<(Target<Name>, u8), Error> {
        const NOT_OFFERED: Error = Error::Unavailable("the peer does not offer this transport");
        self.status[kind as usize]?;
        let target = match *target {
            Target::Worker(id, routes) if is_network(kind) => {
                Target::Worker(id, unpack(&routes, kind).ok_or(NOT_OFFERED)?)
            }
            other => other,
        };
        let count = with!(&self.members, kind, |member| {
            (0..u8::MAX).take_while(|&route| member.route_name(&target, route).is_some()).count()
        });
        count.filter(|&count| count > 0).map(|count| (target, count as u8)).ok_or(NOT_OFFERED)
    }

    /// Listens with every transport that can. On `host:port`, shared memory comes last, because it
    /// names its socket after the real port.
    pub(super) fn listen_everywhere(&mut self, listener: u32, name: &Name) -> Result<Name, Error> {
        let Some(address) = name.socket_addr() else {
            self.status[TransportKind::Shm as usize]?;
            return self.listen_by([TransportKind::Shm], listener, name);
        };
        let kinds: ArrayVec<_, 8> =
            self.open.filter(|&kind| is_network(kind)).chain([TransportKind::Shm]).collect();
        // A port that one transport picked may be taken for another.
        let tries = if address.port() == 0 { 8 } else { 1 };
        let mut result = self.listen_by(kinds.clone(), listener, name);
        for _ in 1..tries {
            result = result.or_else(|_| self.listen_by(kinds.clone(), listener, name));
        }
        result
    }

    fn listen_by(
        &mut self,
        kinds: impl IntoIterator<Item = TransportKind>,
        listener: u32,
        name: &Name,
    ) -> Result<Name, Error> {
        let mut bound = Err(Error::Unavailable("no enabled transport has listeners"));
        for kind in kinds {
            let name = bound.unwrap_or(*name);
            match with!(&mut self.members, kind, |member| member.listen(listener, &name)) {
                Some(Ok(name)) => bound = Ok(name),
                Some(Err(reason @ Error::Unavailable(_))) => bound = bound.or(Err(reason)),
                Some(Err(error)) => {
                    self.unlisten(listener);
                    return Err(error);
                }
                None => {}
            }
        }
        bound
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::TransportKind::{Rc, Tcp, Ud, Udp};

    #[test]
    fn each_transport_gets_its_own_routes_back_and_equal_ones_are_stored_once() {
        let (long, short) = (Routes::new(&[1; 30]).unwrap(), Routes::new(&[2; 3]).unwrap());
        let packed = pack([(Rc, short), (Tcp, long), (Udp, long)].into_iter()).unwrap();
        let unpacked = [Rc, Tcp, Udp, Ud].map(|kind| unpack(&packed, kind));
        assert_eq!(unpacked, [Some(short), Some(long), Some(long), None]);
    }

    #[test]
    fn routes_that_are_cut_short_name_nothing() {
        for bytes in [&[0xff][..], &[0xff, 3, 1, 2], &[0, 200]] {
            assert_eq!(unpack(&Routes::new(bytes).unwrap(), Tcp), None);
        }
    }
}
