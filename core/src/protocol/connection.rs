//! An endpoint together with the transport: all that a protocol needs to send frames and to move a
//! request's memory.
//!
//! Memory that the transport may use later belongs to a request, which keeps a reference for the
//! operation, or to a region that a reply pins. Either stays until the operation has finished or the
//! link is closed.

#![allow(unsafe_code)]

use core::{ptr::NonNull, slice};

use zerocopy::IntoBytes;

use super::{Blocked, Outcome};
use crate::state::{EndpointEntry, Environment, RecordId, RequestEntry, RequestId, Senders, Span};
use crate::transport::Transport;
use crate::types::{
    Atomic, Error, Finish, Greeting, Header, LinkId, Obstacle, Refusal, Token, Window,
};
use crate::wire::Frame;

/// The most that [`Connection::send_parts`] sends, unless one frame is longer.
const STEP_BYTES: usize = 12 * 1024;
const STEP_FRAMES: usize = 8;

/// What an operation that the transport finishes later belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Request(RequestId),
    Reply(RecordId),
    /// The piece in this slot of the endpoint's lanes.
    Piece(u8),
    /// The gathered send of a lane.
    LaneSend,
}

impl Owner {
    const REPLY_BIT: u32 = 1 << 31;
    const PIECE_BIT: u32 = 1 << 30;
    const LANE_SEND: u32 = 1 << 29;

    pub fn token(self) -> Token {
        match self {
            Self::Request(request) => Token(request),
            Self::Reply(record) => Token(record | Self::REPLY_BIT),
            Self::Piece(slot) => Token(u32::from(slot) | Self::PIECE_BIT),
            Self::LaneSend => Token(Self::LANE_SEND),
        }
    }

    pub fn of(Token(token): Token) -> Self {
        match token {
            ..Self::LANE_SEND => Self::Request(token),
            Self::LANE_SEND..Self::PIECE_BIT => Self::LaneSend,
            Self::PIECE_BIT..Self::REPLY_BIT => Self::Piece(token as u8),
            _ => Self::Reply(token & !Self::REPLY_BIT),
        }
    }
}

/// Which way a copy between address spaces goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// Builds a body of at most `len` bytes in place; `fill` says how many it used.
#[inline]
pub(crate) fn build_frame<T: Transport>(
    transport: &mut T,
    link: LinkId,
    header: Header,
    len: usize,
    more: bool,
    fill: impl FnOnce(&mut [u8]) -> Result<usize, Error>,
) -> Result<usize, Blocked> {
    let slot = transport.reserve(link, len)?;
    // SAFETY: a slot is initialised and ours until the transport's next call, which `fill` cannot make.
    let used = fill(unsafe { slice::from_raw_parts_mut(slot.as_ptr(), len) })?;
    if used > len {
        return Err(Blocked::Failed(Error::TooLong { limit: len }));
    }
    // SAFETY: the last call reserved `len >= used` bytes on this link.
    unsafe { transport.commit(link, header, used, more) };
    Ok(used)
}

pub(crate) struct Connection<'a, T> {
    pub endpoint: &'a mut EndpointEntry,
    pub transport: &'a mut T,
    pub environment: &'a mut Environment,
    /// In whose turn it sends.
    pub sender: Senders,
    pub now_ns: u64,
    /// Set by a step that has copied as much as one pass should.
    pub copied: bool,
}

