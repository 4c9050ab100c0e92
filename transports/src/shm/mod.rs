//! `shm`: a ring in shared memory for each direction of each pair of workers on one host.
//!
//! A Unix socket sets the link up. After that it only wakes a sleeping peer, passes shareable
//! segments, and reports a hang-up. Dropping the transport only closes descriptors and unmaps
//! memory, so a forked child may drop its copy.

#![allow(unsafe_code)]

mod acceptor;
mod address;
mod background;
mod budget;
mod bulk;
mod chooser;
mod connection;
mod handshake;
mod large;
mod link;
mod pair;
mod peer;
mod polling;
mod segments;
mod staging;
#[cfg(test)]
mod tests;
mod token;
mod uncached;

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;

use spinwire_core::fifo::{Flow, Geometry, PushError};
use spinwire_core::transport::{
    Arrival, Exposure, Finish, Header, LinkEvent, LinkId, Obstacle, PeerOrigin, Properties, Reach,
    Refusal, Revocation, Routes, Target, Token, Transport, Window,
};
use spinwire_core::{Access, Buffer, Error};
use spinwire_linux::Epoll;

use self::acceptor::{Acceptor, Incoming};
use self::background::Background;
use self::budget::Budget;
use self::handshake::Handshake;
use self::link::{Link, Links};
use self::pair::MappedDoorbell;
use self::polling::{CORRUPT, PollSet, prefaulted_list};
use crate::common::{
    Capabilities, EventQueue, FastMember, Member, Name, Regions, Scope, Settings, TransportKind,
    nanoseconds, system,
};
use crate::shareable::Allocator;

/// Up to this length, an eager message is faster than a rendezvous, if the ring holds it.
const EAGER_BYTES: usize = 128 * 1024;
/// Above this length, a copy between processes is faster than clear-to-send and frames.
const COPY_FROM_BYTES: usize = 24 * 1024;
/// More frames than this between two passes are a stream.
const BURST_FRAMES: u32 = 2;
/// From this length on, a frame counts toward a link's use of its large rings.
const LONG_BYTES: usize = 1024;
/// Several times what a receiver takes for the longest eager message.
const CREDIT_WAIT_NS: u64 = 100_000;
/// Room for the events of all the staged reads that can finish in one pass.
const STAGED_EVENTS: usize = 256;

pub(crate) struct Shm {
    links: Links,
    poll_set: PollSet,
    doorbell: MappedDoorbell,
    /// Links that each pass checks: for room after a refused send, for staged reads, or for the
    /// last frame of a peer that has left.
    pending: Vec<LinkId>,
    background: Background,
    /// Whether a link may be pending, or a background job be queued.
    has_slow_path_work: bool,
    budget: Budget,
    events: EventQueue,
    acceptor: Acceptor,
    /// The connection that was last reported as incoming.
    reported: Option<Incoming>,
    handshake: Handshake,
    epoll: Epoll,
    /// The number with which the doorbell was last armed.
    sleep_epoch: u32,
    /// The link that housekeeping last checked for a missed doorbell.
    sweep_cursor: usize,
    /// The frames sent since the pass began.
    burst: u32,
    active_until_ns: u64,
    allocator: Allocator,
    has_unsent_withdrawals: bool,
    /// Whether the worker has a transport that reaches other hosts.
    has_network: bool,
    /// The worker is being dropped, so nothing will be allocated from its segments again.
    is_dropping: bool,
    regions: Regions,
}

// SAFETY: the pointers lead into mappings that move with the value, or to the worker's regions.
unsafe impl Send for Shm {}

fn properties(geometry: Geometry) -> Properties {
    let mut properties = Properties::new("shm", geometry.max_body());
    properties.delivers_on_commit = true;
    properties.eager_limit = geometry.bytes().clamp(COPY_FROM_BYTES, EAGER_BYTES);
    properties.expose_from = COPY_FROM_BYTES + 1;
    properties.share_copy_from = COPY_FROM_BYTES;
    properties.shares_regions = true;
    properties.credit_wait_ns = CREDIT_WAIT_NS;
    properties
}

impl Shm {
    fn flow(&self) -> Flow {
        if self.burst < BURST_FRAMES { Flow::Lone } else { Flow::Stream }
    }

    /// Lets `act` find room for a body of `len` bytes. A full ring is then checked for room,
    /// and any other error fails the link.
    #[inline(always)]
    fn produce<R>(
        &mut self,
        id: LinkId,
        len: usize,
        act: impl FnOnce(&mut Link) -> Result<R, PushError>,
    ) -> Result<R, Refusal> {
        let link = self.links.get_mut(id).ok_or(Refusal::Link)?;
        let is_long = len >= LONG_BYTES;
        if is_long {
            link.enter_large_ring_if_fast();
        }
        match act(link) {
            Ok(result) => {
                if is_long {
                    link.count_long_frame(len);
                }
                return Ok(result);
            }
            Err(PushError::Full) if link.refused_len.replace(len as u32).is_some() => {}
            Err(PushError::Full) => self.mark_pending(id),
            Err(PushError::TooLong) => self.fail(id, Error::Invalid("a frame is too long")),
            Err(PushError::Corrupt) => self.fail(id, CORRUPT),
        }
        Err(Refusal::Link)
    }

