//! The side whose memory the peer reads and writes in pieces, by frames.

use core::ptr::NonNull;

use super::{Filling, Hold, Lanes, OUT_OF_TURN, Sent, count_bytes};
use crate::protocol::{Connection, reply};
use crate::state::{Awaited, Regions, Requests};
use crate::transport::Transport;
use crate::types::{Access, Endpoint, Error, Refusal, RemoteAddress};
use crate::wire::{LaneFrame, PieceSource};

/// It holds no memory: what a read names is looked up when its turn comes.
#[derive(Clone, Copy)]
pub(super) enum Answer {
    Data { slot: u8, source: PieceSource, offset: u64, len: u32 },
    Done { slot: u8, outcome: Result<(), Error> },
}

impl Lanes {
    fn check_room(&self, lane: usize) -> Result<(), Error> {
        match self.lanes[lane].traffic.answers.is_full() {
            _ if !self.is_open(lane) => Err(OUT_OF_TURN),
            true => Err(Error::Protocol("it has too many pieces on a lane")),
            false => Ok(()),
        }
    }

    pub fn on_read_piece(
        &mut self,
        lane: usize,
        slot: u8,
        source: PieceSource,
        offset: u64,
        len: u32,
    ) -> Result<(), Error> {
        self.check_room(lane)?;
        self.lanes[lane].traffic.answers.push(Answer::Data { slot, source, offset, len });
        Ok(())
    }

    pub(super) fn admit_write(
        &mut self,
        lane: usize,
        slot: u8,
        address: RemoteAddress,
        len: usize,
        regions: &mut Regions,
    ) -> Result<Option<NonNull<[u8]>>, Error> {
        self.check_room(lane)?;
        let located = regions.locate(address, len as u64, Access::WRITE);
        let region = located.map(|(region, _)| region).inspect(|&region| regions.pin(region));
        self.lanes[lane].traffic.filling = Some(Filling::Write { slot, len, region });
        Ok(located.ok().map(|(_, span)| span.raw()))
    }

    /// No frame has come on the lane since `admit_write`, so the answer still has room.
    pub(super) fn finish_write(&mut self, lane: usize, slot: u8, written: Result<usize, Error>) {
        count_bytes(&mut self.infos[lane].bytes_received, written.unwrap_or(0));
        self.lanes[lane].traffic.answers.push(Answer::Done { slot, outcome: written.map(drop) });
    }

    pub(super) fn send_answer<T: Transport>(
        &mut self,
        lane: usize,
        connection: &mut Connection<T>,
        requests: &mut Requests,
        regions: &mut Regions,
    ) -> Result<Sent, Refusal> {
        let (slot, data) = match self.lanes[lane].traffic.answers.first() {
            None => return Ok(Sent::Nothing),
            Some(&Answer::Done { slot, outcome }) => (slot, outcome.map(|()| None)),
            Some(&Answer::Data { slot, source, offset, len }) => {
                let peer = connection.endpoint.handle();
                (slot, locate(requests, regions, peer, source, offset, len).map(Some))
            }
        };
        if let Ok(Some(held)) = data {
            let frame = LaneFrame::PieceData { slot };
            // SAFETY: the memory was just found in the request or the region that holds it.
            match unsafe { self.send_data(lane, connection, frame, held, (requests, regions)) }? {
                Some(len) => count_bytes(&mut self.infos[lane].bytes_sent, len),
                None => return Ok(Sent::Nothing),
            }
        } else {
            let frame = LaneFrame::PieceDone { slot, outcome: data.map(drop) };
            self.send_frame(lane, connection, frame, &[])?;
        }
        self.lanes[lane].traffic.answers.remove(0);
        Ok(Sent::Something)
    }
}

/// The memory that `peer` wants to read, if it may.
fn locate(
    requests: &Requests,
    regions: &Regions,
    peer: Endpoint,
    source: PieceSource,
    offset: u64,
    len: u32,
) -> Result<(NonNull<[u8]>, Hold), Error> {
    match source {
        PieceSource::Region(region) => regions
            .locate(RemoteAddress { region, offset }, len.into(), Access::READ)
            .map(|(region, span)| (span.raw(), Hold::Region(region))),
        PieceSource::Send(id) => {
            let request = reply::lookup_request(requests, peer, id, Awaited::Receiver)
                .map_err(|_| Error::StaleKey)?;
            let range = usize::try_from(offset).ok().zip(usize::try_from(len).ok());
            let memory = range.and_then(|(at, len)| requests[request].data().readable(at, len));
            Ok((memory.ok_or(Error::OutOfBounds)?, Hold::Request(request)))
        }
    }
}
