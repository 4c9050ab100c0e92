//! `rc` over several ports. Each is a rail, with its own queues and registrations.
//!
//! Every first lane is on the first rail. A further lane joins the n-th rail of one side to the n-th
//! of the other, and a window holds one remote key for each rail.

#![allow(unsafe_code)]

use std::iter;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;

use spinwire_core::transport::{
    Arrival, Exposure, Finish, Greeting, Header, LinkEvent, LinkId, Obstacle, Properties, Reach,
    Refusal, Revocation, Routes, Target, Token, Transport, Window,
};
use spinwire_core::{Access, Atomic, Error};
use spinwire_linux::{Epoll, Interest};

use super::{Rc, decode_route, destination, encode_route};
use crate::common::{Capabilities, Member, Name, Settings, system};
use crate::rdma::{DevicePort, RdmaCounters};

/// A window has room for so many keys.
const MAX_RAILS: usize = 4;
/// The core spreads no shorter message, so only the first rail needs to register one.
const SPREAD_ABOVE_BYTES: usize = 256 * 1024;

/// A rail after the first.
struct Further {
    rc: Rc,
    /// Where it takes lanes, once a peer has wanted any: from other hosts, and from this one alone.
    listening: [Option<SocketAddr>; 2],
    /// Its part of each of the first rail's exposures.
    exposures: Vec<Option<Exposure>>,
}

#[derive(Clone, Copy, Default)]
struct Link {
    rail: usize,
    /// What a first lane of ours has called.
    called: Option<SocketAddr>,
}

pub(crate) struct Rails {
    first: Rc,
    further: Vec<Further>,
    /// Empty if the worker has no lanes.
    links: Vec<Link>,
    /// Watches every rail, if there are several.
    epoll: Option<Epoll>,
    /// The rails that yielded the last frame and the last event.
    last_receiver: usize,
    last_reporter: usize,
}

fn add_key(window: &mut Window, rail: usize, of_rail: Window) {
    window.key[rail / 2] |= of_rail.key[0] << (32 * (rail % 2));
}

/// The peer's further rails: each is a length and a route, or a zero if it takes no lanes.
fn offered(routes: &Routes) -> impl Iterator<Item = Option<SocketAddr>> {
    let mut rest = routes.as_bytes();
    iter::from_fn(move || {
        let (&len, tail) = rest.split_first()?;
        let route;
        (route, rest) = tail.split_at_checked(len.into())?;
        Some(decode_route(route))
    })
}

impl Rails {
    pub(crate) fn counters(&self) -> RdmaCounters {
        self.all().map(Rc::counters).fold(RdmaCounters::default(), RdmaCounters::plus)
    }

    fn all(&self) -> impl Iterator<Item = &Rc> {
        iter::once(&self.first).chain(self.further.iter().map(|it| &it.rc))
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut Rc> {
        iter::once(&mut self.first).chain(self.further.iter_mut().map(|it| &mut it.rc))
    }

    fn rail(&mut self, rail: usize) -> &mut Rc {
        if rail == 0 { &mut self.first } else { &mut self.further[rail - 1].rc }
    }

    fn number_of(&self, link: LinkId) -> usize {
        self.links.get(link.index()).map_or(0, |link| link.rail)
    }

    fn of(&mut self, link: LinkId) -> &mut Rc {
        self.rail(self.number_of(link))
    }

    fn assign(&mut self, link: LinkId, rail: usize, called: Option<SocketAddr>) {
        if let Some(known) = self.links.get_mut(link.index()) {
            *known = Link { rail, called };
        }
    }

    /// Asks each rail, from the one after `last` on, until one has something.
    fn in_turn<R>(&mut self, last: usize, ask: fn(&mut Rc) -> Option<R>) -> Option<(usize, R)> {
        let count = 1 + self.further.len();
        let mut rails = (1..=count).map(|step| (last + step) % count);
        rails.find_map(|rail| Some((rail, ask(self.rail(rail))?)))
    }

    /// A peer's window as the rail of `link` reaches it, if the peer could register it there.
    fn window_for(&self, link: LinkId, window: &Window) -> Result<Window, Obstacle> {
        let rail = self.number_of(link);
        match (window.key[rail / 2] >> (32 * (rail % 2))) as u32 {
            0 if rail != 0 => Err(Obstacle::Unable),
            key => Ok(Window { address: window.address, key: [key.into(), 0] }),
        }
    }
}

impl Further {
    fn listen(&mut self, is_local: bool) -> Option<SocketAddr> {
        let (listening, own) =
            (&mut self.listening[usize::from(is_local)], self.rc.local.address().ok()?);
        if listening.is_none() {
            let name = SocketAddr::new(if is_local { Ipv4Addr::LOCALHOST.into() } else { own }, 0);
            let bound = self.rc.start().and_then(|links| links.listen(None, name)).ok()?;
            *listening = Some(SocketAddr::new(own, bound.port()));
        }
        *listening
    }
}

impl Member for Rails {
    const CAPABILITIES: Capabilities = Rc::CAPABILITIES;

