//! Which transports can reach a target, and their parts of an address.
//!
//! Routes are a list of items: a byte with the wire id's bit of each transport that the value is for, a byte
//! with its length, and the value. An item for no known transport is skipped.

use spinwire_core::Error;
use spinwire_core::transport::{Routes, Target, Transport};

use super::Transports;
use super::kinds::Kinds;
use super::members::{capabilities, with};
use crate::common::{Name, Scope, TransportKind, warn_once};

/// What the first byte of an item has set if the item is for `kind`.
fn wire_bit(kind: TransportKind) -> u8 {
    1 << capabilities(kind).wire_id
}

pub(super) fn scope(kind: TransportKind) -> Scope {
    capabilities(kind).scope
}

/// Packs each transport's routes. Equal values are stored once, and lists are cut to fit.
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
        let whole = value.as_bytes().len();
        let shortest = kinds.map(|kind| capabilities(kind).shortest_routes_bytes.unwrap_or(whole));
        let cut = excess.min(whole.saturating_sub(shortest.max().unwrap_or(whole)));
        excess -= cut;
        if cut > 0 {
            warn_once!(
                "the worker's address has no room for all its IP addresses beside its other routes; name those that peers need in `interfaces` (SPINWIRE_INTERFACES)"
            );
        }
        bytes.extend([kinds.map(wire_bit).sum(), (whole - cut) as u8]);
        bytes.extend(&value.as_bytes()[..whole - cut]);
    }
    Routes::new(&bytes).ok_or(Error::Invalid(
        "the worker's address has no room for so many routes (enable fewer transports)",
    ))
}

fn unpack(routes: &Routes, kind: TransportKind) -> Option<Routes> {
    let mut rest = routes.as_bytes();
    loop {
        let (&[wire_bits, len], tail) = rest.split_first_chunk()?;
        let (value, tail) = tail.split_at_checked(len.into())?;
        if wire_bits & wire_bit(kind) != 0 {
            return Routes::new(value);
        }
        rest = tail;
    }
}

/// One way to a target.
pub(super) struct Route {
    pub(super) kind: TransportKind,
    /// The target and the route's number as that transport sees them, or why it has no route.
    pub(super) found: Result<(Target<Name>, u8), Error>,
}

impl Transports {
    /// The `route`-th best way to `target`.
    pub(super) fn route(&self, target: &Target<Name>, route: u8) -> Option<Route> {
        let relevant = TransportKind::ALL.iter().filter(|&&kind| match (scope(kind), target) {
            (Scope::Worker, Target::Worker(id, _)) => *id == self.worker,
            (Scope::Worker, Target::Listener(_)) => false,
            (Scope::Network, Target::Listener(name)) => name.socket_addr().is_some(),
            (Scope::Host | Scope::Network, _) => true,
        });
        let mut skip = route;
        for &kind in relevant {
            let routes = self.routes_by(kind, target);
            let count = routes.map_or(1, |(_, count)| count);
            if skip < count {
                return Some(Route { kind, found: routes.map(|(target, _)| (target, skip)) });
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
            Target::Worker(id, routes) if scope(kind) == Scope::Network => {
                Target::Worker(id, unpack(&routes, kind).ok_or(NOT_OFFERED)?)
            }
            other => other,
        };
        let count = with!(&self.members, kind, |member| {
            (0..u8::MAX).take_while(|&route| member.route_name(&target, route).is_some()).count()
        });
        count.filter(|&count| count > 0).map(|count| (target, count as u8)).ok_or(NOT_OFFERED)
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
    fn wire_ids_are_those_of_version_1_and_all_differ() {
        let packed = [Rc, Tcp, Udp, Ud].map(|kind| (kind, Routes::new(&[kind as u8]).unwrap()));
        let packed = pack(packed.into_iter()).unwrap();
        assert!(packed.as_bytes().iter().step_by(3).eq(&[4, 8, 16, 32]));
        let all = TransportKind::ALL.iter().fold(0, |bits, &kind| bits | wire_bit(kind));
        assert_eq!(all.count_ones() as usize, TransportKind::ALL.len());
    }

    #[test]
    fn full_address_cuts_only_the_routes_that_are_a_list() {
        let routes = |len| Routes::new(&vec![len as u8; len]).unwrap();
        let packed = pack([(Rc, routes(18)), (Tcp, routes(40))].into_iter()).unwrap();
        let lengths = [Rc, Tcp].map(|kind| unpack(&packed, kind).unwrap().as_bytes().len());
        assert_eq!(lengths, [18, 24]);
        assert!(pack([(Rc, routes(18)), (Tcp, routes(40)), (Ud, routes(21))].into_iter()).is_err());
    }

    #[test]
    fn routes_that_are_cut_short_name_nothing() {
        for bytes in [&[0xff][..], &[0xff, 3, 1, 2], &[0, 200]] {
            assert_eq!(unpack(&Routes::new(bytes).unwrap(), Tcp), None);
        }
    }
}
