//! Reading frames. All links share one large buffer, and take turns at it; between turns a link
//! keeps only the start of an unfinished frame. Long bodies bypass both.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use spinwire_core::Error;
use spinwire_core::transport::{Arrival, Header, LinkId};
use spinwire_linux::Errno;
use spinwire_linux::net::TcpStream;

use super::frame::{self, Aligned, FILLER, HEAD_BYTES, MAX_BODY, padded};

const SHARED_BYTES: usize = 64 * 1024;
/// What is read beyond a body that bypasses the buffers: enough for small frames and the next head,
/// and little of a next long body, which would have to be copied.
const READ_AHEAD_BYTES: usize = 1024;

/// What a link keeps between its turns.
pub(super) struct Inbound {
    partial: Aligned,
    partial_len: usize,
    /// Whether `partial` was read beyond a long body, and so may hold whole frames.
    has_read_ahead: bool,
    /// Where the stream's next bytes go.
    destination: Option<NonNull<[u8]>>,
    /// Bytes to discard after those, which may have reached `partial` already.
    skip: usize,
    /// The header of a frame that is yielded in pieces, and how much of its body is still to come.
    split: Option<(Header, usize)>,
}

/// Sorts the outcome of a read: some bytes, none for now, or the end.
fn bytes_read(outcome: Result<usize, Errno>) -> Result<usize, Error> {
    match outcome {
        Ok(len @ 1..) => Ok(len),
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        Ok(0) | Err(_) => Err(Error::PeerLost),
    }
}

impl Inbound {
    pub(super) fn new() -> Result<Self, Error> {
        let partial = Aligned::new(HEAD_BYTES + MAX_BODY)?;
        Ok(Self {
            partial,
            partial_len: 0,
            has_read_ahead: false,
            destination: None,
            skip: 0,
            split: None,
        })
    }

    pub(super) fn is_filling(&self) -> bool {
        self.destination.is_some()
    }

    pub(super) fn has_read_ahead(&self) -> bool {
        self.has_read_ahead
    }

    /// Reads into the destination, and returns how many bytes came.
    pub(super) fn fill(&mut self, stream: &TcpStream) -> Result<usize, Error> {
        let Some(destination) = self.destination else { return Ok(0) };
        let ahead = NonNull::from(&mut self.partial[..READ_AHEAD_BYTES]);
        // SAFETY: the caller of `ReadBuffer::redirect` keeps the destination writable.
        let len = bytes_read(unsafe { stream.receive_parts([destination, ahead]) })?;
        self.destination = (len < destination.len()).then(|| frame::after(destination, len));
        self.partial_len = len.saturating_sub(destination.len());
        self.has_read_ahead = self.partial_len > 0;
        Ok(len)
    }
}

/// The shared buffer, and the link whose turn it is.
pub(super) struct ReadBuffer {
    buffer: Aligned,
    pub(super) owner: Option<LinkId>,
    /// Where the next frame starts, at a multiple of eight.
    start: usize,
    end: usize,
    /// The body length of the frame that was yielded last, whose head `start` has passed.
    body_len: usize,
    /// That frame's header.
    header: Header,
}

impl ReadBuffer {
    pub(super) fn new() -> Result<Self, Error> {
        Ok(Self {
            buffer: Aligned::new(SHARED_BYTES)?,
            owner: None,
            start: 0,
            end: 0,
            body_len: 0,
            header: Header::default(),
        })
    }

    /// Gives `link` its turn, if it has anything new.
    pub(super) fn begin(
        &mut self,
        link: LinkId,
        inbound: &mut Inbound,
        stream: &TcpStream,
    ) -> Result<bool, Error> {
        let start = padded(inbound.skip) - inbound.skip;
        let mut end = start + inbound.partial_len;
        // What was read ahead is served first: the stream may have ended right behind it.
        if !std::mem::take(&mut inbound.has_read_ahead) {
            match bytes_read(stream.receive(&mut self.buffer[end..]))? {
                0 => return Ok(false),
                len => end += len,
            }
        }
        if inbound.partial_len > 0 {
            let partial = &inbound.partial[..std::mem::take(&mut inbound.partial_len)];
            self.buffer[start..][..partial.len()].copy_from_slice(partial);
        }
        (self.owner, self.start, self.end) = (Some(link), start, end);
        self.discard(inbound.skip, inbound);
        Ok(true)
    }

    /// The next frame that is whole, or too long to wait for. Without one the turn is over.
    pub(super) fn next(
        &mut self,
        link: LinkId,
        inbound: &mut Inbound,
    ) -> Result<Option<Arrival>, Error> {
        while inbound.split.is_none() && self.buffer[self.start..self.end].starts_with(&FILLER) {
            self.start += FILLER.len();
        }
        let bytes = &self.buffer[self.start..self.end];
        if let Some((header, rest)) = inbound.split {
            // Whole words, so that the next piece is aligned too.
            let len = if bytes.len() < rest { bytes.len() & !7 } else { rest };
            if len > 0 {
                inbound.split = (len < rest).then_some((header, rest - len));
                self.body_len = len;
                return Ok(Some(Arrival {
                    link,
                    header,
                    len,
                    body: Some(NonNull::from(bytes).cast()),
                }));
            }
        } else if let Some((header, len)) = frame::read_head(bytes)? {
            let body = bytes[HEAD_BYTES..].get(..len).map(|body| NonNull::from(body).cast());
            if body.is_some() || len > MAX_BODY {
                (self.start, self.body_len, self.header) = (self.start + HEAD_BYTES, len, header);
                return Ok(Some(Arrival { link, header, len, body }));
            }
        }
        if !bytes.is_empty() {
            inbound.partial[..bytes.len()].copy_from_slice(bytes);
            inbound.partial_len = bytes.len();
        }
        self.owner = None;
        Ok(None)
    }

    /// Ends the frame that was yielded last.
    pub(super) fn consume(&mut self, inbound: &mut Inbound) {
        self.discard(padded(self.body_len), inbound);
    }

    /// Ends the frame that was yielded last, so that its body is yielded as it comes.
    pub(super) fn split(&self, inbound: &mut Inbound) {
        inbound.split = Some((self.header, self.body_len));
    }

    /// Ends the frame that was yielded last, and sends the start of its body to `destination`.
    ///
    /// # Safety
    ///
    /// `destination` stays writable while `inbound` is filling.
    pub(super) unsafe fn redirect(&mut self, inbound: &mut Inbound, destination: NonNull<[u8]>) {
        let wanted = destination.len().min(self.body_len);
        let destination = NonNull::slice_from_raw_parts(destination.cast::<u8>(), wanted);
        let here = &self.buffer[self.start..self.end];
        let copied = here.len().min(wanted);
        // SAFETY: both ranges have `copied` bytes, and the buffer is never a destination.
        unsafe { ptr::copy_nonoverlapping(here.as_ptr(), destination.cast().as_ptr(), copied) };
        self.consume(inbound);
        if copied < wanted {
            inbound.destination = Some(frame::after(destination, copied));
            inbound.skip -= wanted - copied;
            self.owner = None;
        }
    }

    fn discard(&mut self, count: usize, inbound: &mut Inbound) {
        let here = count.min(self.end - self.start);
        self.start += here;
        inbound.skip = count - here;
    }
}
