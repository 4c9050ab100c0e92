//! Which of the worker's endpoints belongs to which entry of the address vector.
//!
//! The pairing is made on first use, from either end: a peer may connect, send and even leave
//! before the program has inserted its address.

use std::collections::{BTreeMap, BTreeSet};

use spinwire::Context;
/// A connection of the worker. Here, "endpoint" means libfabric's.
pub use spinwire::Endpoint as Peer;

use crate::error::Result;
use crate::resources::AddressVector;
use crate::wire;

#[derive(Default)]
pub struct Peers {
    /// By index in the vector. The other way round, a peer's user data is a guess of its index.
    by_index: Vec<Option<Peer>>,
    ended: BTreeSet<Peer>,
    /// How many peers each transport has connected, past ones included.
    connections: BTreeMap<&'static str, usize>,
}

impl Peers {
    #[inline(always)]
    pub fn known(&self, index: u64) -> Option<Peer> {
        *self.by_index.get(usize::try_from(index).ok()?)?
    }

    pub fn connect(
        &mut self,
        cx: &mut Context,
        vector: &mut AddressVector,
        index: u64,
    ) -> Result<Peer> {
        let address = vector.resolve(index)?;
        // Connecting would pass over a peer that has ended, whose messages may still wait here.
        let met = cx
            .endpoints()
            .find(|&peer| cx.endpoint_info(peer).is_ok_and(|info| info.peer == Some(address.id())));
        let peer = met.map_or_else(|| cx.connect(&address), Ok)?;
        self.pair(index as usize, peer);
        Ok(peer)
    }

    fn pair(&mut self, index: usize, peer: Peer) {
        if self.by_index.len() <= index {
            self.by_index.resize(index + 1, None);
        }
        self.by_index[index].get_or_insert(peer);
    }

    pub fn index_of(
        &mut self,
        cx: &mut Context,
        vector: &AddressVector,
        peer: Peer,
    ) -> Option<u64> {
        let guess = cx.endpoint_data(peer).ok()?;
        if self.known(guess) == Some(peer) {
            return Some(guess);
        }
        let index = vector.index_of(cx.endpoint_info(peer).ok()?.peer?)?;
        self.pair(index, peer);
        cx.set_endpoint_data(peer, index as u64).ok().map(|()| index as u64)
    }

    /// An entry has left the vector. A live connection stays, since the peer may still send to us.
    pub fn unpair(&mut self, cx: &mut Context, vector: &AddressVector, index: u64) {
        self.by_index.get_mut(index as usize).map(Option::take);
        self.release_unneeded(cx, vector);
    }

    pub fn on_connected(&mut self, cx: &mut Context, peer: Peer) {
        let Ok(info) = cx.endpoint_info(peer) else { return };
        if info.listener.is_some() {
            // It has come through the service to learn our address. If it has gone, nobody waits.
            let address = cx.address().to_bytes();
            let _ = cx.try_send(peer, wire::id::ADDRESS, &address);
        } else if let Some(transport) = info.transport {
            *self.connections.entry(transport).or_default() += 1;
        }
    }

    pub fn connections(&self) -> &BTreeMap<&'static str, usize> {
        &self.connections
    }

    pub fn on_end(&mut self, cx: &mut Context, vector: &AddressVector, peer: Peer) {
        self.ended.insert(peer);
        self.release_unneeded(cx, vector);
    }

    /// Releases the peers that have ended, have left no message, and are in no entry.
    fn release_unneeded(&mut self, cx: &mut Context, vector: &AddressVector) {
        self.ended.retain(|&peer| {
            let needed = cx.endpoint_info(peer).is_ok_and(|info| {
                info.stored_messages.used != 0
                    || info.peer.and_then(|id| vector.index_of(id)).is_some()
            });
            if !needed {
                // It is stale only if the endpoint is closing.
                let _ = cx.release(peer);
            }
            needed
        });
    }
}
