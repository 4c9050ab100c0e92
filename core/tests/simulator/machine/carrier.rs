//! A network that loses, duplicates and reorders datagrams, under the real datagram layer.

#![allow(unsafe_code)]

use std::collections::BTreeMap;

use spinwire_core::{Error, datagram::*, transport::*};

use super::adapter::{Name, node_of, routes_to};
use crate::random::{MS, US, now_ns, percent, pick, singleton, soon};

singleton!(Network);

/// A node, and whether the connection goes through a listener.
type Peer = (usize, bool);
/// Its sender and its bytes.
type Datagram = (Peer, Vec<u8>);

#[derive(Default)]
pub struct Network {
    pub fault_percent: usize,
    jitter_ns: u64,
    path_bytes: usize,
    /// For each node, datagrams by their time of arrival and a serial number.
    queues: Vec<BTreeMap<(u64, u64), Datagram>>,
    serial: u64,
}

impl Network {
    pub fn random(nodes: usize) -> Self {
        Self {
            fault_percent: pick(&[0, 3, 15]),
            jitter_ns: pick(&[0, 30 * US, 300 * US]),
            path_bytes: pick(&[MIN_DATAGRAM_BYTES, 1472]),
            queues: vec![BTreeMap::new(); nodes],
            serial: 0,
        }
    }

    pub fn has_news(&self, node: usize) -> bool {
        self.queues[node].first_key_value().is_some_and(|(key, _)| key.0 <= now_ns())
    }
}

pub struct Vectors;

// SAFETY: a vector that is never resized keeps its elements in place.
unsafe impl Storage for Vectors {
    type Array<T> = Vec<T>;

    fn array<T>(&mut self, len: usize, element: impl FnMut(usize) -> T) -> Result<Vec<T>, Error> {
        Ok((0..len).map(element).collect())
    }
}

#[derive(Default)]
pub struct Port {
    node: usize,
    listener: Option<u32>,
    received: Vec<u8>,
}

impl Port {
    pub fn new(node: usize) -> Self {
        Self { node, ..Self::default() }
    }
}

// SAFETY: it panics only if a check fails, which ends the run.
unsafe impl Carrier for Port {
    type Name = Name;
    type Peer = Peer;

    fn routes(&self) -> Routes {
        routes_to(self.node)
    }

    fn has_route(&self, _: &Target<Name>, route: u8) -> bool {
        route == 0
    }

    fn route(&mut self, target: &Target<Name>, _: u8) -> Result<Route<Peer>, Error> {
        Ok(Route { peer: node_of(target), timeout_ns: 500 * MS })
    }

    fn listen(&mut self, listener: u32, name: &Name) -> Result<Name, Error> {
        self.listener = Some(listener);
        Ok(*name)
    }

    fn unlisten(&mut self, _: u32) {
        self.listener = None;
    }

    fn entrance(&self, &(_, to_listener): &Peer) -> Option<Entrance> {
        if to_listener { self.listener.map(Entrance::Listener) } else { Some(Entrance::Address) }
    }

    fn open(&mut self, _: LinkId, _: &Peer) -> Result<usize, Error> {
        Ok(with(|network| network.path_bytes))
    }

    fn send(
        &mut self,
        _: Option<LinkId>,
        &(to, to_listener): &Peer,
        head: &[u8; HEAD_BYTES],
        payload: &[u8],
    ) -> Result<(), Refusal> {
        with(|network| {
            assert!(HEAD_BYTES + payload.len() <= network.path_bytes);
            let fault = || percent(network.fault_percent);
            if fault() {
                return Err(Refusal::Transport);
            }
            for _ in 0..usize::from(!fault()) + usize::from(fault()) {
                network.serial += 1;
                let datagram = ((self.node, to_listener), [head, payload].concat());
                network.queues[to].insert((soon(network.jitter_ns), network.serial), datagram);
            }
            Ok(())
        })
    }

    fn receive(&mut self) -> Option<Received<'_, Peer>> {
        let peer;
        (peer, self.received) = with(|network| {
            network.has_news(self.node).then(|| network.queues[self.node].pop_first().unwrap().1)
        })?;
        Some(Received::Datagram(peer, &self.received))
    }

    fn arm(&mut self) -> bool {
        !with(|network| network.has_news(self.node))
    }
}
