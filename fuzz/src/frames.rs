//! Frames into a live worker: honest ones, which are then altered, repeated, dropped or invented.

#![allow(unsafe_code)]

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::rc::Rc;

use spinwire::HeapBuffer;
use spinwire_core::transport::*;
use spinwire_core::{Access, Buffer, Error};

use super::input::Input;
use super::workload;

const MAX_BODY: usize = 64;
/// With so few frames in flight, sends are refused often.
const DEPTH: usize = 6;

type Frames = VecDeque<(Header, Vec<u8>)>;

/// The frames on their way to each side.
#[derive(Default)]
struct Connection {
    queues: [Frames; 2],
    is_broken: bool,
}

/// Links from side 0 to side 1, whose windows lead nowhere: every native operation falls back to frames.
struct Wire {
    side: usize,
    has_windows: bool,
    connections: Rc<RefCell<Vec<Connection>>>,
    /// Each open link, and its connection.
    links: Vec<(LinkId, usize)>,
    /// The connections that side 1 has been told of.
    reported: usize,
    events: VecDeque<(LinkId, LinkEvent)>,
    refused: Vec<LinkId>,
    slot: Buffer,
    /// Exactly as long as the body, so that a sanitizer notices a read past it.
    arrived: Buffer,
}

impl Wire {
    fn outgoing(&self, link: LinkId) -> RefMut<'_, Frames> {
        let &(_, at) = self.links.iter().find(|it| it.0 == link).expect("a closed link is used");
        RefMut::map(self.connections.borrow_mut(), |all| &mut all[at].queues[1 - self.side])
    }

    fn dial(&mut self, link: LinkId, connection: usize) -> Result<(), Error> {
        self.links.push((link, connection));
        self.events.push_back((link, LinkEvent::Up(link)));
        Ok(())
    }
}

// SAFETY: slots and bodies are aligned buffers that stay until the next `reserve` or `receive`, and
// no other memory is touched after the call that was given it.
unsafe impl Transport for Wire {
    type Name = ();

    fn route_name(&self, _: &Target<()>, route: u8) -> Option<&'static str> {
        (route == 0).then_some("wire")
    }

    fn connect(&mut self, link: LinkId, _: &Target<()>, _: u8) -> Result<(), Error> {
        self.dial(link, 0)
    }

    fn connect_lane(&mut self, link: LinkId, _: LinkId, _: &Routes, _: u8) -> Result<(), Error> {
        if self.side != 0 {
            return Err(Error::Unreachable);
        }
        let connection = self.connections.borrow().len();
        self.connections.borrow_mut().push(Connection::default());
        self.dial(link, connection)
    }

    fn accept(&mut self, link: Option<LinkId>) {
        self.links.extend(link.map(|link| (link, self.reported - 1)));
    }

    fn properties(&self, _: LinkId) -> Properties {
        let mut properties = Properties::new("wire", MAX_BODY);
        (properties.max_gathered, properties.gather_from, properties.eager_limit) = (512, 48, 400);
        (properties.has_lanes, properties.max_copy) = (true, 600);
        if self.has_windows {
            (properties.expose_from, properties.share_copy_from) = (700, 1000);
            properties.shares_regions = true;
        }
        properties
    }

    fn close(&mut self, link: LinkId) {
        self.links.retain(|it| it.0 != link);
        self.refused.retain(|&it| it != link);
        self.events.retain(|it| it.0 != link);
    }

    fn release(&mut self, _: LinkId) -> bool {
        true
    }

    fn reserve(&mut self, link: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        if self.outgoing(link).len() >= DEPTH {
            self.refused.retain(|&it| it != link);
            self.refused.push(link);
            return Err(Refusal::Link);
        }
        self.slot = Buffer::zeroed(len);
        Ok(NonNull::from(&mut self.slot[..]).cast())
    }

    unsafe fn commit(&mut self, link: LinkId, header: Header, len: usize, _: bool) {
        self.outgoing(link).push_back((header, self.slot[..len].to_vec()));
    }

    fn poll(&mut self, _: u64) {
        for link in std::mem::take(&mut self.refused) {
            if self.outgoing(link).len() < DEPTH {
                self.events.push_back((link, LinkEvent::Writable(link)));
            } else {
                self.refused.push(link);
            }
        }
        for &(link, at) in &self.links {
            // Whichever side looks first is told, and the other has to hear it from its peer.
            if std::mem::take(&mut self.connections.borrow_mut()[at].is_broken) {
                self.events.push_back((link, LinkEvent::Down(link, Error::PeerLost)));
            }
        }
    }

    fn receive(&mut self) -> Option<Arrival> {
        let mut connections = self.connections.borrow_mut();
        let next =
            |&(link, at): &(_, usize)| Some((link, connections[at].queues[self.side].pop_front()?));
        let (link, (header, body)) = self.links.iter().find_map(next)?;
        self.arrived = Buffer::copy_of(&body[..]);
        Some(Arrival {
            link,
            header,
            len: body.len(),
            body: (body.len() <= MAX_BODY).then(|| NonNull::from(&self.arrived[..]).cast()),
        })
    }

    fn consume(&mut self, _: LinkId) {}

    unsafe fn receive_into(&mut self, _: LinkId, mut destination: NonNull<[u8]>) -> Finish {
        // SAFETY: the caller's promise.
        unsafe { destination.as_mut() }
            .iter_mut()
            .zip(self.arrived.iter())
            .for_each(|(to, from)| *to = *from);
        Finish::Now
    }

    fn event(&mut self) -> Option<LinkEvent> {
        if self.side == 1 && self.reported < self.connections.borrow().len() {
            self.reported += 1;
            return Some(LinkEvent::Incoming { listener: None });
        }
        self.events.pop_front().map(|(_, event)| event)
    }

    unsafe fn expose(
        &mut self,
        _: LinkId,
        _: NonNull<[u8]>,
        _: bool,
    ) -> Option<(Exposure, Window)> {
        Some((Exposure(0), Window::default()))
    }

    fn share(&mut self, _: LinkId, _: u32) -> Option<(Window, Access)> {
        Some((Window::default(), Access::all()))
    }

    fn attach(&mut self, _: LinkId, _: &Window, _: usize, access: Access) -> Option<Reach> {
        Some(Reach { mapped: None, access })
    }
}

