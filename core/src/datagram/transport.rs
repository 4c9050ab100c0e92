//! Reliable datagrams as a [`Transport`].

#![allow(unsafe_code)]

use core::{ops::DerefMut, ptr::NonNull};

use super::connection::State;
use super::links::{ConnectRequest, Links};
use super::pool::Slot;
use super::wire::{self, DatagramHeader, FRAME_BYTES, Kind, MIN_BODY};
use super::{Carrier, Config, Counters, Entrance, Route};
use crate::Error;
use crate::transport::{
    Arrival, Greeting, Header, LinkEvent, LinkId, PeerOrigin, Properties, Refusal, Routes, Target,
    Transport,
};

/// The most datagrams that one pass takes from the carrier.
const DATAGRAMS_PER_PASS: u32 = 64;

/// Provides the arrays of a [`Datagrams`], all of them when it is made.
///
/// # Safety
///
/// An array dereferences to the same elements each time, and nothing else changes them.
/// Dereferencing does not unwind.
pub unsafe trait Storage {
    /// An owned slice.
    type Array<T>: DerefMut<Target = [T]>;

    /// Makes an array of `len` elements, each from its index.
    fn array<T>(
        &mut self,
        len: usize,
        element: impl FnMut(usize) -> T,
    ) -> Result<Self::Array<T>, Error>;
}

/// A transport that makes reliable links of a carrier's datagrams.
pub struct Datagrams<C: Carrier, S: Storage> {
    carrier: C,
    links: Links<C::Peer, S>,
    /// The request that the core is deciding on.
    offered: Option<ConnectRequest<C::Peer>>,
    /// An accepted link that the carrier could not open, until the core has been told.
    failed_accept: Option<(LinkId, Error)>,
    /// Where `reserve` found room.
    reserved: (Slot, usize),
    /// The datagrams that this pass may still take.
    budget: u32,
}

impl<C: Carrier, S: Storage> Datagrams<C, S> {
    /// Takes all the memory that it will ever need from `storage`.
    pub fn new(carrier: C, config: Config, mut storage: S) -> Result<Self, Error> {
        let links = Links::new(config, &mut storage)?;
        Ok(Self { carrier, links, offered: None, failed_accept: None, reserved: (0, 0), budget: 0 })
    }

    /// The carrier.
    pub fn carrier(&self) -> &C {
        &self.carrier
    }

    /// The carrier, to change.
    pub fn carrier_mut(&mut self) -> &mut C {
        &mut self.carrier
    }

    /// What has gone wrong on the network so far.
    pub fn counters(&self) -> Counters {
        self.links.counters
    }

    /// The packet buffers that hold something, in both directions.
    pub fn packets_in_use(&self) -> usize {
        let (outgoing, incoming) = (&self.links.outgoing.packets, &self.links.incoming);
        outgoing.capacity() - outgoing.free_count() + incoming.capacity() - incoming.free_count()
    }

    #[cold]
    fn send_reset(&mut self, peer: &C::Peer, reset: DatagramHeader) {
        // If the reset is dropped, the sender tries again and gets another.
        _ = self.carrier.send(None, peer, &reset.to_bytes(), &[]);
        self.carrier.flush();
    }
}

// SAFETY: slots and bodies lie at multiples of 8 in initialised arrays of `u64`, which `Storage`
// keeps in place, or in an aligned datagram that the carrier retains. Only `receive` replaces either,
// and the core does not call it while it holds a body. No memory of the caller's is kept, and
// neither carrier nor storage unwinds.
unsafe impl<C: Carrier, S: Storage> Transport for Datagrams<C, S> {
    type Name = C::Name;

    fn routes(&self) -> Routes {
        self.carrier.routes()
    }

