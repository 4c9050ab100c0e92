//! Passes each of the core's calls to the transport that it concerns.

#![allow(unsafe_code)]

use std::hint::cold_path;
use std::ptr::NonNull;

use spinwire_core::memory::SHORT_COPY_BYTES;
use spinwire_core::transport::{
    Arrival, Exposure, Finish, Greeting, Header, LinkEvent, LinkId, Obstacle, PeerOrigin,
    Properties, Reach, Refusal, Revocation, Routes, Target, Token, Transport, Window,
};
use spinwire_core::{Access, Atomic, Error};

use super::Transports;
use super::members::{FAST, with};
use super::routing::Route;
use crate::common::{FastMember, Member, Name};

/// Evaluates `$body` with the transport that has the link, if one has.
macro_rules! on {
    ($self:ident, $link:expr, |$member:ident| $body:expr) => {
        $self.owner($link).and_then(|kind| {
            $self.schedule.mark_active(kind);
            with!(&mut $self.members, kind, |$member| $body)
        })
    };
}

/// The slow halves of the calls that have a fast path.
impl Transports {
    #[inline(never)]
    fn reserve_anywhere(&mut self, link: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        on!(self, link, |member| member.reserve(link, len)).unwrap_or(Err(Refusal::Link))
    }

    #[inline(never)]
    unsafe fn commit_anywhere(&mut self, link: LinkId, header: Header, len: usize, more: bool) {
        // SAFETY: the promise made to `commit`.
        unsafe { on!(self, link, |member| member.commit(link, header, len, more)) };
    }

    #[inline(never)]
    fn send_anywhere(
        &mut self,
        link: LinkId,
        header: Header,
        body: &[u8],
        more: bool,
    ) -> Result<(), Refusal> {
        on!(self, link, |member| member.send(link, header, body, more))
            .unwrap_or(Err(Refusal::Link))
    }

    #[inline(never)]
    fn consume_anywhere(&mut self, link: LinkId) {
        on!(self, link, |member| member.consume(link));
    }
}

// SAFETY: each call about a link goes unchanged to the one transport that has it, whose promises hold.
unsafe impl Transport for Transports {
    type Name = Name;

    fn routes(&self) -> Routes {
        self.routes
    }

