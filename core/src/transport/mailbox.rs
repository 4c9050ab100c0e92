//! A ready-made link through static memory, as between the two cores of a microcontroller.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering};

use super::{Arrival, Header, LinkEvent, LinkId, Properties, Refusal, Target, Transport};
use crate::fifo::{self, Consumer, Geometry, Line, Producer, RingMemory};
use crate::memory::{Arena, footprint};
use crate::{Error, Memory, MemoryLimit};

const MAX_BODY: usize = 256;
const GEOMETRY: Geometry = match Geometry::new(6 * MAX_BODY, MAX_BODY) {
    Ok(geometry) => geometry,
    Err(_) => panic!("the ring holds its longest frame twice"),
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Unused,
    Listening(u32),
    /// Connected from this side, which has yet to hear that the link is up.
    Starting(LinkId),
    Linked(LinkId),
    Ended,
}

/// One end of a link that needs no address and no operating system, and carries one connection.
///
/// One worker listens under the name `()`, and the other connects to that name. Each end needs only
/// 32-bit loads and stores of memory that both see coherently.
#[derive(Debug)]
pub struct Mailbox {
    producer: Producer<RingMemory<'static>>,
    consumer: Consumer<RingMemory<'static>>,
    /// Whether this end has closed, and whether the other has.
    closed: [&'static AtomicBool; 2],
    state: State,
    /// The length of the send that was refused last.
    refused: Option<usize>,
}

impl Mailbox {
    /// The memory that [`Mailbox::pair`] needs.
    pub const BYTES: usize = 2 * footprint::<Line>(GEOMETRY.lines()) + footprint::<AtomicBool>(2);

    /// Both ends of a link in `memory`.
    pub fn pair(memory: Memory) -> Result<[Self; 2], Error> {
        if memory.len() < Self::BYTES {
            return Err(Error::OutOfMemory {
                wanted: Self::BYTES as u64,
                kind: MemoryLimit::Available,
                limit: memory.len() as u64,
            });
        }
        let mut arena = Arena::new(memory);
        let mut ring = || fifo::ring(arena.take(GEOMETRY.lines(), || Line::ZERO), GEOMETRY);
        let (forth, back) = (ring()?, ring()?);
        let flags = &*arena.take(2, AtomicBool::default);
        let end = |producer, consumer, closed| Self {
            producer,
            consumer,
            closed,
            state: State::Unused,
            refused: None,
        };
        Ok([
            end(forth.0, back.1, [&flags[0], &flags[1]]),
            end(back.0, forth.1, [&flags[1], &flags[0]]),
        ])
    }
}

// SAFETY: slots and bodies are the ring's, which lives for ever and keeps a body until `free`. No
// memory of the program is touched after the call that was given it.
unsafe impl Transport for Mailbox {
    type Name = ();

    fn route_name(&self, target: &Target<()>, route: u8) -> Option<&'static str> {
        (route == 0 && *target == Target::Listener(())).then_some("mailbox")
    }

    fn connect(&mut self, link: LinkId, _: &Target<()>, _: u8) -> Result<(), Error> {
        self.begin(State::Starting(link))
    }

    fn listen(&mut self, listener: u32, (): &()) -> Result<(), Error> {
        self.begin(State::Listening(listener))
    }

    fn unlisten(&mut self, listener: u32) {
        if self.state == State::Listening(listener) {
            self.state = State::Unused;
        }
    }

    fn accept(&mut self, link: Option<LinkId>) {
        match link {
            Some(link) => self.state = State::Linked(link),
            None => self.end(),
        }
    }

    fn properties(&self, _: LinkId) -> Properties {
        Properties { delivers_on_commit: true, ..Properties::new("mailbox", MAX_BODY) }
    }

    fn close(&mut self, _: LinkId) {
        self.end();
    }

    fn release(&mut self, _: LinkId) -> bool {
        true
    }

    fn reserve(&mut self, _: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        self.producer.reserve(len).map_err(|_| {
            self.refused = Some(len);
            Refusal::Link
        })
    }

    unsafe fn commit(&mut self, _: LinkId, header: Header, len: usize, _: bool) {
        // SAFETY: the caller has just reserved at least `len` bytes.
        unsafe { self.producer.commit(header, len) };
    }

    fn poll(&mut self, _: u64) {}

    fn receive(&mut self) -> Option<Arrival> {
        let State::Linked(link) = self.state else { return None };
        let frame = self.consumer.take().ok().flatten()?;
        Some(Arrival { link, header: frame.header, len: frame.len, body: Some(frame.body) })
    }

    fn consume(&mut self, _: LinkId) {
        self.consumer.free();
    }

    fn event(&mut self) -> Option<LinkEvent> {
        match self.state {
            State::Listening(listener) if !self.consumer.is_empty() => {
                Some(LinkEvent::Incoming { listener: Some(listener) })
            }
            State::Starting(link) => {
                self.state = State::Linked(link);
                Some(LinkEvent::Up(link))
            }
            // Acquire: pairs with `end`, so that the ring is seen with all that was sent.
            State::Linked(link)
                if self.closed[1].load(Ordering::Acquire) && self.consumer.is_empty() =>
            {
                self.end();
                Some(LinkEvent::Down(link, Error::PeerLost))
            }
            State::Linked(link) => self
                .refused
                .take_if(|&mut len| self.producer.reserve(len).is_ok())
                .map(|_| LinkEvent::Writable(link)),
            _ => None,
        }
    }
}

impl Mailbox {
    fn begin(&mut self, state: State) -> Result<(), Error> {
        if self.state != State::Unused {
            return Err(Error::Unavailable("a mailbox carries only one connection"));
        }
        self.state = state;
        Ok(())
    }

    fn end(&mut self) {
        self.state = State::Ended;
        // Release: pairs with the Acquire in `event`.
        self.closed[0].store(true, Ordering::Release);
    }
}
