//! Which of the worker's endpoints belongs to which entry of the address vector.
//!
//! The pairing is made on first use, from either end: a peer may connect, send and even leave
//! before the program has inserted its address.

use std::collections::BTreeMap;
use std::rc::Rc;

use spinwire::{Context, Endpoint, Error};

use super::Port;
use crate::status::Result;
use crate::vector::Vector;

pub struct Peers {
    vector: Rc<Vector>,
    /// By index in the vector. The other way round, an endpoint's user data is a guess of its index.
    endpoints: Vec<Option<Endpoint>>,
    ended: BTreeMap<Endpoint, Error>,
}

impl Peers {
    pub fn new(vector: Rc<Vector>) -> Self {
        Self { vector, endpoints: Vec::new(), ended: BTreeMap::new() }
    }

    #[inline(always)]
    fn known(&self, index: u64) -> Option<Endpoint> {
        *self.endpoints.get(usize::try_from(index).ok()?)?
    }

    #[inline(always)]
    pub fn endpoint(&mut self, cx: &mut Context, index: u64) -> Result<Endpoint> {
        self.known(index).map_or_else(|| self.connect(cx, index), Ok)
    }

    #[cold]
    fn connect(&mut self, cx: &mut Context, index: u64) -> Result<Endpoint> {
        let address = self.vector.get(index)?;
        // Connecting would pass over a peer that has ended, whose messages may still wait here.
        let met = cx
            .endpoints()
            .find(|&peer| cx.endpoint_info(peer).is_ok_and(|info| info.peer == Some(address.id())));
        let peer = met.map_or_else(|| cx.connect(&address), Ok)?;
        self.pair(index as usize, peer);
        Ok(peer)
    }

    fn pair(&mut self, index: usize, peer: Endpoint) {
        if self.endpoints.len() <= index {
            self.endpoints.resize(index + 1, None);
        }
        self.endpoints[index].get_or_insert(peer);
    }

    #[inline]
    pub fn index_of(&mut self, cx: &mut Context, peer: Endpoint) -> Option<usize> {
        let guess = cx.endpoint_data(peer).ok()?;
        if self.known(guess) == Some(peer) { Some(guess as usize) } else { self.look_up(cx, peer) }
    }

    #[cold]
    fn look_up(&mut self, cx: &mut Context, peer: Endpoint) -> Option<usize> {
        let index = self.vector.index_of(cx.endpoint_info(peer).ok()?.peer?)?;
        self.pair(index, peer);
        cx.set_endpoint_data(peer, index as u64).ok().map(|()| index)
    }

    /// Why a peer has ended, once all its messages have been seen.
    pub fn end_of(&self, peer: Endpoint) -> Option<Error> {
        self.ended.get(&peer).copied()
    }

    pub fn on_end(&mut self, cx: &mut Context, peer: Endpoint, error: Error) {
        self.ended.insert(peer, error);
        self.release_unneeded(cx);
    }

    /// Releases the endpoints that have ended, have left no message, and are in no entry.
    fn release_unneeded(&mut self, cx: &mut Context) {
        self.ended.retain(|&peer, _| {
            let needed = cx.endpoint_info(peer).is_ok_and(|info| {
                info.stored_messages.used != 0
                    || info.peer.and_then(|id| self.vector.index_of(id)).is_some()
            });
            if !needed {
                // It is stale only if the port is closing.
                let _ = cx.release(peer);
            }
            needed
        });
    }
}

impl Port {
    /// An entry has left the vector. A live connection stays, since the peer may still send to us.
    pub fn forget(&mut self, index: usize) {
        let peers = &mut self.books.peers;
        peers.endpoints.get_mut(index).map(Option::take);
        peers.release_unneeded(&mut self.worker);
    }
}
