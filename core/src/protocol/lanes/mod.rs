//! Lanes: further links of an endpoint, over which long transfers are spread.
//!
//! The side that has the request cuts it into pieces, and reads or writes each over whichever lane
//! has room, the first included. The device does that where it can, and otherwise the peer answers
//! a frame on the same lane. A piece keeps a reference to its request until it is known to be in
//! place, as a native operation does, so fence, flush and notification wait for it.
//!
//! | File | Does |
//! |---|---|
//! | `join` | Opens and ends further lanes, and notices those that stall |
//! | `pieces` | Gives pieces to lanes, and starts them |
//! | `target` | Answers the peer's pieces |
//! | `window` | Says how many pieces a lane may have |

#![allow(unsafe_code)]

mod join;
mod pieces;
mod target;
mod window;

use core::{mem, ptr::NonNull};

use arrayvec::ArrayVec;
pub(crate) use pieces::Remote;

use super::{Connection, Owner};
use crate::memory::{Arena, footprint};
use crate::state::{RegionId, Regions, RequestId, Requests, Span};
use crate::transport::Transport;
use crate::types::{Error, Finish, LaneInfo, Limits, LinkId, Refusal};
use crate::wire::LaneFrame;

/// The most unfinished pieces that one side has on a lane. Part of the wire format.
const DEPTH: usize = 32;
/// The lane that carries every other frame too.
pub(crate) const FIRST: usize = 0;
pub(crate) const OUT_OF_TURN: Error = Error::Protocol("a frame of lanes came out of turn");

/// What keeps memory valid while the transport uses it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Hold {
    /// A reference.
    Request(RequestId),
    /// A pin.
    Region(RegionId),
}

/// What the body of a frame is being received for.
#[derive(Clone, Copy)]
enum Filling {
    Read {
        slot: u8,
        len: usize,
    },
    /// The region is pinned meanwhile.
    Write {
        slot: u8,
        len: usize,
        region: Result<RegionId, Error>,
    },
}

/// What one link of a lane has under way.
#[derive(Default)]
struct Traffic {
    window: window::Window,
    answers: ArrayVec<target::Answer, DEPTH>,
    /// Answers and our own pieces take turns.
    answered_last: bool,
    /// The one gathered send.
    sending: Option<Hold>,
    filling: Option<Filling>,
}

#[derive(Default)]
struct Lane {
    joining: join::Joining,
    traffic: Traffic,
}

/// What an attempt to send on a lane has come to.
pub(crate) enum Sent {
    Nothing,
    Something,
    /// A piece ended at once, and this is to be let go.
    Finished(Hold),
}

/// The lanes of one endpoint.
#[derive(Default)]
pub(crate) struct Lanes {
    lanes: &'static mut [Lane],
    infos: &'static mut [LaneInfo],
    pieces: &'static mut [Option<pieces::Piece>],
    /// How many lanes both sides have agreed on, or zero.
    count: usize,
    wireup: join::Wireup,
    turns: pieces::Turns,
}

impl Lanes {
    /// What [`Lanes::new`] takes for each endpoint.
    pub const fn bytes(limits: &Limits) -> usize {
        if limits.lanes <= 1 {
            return 0;
        }
        footprint::<Self>(1)
            + footprint::<Lane>(limits.lanes)
            + footprint::<LaneInfo>(limits.lanes)
            + footprint::<Option<pieces::Piece>>(limits.lanes.saturating_mul(DEPTH))
    }

