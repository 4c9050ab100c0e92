//! TCP as the core sees it.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use spinwire_core::Error;
use spinwire_core::transport::{
    Arrival, Finish, Header, LinkEvent, LinkId, PeerOrigin, Properties, Refusal, Routes, Target,
    Token, Transport,
};
use spinwire_linux::net::TcpListener;

use super::inbound::{Inbound, ReadBuffer};
use super::link::{Link, State};
use super::{NAME, Tcp};
use crate::common::{Member, Name, system};

impl Tcp {
    /// Writes what a link holds until `fits` is content, or else refuses.
    fn with_room(
        &mut self,
        id: LinkId,
        fits: impl Fn(&Link) -> bool,
    ) -> Result<&mut Link, Refusal> {
        if self.links[id.index()].as_ref().is_some_and(|link| !fits(link) && !link.is_blocked) {
            self.flush(id);
        }
        let link = self.links[id.index()].as_deref_mut().ok_or(Refusal::Link)?;
        if link.state == State::Open && fits(link) {
            return Ok(link);
        }
        link.has_refused = true;
        Err(Refusal::Link)
    }

    /// The read buffer, if it holds this link's bytes, and the link's side of reading.
    fn being_read(&mut self, id: LinkId) -> Option<(&mut ReadBuffer, &mut Inbound)> {
        let link =
            self.links[id.index()].as_mut().filter(|_| self.read_buffer.owner == Some(id))?;
        Some((&mut self.read_buffer, &mut link.inbound))
    }
}

// SAFETY: its pointers are to its own buffers, or to memory that the worker owns or has borrowed
// and that moves between threads with it.
unsafe impl Send for Tcp {}

// SAFETY: slots and bodies lie at multiples of 8 in `Aligned` buffers. Bodies are in the shared
// one, which only `receive` writes. Pointers to the caller's memory are kept in the link alone, and
// are given up before the core hears of a finish, and when `close` drops the link.
unsafe impl Transport for Tcp {
    type Name = Name;

    fn routes(&self) -> Routes {
        self.routes
    }

