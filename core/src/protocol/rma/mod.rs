//! Remote memory access: puts, gets and atomics.
//!
//! Every operation works by frames, which the target carries out in its passes. An initiator first
//! asks to attach a region; if the transport can share it, operations then bypass the target.

mod atomic;
mod attach;
mod export;
mod get;
mod put;
pub(crate) mod target;

pub(crate) use attach::Attachments;
use attach::RmaPath;
pub(crate) use export::Exports;
pub(crate) use put::put_now;
pub(crate) use target::send_get_data;

use super::flush::Flushes;
use super::lanes::{Lanes, Remote};
use super::{Blocked, Connection, Direction, EndpointProtocols, Outcome, Step};
use crate::state::{Awaited, RequestEntry, Senders, Span};
use crate::transport::Transport;
use crate::types::{
    Access, Error, MessageHeader, Obstacle, RemoteAddress, SizedAtomic, Window, WorkerId,
};
use crate::wire::{Frame, PieceSource};

/// The regions of one peer that can be attached at once. Further ones are reached by frames.
const SLOTS: usize = 16;

/// The parts of an endpoint that its remote operations use.
pub(crate) struct Initiator<'a, 'cx, T> {
    connection: &'a mut Connection<'cx, T>,
    flushes: &'a mut Flushes,
    attachments: &'a mut Attachments,
    lanes: &'a mut Option<&'static mut Lanes>,
}

impl<'a, 'cx, T> Initiator<'a, 'cx, T> {
    pub fn new<Name>(
        connection: &'a mut Connection<'cx, T>,
        protocols: &'a mut EndpointProtocols<Name>,
    ) -> Self {
        let EndpointProtocols { flushes, attachments, lanes, .. } = protocols;
        Self { connection, flushes, attachments, lanes }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// With its notification, if it has one.
    Put(Option<MessageHeader>),
    /// A put whose data has left.
    Notify(MessageHeader),
    Get,
    Atomic {
        atomic: SizedAtomic,
        fetch: bool,
    },
}

impl Kind {
    /// The length and the right that it needs, given the length of its data.
    pub fn needs(self, data_len: usize) -> (usize, Access) {
        match self {
            Self::Put(_) | Self::Notify(_) => (data_len, Access::WRITE),
            Self::Get => (data_len, Access::READ),
            Self::Atomic { atomic, .. } => (atomic.len(), atomic.right()),
        }
    }
}

/// A remote operation that has a request.
pub(crate) struct Operation {
    kind: Kind,
    address: RemoteAddress,
    /// The worker that its key belongs to.
    owner: WorkerId,
    /// It has used frames, and so stays with them.
    by_frames: bool,
    /// A fence waits for it.
    in_flight: bool,
    has_reply_slot: bool,
    /// The attachment that its native operations use.
    slot: Option<u8>,
    bounce: get::Bounce,
}

impl Operation {
    pub fn new(kind: Kind, owner: WorkerId, address: RemoteAddress) -> Self {
        let (by_frames, in_flight, has_reply_slot) = (false, false, false);
        let bounce = get::Bounce::default();
        Self { kind, address, owner, by_frames, in_flight, has_reply_slot, slot: None, bounce }
    }

    pub fn step<T: Transport>(
        &mut self,
        initiator: &mut Initiator<T>,
        request: &mut RequestEntry,
    ) -> Outcome {
        match self.kind {
            Kind::Put(notification) => self.step_put(initiator, request, notification),
            Kind::Notify(message) => self.step_notify(initiator.connection, request, message),
            Kind::Get => self.step_get(initiator, request),
            Kind::Atomic { atomic, fetch } => self.step_atomic(initiator, request, atomic, fetch),
        }
    }

    /// One of its native operations has finished. For an atomic, that was on the word `fetched`.
    pub fn on_finished(&self, request: &mut RequestEntry, fetched: u64) {
        if let Kind::Atomic { fetch: true, .. } = self.kind {
            request.set_fetched(fetched);
        }
    }

    /// Gives back what it held, once its request has lost the last reference.
    pub fn end<T: Transport>(&self, initiator: &mut Initiator<T>, request: &mut RequestEntry) {
        if !self.in_flight {
            return;
        }
        let endpoint = &mut *initiator.connection.endpoint;
        self.bounce.copy_into(request);
        initiator.flushes.end_rma();
        if self.has_reply_slot {
            endpoint.send_credit_mut().return_reply_slot();
        }
        if let Some(slot) = self.slot {
            initiator.attachments.remove_user(endpoint, slot);
        }
        endpoint.wake(Senders::OPERATIONS);
    }

    pub fn is_put(&self) -> bool {
        matches!(self.kind, Kind::Put(_) | Kind::Notify(_))
    }

    pub fn name(&self) -> &'static str {
        match self.kind {
            Kind::Put(_) => "put",
            Kind::Notify(_) => "notify",
            Kind::Get => "get",
            Kind::Atomic { .. } => "atomic",
        }
    }

