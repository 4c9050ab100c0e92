//! One node's [`Transport`]: the simulated links, or else the datagram layer.
//!
//! It also checks that the core keeps its side of the trait's contract.

#![allow(unsafe_code)]

use std::{collections::BTreeMap, ptr::NonNull};

use spinwire_core::{Access, Atomic, Error, datagram::Datagrams, transport::*};
use zerocopy::IntoBytes;

use super::{
    carrier::{Port, Vectors},
    heap,
    links::{Frame, Links, with},
    windows::Task,
};
use crate::{
    random::{below, now_ns, percent, pick, soon},
    world,
};

/// A listener is called by the number of its node.
pub type Name = usize;

pub fn routes_to(node: usize) -> Routes {
    Routes::new(&node.to_le_bytes()).unwrap()
}

/// A target's node, and whether it is a listener.
pub fn node_of(target: &Target<Name>) -> (usize, bool) {
    match target {
        Target::Worker(_, routes) => {
            (usize::from_le_bytes(routes.as_bytes().try_into().unwrap()), false)
        }
        Target::Listener(node) => (*node, true),
    }
}

#[derive(Default)]
pub struct Adapter {
    node: usize,
    datagrams: Option<Box<Datagrams<Port, Vectors>>>,
    /// The end of each link that is not released.
    ends: Vec<Option<usize>>,
    regions: BTreeMap<u32, NonNull<[u8]>>,
    slot: Vec<u64>,
    current: Option<Frame>,
    incoming: Option<usize>,
    /// The frames that this pass may still yield.
    budget: usize,
}

impl Adapter {
    pub fn new(node: usize, links: usize, datagrams: Option<Datagrams<Port, Vectors>>) -> Self {
        with(|links| links.nodes[node].is_running = true);
        Self {
            node,
            datagrams: datagrams.map(Box::new),
            ends: vec![None; links],
            ..Self::default()
        }
    }

    fn on<R>(&self, link: LinkId, visit: impl FnOnce(&mut Links, usize) -> R) -> R {
        with(|links| visit(links, self.ends[link.index()].expect("a link is used after release")))
    }

    fn number(&mut self, link: LinkId, end: usize) {
        assert!(self.ends[link.index()].replace(end).is_none(), "a link's number is in use");
        with(|links| links.number(end, link));
    }
}

/// Leaves the call to the datagram layer, in a run that has one.
macro_rules! forward {
    ($datagrams:expr, $($call:tt)*) => {
        if let Some(datagrams) = $datagrams {
            return datagrams.$($call)*;
        }
    };
}

// SAFETY: slots and bodies are vectors that stay until the call that ends them. `close` drops every
// pointer to the caller's memory, and each copy checks that its memory is still lent.
unsafe impl Transport for Adapter {
    type Name = Name;

    fn routes(&self) -> Routes {
        routes_to(self.node)
    }

