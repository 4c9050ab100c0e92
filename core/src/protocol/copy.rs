//! A rendezvous without frames of data: the receiver reads what the sender exposed.
//!
//! Where the processors do the copying, the receiver also exposes part of its buffer and invites
//! the sender to write that. It never waits for a sender that has not begun: once its own part is
//! done, it revokes the invitation and reads whatever is missing.

use super::rendezvous::{OVERLONG, UNEXPECTED};
use crate::{
    Context, Error,
    engine::{
        Flow, Halt, Lane, Step,
        operation::{Expects, Phase},
    },
    transport::{Obstacle, Revocation, Transport, Window},
    wire::{Frame, Ticket},
};

/// The receiver.
impl<T: Transport> Context<T> {
    pub(crate) fn start_copy(&mut self, request: u32, window: Window) {
        let operation = &mut self.requests[request];
        let (peer, len) = (operation.peer(), operation.work.end);
        (operation.work.phase, operation.work.window) = (Phase::Copy, (window, 0));
        if let Some(own) = self.own_part(peer, len) {
            self.invite(request, own, len - own);
        }
        self.enqueue(request, Lane::Copies);
        self.schedule(peer, Lane::Copies);
    }

    /// How much of a message we read ourselves, if the sender is to write the rest.
    fn own_part(&mut self, peer: u32, len: usize) -> Option<usize> {
        let state = &mut self.peers[peer];
        if len < state.sizes.link.share_copy_from {
            return None;
        }
        if len > state.sizes.link.max_copy
            || self.sends.elements(Lane::Copies.group(peer)).is_empty()
        {
            return Some(len / 2);
        }
        // In a stream of short messages, taking turns needs half as many copies as halving each.
        state.senders_turn ^= true;
        state.senders_turn.then_some(0)
    }

    /// An invitation is only a hint, so one that the link refuses is dropped.
    fn invite(&mut self, request: u32, offset: usize, len: usize) {
        let Some(window) = self.expose(request, offset, len, true) else { return };
        let operation = &mut self.requests[request];
        operation.work.end = offset;
        let (peer, ticket) =
            (operation.peer(), operation.work.record.and_then(|record| self.store[record].ticket));
        let help = Frame::Help {
            ticket: ticket.unwrap_or_default(),
            offset: offset as u64,
            len: len as u64,
            window,
        };
        let _ = self.send_frame(peer, help, false);
    }

    pub(crate) fn step_copy(&mut self, request: u32) -> Step {
        let operation = &mut self.requests[request];
        let (state, work) = (&self.peers[operation.peer()], &mut operation.work);
        if work.done == work.end || work.by_frames {
            if let Some((exposure, _)) = work.exposure {
                let Revocation::Done { written } = self.transport.revoke(state.link, exposure)
                else {
                    return Ok(Flow::Yield);
                };
                let len = operation.len.min(operation.data.len());
                (work.done, work.end, work.exposure) =
                    (work.end.saturating_add(written).min(len), len, None);
            }
            if work.by_frames && work.parts > 1 {
                // The sender revokes once it has streamed, which would fail a read still in flight.
                self.trace_step("stall", "reads in flight");
                return Err(Halt::Wait);
            }
            if work.by_frames {
                work.phase = Phase::Pull;
                self.trace_step("rendezvous", "fell back to frames");
                return Ok(Flow::Again);
            }
            return Ok(work.flow());
        }
        let (window, offset, len) = (
            work.window.0,
            work.done as u64,
            (work.end - work.done).min(state.sizes.link.max_copy),
        );
        match self.read_part(request, &window, offset, len) {
            Ok(()) => {}
            Err(Obstacle::Refused(refusal)) => return Err(Halt::Refused(refusal)),
            Err(Obstacle::Unable) => self.requests[request].work.by_frames = true,
        }
        let work = &self.requests[request].work;
        Ok(if work.exposure.is_some() { Flow::Again } else { work.flow() })
    }
}

/// The sender.
impl<T: Transport> Context<T> {
    pub(crate) fn on_help(
        &mut self,
        peer: u32,
        ticket: Ticket,
        offset: u64,
        len: u64,
        window: Window,
    ) -> Result<(), Error> {
        let (request, Expects::Fetch) = self.redeem(peer, ticket) else { return Err(UNEXPECTED) };
        let operation = &mut self.requests[request];
        let end =
            offset.checked_add(len).filter(|&end| end <= operation.len as u64).ok_or(OVERLONG)?;
        let work = &mut operation.work;
        if work.phase != Phase::Assist {
            (work.phase, work.window) = (Phase::Assist, (window, offset as usize));
            (work.done, work.end) = (offset as usize, end as usize);
            work.parts += 1;
            self.enqueue(request, Lane::Copies);
            self.schedule(peer, Lane::Copies);
        }
        Ok(())
    }

    pub(crate) fn step_assist(&mut self, request: u32) -> Step {
        let operation = &self.requests[request];
        let (work, max_copy) = (&operation.work, self.peers[operation.peer()].sizes.link.max_copy);
        let ((window, start), done, len) =
            (work.window, work.done, (work.end - work.done).min(max_copy));
        match self.write_part(request, &window, (done - start) as u64, len) {
            Ok(()) => Ok(self.requests[request].work.flow()),
            Err(Obstacle::Refused(refusal)) => Err(Halt::Refused(refusal)),
            // The receiver reads whatever we have not written.
            Err(Obstacle::Unable) => Ok(Flow::Done),
        }
    }

    /// Drops the steps of an offer whose receiver has no more use for them.
    pub(crate) fn stop_assisting(&mut self, request: u32) {
        if self.dequeue(request) {
            self.requests[request].work.parts -= 1;
        }
    }
}