/// Frames.
impl<T: Transport> Connection<'_, T> {
    /// The link, unless it is another sender's turn. The end of that turn wakes this one.
    pub fn claim_link(&mut self) -> Result<LinkId, Refusal> {
        let is_ours = self.endpoint.claim_turn(self.sender, self.now_ns);
        is_ours.then_some(self.endpoint.link()).ok_or(Refusal::Link)
    }

    /// Waits for the next turn after a step that was refused, and ends the turn after any other.
    pub fn note_turn(&mut self, outcome: Outcome) {
        match outcome {
            Err(Blocked::Refused(_)) => self.endpoint.wait_for_turn(self.sender),
            _ => self.endpoint.end_turn(self.sender),
        }
    }

    /// Sends a frame without data. With `more`, the caller pushes the transport afterwards.
    pub fn send_frame(&mut self, frame: Frame, more: bool) -> Result<(), Refusal> {
        let (header, body) = frame.encode();
        self.send_bytes(header, body.as_bytes(), more)
    }

    #[inline]
    pub fn send_bytes(&mut self, header: Header, body: &[u8], more: bool) -> Result<(), Refusal> {
        let link = self.claim_link()?;
        self.transport.send(link, header, body, more)?;
        self.trace_sent(header, body.len());
        Ok(())
    }

    /// Sends this side's first frame.
    pub fn greet(&mut self, role: Greeting, frame: Frame, data: &[u8]) -> Result<(), Refusal> {
        self.transport.greet(self.endpoint.link(), role, frame.header(), data)?;
        self.trace_sent(frame.header(), data.len());
        Ok(())
    }

    /// Sends the next part of a request's data; with `short`, as a frame that arrives whole.
    pub fn send_part(
        &mut self,
        request: &mut RequestEntry,
        header: Header,
        short: bool,
    ) -> Result<(), Blocked> {
        let (link, remaining) = (self.claim_link()?, request.remaining());
        let limits = &self.endpoint.thresholds().link;
        let mut len =
            remaining.len().min(if short { limits.max_body } else { limits.max_gathered });
        if len >= limits.gather_from
            && let Some(range) = request.data().readable(remaining.start, len)
        {
            // SAFETY: the request keeps its data, and a reference if the send finishes later.
            let finish =
                unsafe { self.transport.send_gathered(link, header, range, token(request)) }?;
            retain_if_later(request, finish);
        } else {
            len = len.min(limits.max_body);
            build_frame(self.transport, link, header, len, true, |slot| {
                request.data_mut().read(remaining.start, slot).map(|()| len)
            })?;
        }
        request.advance(len);
        self.trace_sent(header, len);
        Ok(())
    }

    /// Like `send_part`, with a few frames at once if they are short, which then share a step's cost.
    pub fn send_parts(
        &mut self,
        request: &mut RequestEntry,
        header: Header,
        short: bool,
    ) -> Result<(), Blocked> {
        self.send_part(request, header, short)?;
        let frames = (STEP_BYTES / self.endpoint.thresholds().link.max_gathered).min(STEP_FRAMES);
        for _ in 1..frames {
            // Contiguous data can only be refused, which the next step finds again.
            let has_more = request.data().is_contiguous() && !request.remaining().is_empty();
            if !has_more || self.send_part(request, header, short).is_err() {
                break;
            }
        }
        Ok(())
    }

    /// Copies part of a region into a frame.
    pub fn send_span(&mut self, header: Header, span: Span) -> Result<(), Blocked> {
        let (link, len) = (self.claim_link()?, span.raw().len());
        build_frame(self.transport, link, header, len, true, |slot| {
            span.read(slot);
            Ok(len)
        })?;
        self.trace_sent(header, len);
        Ok(())
    }

    /// Sends part of a region from where it is, for the reply in `record`.
    pub fn gather_span(
        &mut self,
        header: Header,
        span: Span,
        record: RecordId,
    ) -> Result<Finish, Refusal> {
        let (link, token) = (self.claim_link()?, Owner::Reply(record).token());
        // SAFETY: the record pins its region until its gathered sends have finished.
        let finish = unsafe { self.transport.send_gathered(link, header, span.raw(), token) }?;
        self.trace_sent(header, span.raw().len());
        Ok(finish)
    }

    /// Counts a put, a get or an atomic, which the next flush must cover.
    pub fn note_remote_operation(&mut self) {
        self.endpoint.set_unflushed(true);
        self.endpoint.traffic_mut().count_remote_operation();
    }

    pub fn trace_sent(&mut self, header: Header, len: usize) {
        self.environment.trace_sent(Some(self.endpoint.handle()), header, len);
    }

    pub fn trace_step(&mut self, subject: &'static str, detail: &'static str) {
        self.environment.trace_step(subject, detail);
    }

    /// Traces what a step waits for.
    pub fn wait_for(&mut self, what: &'static str) -> Blocked {
        self.trace_step("stall", what);
        Blocked::Wait
    }
}

