//! Hands frames and a request's memory to the transport.
//!
//! Memory that the transport may use later belongs to a request that counts the operation as one of
//! its parts, or to a region that the reply holds. Either stays until the operation has finished or
//! the link is closed.

#![allow(unsafe_code)]

use core::{ptr::NonNull, slice};

use zerocopy::IntoBytes;

use super::{Context, Halt, operation::Work};
use crate::{
    Error,
    protocol::remote::Span,
    transport::{Finish, Header, LinkId, Obstacle, Refusal, Token, Transport, Window},
    wire::Frame,
};

/// Marks the token of a record; any other is that of a request.
pub(crate) const RECORD_TOKEN: u32 = 1 << 31;

/// Builds a body of at most `len` bytes in place; `fill` says how many it used.
#[inline(always)]
pub(crate) fn build<T: Transport>(
    transport: &mut T,
    link: LinkId,
    header: Header,
    len: usize,
    more: bool,
    fill: impl FnOnce(&mut [u8]) -> Result<usize, Error>,
) -> Result<usize, Halt> {
    let slot = transport.reserve(link, len)?;
    // SAFETY: a slot is initialised and ours until the transport's next call, which `fill` cannot make.
    let used = fill(unsafe { slice::from_raw_parts_mut(slot.as_ptr(), len) })?;
    if used > len {
        return Err(Halt::Failed(Error::TooLong { limit: len }));
    }
    // SAFETY: the last call reserved `len >= used` bytes on this link.
    unsafe { transport.commit(link, header, used, more) };
    Ok(used)
}

impl<T: Transport> Context<T> {
    /// Sends a control frame. With `more`, the caller pushes the transport afterwards.
    pub(crate) fn send_frame(
        &mut self,
        peer: u32,
        frame: Frame,
        more: bool,
    ) -> Result<(), Refusal> {
        let (header, body) = frame.encode();
        self.send_copy(self.peers[peer].link, header, body.as_bytes(), more)
    }

    #[inline(always)]
    pub(crate) fn send_copy(
        &mut self,
        link: LinkId,
        header: Header,
        body: &[u8],
        more: bool,
    ) -> Result<(), Refusal> {
        self.transport.send(link, header, body, more)?;
        self.trace_sent(link, header, body.len());
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn send_built(
        &mut self,
        link: LinkId,
        header: Header,
        len: usize,
        more: bool,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, Error>,
    ) -> Result<usize, Halt> {
        build(&mut self.transport, link, header, len, more, fill)
            .inspect(|&used| self.trace_sent(link, header, used))
    }

    /// Sends the next part of a request's data; `in_pieces`, as a body that the peer can borrow.
    #[inline]
    pub(crate) fn send_part(
        &mut self,
        request: u32,
        header: Header,
        in_pieces: bool,
    ) -> Result<(), Halt> {
        let operation = &mut self.requests[request];
        let peer = &self.peers[operation.peer()];
        let (link, limits, Work { done, end, .. }) = (peer.link, &peer.sizes.link, operation.work);
        let mut len =
            (end - done).min(if in_pieces { limits.max_body } else { limits.max_gathered });
        if len >= limits.gather_from
            && let Some(range) = operation.data.readable(done, len)
        {
            // SAFETY: the request keeps its data while the send is one of its parts.
            let finish =
                unsafe { self.transport.send_gathered(link, header, range, Token(request)) }?;
            operation.work.parts += u32::from(finish == Finish::Later);
        } else {
            len = len.min(limits.max_body);
            build(&mut self.transport, link, header, len, true, |slot| {
                operation.data.read(done, slot).map(|()| len)
            })?;
        }
        operation.work.done += len;
        operation.work.started = true;
        self.trace_sent(link, header, len);
        Ok(())
    }

    /// Gathers part of a region for the reply in `record`, which counts the send if it is late.
    pub(crate) fn send_span(
        &mut self,
        link: LinkId,
        header: Header,
        span: Span,
        record: u32,
    ) -> Result<Finish, Refusal> {
        // SAFETY: the record holds its region until its gathered sends have finished.
        let finish = unsafe {
            self.transport.send_gathered(link, header, span.raw(), Token(record | RECORD_TOKEN))
        }?;
        self.trace_sent(link, header, span.raw().len());
        Ok(finish)
    }

    /// Lets the peer reach a range of a request's data, if the data and the transport allow it.
    pub(crate) fn expose(
        &mut self,
        request: u32,
        offset: usize,
        len: usize,
        writable: bool,
    ) -> Option<Window> {
        let operation = &mut self.requests[request];
        if operation.work.exposure.is_none() && (!writable || operation.data.is_owned()) {
            let range = operation.data.readable(offset, len)?;
            // SAFETY: a request revokes its exposure before it completes. If a peer is writing, it
            // waits or is leaked, which owned memory allows.
            operation.work.exposure = unsafe {
                self.transport.expose(self.peers[operation.peer()].link, range, writable)
            };
        }
        operation.work.exposure.map(|(_, window)| window)
    }

    /// Reads the next `len` bytes of a request's data from `offset` in a window.
    pub(crate) fn read_part(
        &mut self,
        request: u32,
        window: &Window,
        offset: u64,
        len: usize,
    ) -> Result<(), Obstacle> {
        let operation = &self.requests[request];
        let range = operation.data.writable(operation.work.done, len).ok_or(Obstacle::Unable)?;
        // SAFETY: the request keeps its data while the read is one of its parts.
        let finish = unsafe {
            self.transport.read(
                self.peers[operation.peer()].link,
                window,
                offset,
                range,
                Token(request),
            )
        }?;
        self.moved(request, len, finish);
        Ok(())
    }

    /// Reads an aligned word into one of a request's bounce words, for the next `len` of its bytes.
    pub(crate) fn read_bounced(
        &mut self,
        request: u32,
        window: &Window,
        offset: u64,
        end: usize,
        len: usize,
    ) -> Result<(), Obstacle> {
        let operation = &mut self.requests[request];
        let peer = &self.peers[operation.peer()];
        let word = NonNull::from(
            &mut operation.work.bounce.words[end].as_mut_bytes()[..peer.sizes.link.read_alignment],
        );
        // SAFETY: a request never moves, and leaves these words alone while the read is a part of it.
        let finish =
            unsafe { self.transport.read(peer.link, window, offset, word, Token(request)) }?;
        self.moved(request, len, finish);
        Ok(())
    }

    /// Writes the next `len` bytes of a request's data at `offset` in a window.
    pub(crate) fn write_part(
        &mut self,
        request: u32,
        window: &Window,
        offset: u64,
        len: usize,
    ) -> Result<(), Obstacle> {
        let operation = &self.requests[request];
        let range = operation.data.readable(operation.work.done, len).ok_or(Obstacle::Unable)?;
        // SAFETY: the request keeps its data while the write is one of its parts.
        let finish = unsafe {
            self.transport.write(
                self.peers[operation.peer()].link,
                window,
                offset,
                range,
                Token(request),
            )
        }?;
        self.moved(request, len, finish);
        Ok(())
    }

    fn moved(&mut self, request: u32, len: usize, finish: Finish) {
        let operation = &mut self.requests[request];
        operation.work.done += len;
        operation.work.started = true;
        operation.work.parts += u32::from(finish == Finish::Later);
        self.peers[operation.peer()].traffic.native_bytes += len as u64;
        self.copied |= finish == Finish::Now;
    }
}