    fn open(settings: &Settings) -> Result<Self, Error> {
        let (first, mut further) = (Rc::open(settings)?, Vec::new());
        for rail in 1..settings.lanes.min(MAX_RAILS) {
            let Ok(port) = DevicePort::choose_nth(&settings.interfaces, rail) else { break };
            let rc = Rc::on_port(port, settings)?;
            further.push(Further { rc, listening: [None; 2], exposures: Vec::new() });
        }
        let links = vec![Link::default(); if settings.lanes > 1 { settings.links } else { 0 }];
        let mut rails =
            Self { first, further, links, epoll: None, last_receiver: 0, last_reporter: 0 };
        if !rails.further.is_empty() {
            let epoll = Epoll::new().map_err(system)?;
            rails
                .all()
                .try_for_each(|rc| epoll.add(rc.descriptor(), 0, Interest::IN))
                .map_err(system)?;
            rails.epoll = Some(epoll);
        }
        Ok(rails)
    }

    fn limits(&self) -> Properties {
        let mut limits = self.first.limits();
        limits.max_copy = self.all().map(|rc| rc.limits().max_copy).fold(usize::MAX, usize::min);
        limits.has_lanes = true;
        limits
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_ref().map_or(self.first.descriptor(), Epoll::as_fd)
    }

    fn serve_descriptor(&mut self, now_ns: u64) {
        self.all_mut().for_each(|rc| rc.serve_descriptor(now_ns));
    }

    fn cede_atomics(&mut self, region: u32) -> bool {
        self.first.cede_atomics(region)
    }
}

// SAFETY: each call about a link goes to the one rail that has it, whose promises hold, and `revoke`
// and `deregister` reach every rail.
unsafe impl Transport for Rails {
    type Name = Name;

    fn routes(&self) -> Routes {
        self.first.routes()
    }

    fn route_name(&self, target: &Target<Name>, route: u8) -> Option<&'static str> {
        self.first.route_name(target, route)
    }

    fn connect(&mut self, link: LinkId, target: &Target<Name>, route: u8) -> Result<(), Error> {
        self.assign(link, 0, destination(target, route));
        self.first.connect(link, target, route)
    }

    fn lane_routes(&mut self, link: LinkId) -> Routes {
        let (is_local, mut bytes) = (self.first.is_peer_local(link), Vec::new());
        for further in &mut self.further {
            let route = further.listen(is_local).map_or(Routes::NONE, encode_route);
            bytes.push(route.as_bytes().len() as u8);
            bytes.extend(route.as_bytes());
        }
        bytes.truncate(Routes::MAX_BYTES);
        Routes::new(&bytes).unwrap_or(Routes::NONE)
    }

    fn lane_route_count(&self, _first: LinkId, routes: &Routes) -> u8 {
        1 + offered(routes).take(self.further.len()).count() as u8
    }

    fn connect_lane(
        &mut self,
        link: LinkId,
        first: LinkId,
        routes: &Routes,
        route: u8,
    ) -> Result<(), Error> {
        const NOT_OFFERED: Error = Error::Unavailable("the peer cannot listen on that RDMA port");
        let rail = usize::from(route);
        let peer = match rail.checked_sub(1) {
            None => self.links.get(first.index()).and_then(|first| first.called),
            Some(further) => offered(routes).take(self.further.len()).nth(further).flatten(),
        };
        let peer = peer.ok_or(NOT_OFFERED)?;
        self.assign(link, rail, None);
        self.rail(rail).start()?.connect(link, peer)
    }

    fn listen(&mut self, listener: u32, name: &Name) -> Result<Name, Error> {
        self.first.listen(listener, name)
    }

    fn unlisten(&mut self, listener: u32) {
        self.first.unlisten(listener);
    }

    fn accept(&mut self, link: Option<LinkId>) {
        if let Some(link) = link {
            self.assign(link, self.last_reporter, None);
        }
        self.rail(self.last_reporter).accept(link);
    }

    fn properties(&self, _link: LinkId) -> Properties {
        self.limits()
    }

    fn greet(
        &mut self,
        link: LinkId,
        role: Greeting,
        header: Header,
        body: &[u8],
    ) -> Result<(), Refusal> {
        self.of(link).greet(link, role, header, body)
    }

    fn close(&mut self, link: LinkId) {
        self.of(link).close(link);
    }

    fn release(&mut self, link: LinkId) -> bool {
        self.of(link).release(link)
    }

    fn reserve(&mut self, link: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        self.of(link).reserve(link, len)
    }

    unsafe fn commit(&mut self, link: LinkId, header: Header, len: usize, more: bool) {
        // SAFETY: the caller's promise.
        unsafe { self.of(link).commit(link, header, len, more) }
    }