/// Memory.
impl<T: Transport> Connection<'_, T> {
    /// Lets the peer reach a range of a request's data, if the data and the transport allow it.
    pub fn expose(
        &mut self,
        request: &mut RequestEntry,
        offset: usize,
        len: usize,
        writable: bool,
    ) -> Option<Window> {
        if request.exposure().is_none() && (!writable || request.data().is_owned()) {
            let range = request.data().readable(offset, len)?;
            // SAFETY: a request revokes its exposure before it completes. If a peer is writing, it
            // waits or is leaked, which owned memory allows.
            let exposure = unsafe { self.transport.expose(self.endpoint.link(), range, writable) };
            request.set_exposure(exposure);
        }
        request.exposure().map(|(_, window)| window)
    }

    /// Copies up to `most` of a request's remaining bytes from or to `offset` in a window.
    pub fn copy_part(
        &mut self,
        request: &mut RequestEntry,
        direction: Direction,
        window: &Window,
        offset: u64,
        most: usize,
    ) -> Result<(), Obstacle> {
        let (link, remaining, token) = (self.claim_device()?, request.remaining(), token(request));
        let len = remaining.len().min(most).min(self.endpoint.thresholds().link.max_copy);
        let range = match direction {
            Direction::Read => request.data().writable(remaining.start, len),
            Direction::Write => request.data().readable(remaining.start, len),
        };
        let range = range.ok_or(Obstacle::Unable)?;
        // SAFETY: the request keeps its data, and a reference if the copy finishes later.
        let finish = unsafe {
            match direction {
                Direction::Read => self.transport.read(link, window, offset, range, token),
                Direction::Write => self.transport.write(link, window, offset, range, token),
            }
        }?;
        self.note_copy(request, len, finish);
        Ok(())
    }

    /// Reads an aligned word into `bounce`, for the next `len` of a request's bytes.
    ///
    /// # Safety
    ///
    /// `bounce` does not move, and is left alone, while the request has a reference for the read.
    pub unsafe fn read_word(
        &mut self,
        request: &mut RequestEntry,
        window: &Window,
        offset: u64,
        bounce: &mut u64,
        len: usize,
    ) -> Result<(), Obstacle> {
        let (link, size) = (self.claim_device()?, self.endpoint.thresholds().link.read_alignment);
        let word = NonNull::from(&mut bounce.as_mut_bytes()[..size]);
        // SAFETY: the caller's promise.
        let finish = unsafe { self.transport.read(link, window, offset, word, token(request)) }?;
        self.note_copy(request, len, finish);
        Ok(())
    }

    /// Starts an atomic of the transport's own.
    pub fn start_atomic(
        &mut self,
        request: &mut RequestEntry,
        window: &Window,
        offset: u64,
        operation: Atomic,
    ) -> Result<(), Obstacle> {
        let link = self.claim_device()?;
        self.transport.atomic(link, window, offset, operation, token(request))?;
        request.mark_started();
        request.retain();
        Ok(())
    }

    /// A device's operations share the link with frames. Copies by the processor need no turn, and
    /// must not wait for a peer that is not polling.
    fn claim_device(&mut self) -> Result<LinkId, Obstacle> {
        match self.endpoint.thresholds().link.delivers_on_commit {
            true => Ok(self.endpoint.link()),
            false => self.claim_link().map_err(Obstacle::Refused),
        }
    }

    fn note_copy(&mut self, request: &mut RequestEntry, len: usize, finish: Finish) {
        request.advance(len);
        retain_if_later(request, finish);
        self.endpoint.traffic_mut().count_native(0, len);
        self.copied |= finish == Finish::Now;
    }
}

fn token(request: &RequestEntry) -> Token {
    Owner::Request(request.id().index()).token()
}

fn retain_if_later(request: &mut RequestEntry, finish: Finish) {
    if finish == Finish::Later {
        request.retain();
    }
}
