//! The trait's methods.

use std::collections::{BTreeMap, VecDeque};
use std::os::unix::net::UnixDatagram;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use spinwire::transport::*;
use spinwire::{Access, Atomic, Error, TransportSetup};

use super::link::{Body, Dice, Link, Native};
use super::network::{Network, Node, Span};

const MAX_BODY: usize = Properties::MIN_BODY;
const MAX_GATHERED: usize = 700;
const MAX_COPY: usize = 5000;
/// The first word of a window's key.
const REGION: u64 = 0;
const EXPOSURE: u64 = 1;

pub struct Awkward {
    network: Arc<Mutex<Network>>,
    node: usize,
    bell: UnixDatagram,
    read_alignment: usize,
    dice: Dice,
    links: BTreeMap<u32, Link>,
    events: VecDeque<LinkEvent>,
    /// The end that `accept` is about.
    knocking: Option<usize>,
    /// Whether the whole transport has refused in this pass.
    refused: bool,
    exposures: u32,
    slot: [u64; MAX_BODY / 8],
    /// The current frame's body, and an aligned copy if it is short.
    arrived: Option<Vec<u8>>,
    lent: [u64; MAX_BODY / 8],
}

// SAFETY: the pointers lead to memory that the worker lent, and it moves with the worker.
unsafe impl Send for Awkward {}