    fn route_name(&self, target: &Target<Name>, route: u8) -> Option<&'static str> {
        self.host.route(target, route, 0).map(|_| NAME)
    }

    fn connect(&mut self, link: LinkId, target: &Target<Name>, route: u8) -> Result<(), Error> {
        let found = self.host.route(target, route, self.connect_timeout_ns);
        let (address, timeout_ns) = found.ok_or(Error::Unreachable)?;
        self.start_connecting(link, (None, address), timeout_ns)
    }

    fn lane_routes(&mut self, link: LinkId) -> Routes {
        self.other_addresses(link)
    }

    fn lane_route_count(&self, first: LinkId, routes: &Routes) -> u8 {
        self.pairs(first, routes).len() as u8
    }

    fn connect_lane(
        &mut self,
        link: LinkId,
        first: LinkId,
        routes: &Routes,
        route: u8,
    ) -> Result<(), Error> {
        let (source, address) =
            *self.pairs(first, routes).get(usize::from(route)).ok_or(Error::Unreachable)?;
        // On the first lane's own pair, the routing table has chosen before, and does so again.
        let source = (route != 0).then_some(source);
        self.start_connecting(link, (source, address), self.connect_timeout_ns)
    }

    fn listen(&mut self, listener: u32, name: &Name) -> Result<Name, Error> {
        let address = name.socket_addr().ok_or(Error::Unavailable("tcp needs `host:port`"))?;
        let (socket, address) = TcpListener::bind(address).map_err(system)?;
        self.listeners.add(&self.epoll, socket, Some(listener))?;
        Ok(address.into())
    }

    fn unlisten(&mut self, listener: u32) {
        self.listeners.remove(&self.epoll, listener);
    }

    fn accept(&mut self, link: Option<LinkId>) {
        if let Some((stream, link)) = self.accepted.take().zip(link)
            && let Err(error) = self.add(link, stream, State::Open)
        {
            self.fail(link, error);
        }
    }

    fn properties(&self, _link: LinkId) -> Properties {
        self.limits()
    }

    fn origin(&self, link: LinkId) -> PeerOrigin {
        let address = self.links[link.index()].as_ref().and_then(|link| link.stream.peer_address());
        address.map_or(PeerOrigin::Unknown, PeerOrigin::Network)
    }

    fn discard_unsent(&mut self, link: LinkId) {
        self.reset(link);
    }

    fn close(&mut self, link: LinkId) {
        if self.links[link.index()].as_ref().is_some_and(|link| link.is_corked && !link.is_blocked)
        {
            self.write(link);
        }
        self.remove(link);
        self.events.purge(link);
    }

    fn release(&mut self, _link: LinkId) -> bool {
        true
    }

    fn reserve(&mut self, link: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        Ok(self.with_room(link, |link| link.outbound.has_room(len))?.outbound.slot(len))
    }

    unsafe fn commit(&mut self, id: LinkId, header: Header, len: usize, more: bool) {
        let Some(link) = &mut self.links[id.index()] else { return };
        link.outbound.commit(header, len);
        if !std::mem::replace(&mut link.is_corked, true) {
            self.corked.push(id);
        }
        if !more {
            self.push();
        }
    }

    unsafe fn send_gathered(
        &mut self,
        id: LinkId,
        header: Header,
        body: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Refusal> {
        let link = self.with_room(id, |it| it.outbound.can_gather())?;
        // SAFETY: the caller keeps `body` readable until we say so, or drop the link.
        unsafe { link.outbound.gather(header, body, token) };
        let has_left = !link.is_blocked && self.write(id).is_some();
        self.push();
        Ok(if has_left { Finish::Now } else { Finish::Later })
    }

    fn push(&mut self) {
        while let Some(id) = self.corked.pop() {
            if let Some(link) = &mut self.links[id.index()] {
                link.is_corked = false;
                if !link.is_blocked {
                    self.flush(id);
                }
            }
        }
    }

    fn poll(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
        self.push();
        if self.pace.is_due(now_ns) {
            self.poll_sockets();
        }
    }

    fn receive(&mut self) -> Option<Arrival> {
        if self.read_buffer.owner.is_none() && self.readable.is_empty() {
            return None;
        }
        self.next_arrival()
    }

    fn consume(&mut self, id: LinkId) {
        if let Some((buffer, inbound)) = self.being_read(id) {
            buffer.consume(inbound);
        }
    }

    fn split(&mut self, id: LinkId) {
        if let Some((buffer, inbound)) = self.being_read(id) {
            buffer.split(inbound);
        }
    }

    unsafe fn receive_into(&mut self, id: LinkId, destination: NonNull<[u8]>) -> Finish {
        let Some((buffer, inbound)) = self.being_read(id) else { return Finish::Later };
        // SAFETY: the caller keeps `destination` writable until we say so, or drop the link.
        unsafe { buffer.redirect(inbound, destination) };
        if !inbound.is_filling() {
            return Finish::Now;
        }
        self.mark_readable(id);
        Finish::Later
    }

    fn event(&mut self) -> Option<LinkEvent> {
        let event = self.events.pop();
        if let Some(LinkEvent::Filled(id)) = event
            && let Some(link) = &mut self.links[id.index()]
        {
            link.is_paused = false;
            if link.inbound.has_read_ahead() {
                self.mark_readable(id);
            }
        }
        if event.is_some() || !self.listeners.is_ready() {
            return event;
        }
        let (stream, listener) = self.listeners.accept(&self.epoll, self.now_ns)?;
        self.accepted = Some(stream);
        Some(LinkEvent::Incoming { listener })
    }

    fn housekeep(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
        self.listeners.sockets.housekeep(&self.epoll, now_ns);
        self.expire_connecting();
        self.check_health();
        self.stop_polling_idle_links();
    }

    fn deadline_ns(&self) -> Option<u64> {
        let check_ns = self.health_checks.front().map(|&(_, due_ns)| due_ns);
        let connect_ns = self.connecting.iter().map(|&(_, deadline_ns)| deadline_ns).min();
        // With `flatten` the compiler branches on the unset value of a `None`, which valgrind reports.
        let deadlines = [check_ns, connect_ns, self.listeners.sockets.deadline_ns()];
        deadlines.map(|it| it.unwrap_or(u64::MAX)).into_iter().min().filter(|&it| it != u64::MAX)
    }

    fn arm(&mut self) -> bool {
        self.push();
        self.may_sleep
            && self.read_buffer.owner.is_none()
            && self.readable.is_empty()
            && self.events.is_empty()
            && !self.listeners.is_ready()
    }

    fn disarm(&mut self) {
        self.pace.hurry();
    }
}