    fn route_name(&self, target: &Target<Name>, route: u8) -> Option<&'static str> {
        self.route(target, route).map(|route| route.kind.name())
    }

    fn connect(&mut self, link: LinkId, target: &Target<Name>, route: u8) -> Result<(), Error> {
        let Route { kind, found } = self.route(target, route).ok_or(Error::Unreachable)?;
        let (target, route) = found?;
        with!(&mut self.members, kind, |member| member.connect(link, &target, route))
            .unwrap_or(Err(Error::Unreachable))?;
        self.assign(link, kind);
        Ok(())
    }

    fn lane_routes(&mut self, link: LinkId) -> Routes {
        on!(self, link, |member| member.lane_routes(link)).unwrap_or(Routes::NONE)
    }

    fn lane_route_count(&self, first: LinkId, routes: &Routes) -> u8 {
        let count = |kind| with!(&self.members, kind, |it| it.lane_route_count(first, routes));
        self.owner(first).and_then(count).unwrap_or(1)
    }

    fn connect_lane(
        &mut self,
        link: LinkId,
        first: LinkId,
        routes: &Routes,
        route: u8,
    ) -> Result<(), Error> {
        let kind = self.owner(first).ok_or(Error::Unreachable)?;
        with!(&mut self.members, kind, |member| member.connect_lane(link, first, routes, route))
            .unwrap_or(Err(Error::Unreachable))?;
        self.assign(link, kind);
        Ok(())
    }

    fn listen(&mut self, listener: u32, name: &Name) -> Result<Name, Error> {
        if self.status.iter().all(|status| *status == Err(Error::Forked)) {
            return Err(Error::Forked);
        }
        self.listen_everywhere(listener, name)
    }

    fn unlisten(&mut self, listener: u32) {
        for kind in self.open {
            with!(&mut self.members, kind, |member| member.unlisten(listener));
        }
    }

    fn accept(&mut self, link: Option<LinkId>) {
        with!(&mut self.members, self.last_reporter, |member| member.accept(link));
        if let Some(link) = link {
            self.assign(link, self.last_reporter);
        }
    }

    fn properties(&self, link: LinkId) -> Properties {
        self.owner(link)
            .and_then(|kind| with!(&self.members, kind, |member| member.properties(link)))
            .unwrap_or(Properties::new("none", Properties::MIN_BODY))
    }

    fn origin(&self, link: LinkId) -> PeerOrigin {
        let origin = |kind| with!(&self.members, kind, |member| member.origin(link));
        self.owner(link).and_then(origin).unwrap_or_default()
    }

    fn is_all_read(&self, link: LinkId) -> bool {
        let is_read = |kind| with!(&self.members, kind, |member| member.is_all_read(link));
        self.owner(link).and_then(is_read).unwrap_or(false)
    }

    fn greet(
        &mut self,
        link: LinkId,
        role: Greeting,
        header: Header,
        body: &[u8],
    ) -> Result<(), Refusal> {
        on!(self, link, |member| member.greet(link, role, header, body))
            .unwrap_or(Err(Refusal::Link))
    }

    fn discard_unsent(&mut self, link: LinkId) {
        on!(self, link, |member| member.discard_unsent(link));
    }

    fn close(&mut self, link: LinkId) {
        on!(self, link, |member| member.close(link));
    }

    fn release(&mut self, link: LinkId) -> bool {
        let released = on!(self, link, |member| member.release(link)).unwrap_or(true);
        if released {
            self.unassign(link);
        }
        released
    }

    #[inline(always)]
    fn reserve(&mut self, link: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        if let Some(fast) = &mut self.members.fast
            && let Some(room) = fast.try_reserve(link, len)
        {
            return Ok(room);
        }
        cold_path();
        self.reserve_anywhere(link, len)
    }

    #[inline(always)]
    unsafe fn commit(&mut self, link: LinkId, header: Header, len: usize, more: bool) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(fast) = &mut self.members.fast
                && fast.try_commit(link, header, len)
            {
                return;
            }
            cold_path();
            self.commit_anywhere(link, header.rebuilt(), len, more);
        }
    }

    #[inline(always)]
    fn send(
        &mut self,
        link: LinkId,
        header: Header,
        body: &[u8],
        more: bool,
    ) -> Result<(), Refusal> {
        if body.len() > SHORT_COPY_BYTES {
            cold_path();
            if let (Some(FAST), Some(fast)) = (self.owner(link), &mut self.members.fast) {
                return fast.send(link, header.rebuilt(), body, more);
            }
        } else if let Some(fast) = &mut self.members.fast
            && fast.try_send(link, header, body)
        {
            return Ok(());
        }
        cold_path();
        self.send_anywhere(link, header.rebuilt(), body, more)
    }

    unsafe fn send_gathered(
        &mut self,
        link: LinkId,
        header: Header,
        body: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Refusal> {
        // SAFETY: the caller's promise.
        unsafe { on!(self, link, |member| member.send_gathered(link, header, body, token)) }
            .unwrap_or(Err(Refusal::Link))
    }

    #[inline(always)]
    fn push(&mut self) {
        if self.schedule.others_are_active() {
            self.push_others();
        }
    }

    #[inline(always)]
    fn poll(&mut self, now_ns: u64) {
        if let Some(fast) = &mut self.members.fast {
            fast.poll(now_ns);
        }
        if self.schedule.is_due(now_ns) {
            cold_path();
            self.poll_others(now_ns);
        }
    }

    #[inline(always)]
    fn receive(&mut self) -> Option<Arrival> {
        if !self.schedule.is_fast_turn() {
            cold_path();
            if let Some(Arrival { link, header, len, body }) = self.receive_in_turn() {
                return Some(Arrival { link, header: header.rebuilt(), len, body });
            }
        }
        self.members.fast.as_mut()?.receive()
    }

    #[inline(always)]
    fn consume(&mut self, link: LinkId) {
        if !self.schedule.is_fast_turn() {
            cold_path();
            self.consume_anywhere(link);
        }
    }

    #[inline]
    fn receive_burst(
        &mut self,
        link: LinkId,
        limit: usize,
        take: impl FnMut(Header, &[u8]) -> bool,
    ) -> usize {
        self.members.fast.as_mut().map_or(0, |fast| fast.receive_burst(link, limit, take))
    }

    fn split(&mut self, link: LinkId) {
        on!(self, link, |member| member.split(link));
    }

    unsafe fn receive_into(&mut self, link: LinkId, destination: NonNull<[u8]>) -> Finish {
        // SAFETY: the caller's promise.
        unsafe { on!(self, link, |member| member.receive_into(link, destination)) }
            .unwrap_or(Finish::Now)
    }

    #[inline(always)]
    fn event(&mut self) -> Option<LinkEvent> {
        if self.schedule.others_are_active() {
            cold_path();
            return self.event_in_turn();
        }
        let event = self.members.fast.as_mut()?.event()?;
        self.last_reporter = FAST;
        Some(event)
    }

    fn housekeep(&mut self, now_ns: u64) {
        self.housekeep_members(now_ns);
    }

    fn deadline_ns(&self) -> Option<u64> {
        self.open
            .filter_map(|kind| with!(&self.members, kind, |member| member.deadline_ns())?)
            .min()
    }

    fn arm(&mut self) -> bool {
        let busy = { self.open }
            .find(|&kind| with!(&mut self.members, kind, |member| member.arm()) == Some(false));
        busy.inspect(|&kind| self.schedule.mark_active(kind)).is_none()
    }

    fn disarm(&mut self) {
        for kind in self.open {
            with!(&mut self.members, kind, |member| member.disarm());
        }
    }

    fn peer_can_map(&self, link: LinkId, memory: NonNull<[u8]>) -> bool {
        self.members.fast.as_ref().is_some_and(|fast| fast.peer_can_map(link, memory))
    }

    unsafe fn expose(
        &mut self,
        link: LinkId,
        memory: NonNull<[u8]>,
        writable: bool,
    ) -> Option<(Exposure, Window)> {
        // SAFETY: the caller's promise.
        unsafe { on!(self, link, |member| member.expose(link, memory, writable))? }
    }

    fn revoke(&mut self, link: LinkId, exposure: Exposure) -> Revocation {
        on!(self, link, |member| member.revoke(link, exposure))
            .unwrap_or(Revocation::Done { written: 0 })
    }

    unsafe fn read(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        destination: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Obstacle> {
        // SAFETY: the caller's promise.
        unsafe { on!(self, link, |member| member.read(link, window, offset, destination, token)) }
            .unwrap_or(Err(Obstacle::Unable))
    }

    unsafe fn write(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        source: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Obstacle> {
        // SAFETY: the caller's promise.
        unsafe { on!(self, link, |member| member.write(link, window, offset, source, token)) }
            .unwrap_or(Err(Obstacle::Unable))
    }

    fn atomic(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        operation: Atomic,
        token: Token,
    ) -> Result<(), Obstacle> {
        on!(self, link, |member| member.atomic(link, window, offset, operation, token))
            .unwrap_or(Err(Obstacle::Unable))
    }

    unsafe fn register(
        &mut self,
        region: u32,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<(), Error> {
        for kind in self.open {
            // SAFETY: the caller's promise.
            let result = unsafe {
                with!(&mut self.members, kind, |member| member.register(region, memory, access))
            };
            if let Some(Err(error)) = result {
                for earlier in self.open.take_while(|&earlier| earlier != kind) {
                    with!(&mut self.members, earlier, |member| member.deregister(region));
                }
                return Err(error);
            }
        }
        Ok(())
    }

    fn deregister(&mut self, region: u32) {
        for kind in self.open {
            with!(&mut self.members, kind, |member| member.deregister(region));
        }
    }

    fn share(&mut self, link: LinkId, region: u32) -> Option<(Window, Access)> {
        let (window, mut access) = on!(self, link, |member| member.share(link, region))??;
        // A peer that maps the region would use its processor, which an adapter may not respect.
        let mut others = self.open.without(self.owner(link)?);
        let keeps =
            |kind| with!(&mut self.members, kind, |it| it.cede_atomics(region)) == Some(false);
        if access.intersects(Access::ATOMIC) && others.any(keeps) {
            access -= Access::ATOMIC;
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
        on!(self, link, |member| member.attach(link, window, len, access))?
    }

    fn detach(&mut self, link: LinkId, window: &Window) {
        on!(self, link, |member| member.detach(link, window));
    }

    fn device_atomic(
        &mut self,
        region: u32,
        offset: u64,
        operation: Atomic,
    ) -> Option<Result<u64, Error>> {
        { self.open }.find_map(|kind| {
            with!(&mut self.members, kind, |member| member
                .device_atomic(region, offset, operation))?
        })
    }
}
