//! `self`: one link from a worker to itself, whose frames come back through a private ring.

#![allow(unsafe_code)]

use std::array;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};

use spinwire_core::fifo::{Consumer, Frame, Geometry, LINE_BYTES, Producer, RingMemory};
use spinwire_core::transport::{
    Arrival, Exposure, Finish, Header, LinkEvent, LinkId, Obstacle, Properties, Reach, Refusal,
    Revocation, Target, Token, Transport, Window,
};
use spinwire_core::{Access, Error, WorkerId};
use spinwire_linux::{Epoll, Mapping};

use crate::common::{
    Capabilities, Claims, Exposures, Member, Name, Regions, Scope, Settings, claim_of, geometry,
    system,
};

pub(crate) struct Loopback {
    worker: WorkerId,
    geometry: Geometry,
    /// From `connect` until `release`.
    ring: Option<Box<Ring>>,
    regions: Regions,
    /// Empty, since nothing comes from outside.
    epoll: Epoll,
}

// SAFETY: the pointers lead into a mapping that moves with the value, or to the worker's memory.
unsafe impl Send for Loopback {}

struct Ring {
    link: LinkId,
    producer: Producer<RingMemory<'static>>,
    consumer: Consumer<RingMemory<'static>>,
    announced: bool,
    closed: bool,
    refused_len: Option<usize>,
    exposures: Exposures,
    claims: Claims,
    _memory: Mapping,
}

impl Member for Loopback {
    const CAPABILITIES: Capabilities = Capabilities::new(0, Scope::Worker);

    fn open(settings: &Settings) -> Result<Self, Error> {
        Ok(Self {
            worker: settings.worker,
            geometry: geometry(settings.ring_slots, settings.ring_bytes)?,
            ring: None,
            regions: Regions::default(),
            epoll: Epoll::new().map_err(system)?,
        })
    }

    fn limits(&self) -> Properties {
        let mut properties = Properties::new("self", self.geometry.max_body());
        properties.delivers_on_commit = true;
        properties.expose_from = properties.eager_limit;
        properties.shares_regions = true;
        properties
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    fn serve_descriptor(&mut self, _now_ns: u64) {}
}

impl Loopback {
    fn open_ring(&mut self) -> Option<&mut Ring> {
        self.ring.as_deref_mut().filter(|ring| !ring.closed)
    }

    /// The ring, and the `len` bytes at `offset` in one of its exposures.
    fn exposed(
        &self,
        window: &Window,
        offset: u64,
        len: usize,
    ) -> Result<(&Ring, *mut u8), Obstacle> {
        let ring = self.ring.as_deref().ok_or(Obstacle::Unable)?;
        let address = ring.exposures.find(window, offset, len).ok_or(Obstacle::Unable)?;
        Ok((ring, ptr::with_exposed_provenance_mut(address)))
    }
}

impl Ring {
    fn has_become_writable(&mut self) -> bool {
        self.refused_len.is_some_and(|len| self.producer.reserve(len).is_ok())
    }
}

// SAFETY: slots and bodies lie in a mapping that lasts until `release`, and a body's room is freed
// only when the next frame is asked for. Copies end before they return, and touch only what is
// exposed or registered at that moment.
unsafe impl Transport for Loopback {
    type Name = Name;

    fn route_name(&self, target: &Target<Name>, route: u8) -> Option<&'static str> {
        let is_own = matches!(target, Target::Worker(id, _) if *id == self.worker);
        (is_own && route == 0).then_some("self")
    }

    fn connect(&mut self, link: LinkId, _target: &Target<Name>, _route: u8) -> Result<(), Error> {
        if self.ring.is_some() {
            return Err(Error::Full);
        }
        let memory = Mapping::private(self.geometry.lines() * LINE_BYTES).map_err(system)?;
        // SAFETY: the mapping is zero and long enough, and stays beside its two views.
        let view = || unsafe { RingMemory::new(memory.start().cast(), self.geometry) };
        self.ring = Some(Box::new(Ring {
            link,
            producer: Producer::new(view()),
            consumer: Consumer::new(view()),
            announced: false,
            closed: false,
            refused_len: None,
            exposures: Exposures::new(),
            claims: array::from_fn(|_| Default::default()),
            _memory: memory,
        }));
        Ok(())
    }

    fn accept(&mut self, _link: Option<LinkId>) {}

    fn properties(&self, _link: LinkId) -> Properties {
        self.limits()
    }

