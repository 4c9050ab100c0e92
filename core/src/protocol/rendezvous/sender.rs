//! The side of a rendezvous that has the data.

use crate::protocol::{Blocked, Connection, Direction, Outcome, Step, reply::TOO_LONG};
use crate::state::{Awaited, RequestEntry};
use crate::transport::Transport;
use crate::types::{Error, MessageHeader, Obstacle, Window};
use crate::wire::{Credit, Frame, WireRequestId};

#[derive(Clone, Copy)]
pub(crate) enum Sender {
    /// It has sent the rendezvous request, and waits for the receiver's answer.
    Requested,
    /// It writes its data from `start` on into the receiver's window.
    Writing { window: Window, start: usize },
    /// It sends its data to `receive` in frames.
    Sending { receive: WireRequestId, short_frames: bool },
    /// The data failed to pack, and `receive` must hear that the rest will not come.
    Aborting { receive: WireRequestId },
}

impl Sender {
    /// Sends the rendezvous request.
    pub fn start<T: Transport>(
        connection: &mut Connection<T>,
        request: &mut RequestEntry,
        message: MessageHeader,
    ) -> Result<Self, Blocked> {
        let len = request.len();
        let thresholds = connection.endpoint.thresholds();
        let window = if len >= thresholds.link.expose_from {
            connection.expose(request, 0, len, false)
        } else {
            let is_spread = thresholds.spreads(len) && !thresholds.link.exposes();
            (is_spread && request.data().is_contiguous()).then(Window::default)
        };
        let frame =
            Frame::RendezvousRequest { message, len: len as u64, request: request.id(), window };
        connection.send_frame(frame, true)?;
        connection.endpoint.note_sent(Credit::HEADER, len);
        request.await_reply(Awaited::Receiver);
        Ok(Self::Requested)
    }

    /// The receiver wants the first `len` bytes in frames. The reference that the reply had now
    /// stands for the steps that send them.
    pub fn on_clear_to_send(
        &mut self,
        request: &mut RequestEntry,
        receive: WireRequestId,
        len: u64,
        short_frames: bool,
    ) -> Result<(), Error> {
        if len == 0 || len > request.len() as u64 {
            return Err(TOO_LONG);
        }
        request.end_wait();
        request.set_remaining(0..len as usize);
        *self = Self::Sending { receive, short_frames };
        Ok(())
    }

    /// The receiver asks us to write a range. Says whether the request has steps to take for that.
    pub fn on_write_request(
        &mut self,
        request: &mut RequestEntry,
        offset: u64,
        len: u64,
        window: Window,
    ) -> Result<bool, Error> {
        let end = offset.checked_add(len).filter(|&end| end <= request.len() as u64);
        let (start, end) = (offset as usize, end.ok_or(TOO_LONG)? as usize);
        let is_first = matches!(self, Self::Requested);
        if is_first {
            *self = Self::Writing { window, start };
            request.set_remaining(start..end);
            request.retain();
        }
        Ok(is_first)
    }

    pub fn step<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        request: &mut RequestEntry,
    ) -> Outcome {
        match *self {
            Self::Requested => Ok(Step::Finished),
            Self::Writing { window, start } => {
                let offset = (request.remaining().start - start) as u64;
                match connection.copy_part(request, Direction::Write, &window, offset, usize::MAX) {
                    Ok(()) => Ok(Step::after_moving(request)),
                    Err(Obstacle::Refused(refusal)) => Err(refusal.into()),
                    // The receiver reads whatever we have not written.
                    Err(Obstacle::Unable) => Ok(Step::Finished),
                }
            }
            Self::Sending { receive, short_frames } => {
                let header = Frame::Data { request: receive }.header();
                match connection.send_parts(request, header, short_frames) {
                    Err(Blocked::Failed(error)) => {
                        request.note(Err(error));
                        *self = Self::Aborting { receive };
                        Ok(Step::Again)
                    }
                    sent => sent.map(|()| Step::after_moving(request)),
                }
            }
            Self::Aborting { receive } => {
                let failed = Frame::Done { request: receive, outcome: Err(Error::Packing) };
                connection.send_frame(failed, true)?;
                Ok(Step::Finished)
            }
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Requested => "message",
            Self::Writing { .. } => "rendezvous write",
            Self::Sending { .. } => "rendezvous data",
            Self::Aborting { .. } => "abort",
        }
    }
}
