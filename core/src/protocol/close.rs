//! Graceful and forced close.
//!
//! A graceful close is a flush, then a `Close` frame. Where a sent frame is not yet in the peer's
//! memory, it then waits for the peer to end the link, which shows that the frame was read.

use core::time::Duration;

use crate::{
    Completion, Context, Endpoint, Error, Posted,
    engine::{
        nanoseconds,
        operation::{Delivery, Roll},
        peer::{News, State},
        tasks::Task,
    },
    store::Place,
    transport::{Refusal, Transport},
    wire::Frame,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Flushing,
    Flushed,
    Told,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Closing {
    pub request: u32,
    stage: Stage,
}

impl<T: Transport> Context<T> {
    /// Flushes, tells the peer, and releases the endpoint. Success means that the peer can receive
    /// everything that was sent; otherwise it completes with an error within `timeout`, and what
    /// is still on this host is discarded.
    ///
    /// From now on the endpoint takes no operation and gives no event, and its messages are
    /// discarded, whether they are stored or still to come.
    ///
    /// ```
    #[doc = connected!()]
    /// let closing = worker.close(peer, patience)?;
    /// worker.wait_for(&mut Hold, closing, Duration::MAX)?.checked()?;
    /// assert!(worker.endpoint_info(peer).is_err());
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn close(&mut self, peer: Endpoint, timeout: Duration) -> Result<Posted, Error> {
        let index = peer.0.index();
        if let State::Ended(error) = self.peer(peer)?.state {
            let status = self.status_at_end(index, error);
            self.dispose(index);
            return Ok(Posted::Done(Completion {
                status,
                ..Completion::immediate(peer, 0, Default::default())
            }));
        }
        self.usable(peer)?;
        self.reserve_requests(1)?;
        let handle = self.open_flush(peer, Delivery::Caller);
        let state = &mut self.peers[index];
        state.closing = Some(Closing { request: handle.index(), stage: Stage::Flushing });
        state.news = News::empty();
        state.refresh();
        self.defer_for(Task::CloseDeadline.of(index), nanoseconds(timeout));
        self.sweep_records(index, |record| {
            matches!(record.place, Place::Unexpected | Place::Inbox | Place::Kept)
        });
        self.ripen_flushes(index);
        Ok(self.posted(handle))
    }

    /// Releases an endpoint at once, with its stored messages. Do this once it has failed or closed.
    ///
    /// If it is still connected, this is a forced close: what is outstanding completes with
    /// [`Error::Cancelled`], and the peer sees a failure.
    pub fn release(&mut self, peer: Endpoint) -> Result<(), Error> {
        self.peer_mut(peer)?.wireup.visible = false;
        self.discard_unsent(peer.0.index());
        self.fail(peer.0.index(), Error::Cancelled);
        Ok(())
    }

    /// Cancels every queued operation of which nothing has left, in order, and says how many.
    pub fn purge(&mut self, peer: Endpoint) -> Result<usize, Error> {
        self.peer(peer)?;
        let queue = self.sends.elements(crate::engine::Lane::Sends.group(peer.0.index()));
        let (mut next, mut purged) = (queue.first(), 0);
        while let Some(request) = next {
            next = queue.after(&self.requests, request);
            purged += usize::from(self.cancel_request(request).is_ok());
        }
        Ok(purged)
    }

    /// A peer that closed gracefully wanted no more, so that fails a close only if it cut work off.
    fn status_at_end(&self, peer: u32, error: Error) -> Result<(), Error> {
        if error == Error::Closed && !self.peers[peer].flushes.has_fault() {
            Ok(())
        } else {
            Err(error)
        }
    }

    /// Completes the close of a peer that has just been severed for `error`.
    pub(crate) fn finish_close(&mut self, peer: u32, closing: Closing, error: Error) {
        let stage = match closing.stage {
            Stage::Flushing => "flushing",
            Stage::Flushed => "flushed",
            Stage::Told => "told",
        };
        self.trace_step("end of close", stage);
        let told =
            closing.stage == Stage::Told && !matches!(error, Error::Timeout | Error::Cancelled);
        let status = if told { Ok(()) } else { self.status_at_end(peer, error) };
        self.requests[closing.request].note(status);
        self.complete(closing.request);
    }

    pub(crate) fn close_flushed(&mut self, peer: u32, request: u32) {
        self.enroll(request, Roll::Tied);
        self.peers[peer].closing = Some(Closing { request, stage: Stage::Flushed });
        self.resume_close(peer);
    }

    /// Something that the `Close` frame must not pass has left, or the link has room.
    #[inline]
    pub(crate) fn resume_close(&mut self, peer: u32) {
        if self.peers[peer].closing.is_some_and(|closing| closing.stage == Stage::Flushed) {
            self.defer(Task::Close.of(peer));
        }
    }

    pub(crate) fn step_close(&mut self, peer: u32) {
        let state = &self.peers[peer];
        let Some(Closing { request, stage: Stage::Flushed }) = state.closing else { return };
        if !state.owed.is_empty() || !self.replies.elements(peer).is_empty() {
            return;
        }
        match self.send_frame(peer, Frame::Close, false) {
            Ok(()) => self.peers[peer].closing = Some(Closing { request, stage: Stage::Told }),
            Err(Refusal::Transport) => return self.resume_close(peer),
            Err(Refusal::Link) => return,
        }
        if self.peers[peer].sizes.link.delivers_on_commit {
            self.fail(peer, Error::Closed);
        }
    }
}
