//! Graceful close: a flush, then the replies that were waiting, then a `Close` frame.
//!
//! Where a sent frame is not yet in the peer's memory, it then waits for the peer to end the link,
//! which shows that the frame was read. A close that drains has three stages before all that.

use super::{Connection, flush::Flushes};
use crate::state::{EndpointEntry, PendingControl, RecordId, RequestId};
use crate::transport::Transport;
use crate::types::{Error, Refusal};
use crate::wire::Frame;

pub(crate) const CANNOT_DRAIN: Error =
    Error::Unavailable("the peer's release is too old to be drained (close it instead)");

/// What a drain needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DrainStep {
    Wait,
    Close,
    Unsupported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// `Drain` goes once wireup has finished.
    StartingDrain,
    AwaitingDrained,
    /// The program has yet to take some of the peer's last messages.
    Delivering,
    Flushing,
    /// Replies up to this one go first. Later ones do not, or a peer that keeps asking could delay
    /// the close for ever.
    AwaitingReply(RecordId),
    Flushed,
    Sent,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Close {
    request: RequestId,
    stage: Stage,
}

impl Close {
    /// A close whose request starts as a flush.
    pub fn new(request: RequestId) -> Self {
        Self { request, stage: Stage::Flushing }
    }

    pub fn draining(request: RequestId) -> Self {
        Self { request, stage: Stage::StartingDrain }
    }

    pub fn is_draining(&self) -> bool {
        matches!(self.stage, Stage::StartingDrain | Stage::AwaitingDrained | Stage::Delivering)
    }

    pub fn step_drain(&mut self, endpoint: &mut EndpointEntry, has_receives: bool) -> DrainStep {
        let has_messages = endpoint.receive_credit().held().messages != 0;
        match self.stage {
            Stage::StartingDrain if !endpoint.is_open() => {}
            Stage::StartingDrain if !endpoint.thresholds().peer_is_extended => {
                return DrainStep::Unsupported;
            }
            Stage::StartingDrain => {
                endpoint.raise_control(PendingControl::DRAIN);
                self.stage = Stage::AwaitingDrained;
            }
            Stage::Delivering if !has_messages && !has_receives => return DrainStep::Close,
            _ => {}
        }
        DrainStep::Wait
    }

    pub fn on_drained(&mut self) {
        if self.stage == Stage::AwaitingDrained {
            self.stage = Stage::Delivering;
        }
    }

    pub fn request(&self) -> RequestId {
        self.request
    }

    /// The flush has finished, with `last_reply` at the back of the endpoint's replies.
    pub fn on_flushed(&mut self, last_reply: Option<RecordId>) {
        self.stage = last_reply.map_or(Stage::Flushed, Stage::AwaitingReply);
    }

    pub fn on_reply_sent(&mut self, record: RecordId) {
        if self.stage == Stage::AwaitingReply(record) {
            self.stage = Stage::Flushed;
        }
    }

    /// Whether the `Close` frame may go.
    pub fn is_due(&self) -> bool {
        self.stage == Stage::Flushed
    }

    pub fn send<T: Transport>(&mut self, connection: &mut Connection<T>) -> Result<(), Refusal> {
        connection.send_frame(Frame::Close, false).map(|()| self.stage = Stage::Sent)
    }

    /// Whether the `Close` frame is in the peer's memory, so that nothing is left to wait for.
    pub fn is_delivered(&self, endpoint: &EndpointEntry) -> bool {
        self.stage == Stage::Sent && endpoint.thresholds().link.delivers_on_commit
    }

    pub fn has_step(&self, endpoint: &EndpointEntry) -> bool {
        let is_pending = endpoint.pending_control().contains(PendingControl::CLOSE);
        (self.is_due() && !is_pending) || self.is_delivered(endpoint)
    }

    /// How the close ends, now that its endpoint has ended with `error`.
    pub fn status(&self, flushes: &Flushes, error: Error) -> Result<(), Error> {
        let was_read =
            self.stage == Stage::Sent && !matches!(error, Error::Timeout | Error::Cancelled);
        if was_read { Ok(()) } else { status_after_end(flushes, error) }
    }

    pub fn name(&self) -> &'static str {
        match self.stage {
            Stage::StartingDrain | Stage::AwaitingDrained | Stage::Delivering => "draining",
            Stage::Flushing => "flushing",
            Stage::AwaitingReply(_) | Stage::Flushed => "flushed",
            Stage::Sent => "sent",
        }
    }
}

/// The status of closing an endpoint that has ended. A peer that closed gracefully wanted no more,
/// so that is an error only if it cut work off.
pub(crate) fn status_after_end(flushes: &Flushes, error: Error) -> Result<(), Error> {
    if error == Error::Closed && !flushes.has_error() { Ok(()) } else { Err(error) }
}
