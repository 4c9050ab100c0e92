//! The side that cuts a request into pieces.

use core::{ops::Range, ptr::NonNull};

use super::{Filling, Hold, Lanes, Sent, count_bytes};
use crate::protocol::reply::{TOO_LONG, UNEXPECTED};
use crate::protocol::{Connection, Direction, Outcome, Owner, Step};
use crate::state::{Regions, RequestEntry, RequestId, Requests, Senders};
use crate::transport::Transport;
use crate::types::{Error, Finish, Obstacle, Refusal, RemoteAddress, Window};
use crate::wire::{LaneFrame, PieceSource};

/// The peer's end of a piece.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    pub direction: Direction,
    /// Only a region is ever written.
    pub memory: PieceSource,
    pub offset: u64,
    /// How the device reaches that memory, if it does.
    pub window: Option<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// It needs a lane again.
    Unassigned,
    /// It waits for room on its lane's link.
    Queued,
    /// A frame has asked for so many of its bytes, or carried them.
    Sent(usize),
    WithDevice,
}

pub(super) struct Piece {
    /// It has a reference to this.
    request: RequestId,
    /// The part of the request's data that has yet to move.
    range: Range<usize>,
    remote: Remote,
    stage: Stage,
    /// Meaningful unless it is unassigned.
    lane: usize,
    assigned_ns: u64,
}

impl Piece {
    fn is_on(&self, lane: usize, stage: Stage) -> bool {
        (self.lane, self.stage) == (lane, stage)
    }
}

/// Shares the room for pieces between the queue of puts and gets and that of rendezvous.
#[derive(Default)]
pub(super) struct Turns {
    waiting: Senders,
    last: Senders,
}

