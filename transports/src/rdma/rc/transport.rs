//! `rc` as a [`Transport`].

#![allow(unsafe_code)]

use std::ptr::NonNull;

use spinwire_core::transport::{
    Arrival, Exposure, Finish, Greeting, Header, LinkEvent, LinkId, Obstacle, Properties, Reach,
    Refusal, Revocation, Routes, Target, Token, Transport, Window,
};
use spinwire_core::{Access, Atomic, Error};
use spinwire_linux::verbs::Atomicity;

use super::transfer::remote;
use super::{NAME, Rc, destination};
use crate::common::{Member, Name};

// SAFETY: the only pointers are to memory that the core has given to this transport, not to a thread.
unsafe impl Send for Rc {}

// SAFETY: slots are cache-aligned and a header is 24 bytes, so bodies are aligned. The current slot is in
// no queue that `close` purges, and the buffers last as long as the transport. The caller's memory is
// registered with exact bounds, and `close`, `revoke` and `deregister` end the device's access.
unsafe impl Transport for Rc {
    type Name = Name;

    fn routes(&self) -> Routes {
        self.routes
    }

    fn route_name(&self, target: &Target<Name>, route: u8) -> Option<&'static str> {
        destination(target, route).map(|_| NAME)
    }

    fn connect(&mut self, link: LinkId, target: &Target<Name>, route: u8) -> Result<(), Error> {
        let peer = destination(target, route).ok_or(Error::Unreachable)?;
        self.start()?.connect(link, peer)
    }

    fn listen(&mut self, listener: u32, name: &Name) -> Result<Name, Error> {
        let name = name.socket_addr().ok_or(Error::Unavailable("rc listens only at host:port"))?;
        self.start()?.listen(Some(listener), name).map(Name::from)
    }

    fn unlisten(&mut self, listener: u32) {
        if let Some(links) = &mut self.links {
            links.acceptor.unlisten(listener);
        }
    }

    fn accept(&mut self, link: Option<LinkId>) {
        if let Some(links) = &mut self.links {
            links.accept(link);
        }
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
        let links = self.links.as_mut().ok_or(Refusal::Link)?;
        links.greet(link, role, header, body).map_err(|error| {
            links.fail(link, error);
            Refusal::Link
        })
    }

    fn close(&mut self, link: LinkId) {
        if let Some(links) = &mut self.links {
            links.close(link);
        }
    }

    fn release(&mut self, _link: LinkId) -> bool {
        true
    }

    fn reserve(&mut self, link: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        self.links.as_mut().ok_or(Refusal::Link)?.reserve(link, len)
    }

    unsafe fn commit(&mut self, link: LinkId, header: Header, len: usize, _more: bool) {
        if let Some(links) = &mut self.links {
            // SAFETY: the caller's promise.
            unsafe { links.commit(link, header, len) };
        }
    }

    /// Registering a frame's worth of bytes costs more than copying them, so only a body that is
    /// registered already goes without a copy.
    unsafe fn send_gathered(
        &mut self,
        link: LinkId,
        header: Header,
        body: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Refusal> {
        let links = self.links.as_mut().ok_or(Refusal::Link)?;
        let can_gather = !body.is_empty() && self.local.device.limits().segments > 1;
        // SAFETY: the caller keeps `body` readable.
        unsafe {
            match can_gather.then(|| self.regions.local_registration(links, body)).flatten() {
                Some(registration) => links
                    .send_registered(link, header, (body, registration), token)
                    .map(|()| Finish::Later),
                None => self.send(link, header, body.as_ref(), false).map(|()| Finish::Now),
            }
        }
    }

    fn poll(&mut self, _now_ns: u64) {
        if let Some(links) = &mut self.links {
            links.may_have_input = true;
            links.poll_sends();
            links.send_pending_grants();
        }
    }

    fn receive(&mut self) -> Option<Arrival> {
        self.links.as_mut()?.receive()
    }

    fn consume(&mut self, link: LinkId) {
        if let Some(links) = &mut self.links {
            links.consume(link);
        }
    }

    fn event(&mut self) -> Option<LinkEvent> {
        self.links.as_mut()?.event()
    }

    fn housekeep(&mut self, now_ns: u64) {
        if let Some(links) = &mut self.links {
            links.housekeep(now_ns);
            self.regions.segments.forget_freed();
        }
    }

    fn deadline_ns(&self) -> Option<u64> {
        self.links.as_ref()?.deadline_ns()
    }

    fn arm(&mut self) -> bool {
        self.links.as_mut().is_none_or(|links| links.arm())
    }

    unsafe fn expose(
        &mut self,
        _link: LinkId,
        memory: NonNull<[u8]>,
        writable: bool,
    ) -> Option<(Exposure, Window)> {
        let links = self.links.as_mut().filter(|_| !writable && !memory.is_empty())?;
        // SAFETY: the caller's promise.
        unsafe { self.regions.expose(links, memory) }
    }

    fn revoke(&mut self, _link: LinkId, exposure: Exposure) -> Revocation {
        self.regions.revoke(exposure);
        Revocation::Done { written: 0 }
    }

    unsafe fn read(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        destination: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Obstacle> {
        let links = self.links.as_mut().ok_or(Obstacle::Unable)?;
        // SAFETY: the caller's promise.
        unsafe { links.read(link, &mut self.regions, (remote(window, offset), destination), token) }
    }

    unsafe fn write(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        source: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Obstacle> {
        let links = self.links.as_mut().ok_or(Obstacle::Unable)?;
        // SAFETY: the caller's promise.
        unsafe { links.write(link, &mut self.regions, (remote(window, offset), source), token) }
    }

    fn atomic(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        operation: Atomic,
        token: Token,
    ) -> Result<(), Obstacle> {
        let links = self.links.as_mut().ok_or(Obstacle::Unable)?;
        links.atomic(link, remote(window, offset), operation, token)
    }

    unsafe fn register(
        &mut self,
        region: u32,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<(), Error> {
        self.regions.insert(region, memory, access);
        Ok(())
    }

    fn deregister(&mut self, region: u32) {
        self.regions.remove(region);
    }

    fn share(&mut self, _link: LinkId, region: u32) -> Option<(Window, Access)> {
        self.regions.share(self.links.as_mut()?, region)
    }

    fn attach(&mut self, link: LinkId, _: &Window, _len: usize, access: Access) -> Option<Reach> {
        let can_read = self.links.as_mut()?.can_read(link);
        let mut able = Access::WRITE;
        able.set(Access::READ, can_read);
        let has_atomics = self.local.device.limits().atomicity != Atomicity::None;
        able.set(Access::ATOMIC_BASIC, can_read && has_atomics);
        Some(Reach { mapped: None, access: access & able })
    }

    fn device_atomic(
        &mut self,
        region: u32,
        offset: u64,
        operation: Atomic,
    ) -> Option<Result<u64, Error>> {
        let result = self.regions.device_atomic(region, offset, operation)?;
        if let Some(links) = &mut self.links {
            links.counters.loopback_atomics += 1;
        }
        Some(result)
    }
}