    fn route_name(&self, target: &Target<Name>, route: u8) -> Option<&'static str> {
        forward!(&self.datagrams, route_name(target, route));
        ["fickle", "simulated"].get(usize::from(route)).copied()
    }

    fn connect(&mut self, link: LinkId, target: &Target<Name>, route: u8) -> Result<(), Error> {
        forward!(&mut self.datagrams, connect(link, target, route));
        if route == 0 && percent(with(|links| 3 * links.refusal_percent)) {
            return Err(pick(&[Error::Full, Error::Unavailable("not this time")]));
        }
        let (to, to_listener) = node_of(target);
        self.number(link, with(|links| links.dial(self.node, to, to_listener)));
        Ok(())
    }

    fn lane_route_count(&self, _: LinkId, _: &Routes) -> u8 {
        pick(&[1, 2, 2, 3])
    }

    fn connect_lane(
        &mut self,
        link: LinkId,
        first: LinkId,
        _: &Routes,
        route: u8,
    ) -> Result<(), Error> {
        if percent(with(|links| links.refusal_percent)) {
            return Err(Error::Unavailable("not this time"));
        }
        self.number(link, self.on(first, |links, first| links.dial_lane(first, route)));
        Ok(())
    }

    fn listen(&mut self, listener: u32, name: &Name) -> Result<Name, Error> {
        forward!(&mut self.datagrams, listen(listener, name));
        with(|links| links.nodes[self.node].listener = Some(listener));
        Ok(*name)
    }

    fn unlisten(&mut self, listener: u32) {
        forward!(&mut self.datagrams, unlisten(listener));
        with(|links| links.nodes[self.node].listener = None);
    }

    fn accept(&mut self, link: Option<LinkId>) {
        forward!(&mut self.datagrams, accept(link));
        let end = self.incoming.take().expect("there is nothing to accept");
        match link {
            Some(link) => self.number(link, end),
            None => with(|links| links.close(end)),
        }
    }

    fn properties(&self, link: LinkId) -> Properties {
        forward!(&self.datagrams, properties(link));
        self.on(link, |links, end| links.ends[end].kind.properties)
    }

    fn greet(
        &mut self,
        link: LinkId,
        role: Greeting,
        header: Header,
        body: &[u8],
    ) -> Result<(), Refusal> {
        forward!(&mut self.datagrams, greet(link, role, header, body));
        assert!(Header::BYTES + body.len() <= 56);
        self.on(link, |links, end| {
            let frame = Frame::new(header, body);
            links.admit(end).map(|()| links.send(end, frame, role == Greeting::Reject))
        })
    }

    fn close(&mut self, link: LinkId) {
        forward!(&mut self.datagrams, close(link));
        self.on(link, |links, end| {
            assert!(!links.ends[end].closed, "a link is closed twice");
            assert_eq!(links.ends[end].attached, 0, "a link is closed with a region attached");
            links.close(end);
        });
    }

    fn release(&mut self, link: LinkId) -> bool {
        forward!(&mut self.datagrams, release(link));
        let released = self.on(link, |links, end| links.may_release(end));
        self.ends[link.index()].take_if(|_| released).is_some()
    }

    fn reserve(&mut self, link: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        forward!(&mut self.datagrams, reserve(link, len));
        assert!(len <= self.properties(link).max_body, "a slot passes `max_body`");
        self.on(link, Links::admit)?;
        self.slot.resize(len / 8 + 1, 0);
        Ok(NonNull::from(&mut self.slot[..]).cast())
    }

    unsafe fn commit(&mut self, link: LinkId, header: Header, len: usize, more: bool) {
        match &mut self.datagrams {
            // SAFETY: the caller's promise.
            Some(datagrams) => unsafe { datagrams.commit(link, header, len, more) },
            None => {
                let frame = Frame::new(header, &self.slot.as_bytes()[..len]);
                self.on(link, |links, end| links.send(end, frame, false));
            }
        }
    }

    unsafe fn send_gathered(
        &mut self,
        link: LinkId,
        header: Header,
        body: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Refusal> {
        assert!(body.len() <= self.properties(link).max_gathered, "a body passes `max_gathered`");
        // SAFETY: the caller keeps `body` readable.
        let bytes = unsafe { body.as_ref() };
        forward!(&mut self.datagrams, send(link, header, bytes, false).map(|()| Finish::Now));
        let (frame, finish) = match percent(70) {
            true => (Frame::gathered(header, body, token), Finish::Later),
            false => (Frame::new(header, bytes), Finish::Now),
        };
        self.on(link, |links, end| links.admit(end).map(|()| links.send(end, frame, false)))?;
        Ok(finish)
    }

    fn push(&mut self) {
        forward!(&mut self.datagrams, push());
    }

    fn poll(&mut self, read_ns: u64) {
        world::meanwhile(self.node);
        forward!(&mut self.datagrams, poll(read_ns));
        self.budget = pick(&[1, 4, 100, 100]);
        with(|links| {
            links.nodes[self.node].full_until_ns.take_if(|until_ns| *until_ns <= now_ns());
            links.advance(self.node);
        });
    }

    fn receive(&mut self) -> Option<Arrival> {
        forward!(&mut self.datagrams, receive());
        assert!(self.current.is_none(), "a frame was not ended");
        self.budget = self.budget.checked_sub(1)?;
        with(|links| {
            let open = &links.nodes[self.node].open;
            let (earlier, later) = open.split_at(below(open.len()));
            let end = *later.iter().chain(earlier).find(|&&end| links.has_frame(end))?;
            let end = &mut links.ends[end];
            let frame = self.current.insert(end.inbox.pop_front()?);
            let is_whole = frame.len <= end.kind.properties.max_body || percent(20);
            let body = is_whole.then(|| frame.start(frame.len).cast());
            Some(Arrival { link: end.link, header: frame.header, len: frame.len, body })
        })
    }

    fn consume(&mut self, link: LinkId) {
        forward!(&mut self.datagrams, consume(link));
        self.current.take().expect("a frame is ended twice");
    }

    unsafe fn receive_into(&mut self, link: LinkId, destination: NonNull<[u8]>) -> Finish {
        let mut frame = self.current.take().expect("a frame is ended twice");
        let now = if percent(30) { destination.len() } else { below(destination.len()) };
        heap::copy(frame.start(now), NonNull::slice_from_raw_parts(destination.cast(), now));
        if now == destination.len() {
            return Finish::Now;
        }
        self.on(link, |links, end| {
            links.victim = Some(links.ends[links.ends[end].peer].node);
            let end = &mut links.ends[end];
            end.filling = Some((soon(3 * end.kind.delay_ns), frame, destination));
        });
        Finish::Later
    }

    fn split(&mut self, link: LinkId) {
        let whole = self.current.take().expect("a frame is ended twice");
        self.on(link, |links, end| {
            let (end, mut rest) = (&mut links.ends[end], &whole.body.as_bytes()[..whole.len]);
            assert!(end.kind.properties.splits, "this link cannot split a frame");
            while !rest.is_empty() {
                let len = rest.len().min(1 + below(end.kind.properties.max_body));
                let piece;
                (rest, piece) = rest.split_at(rest.len() - len);
                end.inbox.push_front(Frame::new(whole.header, piece));
            }
        });
    }

    fn event(&mut self) -> Option<LinkEvent> {
        forward!(&mut self.datagrams, event());
        assert!(self.incoming.is_none(), "a connection was not answered");
        with(|links| match links.nodes[self.node].backlog.pop_front() {
            Some((end, listener)) => {
                self.incoming = Some(end);
                Some(LinkEvent::Incoming { listener })
            }
            None => links.take_event(self.node),
        })
    }

    fn housekeep(&mut self, now_ns: u64) {
        forward!(&mut self.datagrams, housekeep(now_ns));
    }

    fn deadline_ns(&self) -> Option<u64> {
        self.datagrams.as_ref()?.deadline_ns()
    }

    fn arm(&mut self) -> bool {
        forward!(&mut self.datagrams, arm());
        !with(|links| links.has_news(self.node))
    }

    fn disarm(&mut self) {
        forward!(&mut self.datagrams, disarm());
    }

    unsafe fn expose(
        &mut self,
        link: LinkId,
        memory: NonNull<[u8]>,
        writable: bool,
    ) -> Option<(Exposure, Window)> {
        self.on(link, |links, end| links.expose(end, memory, writable))
    }

    fn revoke(&mut self, link: LinkId, exposure: Exposure) -> Revocation {
        self.on(link, |links, end| links.revoke(end, exposure))
    }

    unsafe fn read(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        destination: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Obstacle> {
        self.on(link, |links, end| links.start(end, Task::Read(destination), window, offset, token))
    }

    unsafe fn write(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        source: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Obstacle> {
        self.on(link, |links, end| links.start(end, Task::Write(source), window, offset, token))
    }

    fn atomic(
        &mut self,
        link: LinkId,
        window: &Window,
        offset: u64,
        operation: Atomic,
        token: Token,
    ) -> Result<(), Obstacle> {
        let task = Task::Atomic(operation);
        self.on(link, |links, end| links.start(end, task, window, offset, token).map(drop))
    }

    unsafe fn register(
        &mut self,
        region: u32,
        memory: NonNull<[u8]>,
        _: Access,
    ) -> Result<(), Error> {
        if percent(with(|links| links.refusal_percent)) {
            return Err(Error::Unavailable("not this time"));
        }
        assert!(self.regions.insert(region, memory).is_none(), "a region's number is in use");
        Ok(())
    }

    fn deregister(&mut self, region: u32) {
        let memory = self.regions.remove(&region).expect("a region is deregistered twice");
        heap::with(|heap| heap.check_lent(memory));
    }

    fn share(&mut self, link: LinkId, region: u32) -> Option<(Window, Access)> {
        self.on(link, |links, end| links.share(end, self.regions[&region]))
    }

    fn attach(&mut self, link: LinkId, window: &Window, _: usize, access: Access) -> Option<Reach> {
        self.on(link, |links, end| links.attach(end, window, access))
    }

    fn detach(&mut self, link: LinkId, _: &Window) {
        self.on(link, |links, end| links.ends[end].attached -= 1);
    }
}
