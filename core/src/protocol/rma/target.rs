//! The target of puts, gets and atomics by frames.

use crate::protocol::{Connection, Outcome, Step, flush::Flushes};
use crate::state::{Content, GetReply, RecordId, RegionId, Regions, Span};
use crate::transport::Transport;
use crate::types::{Access, Error, Finish, RemoteAddress, SizedAtomic};
use crate::wire::{Frame, Serial, WireRequestId};

/// Checks a put, and gives the range that it may write. A refusal waits for the peer's next flush.
#[inline]
pub(crate) fn admit_put(
    regions: &Regions,
    flushes: &mut Flushes,
    address: RemoteAddress,
    epoch: Serial,
    len: usize,
) -> Option<(RegionId, Span)> {
    let located = regions.locate(address, len as u64, Access::WRITE);
    flushes.note_peer_put(located.map(drop), epoch);
    located.ok()
}

/// Checks a get, and gives its reply.
pub(crate) fn admit_get(
    regions: &mut Regions,
    address: RemoteAddress,
    len: u64,
    short_frames: bool,
) -> Content {
    match regions.locate(address, len, Access::READ) {
        Ok((region, _)) if len != 0 => {
            regions.pin(region);
            let (offset, len) = (address.offset as usize, len as usize);
            Content::GetReply(GetReply { region, offset, len, short_frames, in_flight: 0 })
        }
        located => Content::Done(located.map(|_| 0)),
    }
}

/// Sends the next part of a get's reply.
///
/// The last byte frees the peer's reply slot, so the record must be free by then too: that byte is
/// copied, and only after every gathered part has finished.
pub(crate) fn send_get_data<T: Transport>(
    connection: &mut Connection<T>,
    regions: &Regions,
    reply: &mut GetReply,
    record: RecordId,
    request: WireRequestId,
) -> Outcome {
    let (link, header) = (connection.endpoint.thresholds().link, Frame::Data { request }.header());
    let part = |len| regions[reply.region].part(reply.offset as u64, len);
    let longest = if reply.short_frames { link.max_body } else { link.max_gathered };
    let (gathered, is_last) = ((reply.len - 1).min(longest), reply.len <= link.max_body);
    let sent = if !is_last && gathered >= link.gather_from {
        let finish = connection.gather_span(header, part(gathered)?, record)?;
        reply.in_flight += u32::from(finish == Finish::Later);
        gathered
    } else if is_last && reply.in_flight != 0 {
        return Err(connection.wait_for("gathered reply"));
    } else {
        let copied = reply.len.min(link.max_body);
        connection.send_span(header, part(copied)?)?;
        copied
    };
    (reply.offset, reply.len) = (reply.offset + sent, reply.len - sent);
    Ok(if reply.len == 0 { Step::Finished } else { Step::Again })
}

/// Does an atomic on a region of ours, and returns the word's earlier value.
pub(crate) fn apply_atomic(
    transport: &mut impl Transport,
    regions: &Regions,
    address: RemoteAddress,
    atomic: SizedAtomic,
) -> Result<u64, Error> {
    let (region, word) = regions.locate(address, atomic.len() as u64, atomic.right())?;
    let by_device = || transport.device_atomic(region, address.offset, atomic.operation);
    (atomic.wide && regions[region].is_with_transport())
        .then(by_device)
        .flatten()
        .unwrap_or_else(|| word.update(atomic))
}