impl Lanes {
    /// Makes a piece of up to `most` of a request's remaining bytes, if a lane has room for it.
    pub fn add_piece<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        request: &mut RequestEntry,
        remote: Remote,
        most: usize,
    ) -> Outcome {
        let (now_ns, sender) = (connection.environment.now_ns(), connection.sender);
        connection.endpoint.wake(Senders::PIECES);
        self.reassign(now_ns);
        let free = self.pieces.iter().position(Option::is_none);
        let Some((slot, lane)) = free.zip(self.lane_with_room()) else {
            self.turns.waiting |= sender;
            return Err(connection.wait_for("room on a lane"));
        };
        let others = core::mem::take(&mut self.turns.waiting) - sender;
        if self.turns.last == sender && !others.is_empty() {
            connection.endpoint.wake(others);
            return Ok(Step::Pause);
        }
        self.turns = Turns { waiting: others, last: sender };
        let (remaining, piece_bytes) =
            (request.remaining(), connection.endpoint.thresholds().piece_bytes());
        let len = remaining.len().min(most).min(piece_bytes);
        self.lanes[lane].traffic.window.add();
        self.pieces[slot] = Some(Piece {
            request: request.id().index(),
            range: remaining.start..remaining.start + len,
            remote,
            stage: Stage::Queued,
            lane,
            assigned_ns: now_ns,
        });
        request.advance(len);
        request.retain();
        Ok(Step::after_moving(request))
    }

    fn lane_with_room(&self) -> Option<usize> {
        let window = |lane: usize| &self.lanes[lane].traffic.window;
        let usable = (0..self.count).filter(|&lane| self.is_open(lane) && window(lane).has_room());
        usable.min_by_key(|&lane| window(lane).used())
    }

    /// Takes back the pieces of a lane through which nothing can land any more.
    pub(super) fn unassign(&mut self, lane: usize) {
        for piece in self.pieces.iter_mut().flatten().filter(|piece| piece.lane == lane) {
            piece.stage = Stage::Unassigned;
        }
    }

    /// Gives those pieces to the lanes that have room.
    pub fn reassign(&mut self, now_ns: u64) {
        let is_unassigned =
            |it: &Option<Piece>| it.as_ref().is_some_and(|it| it.stage == Stage::Unassigned);
        while let Some(slot) = self.pieces.iter().position(is_unassigned)
            && let Some(lane) = self.lane_with_room()
            && let Some(piece) = &mut self.pieces[slot]
        {
            (piece.stage, piece.lane, piece.assigned_ns) = (Stage::Queued, lane, now_ns);
            self.lanes[lane].traffic.window.add();
        }
    }

    /// Starts the piece that has waited longest for a lane's link.
    pub(super) fn send_piece<T: Transport>(
        &mut self,
        lane: usize,
        connection: &mut Connection<T>,
        requests: &mut Requests,
        regions: &mut Regions,
    ) -> Result<Sent, Refusal> {
        let pieces =
            (0..=u8::MAX).zip(&*self.pieces).filter_map(|(slot, it)| Some((slot, it.as_ref()?)));
        let queued = pieces.filter(|(_, it)| it.is_on(lane, Stage::Queued) && self.is_open(lane));
        let Some((slot, piece)) = queued.min_by_key(|(_, piece)| piece.assigned_ns) else {
            return Ok(Sent::Nothing);
        };
        let (request, len, mut remote) = (piece.request, piece.range.len(), piece.remote);
        let data = requests[request].data();
        let memory = match remote.direction {
            Direction::Read => data.writable(piece.range.start, len),
            Direction::Write => data.readable(piece.range.start, len),
        };
        let memory = memory.expect("only contiguous data is cut into pieces");
        let stage = match (remote.window, remote.direction, remote.memory) {
            (Some(window), ..) => {
                match self.start_copy(lane, connection, slot, &window, (remote, memory)) {
                    Ok(Finish::Now) => {
                        let finished =
                            self.advance_piece(slot, len, connection.environment.now_ns());
                        return Ok(finished.map_or(Sent::Something, Sent::Finished));
                    }
                    Ok(Finish::Later) => Stage::WithDevice,
                    Err(Obstacle::Refused(refusal)) => return Err(refusal),
                    Err(Obstacle::Unable) => {
                        connection.trace_step("lane", "piece fell back to frames");
                        remote.window = None;
                        Stage::Queued
                    }
                }
            }
            (None, Direction::Write, PieceSource::Region(region)) => {
                let address = RemoteAddress { region, offset: remote.offset };
                let (frame, held) =
                    (LaneFrame::WritePiece { slot, address }, (memory, Hold::Request(request)));
                // SAFETY: a request keeps its data while it has a reference.
                match unsafe { self.send_data(lane, connection, frame, held, (requests, regions)) }?
                {
                    Some(len) => Stage::Sent(len),
                    None => return Ok(Sent::Nothing),
                }
            }
            (None, _, source) => {
                let frame =
                    LaneFrame::ReadPiece { slot, source, offset: remote.offset, len: len as u32 };
                self.send_frame(lane, connection, frame, &[])?;
                Stage::Sent(len)
            }
        };
        if let Some(piece) = &mut self.pieces[usize::from(slot)] {
            (piece.stage, piece.remote) = (stage, remote);
        }
        Ok(Sent::Something)
    }

    fn start_copy<T: Transport>(
        &self,
        lane: usize,
        connection: &mut Connection<T>,
        slot: u8,
        window: &Window,
        (Remote { direction, offset, .. }, memory): (Remote, NonNull<[u8]>),
    ) -> Result<Finish, Obstacle> {
        let link = self.claim_link(lane, connection).map_err(Obstacle::Refused)?;
        let token = Owner::Piece(slot).token();
        // SAFETY: the piece keeps its reference until the copy has finished, or the link is closed.
        let finish = unsafe {
            match direction {
                Direction::Read => connection.transport.read(link, window, offset, memory, token),
                Direction::Write => connection.transport.write(link, window, offset, memory, token),
            }
        }?;
        connection.endpoint.traffic_mut().count_native(0, memory.len());
        Ok(finish)
    }

    /// The piece that the peer answers, and how many of its bytes are under way.
    fn answered_piece(&self, lane: usize, slot: u8) -> Result<(&Piece, usize), Error> {
        match self.pieces.get(usize::from(slot)) {
            Some(Some(piece @ Piece { stage: Stage::Sent(len), .. }))
                if piece.lane == lane && self.is_open(lane) =>
            {
                Ok((piece, *len))
            }
            _ => Err(UNEXPECTED),
        }
    }

    pub(super) fn admit_data(
        &mut self,
        lane: usize,
        slot: u8,
        len: usize,
        requests: &Requests,
    ) -> Result<NonNull<[u8]>, Error> {
        let (piece, asked) = self.answered_piece(lane, slot)?;
        if piece.remote.direction != Direction::Read || !(1..=asked).contains(&len) {
            return Err(TOO_LONG);
        }
        let memory =
            requests[piece.request].data().writable(piece.range.start, len).ok_or(TOO_LONG)?;
        self.lanes[lane].traffic.filling = Some(Filling::Read { slot, len });
        Ok(memory)
    }

    /// Takes the answer to a write, or the refusal of a read. An error ends the whole piece.
    pub fn on_piece_done(
        &mut self,
        lane: usize,
        slot: u8,
        outcome: Result<(), Error>,
        now_ns: u64,
    ) -> Result<Option<Hold>, Error> {
        let (piece, len) = self.answered_piece(lane, slot)?;
        match (outcome, piece.remote.direction) {
            (Ok(()), Direction::Read) => Err(UNEXPECTED),
            (Ok(()), Direction::Write) => Ok(self.advance_piece(slot, len, now_ns)),
            (Err(_), _) => Ok(self.finish_piece(slot, now_ns)),
        }
    }

    /// The device has done a piece.
    pub fn on_copied(&mut self, slot: u8, now_ns: u64) -> Option<Hold> {
        let len = self.pieces[usize::from(slot)].as_ref()?.range.len();
        self.advance_piece(slot, len, now_ns)
    }

    /// Notes that a piece's next `len` bytes are in place. Any rest is queued again.
    pub(super) fn advance_piece(&mut self, slot: u8, len: usize, now_ns: u64) -> Option<Hold> {
        let piece = self.pieces[usize::from(slot)].as_mut()?;
        let info = &mut self.infos[piece.lane];
        match piece.remote.direction {
            Direction::Read => count_bytes(&mut info.bytes_received, len),
            Direction::Write => count_bytes(&mut info.bytes_sent, len),
        }
        piece.range.start += len;
        piece.remote.offset += len as u64;
        piece.stage = Stage::Queued;
        self.lanes[piece.lane].joining.note_progress();
        if piece.range.is_empty() { self.finish_piece(slot, now_ns) } else { None }
    }

    fn finish_piece(&mut self, slot: u8, now_ns: u64) -> Option<Hold> {
        let piece = self.pieces[usize::from(slot)].take()?;
        self.lanes[piece.lane].traffic.window.remove(now_ns.saturating_sub(piece.assigned_ns));
        Some(Hold::Request(piece.request))
    }
}
