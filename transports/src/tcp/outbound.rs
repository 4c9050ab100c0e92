//! What a link has yet to write: copied frames, and at most one body in the caller's memory.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use spinwire_core::Error;
use spinwire_core::transport::{Header, Token};
use spinwire_linux::Errno;
use spinwire_linux::net::TcpStream;

use super::frame::{self, Aligned, FILLER, HEAD_BYTES, MAX_BODY, padded};

const BUFFER_BYTES: usize = 2 * (HEAD_BYTES + MAX_BODY);

/// AMD's processors copy twenty times more slowly if the bytes land less than a head's length beyond
/// their old place in a page. An idle socket takes a write near the start of a page, where large
/// buffers start too. So a body that starts within this much of a page follows as many fillers.
const NEAR_PAGE_START_BYTES: usize = 256;
const PAGE_BYTES: usize = 4096;

/// A gathered body, which takes the place of the buffer's bytes from `at` up to `resume`.
struct Gathered {
    rest: NonNull<[u8]>,
    at: usize,
    resume: usize,
    token: Token,
}

pub(super) struct Outbound {
    buffer: Aligned,
    start: usize,
    /// A multiple of eight.
    end: usize,
    gathered: Option<Gathered>,
}

impl Outbound {
    pub(super) fn new() -> Result<Self, Error> {
        Ok(Self { buffer: Aligned::new(BUFFER_BYTES)?, start: 0, end: 0, gathered: None })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.start == self.end && self.gathered.is_none()
    }

    pub(super) fn can_gather(&self) -> bool {
        self.gathered.is_none() && self.has_room(NEAR_PAGE_START_BYTES + 8)
    }

    /// Whether a frame with a copied body of `len` bytes fits. Room comes back only when all is
    /// written, which spares moving bytes and makes the writes long.
    pub(super) fn has_room(&self, len: usize) -> bool {
        self.end + HEAD_BYTES + padded(len) <= BUFFER_BYTES
    }

    /// Where the next frame's body goes.
    pub(super) fn slot(&mut self, len: usize) -> NonNull<u8> {
        NonNull::from(&mut self.buffer[self.end + HEAD_BYTES..][..len]).cast()
    }

    /// Completes the frame whose body is in the slot.
    pub(super) fn commit(&mut self, header: Header, len: usize) {
        let frame = &mut self.buffer[self.end..][..HEAD_BYTES + padded(len)];
        frame::write_head(frame, header, len);
        if !len.is_multiple_of(8) {
            frame[HEAD_BYTES + len..].fill(0);
        }
        self.end += frame.len();
    }

    /// Queues a frame whose body stays where it is, if [`Outbound::can_gather`].
    ///
    /// # Safety
    ///
    /// `body` stays readable until `write` returns `token`, or `self` is cleared or dropped.
    pub(super) unsafe fn gather(&mut self, header: Header, body: NonNull<[u8]>, token: Token) {
        let place = padded(body.addr().get() % PAGE_BYTES);
        if place <= NEAR_PAGE_START_BYTES {
            self.buffer[self.end..][..place].as_chunks_mut().0.fill(FILLER);
            self.end += place;
        }
        let padding = padded(body.len()) - body.len();
        frame::write_head(&mut self.buffer[self.end..], header, body.len());
        let at = self.end + HEAD_BYTES;
        // The padding is the end of a whole word, so that the next frame is aligned.
        self.end = at + padded(padding);
        self.buffer[at..self.end].fill(0);
        self.gathered = Some(Gathered { rest: body, at, resume: self.end - padding, token });
    }

    /// Writes what the socket takes. Returns the token of a gathered body that has now left.
    pub(super) fn write(&mut self, stream: &TcpStream) -> Result<Option<Token>, Errno> {
        let finished = match &mut self.gathered {
            None => {
                self.start += stream.send(&self.buffer[self.start..self.end])?;
                None
            }
            Some(Gathered { rest, at, resume, token }) => {
                let (before, after) =
                    (&self.buffer[self.start..*at], &self.buffer[*resume..self.end]);
                // SAFETY: the caller of `gather` keeps the body readable.
                let sent = unsafe { stream.send_parts([before.into(), *rest, after.into()]) }?;
                let of_body = sent.saturating_sub(before.len());
                self.start += sent - of_body;
                if self.start < *at || of_body < rest.len() {
                    *rest = frame::after(*rest, of_body);
                    return Ok(None);
                }
                self.start = *resume + of_body - rest.len();
                Some(*token)
            }
        };
        self.gathered = None;
        if self.start == self.end {
            self.clear();
        }
        Ok(finished)
    }

    pub(super) fn clear(&mut self) {
        (self.start, self.end, self.gathered) = (0, 0, None);
    }
}