    fn poll_staging_if_needed(&mut self, link: LinkId) {
        if self.links.get(link).is_some_and(Link::has_staged_work) {
            self.mark_pending(link);
        }
    }
}

impl FastMember for Shm {
    fn is_active(&self, now_ns: u64) -> bool {
        now_ns < self.active_until_ns
    }

    #[inline]
    fn try_reserve(&mut self, link: LinkId, len: usize) -> Option<NonNull<u8>> {
        self.links.get_mut(link).filter(|_| len < LONG_BYTES)?.pair.producer.reserve_known(len)
    }

    #[inline]
    unsafe fn try_commit(&mut self, link: LinkId, header: Header, len: usize) -> bool {
        let flow = self.flow();
        let Some(link) = self.links.get_mut(link) else { return false };
        // SAFETY: the caller's promise.
        unsafe { link.pair.producer.commit_in(flow, header, len) };
        after_frame(link, &mut self.burst);
        true
    }

    #[inline(always)]
    fn try_send(&mut self, link: LinkId, header: Header, body: &[u8]) -> bool {
        let flow = self.flow();
        let Some(link) = self.links.get_mut(link) else { return false };
        let sent = link.pair.producer.push_short(flow, header, body);
        if sent {
            after_frame(link, &mut self.burst);
        }
        sent
    }
}

#[inline(always)]
fn after_frame(link: &mut Link, burst: &mut u32) {
    *burst = burst.wrapping_add(1);
    link.announce_frame();
}

impl Member for Shm {
    const CAPABILITIES: Capabilities =
        Capabilities { may_be_forbidden: true, ..Capabilities::new(1, Scope::Host) };

    fn open(settings: &Settings) -> Result<Self, Error> {
        let (doorbell, doorbell_file) = MappedDoorbell::create()?;
        let budget = Budget::new(settings);
        let handshake = Handshake::new(settings, !budget.is_zero(), doorbell_file)?;
        let epoll = Epoll::new().map_err(system)?;
        let mut acceptor = Acceptor::new(nanoseconds(settings.handshake_timeout));
        let own = Target::Worker(settings.worker, Routes::NONE);
        address::with_address(&own, |address| acceptor.listen(&epoll, None, address))?;
        let is_local = |kind: &_| matches!(kind, TransportKind::Loopback | TransportKind::Shm);
        let has_network = !settings.enabled.iter().all(is_local);
        if has_network && settings.ports.is_some() {
            acceptor.set_fallback(None);
        }
        Ok(Self {
            links: Links::new(settings.links),
            poll_set: PollSet::new(settings.links),
            doorbell,
            pending: prefaulted_list(settings.links),
            background: Background::default(),
            has_slow_path_work: false,
            budget,
            events: EventQueue::new(2 * settings.links + STAGED_EVENTS),
            acceptor,
            reported: None,
            handshake,
            epoll,
            sleep_epoch: u32::MAX - 2,
            sweep_cursor: 0,
            burst: 0,
            active_until_ns: 0,
            allocator: Allocator::default(),
            has_unsent_withdrawals: false,
            has_network,
            is_dropping: false,
            regions: Regions::default(),
        })
    }

    fn limits(&self) -> Properties {
        properties(self.handshake.geometry)
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    fn serve_descriptor(&mut self, now_ns: u64) {
        self.serve_ready(now_ns);
    }

    fn prepare_drop(&mut self) {
        self.is_dropping = true;
    }

    fn allocate_shared(&mut self, len: usize) -> Option<Result<Buffer, Error>> {
        Some(self.allocator.allocate(len))
    }
}

// SAFETY: slots and bodies lie in a link's mapping, which lasts until `release`, and a body's room
// is freed only when the next frame is asked for. A copy ends before it returns, or in the `poll`
// of a link that is not closed. A claim word guards each exposure, and `release` waits for a peer
// that could still write. An attached region pins its segment.
unsafe impl Transport for Shm {
    type Name = Name;

    fn route_name(&self, _target: &Target<Name>, route: u8) -> Option<&'static str> {
        (route == 0).then_some("shm")
    }

    fn connect(&mut self, link: LinkId, target: &Target<Name>, _route: u8) -> Result<(), Error> {
        self.begin_connect(link, target)
    }

    fn listen(&mut self, listener: u32, name: &Name) -> Result<Name, Error> {
        if name.socket_addr().is_some_and(|address| address.port() == 0) {
            return Err(Error::Unavailable("only a network transport can pick a port"));
        }
        address::with_address(&Target::Listener(*name), |address| {
            self.acceptor.listen(&self.epoll, Some(listener), address)
        })?;
        if self.has_network && name.socket_addr().is_some() {
            self.acceptor.set_fallback(Some(listener));
        }
        Ok(*name)
    }

    fn unlisten(&mut self, listener: u32) {
        self.acceptor.unlisten(&self.epoll, listener);
    }

