//! Remote atomics.

use super::{Initiator, Operation, RmaPath};
use crate::protocol::{Outcome, Step};
use crate::state::{Awaited, RequestEntry};
use crate::transport::Transport;
use crate::types::SizedAtomic;
use crate::wire::Frame;

impl Operation {
    pub(super) fn step_atomic<T: Transport>(
        &mut self,
        initiator: &mut Initiator<T>,
        request: &mut RequestEntry,
        atomic: SizedAtomic,
        fetch: bool,
    ) -> Outcome {
        let (address, epoch) = (self.address, request.epoch());
        let frame = Frame::Atomic { request: fetch.then(|| request.id()), address, atomic, epoch };
        match self.path(initiator, request)? {
            RmaPath::Mapped(word) => {
                self.on_finished(request, word.update(atomic)?);
                initiator.connection.endpoint.traffic_mut().count_native(1, atomic.len());
            }
            RmaPath::Native(slot, window) => {
                let (offset, operation) = (address.offset, atomic.operation);
                let started =
                    initiator.connection.start_atomic(request, &window, offset, operation);
                if !self.note_native(initiator, slot, started)? {
                    return Ok(Step::Again);
                }
            }
            RmaPath::Frames if fetch => {
                return self.send_for_reply(initiator, request, frame, Awaited::Word);
            }
            RmaPath::Frames => {
                initiator.connection.send_frame(frame, true)?;
                initiator.flushes.note_write_frame();
            }
        }
        Ok(Step::Finished)
    }
}