    /// How the rest of it reaches its region.
    fn path<T: Transport>(
        &mut self,
        initiator: &mut Initiator<T>,
        request: &RequestEntry,
    ) -> Result<RmaPath, Blocked> {
        // A request that was queued before a listener's worker was known is checked only now.
        if Some(self.owner) != initiator.connection.endpoint.peer_id() {
            return Err(Blocked::Failed(Error::StaleKey));
        }
        let (len, right) = self.kind.needs(request.len());
        let path = match self.by_frames || !request.data().is_contiguous() {
            true => RmaPath::Frames,
            false => initiator.path(self.address, len, right)?,
        };
        self.by_frames = matches!(path, RmaPath::Frames);
        Ok(path)
    }

    /// Where the rest of its data lies.
    fn next_address(&self, request: &RequestEntry) -> RemoteAddress {
        let offset = self.address.offset + request.remaining().start as u64;
        RemoteAddress { offset, ..self.address }
    }

    /// Counts it among those that a fence waits for, and that keep an attachment in use.
    fn begin_rma<T: Transport>(&mut self, initiator: &mut Initiator<T>, slot: Option<u8>) {
        if !core::mem::replace(&mut self.in_flight, true) {
            initiator.flushes.begin_rma();
        }
        if let Some(slot) = slot.filter(|_| self.slot.is_none()) {
            self.slot = Some(slot);
            initiator.attachments.add_user(slot);
            initiator.connection.endpoint.traffic_mut().count_native(1, 0);
        }
    }

    /// Gives the lanes a piece of up to `most` bytes, for the device if there is an `attachment`.
    fn spread<T: Transport>(
        &mut self,
        initiator: &mut Initiator<T>,
        request: &mut RequestEntry,
        attachment: Option<(u8, Window)>,
        most: usize,
    ) -> Outcome {
        initiator.flushes.check_fence(initiator.connection)?;
        let RemoteAddress { region, offset } = self.next_address(request);
        let direction = if self.is_put() { Direction::Write } else { Direction::Read };
        let (memory, (slot, window)) = (PieceSource::Region(region), attachment.unzip());
        let lanes = initiator.lanes.as_mut().expect("an endpoint that spreads has lanes");
        let remote = Remote { direction, memory, offset, window };
        let step = lanes.add_piece(initiator.connection, request, remote, most)?;
        if step != Step::Pause {
            self.begin_rma(initiator, slot);
        }
        Ok(step)
    }

    /// Takes the result of starting a native operation. Says whether it did start; if the transport
    /// is unable, the next step uses frames.
    fn note_native<T: Transport>(
        &mut self,
        initiator: &mut Initiator<T>,
        slot: u8,
        started: Result<(), Obstacle>,
    ) -> Result<bool, Blocked> {
        match started {
            Ok(()) => self.begin_rma(initiator, Some(slot)),
            Err(Obstacle::Refused(refusal)) => return Err(refusal.into()),
            Err(Obstacle::Unable) => {
                initiator.connection.trace_step("remote", "fell back to frames");
                self.by_frames = true;
            }
        }
        Ok(started.is_ok())
    }

    /// Sends a frame that needs a reply, if one of the peer's reply slots is free.
    fn send_for_reply<T: Transport>(
        &mut self,
        initiator: &mut Initiator<T>,
        request: &mut RequestEntry,
        frame: Frame,
        awaited: Awaited,
    ) -> Outcome {
        let connection = &mut *initiator.connection;
        if !connection.endpoint.send_credit().has_reply_slot() {
            return Err(connection.wait_for("reply slots"));
        }
        connection.send_frame(frame, true)?;
        connection.endpoint.send_credit_mut().take_reply_slot();
        self.has_reply_slot = true;
        self.begin_rma(initiator, None);
        request.await_reply(awaited);
        Ok(Step::Finished)
    }
}

/// Whether an operation that the device does is spread over lanes.
fn is_spread<T>(connection: &Connection<T>, request: &RequestEntry) -> bool {
    connection.endpoint.thresholds().spreads(request.len())
}

/// The same for one by frames. Those are spread only where they are the usual way.
fn is_spread_by_frames<T>(connection: &Connection<T>, request: &RequestEntry) -> bool {
    is_spread(connection, request)
        && !connection.endpoint.thresholds().link.shares_regions
        && request.data().is_contiguous()
}

/// Copies the next part of a request's data from or to its mapped range.
fn copy_mapped<T: Transport>(
    connection: &mut Connection<T>,
    request: &mut RequestEntry,
    range: Span,
    direction: Direction,
) -> Result<(), Error> {
    let (start, max_copy) =
        (request.remaining().start, connection.endpoint.thresholds().link.max_copy);
    let len = request.remaining().len().min(max_copy);
    let (part, data) = (range.part(start as u64, len)?, request.data_mut());
    match direction {
        Direction::Read => part.read(data.bytes_mut(start, len).ok_or(Error::Packing)?),
        Direction::Write => part.write(data.bytes(start, len).ok_or(Error::Packing)?),
    }
    request.advance(len);
    connection.endpoint.traffic_mut().count_native((start == 0).into(), len);
    connection.copied |= len == max_copy;
    Ok(())
}