fn tamper(frames: &mut Frames, input: &mut Input) {
    let at = input.below(frames.len().max(1));
    match (input.below(7), frames.get_mut(at)) {
        (0, Some((Header(words), _))) => {
            words[input.below(3)] ^= u64::from(input.byte()) << (8 * input.below(8))
        }
        (1, Some((Header(words), _))) => words[input.below(3)] = input.word(),
        (2, Some((_, body))) => body
            .iter_mut()
            .skip(input.below(MAX_BODY))
            .zip(input.bytes(8))
            .for_each(|(to, from)| *to = *from),
        (3, Some((_, body))) => body.resize(input.below(600), 0),
        (4, Some(frame)) => {
            let copy = frame.clone();
            frames.push_back(copy);
        }
        (5, Some(_)) => _ = frames.remove(at),
        _ => {
            let (header, len) =
                (Header([input.word(), input.word(), input.word()]), input.below(MAX_BODY));
            frames.push_back((header, input.bytes(len).to_vec()));
        }
    }
}

/// Runs the workload over one link.
pub fn run(data: &[u8]) {
    run_over(1, true, data);
}

pub(super) fn run_over(lanes: usize, has_windows: bool, data: &[u8]) {
    let connections = Rc::new(RefCell::new(vec![Connection::default()]));
    let wires = [0, 1].map(|side| Wire {
        side,
        has_windows,
        connections: Rc::clone(&connections),
        links: Vec::new(),
        reported: 0,
        events: VecDeque::new(),
        refused: Vec::new(),
        slot: Buffer::empty(),
        arrived: Buffer::empty(),
    });
    let mut limits = workload::LIMITS;
    limits.lanes = lanes;
    workload::run(&mut Input(data), limits, wires, |input| {
        let mut connections = connections.borrow_mut();
        let at = if lanes == 1 { 0 } else { input.below(connections.len().min(256)) };
        if at != 0 && input.flag() {
            connections[at].is_broken = true;
        } else {
            tamper(&mut connections[at].queues[input.below(2)], input);
        }
    });
}
