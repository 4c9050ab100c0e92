//! Puts, and their notifications.

use super::{Initiator, Kind, Operation, RmaPath, copy_mapped, is_spread, is_spread_by_frames};
use crate::protocol::{Blocked, Connection, Direction, Outcome, Step, credit};
use crate::state::RequestEntry;
use crate::transport::Transport;
use crate::types::{Access, MessageHeader, RemoteAddress};
use crate::wire::{Credit, Frame};

/// Does a put at once, or has no effect. A native write would need `bytes` for longer, so it goes
/// as a frame, unless the caller `has_buffer` and can leave it to a request.
#[inline]
pub(crate) fn put_now<T: Transport>(
    initiator: &mut Initiator<T>,
    address: RemoteAddress,
    bytes: &[u8],
    has_buffer: bool,
) -> Result<(), Blocked> {
    match initiator.path(address, bytes.len(), Access::WRITE)? {
        RmaPath::Mapped(span) => {
            span.write(bytes);
            initiator.connection.endpoint.traffic_mut().count_native(1, bytes.len());
        }
        RmaPath::Native(..) if has_buffer => return Err(Blocked::Wait),
        RmaPath::Native(..) | RmaPath::Frames => {
            let header = Frame::Put { address, epoch: initiator.flushes.epoch() }.header();
            initiator.connection.send_bytes(header, bytes, false)?;
            initiator.flushes.note_write_frame();
        }
    }
    initiator.connection.note_remote_operation();
    Ok(())
}

impl Operation {
    pub(super) fn step_put<T: Transport>(
        &mut self,
        initiator: &mut Initiator<T>,
        request: &mut RequestEntry,
        notification: Option<MessageHeader>,
    ) -> Outcome {
        let (path, address) = (self.path(initiator, request)?, self.next_address(request));
        let (connection, mut step) = (&mut *initiator.connection, None);
        match path {
            RmaPath::Mapped(range) => copy_mapped(connection, request, range, Direction::Write)?,
            RmaPath::Native(..) if request.remaining().is_empty() => {}
            RmaPath::Native(slot, window) if is_spread(connection, request) => {
                step = Some(self.spread(initiator, request, Some((slot, window)), usize::MAX)?);
            }
            RmaPath::Frames if is_spread_by_frames(connection, request) => {
                step = Some(self.spread(initiator, request, None, usize::MAX)?);
            }
            RmaPath::Native(slot, window) => {
                let (write, most) = (Direction::Write, usize::MAX);
                let started = connection.copy_part(request, write, &window, address.offset, most);
                self.note_native(initiator, slot, started)?;
            }
            RmaPath::Frames => {
                let header = Frame::Put { address, epoch: request.epoch() }.header();
                connection.send_part(request, header, false)?;
                initiator.flushes.note_write_frame();
            }
        }
        let Some(message) = notification.filter(|_| request.remaining().is_empty()) else {
            return Ok(step.unwrap_or_else(|| Step::after_moving(request)));
        };
        self.kind = Kind::Notify(message);
        request.mark_started();
        Ok(Step::Again)
    }

    pub(super) fn step_notify<T: Transport>(
        &self,
        connection: &mut Connection<T>,
        request: &RequestEntry,
        message: MessageHeader,
    ) -> Outcome {
        if self.in_flight && request.has_other_references() {
            return Err(connection.wait_for("notification"));
        }
        // The target has refused a piece.
        if request.error().is_some() {
            return Ok(Step::Finished);
        }
        if !connection.endpoint.has_credit(Credit::HEADER) {
            return Err(credit::request(connection));
        }
        // Only the target knows whether a put by frames has failed, unless it has answered each piece.
        let frame = match self.by_frames && !is_spread_by_frames(connection, request) {
            true => Frame::PutNotification(message),
            false => Frame::Message { message, request: None },
        };
        connection.send_frame(frame, true)?;
        connection.endpoint.note_sent(Credit::HEADER, 0);
        Ok(Step::Finished)
    }
}