    pub fn new(arena: &mut Arena, limits: &Limits) -> Option<&'static mut Self> {
        let place = &mut (limits.lanes > 1).then(|| arena.take(1, Self::default))?[0];
        place.lanes = arena.take(limits.lanes, Lane::default);
        place.infos = arena.take(limits.lanes, LaneInfo::default);
        place.pieces = arena.take(limits.lanes * DEPTH, || None);
        Some(place)
    }

    /// Makes them those of a new endpoint.
    pub fn reset(&mut self) {
        self.lanes.fill_with(Lane::default);
        self.infos.fill_with(LaneInfo::default);
        self.pieces.fill_with(|| None);
        (self.count, self.wireup, self.turns) = Default::default();
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn infos(&self) -> &[LaneInfo] {
        &self.infos[..self.count]
    }

    /// Sends one frame on a lane, or starts one piece there.
    pub fn send_next<T: Transport>(
        &mut self,
        lane: usize,
        connection: &mut Connection<T>,
        requests: &mut Requests,
        regions: &mut Regions,
    ) -> Result<Sent, Refusal> {
        if self.send_wireup(lane, connection)? {
            return Ok(Sent::Something);
        }
        let answered_last = self.lanes[lane].traffic.answered_last;
        for answers in [!answered_last, answered_last] {
            let sent = match answers {
                true => self.send_answer(lane, connection, requests, regions)?,
                false => self.send_piece(lane, connection, requests, regions)?,
            };
            if !matches!(sent, Sent::Nothing) {
                self.lanes[lane].traffic.answered_last = answers;
                return Ok(sent);
            }
        }
        Ok(Sent::Nothing)
    }

    /// The first lane's link is shared with the endpoint's other senders.
    fn claim_link<T: Transport>(
        &self,
        lane: usize,
        connection: &mut Connection<T>,
    ) -> Result<LinkId, Refusal> {
        match lane {
            FIRST => connection.claim_link(),
            _ => self.lanes[lane].joining.link().ok_or(Refusal::Link),
        }
    }

    fn send_frame<T: Transport>(
        &self,
        lane: usize,
        connection: &mut Connection<T>,
        frame: LaneFrame,
        body: &[u8],
    ) -> Result<(), Refusal> {
        let link = self.claim_link(lane, connection)?;
        connection.transport.send(link, frame.header(), body, true)?;
        connection.trace_sent(frame.header(), body.len());
        Ok(())
    }

    /// Sends as much of `memory` as one frame takes, and says how much that was. It sends nothing
    /// while it has to wait for an earlier gathered send.
    ///
    /// # Safety
    ///
    /// `memory` is readable now, and for as long as `hold` is kept.
    unsafe fn send_data<T: Transport>(
        &mut self,
        lane: usize,
        connection: &mut Connection<T>,
        frame: LaneFrame,
        (memory, hold): (NonNull<[u8]>, Hold),
        (requests, regions): (&mut Requests, &mut Regions),
    ) -> Result<Option<usize>, Refusal> {
        let limits = connection.endpoint.thresholds().link;
        let len = memory.len().min(limits.max_gathered);
        if len > limits.max_body && self.lanes[lane].traffic.sending.is_some() {
            return Ok(None);
        }
        let (link, header) = (self.claim_link(lane, connection)?, frame.header());
        let (body, transport) =
            (NonNull::slice_from_raw_parts(memory.cast(), len), &mut *connection.transport);
        if len <= limits.max_body {
            let slot = transport.reserve(link, len)?;
            // SAFETY: the caller's promise, and the slot was just reserved with this length.
            unsafe {
                Span::new(body).read(NonNull::slice_from_raw_parts(slot, len).as_mut());
                transport.commit(link, header, len, true);
            }
        } else {
            // SAFETY: `hold` is kept until the send has finished, or the link is closed.
            let finish =
                unsafe { transport.send_gathered(link, header, body, Owner::LaneSend.token()) }?;
            if finish == Finish::Later {
                match hold {
                    Hold::Request(request) => requests[request].retain(),
                    Hold::Region(region) => regions.pin(region),
                }
                self.lanes[lane].traffic.sending = Some(hold);
            }
        }
        connection.trace_sent(header, len);
        Ok(Some(len))
    }

    /// A lane's gathered send has finished.
    pub fn on_sent(&mut self, lane: usize) -> Option<Hold> {
        self.lanes[lane].traffic.sending.take()
    }

    /// Checks a frame with `len` bytes of data, and says where they go, if anywhere. That memory
    /// stays writable until [`Lanes::on_filled`], which must follow, or until the lane has ended.
    pub fn begin_filling(
        &mut self,
        lane: usize,
        frame: LaneFrame,
        len: usize,
        requests: &Requests,
        regions: &mut Regions,
    ) -> Result<Option<NonNull<[u8]>>, Error> {
        match frame {
            _ if !self.is_open(lane) => Err(OUT_OF_TURN),
            LaneFrame::PieceData { slot } => self.admit_data(lane, slot, len, requests).map(Some),
            LaneFrame::WritePiece { slot, address } => {
                self.admit_write(lane, slot, address, len, regions)
            }
            _ => Err(OUT_OF_TURN),
        }
    }

    /// The data of a frame is in place.
    pub fn on_filled(&mut self, lane: usize, now_ns: u64) -> Option<Hold> {
        match self.lanes[lane].traffic.filling.take()? {
            Filling::Read { slot, len } => self.advance_piece(slot, len, now_ns),
            Filling::Write { slot, len, region } => {
                self.finish_write(lane, slot, region.map(|_| len));
                region.ok().map(Hold::Region)
            }
        }
    }

    /// Forgets what a lane had under way, once its link is closed. Returns what that held.
    pub fn take_holds(&mut self, lane: usize) -> impl Iterator<Item = Hold> + use<> {
        let Traffic { sending, filling, .. } = mem::take(&mut self.lanes[lane].traffic);
        let filled = match filling {
            Some(Filling::Write { region: Ok(region), .. }) => Some(Hold::Region(region)),
            _ => None,
        };
        sending.into_iter().chain(filled)
    }
}

fn count_bytes(counter: &mut u64, len: usize) {
    *counter = counter.wrapping_add(len as u64);
}