    fn accept(&mut self, link: Option<LinkId>) {
        if let (Some(incoming), Some(link)) = (self.reported.take(), link) {
            self.admit(link, incoming);
        }
    }

    fn properties(&self, link: LinkId) -> Properties {
        let geometry = self.links.get(link).map(|link| link.pair.producer.geometry());
        properties(geometry.unwrap_or(self.handshake.geometry))
    }

    fn is_all_read(&self, link: LinkId) -> bool {
        self.links.get(link).is_some_and(|link| link.pair.producer.is_all_freed())
    }

    fn origin(&self, link: LinkId) -> PeerOrigin {
        self.links.get(link).map_or(PeerOrigin::Unknown, |link| link.peer.origin())
    }

    fn close(&mut self, link: LinkId) {
        self.close_link(link);
    }

    fn release(&mut self, link: LinkId) -> bool {
        self.release_link(link)
    }

    fn reserve(&mut self, id: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        self.produce(id, len, |link| link.pair.producer.reserve(len))
    }

    #[inline(never)]
    fn send(
        &mut self,
        id: LinkId,
        header: Header,
        body: &[u8],
        _more: bool,
    ) -> Result<(), Refusal> {
        let flow = self.flow();
        self.produce(id, body.len(), |link| {
            link.pair.producer.push_in(flow, header, body).map(|()| link.announce_frame())
        })?;
        self.burst = self.burst.wrapping_add(1);
        Ok(())
    }

    unsafe fn commit(&mut self, link: LinkId, header: Header, len: usize, _more: bool) {
        // SAFETY: the caller's promise.
        unsafe { self.try_commit(link, header, len) };
    }

    #[inline]
    fn poll(&mut self, now_ns: u64) {
        self.begin_pass(now_ns);
    }

    #[inline(always)]
    fn receive(&mut self) -> Option<Arrival> {
        self.next_frame()
    }

    #[inline]
    fn receive_burst(
        &mut self,
        link: LinkId,
        limit: usize,
        take: impl FnMut(Header, &[u8]) -> bool,
    ) -> usize {
        self.take_burst(link, limit, take)
    }

    /// Room is freed a batch at a time, by `receive`.
    fn consume(&mut self, _link: LinkId) {}

    #[inline]
    fn event(&mut self) -> Option<LinkEvent> {
        if self.events.len() | self.acceptor.incoming.len() == 0 { None } else { self.next_event() }
    }

    fn housekeep(&mut self, now_ns: u64) {
        self.acceptor.housekeep(&self.epoll, now_ns);
        self.park_idle_rings(now_ns);
        self.sweep_parked_rings();
        self.park_full_rings();
        self.review_large_rings(now_ns);
        self.reclaim_segments();
    }

    fn deadline_ns(&self) -> Option<u64> {
        self.acceptor.deadline_ns()
    }

    fn arm(&mut self) -> bool {
        self.handshake.may_sleep && self.prepare_sleep()
    }

    fn disarm(&mut self) {
        self.doorbell.disarm();
    }

    fn peer_can_map(&self, link: LinkId, memory: NonNull<[u8]>) -> bool {
        self.links.get(link).is_some() && self.allocator.segment_of(memory).is_some()
    }

    unsafe fn expose(
        &mut self,
        link: LinkId,
        memory: NonNull<[u8]>,
        writable: bool,
    ) -> Option<(Exposure, Window)> {
        let exposed = self.links.get_mut(link)?.expose(&self.allocator, memory, writable);
        self.poll_staging_if_needed(link);
        exposed
    }

    fn revoke(&mut self, link: LinkId, exposure: Exposure) -> Revocation {
        self.links
            .get_mut(link)
            .map_or(Revocation::Done { written: 0 }, |link| link.revoke(exposure))
    }

    unsafe fn read(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        destination: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Obstacle> {
        let open =
            self.links.get_mut(link).filter(|link| link.is_live()).ok_or(Obstacle::Unable)?;
        // SAFETY: the caller's promise.
        let result = unsafe { open.read(&self.allocator, window, offset, destination, token) };
        self.poll_staging_if_needed(link);
        result
    }

    unsafe fn write(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        source: NonNull<[u8]>,
        _token: Token,
    ) -> Result<Finish, Obstacle> {
        // After `close`, the peer no longer waits for this side's claims.
        let link =
            self.links.get_mut(link).filter(|link| link.is_live()).ok_or(Obstacle::Unable)?;
        // SAFETY: the caller's promise.
        unsafe { link.write(window, offset, source) }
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

    fn share(&mut self, link: LinkId, region: u32) -> Option<(Window, Access)> {
        self.links.get_mut(link)?.share(&self.allocator, self.regions.get(region)?)
    }

    fn attach(
        &mut self,
        link: LinkId,
        window: &Window,
        len: usize,
        access: Access,
    ) -> Option<Reach> {
        self.links.get_mut(link)?.attach(window, len, access)
    }

    fn detach(&mut self, id: LinkId, window: &Window) {
        if let Some(link) = self.links.get_mut(id) {
            link.peer.imported.unpin(window.key[1]);
        }
        self.unmap_withdrawn(id);
    }
}