    fn send(
        &mut self,
        link: LinkId,
        header: Header,
        body: &[u8],
        more: bool,
    ) -> Result<(), Refusal> {
        self.of(link).send(link, header, body, more)
    }

    unsafe fn send_gathered(
        &mut self,
        link: LinkId,
        header: Header,
        body: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Refusal> {
        // SAFETY: the caller's promise.
        unsafe { self.of(link).send_gathered(link, header, body, token) }
    }

    fn poll(&mut self, now_ns: u64) {
        self.all_mut().for_each(|rc| rc.poll(now_ns));
    }

    fn receive(&mut self) -> Option<Arrival> {
        if self.further.is_empty() {
            return self.first.receive();
        }
        let arrival;
        (self.last_receiver, arrival) = self.in_turn(self.last_receiver, Rc::receive)?;
        Some(arrival)
    }

    fn consume(&mut self, link: LinkId) {
        self.rail(self.last_receiver).consume(link);
    }

    fn event(&mut self) -> Option<LinkEvent> {
        if self.further.is_empty() {
            return self.first.event();
        }
        let event;
        (self.last_reporter, event) = self.in_turn(self.last_reporter, Rc::event)?;
        Some(event)
    }

    fn housekeep(&mut self, now_ns: u64) {
        self.all_mut().for_each(|rc| rc.housekeep(now_ns));
    }

    fn deadline_ns(&self) -> Option<u64> {
        self.all().filter_map(Rc::deadline_ns).min()
    }

    fn arm(&mut self) -> bool {
        self.all_mut().all(Rc::arm)
    }

    unsafe fn expose(
        &mut self,
        link: LinkId,
        memory: NonNull<[u8]>,
        writable: bool,
    ) -> Option<(Exposure, Window)> {
        // SAFETY: the caller's promise.
        let (exposure, mut window) = unsafe { self.first.expose(link, memory, writable) }?;
        let rails = (1..).zip(&mut self.further).filter(|_| memory.len() > SPREAD_ABOVE_BYTES);
        for (rail, Further { rc, exposures, .. }) in rails {
            let index = exposure.0 as usize;
            if rc.start().is_ok()
                // SAFETY: as above.
                && let Some((own, of_rail)) = unsafe { rc.expose(link, memory, writable) }
            {
                exposures.resize(exposures.len().max(index + 1), None);
                exposures[index] = Some(own);
                add_key(&mut window, rail, of_rail);
            }
        }
        Some((exposure, window))
    }

    fn revoke(&mut self, link: LinkId, exposure: Exposure) -> Revocation {
        for Further { rc, exposures, .. } in &mut self.further {
            if let Some(own) = exposures.get_mut(exposure.0 as usize).and_then(Option::take) {
                rc.revoke(link, own);
            }
        }
        self.first.revoke(link, exposure)
    }

    unsafe fn read(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        destination: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Obstacle> {
        let window = self.window_for(link, window)?;
        // SAFETY: the caller's promise.
        unsafe { self.of(link).read(link, &window, offset, destination, token) }
    }

    unsafe fn write(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        source: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Obstacle> {
        let window = self.window_for(link, window)?;
        // SAFETY: the caller's promise.
        unsafe { self.of(link).write(link, &window, offset, source, token) }
    }

    fn atomic(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        operation: Atomic,
        token: Token,
    ) -> Result<(), Obstacle> {
        self.first.atomic(link, window, offset, operation, token)
    }

    /// Two devices' atomics are not atomic with each other, so only the first rail offers any.
    unsafe fn register(
        &mut self,
        region: u32,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<(), Error> {
        for further in &mut self.further {
            further.rc.regions.insert(region, memory, access - Access::ATOMIC);
        }
        // SAFETY: the caller's promise.
        unsafe { self.first.register(region, memory, access) }
    }

    fn deregister(&mut self, region: u32) {
        self.all_mut().for_each(|rc| rc.deregister(region));
    }

    fn share(&mut self, link: LinkId, region: u32) -> Option<(Window, Access)> {
        let (mut window, access) = self.first.share(link, region)?;
        for (rail, Further { rc, .. }) in (1..).zip(&mut self.further) {
            if rc.start().is_ok()
                && let Some((of_rail, _)) = rc.share(link, region)
            {
                add_key(&mut window, rail, of_rail);
            }
        }
        Some((window, access))
    }

    fn attach(
        &mut self,
        link: LinkId,
        window: &Window,
        len: usize,
        access: Access,
    ) -> Option<Reach> {
        self.first.attach(link, window, len, access)
    }

    fn device_atomic(
        &mut self,
        region: u32,
        offset: u64,
        operation: Atomic,
    ) -> Option<Result<u64, Error>> {
        self.first.device_atomic(region, offset, operation)
    }
}