    fn route_name(&self, target: &Target<C::Name>, route: u8) -> Option<&'static str> {
        self.carrier.has_route(target, route).then_some(self.links.config.name)
    }

    fn connect(&mut self, link: LinkId, target: &Target<C::Name>, route: u8) -> Result<(), Error> {
        let Route { peer, timeout_ns } = self.carrier.route(target, route)?;
        let datagram_bytes = self.carrier.open(link, &peer)?;
        let connection = self.links.open(link, peer, datagram_bytes);
        connection.state = State::Connecting { timeout_ns };
        connection.pending_control = Some(Kind::Hello(connection.parameters));
        self.push();
        Ok(())
    }

    fn listen(&mut self, listener: u32, name: &C::Name) -> Result<C::Name, Error> {
        self.carrier.listen(listener, name)
    }

    fn unlisten(&mut self, listener: u32) {
        self.carrier.unlisten(listener);
    }

    fn accept(&mut self, link: Option<LinkId>) {
        let Some(ConnectRequest { peer, hello, offer }) = self.offered.take() else { return };
        let Some(link) = link else { return self.send_reset(&peer, hello.reset()) };
        let connection = match self.carrier.open(link, &peer) {
            Ok(path_bytes) => self.links.open(link, peer, path_bytes),
            Err(error) => {
                self.failed_accept = Some((link, error));
                return self.send_reset(&peer, hello.reset());
            }
        };
        (connection.peer_id, connection.parameters) =
            (hello.from, connection.parameters.common(offer));
        connection.pending_control = Some(Kind::Welcome(connection.parameters));
        self.links.accepted[link.index()] = hello.from;
        self.push();
    }

    fn properties(&self, link: LinkId) -> Properties {
        let connection = self.links.connections[link.index()].as_ref();
        let max_body = connection.map_or(MIN_BODY, |connection| connection.max_body());
        Properties::new(self.links.config.name, max_body)
    }

    fn origin(&self, link: LinkId) -> PeerOrigin {
        let connection = self.links.connections[link.index()].as_ref();
        connection.map_or(PeerOrigin::Unknown, |connection| self.carrier.origin(&connection.peer))
    }

    fn greet(
        &mut self,
        link: LinkId,
        role: Greeting,
        header: Header,
        body: &[u8],
    ) -> Result<(), Refusal> {
        if let Some(connection) = &mut self.links.connections[link.index()] {
            connection.has_rejected = role == Greeting::Reject;
        }
        self.send(link, header, body, false)
    }

    fn discard_unsent(&mut self, link: LinkId) {
        if let Some(connection) = &mut self.links.connections[link.index()] {
            connection.sender.clear(&mut self.links.outgoing);
        }
    }

    fn close(&mut self, link: LinkId) {
        self.failed_accept.take_if(|(failed, _)| *failed == link);
        self.links.close(&mut self.carrier, link);
    }

    fn release(&mut self, link: LinkId) -> bool {
        let connection = self.links.connections[link.index()].as_ref();
        if connection.is_some_and(|connection| matches!(connection.state, State::Lingering { .. }))
        {
            return false;
        }
        self.links.remove(&mut self.carrier, link);
        true
    }

    fn reserve(&mut self, link: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        let connection = self.links.connections[link.index()].as_mut();
        let connection = connection.filter(|it| it.state == State::Open).ok_or(Refusal::Link)?;
        let (pool, bytes) = (&mut self.links.outgoing, wire::frame_bytes(len));
        let room = connection.sender.room(pool, bytes, connection.parameters, self.links.now_ns);
        let Some((slot, offset)) = room else {
            connection.sender.has_refused = true;
            return Err(Refusal::Link);
        };
        if !self.carrier.admit(link) {
            return Err(Refusal::Transport);
        }
        self.reserved = (slot, offset);
        Ok(NonNull::from(&mut pool.payload_mut(slot)[offset + FRAME_BYTES..][..len]).cast())
    }

    unsafe fn commit(&mut self, link: LinkId, header: Header, len: usize, more: bool) {
        let Some(connection) = &mut self.links.connections[link.index()] else { return };
        let (pool, (slot, offset)) = (&mut self.links.outgoing, self.reserved);
        wire::finish_frame(&mut pool.payload_mut(slot)[offset..], header, len);
        connection.sender.fill(pool, self.reserved, wire::frame_bytes(len));
        self.links.to_transmit.push(link);
        if !more {
            self.push();
        }
    }

    fn push(&mut self) {
        if self.links.to_transmit.len() > 0 {
            self.links.transmit(&mut self.carrier);
        }
    }

    fn poll(&mut self, now_ns: u64) {
        self.links.now_ns = self.links.now_ns.max(now_ns);
        self.budget = DATAGRAMS_PER_PASS;
        self.carrier.poll(now_ns);
        if self.links.timers.earliest_ns().is_some_and(|due_ns| due_ns <= now_ns) {
            self.links.fire_timers();
        }
        self.push();
    }

    fn receive(&mut self) -> Option<Arrival> {
        loop {
            if let Some(arrival) = self.links.next_frame(self.carrier.retained()) {
                return Some(arrival);
            }
            if self.budget == 0 || self.links.backlog.is_full() {
                return None;
            }
            self.budget -= 1;
            let is_retained = self.carrier.retained().is_some();
            if let Some((peer, reset)) = self.links.input(self.carrier.receive()?, is_retained) {
                self.send_reset(&peer, reset);
            }
        }
    }

    fn consume(&mut self, _link: LinkId) {}

    fn event(&mut self) -> Option<LinkEvent> {
        if let Some((link, error)) = self.failed_accept.take() {
            return Some(LinkEvent::Down(link, error));
        }
        while let Some(request) = self.links.backlog.pop_at(0) {
            let listener = match self.carrier.entrance(&request.peer) {
                Some(Entrance::Address) => None,
                Some(Entrance::Listener(listener)) => Some(listener),
                None => {
                    self.send_reset(&request.peer, request.hello.reset());
                    continue;
                }
            };
            self.offered = Some(request);
            return Some(LinkEvent::Incoming { listener });
        }
        self.links.next_event()
    }

    fn housekeep(&mut self, now_ns: u64) {
        self.links.now_ns = self.links.now_ns.max(now_ns);
        self.carrier.housekeep(now_ns);
    }

    fn deadline_ns(&self) -> Option<u64> {
        self.links.timers.earliest_ns()
    }

    fn arm(&mut self) -> bool {
        self.push();
        let links = &self.links;
        links.to_transmit.len() + links.to_report.len() + links.backlog.len() == 0
            && links.delivery.is_none()
            && self.failed_accept.is_none()
            && self.carrier.arm()
    }

    fn disarm(&mut self) {
        self.carrier.disarm();
    }
}