fn lock(network: &Mutex<Network>) -> MutexGuard<'_, Network> {
    network.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Awkward {
    pub fn open(
        network: &Arc<Mutex<Network>>,
        setup: &TransportSetup,
        read_alignment: usize,
        seed: u64,
    ) -> Result<Self, Error> {
        let (bell, rope) = UnixDatagram::pair().unwrap();
        bell.set_nonblocking(true).unwrap();
        setup.watch(&bell)?;
        let nodes = &mut lock(network).nodes;
        let (node, listeners, knocks, spans) = (nodes.len(), [].into(), [].into(), [].into());
        nodes.push(Node { alive: true, armed: false, bell: rope, listeners, knocks, spans });
        Ok(Self {
            network: Arc::clone(network),
            node,
            bell,
            read_alignment,
            dice: Dice((seed << 8 | node as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1),
            links: BTreeMap::new(),
            events: VecDeque::new(),
            knocking: None,
            refused: false,
            exposures: 0,
            slot: [0; _],
            arrived: None,
            lent: [0; _],
        })
    }

    fn link(&mut self, link: LinkId) -> &mut Link {
        self.links.get_mut(&link.0).expect("the core uses only open links")
    }

    fn add_link(&mut self, link: LinkId, end: usize) {
        assert!(self.links.insert(link.0, Link { end, ..Link::default() }).is_none());
    }

    fn admit(&mut self, link: LinkId) -> Result<&mut Link, Refusal> {
        let throw = self.dice.below(16);
        self.refused |= throw == 0;
        let link = self.link(link);
        if throw == 0 {
            return Err(Refusal::Transport);
        }
        if throw == 1 || link.is_full() {
            link.refused = true;
            return Err(Refusal::Link);
        }
        Ok(link)
    }

    fn start(
        &mut self,
        link: LinkId,
        operation: (Window, u64, Native, Token),
    ) -> Result<Finish, Obstacle> {
        self.admit(link).map_err(Obstacle::Refused)?.natives.push(operation);
        Ok(Finish::Later)
    }

    fn offer(&mut self, key: [u64; 2], memory: NonNull<[u8]>) -> Window {
        let address = memory.as_ptr().expose_provenance() as u64;
        let span = Span { address, len: memory.len() as u64 };
        lock(&self.network).nodes[self.node].spans.insert(key, span);
        Window { address, key }
    }

    fn withdraw(&mut self, key: [u64; 2]) {
        lock(&self.network).nodes[self.node].spans.remove(&key).expect("it was offered");
    }
}

impl Drop for Awkward {
    fn drop(&mut self) {
        let mut network = lock(&self.network);
        network.nodes[self.node].alive = false;
        for (end, _) in std::mem::take(&mut network.nodes[self.node].knocks) {
            network.close(end);
        }
    }
}

// SAFETY: the slot and the lent body are aligned fields that only `reserve`'s caller and `receive`
// write. Closing a link drops every pointer that it holds. A peer reaches a span only under the
// network's lock, while the span is in its owner's table and the owner's end is open.
unsafe impl Transport for Awkward {
    type Name = u64;

    fn routes(&self) -> Routes {
        Routes::new(&[self.node as u8]).unwrap()
    }

    /// The best route never works, so that each connection passes one over.
    fn route_name(&self, _target: &Target<u64>, route: u8) -> Option<&'static str> {
        ["dead end", "awkward"].get(usize::from(route)).copied()
    }

    fn connect(&mut self, link: LinkId, target: &Target<u64>, route: u8) -> Result<(), Error> {
        if route == 0 {
            return Err(Error::Unavailable("this route leads nowhere"));
        }
        if self.dice.below(3) == 0 {
            return Err(Error::Full);
        }
        let mut network = lock(&self.network);
        let mut nodes = network.nodes.iter().enumerate().filter(|(_, node)| node.alive);
        let found = nodes.find_map(|(number, node)| match target {
            Target::Worker(_, routes) => {
                (routes.as_bytes() == [number as u8]).then_some((number, None))
            }
            Target::Listener(name) => {
                let (&listener, _) = node.listeners.iter().find(|(_, bound)| *bound == name)?;
                Some((number, Some(listener)))
            }
        });
        let (node, listener) = found.ok_or(Error::Unreachable)?;
        let end = network.lay(self.node, node, listener);
        drop(network);
        self.add_link(link, end);
        self.events.push_back(LinkEvent::Up(link));
        Ok(())
    }

    fn listen(&mut self, listener: u32, name: &u64) -> Result<u64, Error> {
        let nodes = &mut lock(&self.network).nodes;
        if nodes.iter().any(|node| node.alive && node.listeners.values().any(|it| it == name)) {
            return Err(Error::Invalid("the name is in use"));
        }
        nodes[self.node].listeners.insert(listener, *name);
        Ok(*name)
    }

    fn unlisten(&mut self, listener: u32) {
        lock(&self.network).nodes[self.node].listeners.remove(&listener);
    }

    fn accept(&mut self, link: Option<LinkId>) {
        let end = self.knocking.take().expect("`accept` answers `Incoming`");
        match link {
            Some(link) => self.add_link(link, end),
            None => lock(&self.network).close(end),
        }
    }

    fn properties(&self, _link: LinkId) -> Properties {
        let mut properties = Properties::new("awkward", MAX_BODY);
        properties.max_gathered = MAX_GATHERED;
        properties.gather_from = 24;
        properties.eager_limit = 1500;
        properties.expose_from = 3000;
        properties.max_copy = MAX_COPY;
        properties.read_alignment = self.read_alignment;
        properties.shares_regions = true;
        properties
    }

    /// A greeting skips the outbox, which `close` would empty.
    fn greet(
        &mut self,
        link: LinkId,
        _: Greeting,
        header: Header,
        body: &[u8],
    ) -> Result<(), Refusal> {
        assert!(Header::BYTES + body.len() <= 56);
        let end = self.admit(link)?.end;
        lock(&self.network).deliver(end, header, body.to_vec());
        Ok(())
    }

    fn close(&mut self, link: LinkId) {
        let closed = self.links.remove(&link.0).expect("the core closes a link once");
        lock(&self.network).close(closed.end);
        self.events.retain(|event| match *event {
            LinkEvent::Up(it)
            | LinkEvent::Down(it, _)
            | LinkEvent::Writable(it)
            | LinkEvent::Filled(it)
            | LinkEvent::Finished { link: it, .. } => it != link,
            _ => true,
        });
    }

    fn release(&mut self, link: LinkId) -> bool {
        assert!(!self.links.contains_key(&link.0), "the core closes a link before it releases it");
        self.dice.below(3) != 0
    }

    fn reserve(&mut self, link: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        assert!(len <= MAX_BODY);
        self.admit(link)?;
        Ok(NonNull::from(&mut self.slot).cast())
    }

    unsafe fn commit(&mut self, link: LinkId, header: Header, len: usize, _more: bool) {
        let body = self.slot.iter().flat_map(|word| word.to_ne_bytes()).take(len).collect();
        self.link(link).outbox.push_back((header, Body::Copied(body)));
    }

    unsafe fn send_gathered(
        &mut self,
        link: LinkId,
        header: Header,
        body: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Refusal> {
        assert!(body.len() <= MAX_GATHERED);
        self.admit(link)?.outbox.push_back((header, Body::Gathered(body, token)));
        Ok(Finish::Later)
    }

    fn poll(&mut self, _now_ns: u64) {
        self.refused = false;
        let mut network = lock(&self.network);
        for (&number, link) in &mut self.links {
            link.advance(LinkId(number), &mut network, &mut self.dice, &mut self.events);
        }
    }

    fn receive(&mut self) -> Option<Arrival> {
        assert!(self.arrived.is_none(), "the core ends a frame before it asks for the next");
        let mut network = lock(&self.network);
        let ready: Vec<_> = self.links.iter().filter(|(_, it)| it.can_receive(&network)).collect();
        let (&number, link) = *ready.get(self.dice.below(ready.len().max(1)))?;
        let (header, body) = network.ends[link.end].inbound.pop_front()?;
        network.wake(link.end ^ 1);
        let (len, lent) = (body.len(), NonNull::from(&mut self.lent).cast::<u8>());
        // SAFETY: the body is no longer than the field.
        let lend = || unsafe { lent.as_ptr().copy_from(body.as_ptr(), len) };
        let lent = (len <= MAX_BODY).then(lend).map(|()| lent);
        self.arrived = Some(body);
        Some(Arrival { link: LinkId(number), header, len, body: lent })
    }

    fn consume(&mut self, _link: LinkId) {
        self.arrived.take().expect("the core ends a frame once");
    }

    unsafe fn receive_into(&mut self, link: LinkId, destination: NonNull<[u8]>) -> Finish {
        let body = self.arrived.take().expect("the core ends a frame once");
        let link = self.link(link);
        (link.filling, link.stalled) = (Some((destination, body)), true);
        Finish::Later
    }

    fn event(&mut self) -> Option<LinkEvent> {
        let event = self.events.pop_front();
        if let Some(LinkEvent::Filled(link)) = event {
            self.link(link).stalled = false;
        }
        event.or_else(|| {
            let (end, listener) = lock(&self.network).nodes[self.node].knocks.pop_front()?;
            assert!(self.knocking.replace(end).is_none(), "the core answers each `Incoming`");
            Some(LinkEvent::Incoming { listener })
        })
    }

    fn arm(&mut self) -> bool {
        let mut network = lock(&self.network);
        let has_work = self.links.values().any(|link| link.has_work(&network));
        let node = &mut network.nodes[self.node];
        node.armed = !has_work && !self.refused && self.events.is_empty() && node.knocks.is_empty();
        node.armed
    }

    fn disarm(&mut self) {
        lock(&self.network).nodes[self.node].armed = false;
        while self.bell.recv(&mut [0]).is_ok() {}
    }

    unsafe fn expose(
        &mut self,
        _link: LinkId,
        memory: NonNull<[u8]>,
        writable: bool,
    ) -> Option<(Exposure, Window)> {
        assert!(!writable, "no length is enough for a shared copy");
        self.exposures += 1;
        let key = [EXPOSURE, self.exposures.into()];
        (self.dice.below(4) != 0).then(|| (Exposure(self.exposures), self.offer(key, memory)))
    }

    fn revoke(&mut self, _link: LinkId, exposure: Exposure) -> Revocation {
        self.withdraw([EXPOSURE, exposure.0.into()]);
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
        let start = window.address.wrapping_add(offset) as usize;
        assert!((start | destination.len()).is_multiple_of(self.read_alignment), "unaligned read");
        assert!(destination.len() <= MAX_COPY);
        if self.dice.below(100) == 0 {
            return Err(Obstacle::Unable);
        }
        self.start(link, (*window, offset, Native::Read(destination), token))
    }

    unsafe fn write(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        source: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Obstacle> {
        assert!(source.len() <= MAX_COPY);
        if self.dice.below(100) == 0 {
            return Err(Obstacle::Unable);
        }
        self.start(link, (*window, offset, Native::Write(source), token))
    }

    fn atomic(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        operation: Atomic,
        token: Token,
    ) -> Result<(), Obstacle> {
        self.start(link, (*window, offset, Native::Atomic(operation), token)).map(drop)
    }

    unsafe fn register(
        &mut self,
        region: u32,
        memory: NonNull<[u8]>,
        _: Access,
    ) -> Result<(), Error> {
        self.offer([REGION, region.into()], memory);
        Ok(())
    }

    fn deregister(&mut self, region: u32) {
        self.withdraw([REGION, region.into()]);
    }

    fn share(&mut self, _link: LinkId, region: u32) -> Option<(Window, Access)> {
        let key = [REGION, region.into()];
        let address = lock(&self.network).nodes[self.node].spans[&key].address;
        Some((Window { address, key }, Access::READ | Access::WRITE | Access::ATOMIC_BASIC))
    }

    fn attach(&mut self, _: LinkId, _: &Window, _len: usize, access: Access) -> Option<Reach> {
        Some(Reach { mapped: None, access })
    }
}
