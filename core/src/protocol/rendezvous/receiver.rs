//! The side of a rendezvous that has the buffer.

use crate::protocol::lanes::{Lanes, Remote};
use crate::protocol::{Blocked, Connection, Direction, Outcome, Step};
use crate::state::{Awaited, RecordId, RequestEntry, SendQueue};
use crate::transport::Transport;
use crate::types::{Obstacle, Properties, Revocation, Window};
use crate::wire::{Frame, PieceSource, WireRequestId};

pub(crate) struct Receiver {
    /// The rendezvous request, which stays in the store until it is answered.
    record: RecordId,
    sender: WireRequestId,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    /// It reads what the sender has exposed.
    Reading(Window),
    /// It needs frames, once no copy can touch its buffer any more.
    FallingBack,
    SendingClearToSend,
    /// `ClearToSend` has answered the sender.
    AwaitingData,
}

/// How an endpoint shares the copying with its peer.
#[derive(Default)]
pub(crate) struct CopyBalance {
    /// The last message of a stream was left for the sender to copy.
    senders_turn: bool,
}

impl CopyBalance {
    /// How much of a message we read ourselves, if the sender is to write the rest.
    fn own_part(&mut self, link: &Properties, len: usize, is_stream: bool) -> Option<usize> {
        if len < link.share_copy_from {
            return None;
        }
        if len > link.max_copy || !is_stream {
            return Some(len / 2);
        }
        // In a stream of short messages, taking turns needs half as many copies as halving each.
        self.senders_turn ^= true;
        self.senders_turn.then_some(0)
    }
}

impl Receiver {
    /// Chooses how the data moves: directly, if the sender has exposed it and the buffer allows.
    pub fn new(
        link: &Properties,
        request: &RequestEntry,
        record: RecordId,
        sender: WireRequestId,
        window: Option<Window>,
    ) -> Self {
        let window = window.filter(|_| link.read_alignment == 1 && request.data().is_contiguous());
        Self { record, sender, phase: window.map_or(Phase::SendingClearToSend, Phase::Reading) }
    }

    /// The queue in which it takes its steps.
    pub fn queue(&self) -> SendQueue {
        match self.phase {
            Phase::Reading(_) => SendQueue::Copies,
            _ => SendQueue::RendezvousData,
        }
    }

    /// Asks the sender to write part of a direct copy. `is_stream` says that other copies wait.
    /// This is only a hint, so it is dropped if the link refuses it.
    pub fn share_copy<T: Transport>(
        &self,
        connection: &mut Connection<T>,
        balance: &mut CopyBalance,
        request: &mut RequestEntry,
        is_stream: bool,
    ) {
        let (link, end) = (&connection.endpoint.thresholds().link, request.remaining().end);
        if let Some(own) = balance.own_part(link, end, is_stream)
            && let Some(window) = connection.expose(request, own, end - own, true)
        {
            request.set_remaining(0..own);
            let (offset, len) = (own as u64, (end - own) as u64);
            let frame = Frame::WriteRequest { request: self.sender, offset, len, window };
            let _ = connection.send_frame(frame, false);
        }
    }

    pub fn step<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        lanes: Option<&mut Lanes>,
        request: &mut RequestEntry,
    ) -> Outcome {
        match self.phase {
            Phase::Reading(_) if request.remaining().is_empty() => {
                let is_revoked = revoke(connection, request);
                Ok(if is_revoked { Step::after_moving(request) } else { Step::Yield })
            }
            Phase::Reading(window) => match lanes {
                Some(lanes) if is_spread(connection, request) => {
                    let remote = Remote {
                        direction: Direction::Read,
                        memory: PieceSource::Send(self.sender),
                        offset: request.remaining().start as u64,
                        window: connection.endpoint.thresholds().link.exposes().then_some(window),
                    };
                    lanes.add_piece(connection, request, remote, usize::MAX)
                }
                _ => self.read(connection, request, &window),
            },
            Phase::FallingBack if !revoke(connection, request) => Ok(Step::Yield),
            // The sender revokes once it has sent its frames, which would fail a read in flight.
            Phase::FallingBack if request.has_other_references() => {
                Err(connection.wait_for("reads in flight"))
            }
            Phase::FallingBack => {
                connection.trace_step("rendezvous", "fell back to frames");
                self.phase = Phase::SendingClearToSend;
                Ok(Step::Again)
            }
            Phase::SendingClearToSend => self.send_clear_to_send(connection, request),
            Phase::AwaitingData => Ok(Step::Finished),
        }
    }

    fn read<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        request: &mut RequestEntry,
        window: &Window,
    ) -> Outcome {
        let offset = request.remaining().start as u64;
        match connection.copy_part(request, Direction::Read, window, offset, usize::MAX) {
            Ok(()) if request.exposure().is_none() => return Ok(Step::after_moving(request)),
            Ok(()) => {}
            Err(Obstacle::Refused(refusal)) => return Err(Blocked::Refused(refusal)),
            Err(Obstacle::Unable) => self.phase = Phase::FallingBack,
        }
        Ok(Step::Again)
    }

    fn send_clear_to_send<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        request: &mut RequestEntry,
    ) -> Outcome {
        let (len, short_frames) = (wanted_len(request), !request.data().is_contiguous());
        let (reply_to, bytes) = (request.id(), len as u64);
        let frame = Frame::ClearToSend { request: self.sender, reply_to, len: bytes, short_frames };
        connection.send_frame(frame, true)?;
        request.set_remaining(0..len);
        request.await_reply(Awaited::Data);
        self.phase = Phase::AwaitingData;
        Ok(Step::Finished)
    }

    /// The record of the rendezvous request, if the sender still waits for `Done`.
    pub fn record(&self) -> Option<RecordId> {
        self.answered_record().is_none().then_some(self.record)
    }

    /// The record of the rendezvous request, if `ClearToSend` has answered it.
    pub fn answered_record(&self) -> Option<RecordId> {
        matches!(self.phase, Phase::AwaitingData).then_some(self.record)
    }

    pub fn name(&self) -> &'static str {
        match self.phase {
            Phase::Reading(_) | Phase::FallingBack => "rendezvous read",
            Phase::SendingClearToSend | Phase::AwaitingData => "clear to send",
        }
    }
}

/// A copy that the sender shares is not spread.
fn is_spread<T>(connection: &Connection<T>, request: &RequestEntry) -> bool {
    connection.endpoint.thresholds().spreads(request.len()) && request.exposure().is_none()
}

/// As much of the message as the buffer holds.
fn wanted_len(request: &RequestEntry) -> usize {
    request.len().min(request.data().len())
}

/// Takes back the part that the sender was to write, unless it is writing this instant. What it has
/// not written remains for us.
fn revoke<T: Transport>(connection: &mut Connection<T>, request: &mut RequestEntry) -> bool {
    let Some((exposure, _)) = request.exposure() else { return true };
    let link = connection.endpoint.link();
    let Revocation::Done { written } = connection.transport.revoke(link, exposure) else {
        return false;
    };
    let len = wanted_len(request);
    request.set_remaining(request.remaining().end.saturating_add(written).min(len)..len);
    request.set_exposure(None);
    true
}