    fn close(&mut self, _link: LinkId) {
        if let Some(ring) = &mut self.ring {
            ring.closed = true;
        }
    }

    fn release(&mut self, _link: LinkId) -> bool {
        self.ring = None;
        true
    }

    fn reserve(&mut self, _link: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        let ring = self.open_ring().ok_or(Refusal::Link)?;
        let room = ring.producer.reserve(len);
        room.inspect_err(|_| ring.refused_len = Some(len)).or(Err(Refusal::Link))
    }

    unsafe fn commit(&mut self, _link: LinkId, header: Header, len: usize, _more: bool) {
        if let Some(ring) = self.open_ring() {
            // SAFETY: the caller's promise.
            unsafe { ring.producer.commit(header, len) };
        }
    }

    fn poll(&mut self, _now_ns: u64) {
        if let Some(ring) = self.open_ring() {
            ring.consumer.free();
        }
    }

    fn receive(&mut self) -> Option<Arrival> {
        let ring = self.open_ring()?;
        let Ok(Some(Frame { header, len, body })) = ring.consumer.take() else {
            ring.consumer.free();
            return None;
        };
        Some(Arrival { link: ring.link, header, len, body: Some(body) })
    }

    fn consume(&mut self, _link: LinkId) {}

    fn event(&mut self) -> Option<LinkEvent> {
        let ring = self.open_ring()?;
        if !std::mem::replace(&mut ring.announced, true) {
            return Some(LinkEvent::Up(ring.link));
        }
        ring.has_become_writable().then(|| {
            ring.refused_len = None;
            LinkEvent::Writable(ring.link)
        })
    }

    fn arm(&mut self) -> bool {
        self.open_ring().is_none_or(|ring| {
            ring.announced && ring.consumer.is_empty() && ring.refused_len.is_none()
        })
    }

    unsafe fn expose(
        &mut self,
        _link: LinkId,
        memory: NonNull<[u8]>,
        writable: bool,
    ) -> Option<(Exposure, Window)> {
        let ring = self.open_ring()?;
        ring.exposures.open(&ring.claims, memory, writable)
    }

    fn revoke(&mut self, _link: LinkId, exposure: Exposure) -> Revocation {
        match self.ring.as_deref_mut() {
            Some(ring) => ring.exposures.revoke(&ring.claims, exposure, || false),
            None => Revocation::Done { written: 0 },
        }
    }

    unsafe fn read(
        &mut self,
        _link: LinkId,
        window: &Window,
        offset: u64,
        destination: NonNull<[u8]>,
        _token: Token,
    ) -> Result<Finish, Obstacle> {
        let (ring, source) = self.exposed(window, offset, destination.len())?;
        let (claim, exposure_key) = claim_of(&ring.claims, window);
        let copied = claim.read(exposure_key, || {
            // SAFETY: the source is exposed, and the caller keeps the destination writable.
            unsafe { source.copy_to(destination.as_ptr().cast(), destination.len()) };
            true
        });
        copied.then_some(Finish::Now).ok_or(Obstacle::Unable)
    }

    unsafe fn write(
        &mut self,
        _link: LinkId,
        window: &Window,
        offset: u64,
        source: NonNull<[u8]>,
        _token: Token,
    ) -> Result<Finish, Obstacle> {
        let (ring, destination) = self.exposed(window, offset, source.len())?;
        let (claim, exposure_key) = claim_of(&ring.claims, window);
        let copied = claim.write(exposure_key, offset, source.len() as u64, || {
            // SAFETY: the destination is exposed for writing, and the source is kept readable.
            unsafe { destination.copy_from(source.as_ptr().cast(), source.len()) };
            true
        });
        copied.then_some(Finish::Now).ok_or(Obstacle::Unable)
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

    fn share(&mut self, _link: LinkId, number: u32) -> Option<(Window, Access)> {
        let region = self.regions.get(number)?;
        let address = region.memory.addr().get() as u64;
        Some((Window { address, key: [0, number.into()] }, region.access))
    }

    fn attach(
        &mut self,
        _link: LinkId,
        window: &Window,
        len: usize,
        access: Access,
    ) -> Option<Reach> {
        let region = self.regions.get(window.key[1].try_into().ok()?)?;
        let reach = Reach { mapped: Some(region.memory.cast()), access: access & region.access };
        (len <= region.memory.len()).then_some(reach)
    }
}
