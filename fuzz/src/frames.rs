//! Frames into a live worker: honest ones, which are then altered, repeated, dropped or invented.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::rc::Rc;

use spinwire::HeapBuffer;
use spinwire_core::transport::*;
use spinwire_core::{Access, Buffer, Error};

use super::input::Input;

const MAX_BODY: usize = 64;
/// With so few frames in flight, sends are refused often.
const DEPTH: usize = 6;

type Frames = VecDeque<(Header, Vec<u8>)>;

/// One link, whose windows lead nowhere: every native operation falls back to frames.
struct Wire {
    side: usize,
    queues: Rc<RefCell<[Frames; 2]>>,
    link: Option<LinkId>,
    events: VecDeque<LinkEvent>,
    refused: bool,
    slot: Buffer,
    /// Exactly as long as the body, so that a sanitizer notices a read past it.
    arrived: Buffer,
}

// SAFETY: slots and bodies are aligned buffers that stay until the next `reserve` or `receive`, and
// no other memory is touched after the call that was given it.
unsafe impl Transport for Wire {
    type Name = ();

    fn route_name(&self, _: &Target<()>, route: u8) -> Option<&'static str> {
        (route == 0).then_some("wire")
    }

    fn connect(&mut self, link: LinkId, _: &Target<()>, _: u8) -> Result<(), Error> {
        self.link = Some(link);
        self.events.push_back(LinkEvent::Up(link));
        Ok(())
    }

    fn accept(&mut self, link: Option<LinkId>) {
        self.link = link;
    }

    fn properties(&self, _: LinkId) -> Properties {
        let mut properties = Properties::new("wire", MAX_BODY);
        (properties.max_gathered, properties.gather_from, properties.eager_limit) = (512, 48, 400);
        (properties.expose_from, properties.share_copy_from, properties.shares_regions) =
            (700, 1000, true);
        properties
    }

    fn close(&mut self, _: LinkId) {
        self.link = None;
        self.events.clear();
    }

    fn release(&mut self, _: LinkId) -> bool {
        true
    }

    fn reserve(&mut self, _: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        if self.queues.borrow()[1 - self.side].len() >= DEPTH {
            self.refused = true;
            return Err(Refusal::Link);
        }
        self.slot = Buffer::zeroed(len);
        Ok(NonNull::from(&mut self.slot[..]).cast())
    }

    unsafe fn commit(&mut self, _: LinkId, header: Header, len: usize, _: bool) {
        self.queues.borrow_mut()[1 - self.side].push_back((header, self.slot[..len].to_vec()));
    }

    fn poll(&mut self, _: u64) {
        if self.queues.borrow()[1 - self.side].len() < DEPTH && std::mem::take(&mut self.refused) {
            self.events.extend(self.link.map(LinkEvent::Writable));
        }
    }

    fn receive(&mut self) -> Option<Arrival> {
        let link = self.link?;
        let (header, body) = self.queues.borrow_mut()[self.side].pop_front()?;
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
        self.events.pop_front()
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
    let queues = Rc::<RefCell<[Frames; 2]>>::default();
    let wires = [0, 1].map(|side| Wire {
        side,
        queues: Rc::clone(&queues),
        link: None,
        events: (side == 1).then_some(LinkEvent::Incoming { listener: None }).into_iter().collect(),
        refused: false,
        slot: Buffer::empty(),
        arrived: Buffer::empty(),
    });
    super::workload::run(&mut Input(data), wires, |input| {
        tamper(&mut queues.borrow_mut()[input.below(2)], input)
    });
}
