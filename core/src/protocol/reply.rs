//! Replies: `Done`, which ends a peer's request, and `Data`, which brings what a request asked for.

use core::ptr::NonNull;

use super::{Connection, Outcome, Step, rma};
use crate::state::{
    Awaited, Content, RecordId, RegionId, Regions, RequestEntry, RequestId, Requests, Store,
};
use crate::transport::Transport;
use crate::types::{Endpoint, Error};
use crate::wire::{Frame, WireRequestId};

pub(crate) const UNEXPECTED: Error = Error::Protocol("a frame names no request that expects it");
pub(super) const TOO_LONG: Error = Error::Protocol("a transfer is longer than its request");

/// Sends the next frame of the reply in `record`.
pub(crate) fn step<T: Transport>(
    connection: &mut Connection<T>,
    store: &mut Store,
    regions: &Regions,
    record: RecordId,
) -> Outcome {
    let request = store[record].reply_to.unwrap_or_default();
    if let Content::Done(outcome) = store[record].content {
        connection.send_frame(Frame::Done { request, outcome }, true)?;
    } else if let Some(reply) = store.get_reply_mut(record) {
        return rma::send_get_data(connection, regions, reply, record, request);
    }
    Ok(Step::Finished)
}

/// The request that a peer names, if it waits for this kind of reply from that peer.
pub(crate) fn lookup_request(
    requests: &Requests,
    endpoint: Endpoint,
    id: WireRequestId,
    awaited: Awaited,
) -> Result<RequestId, Error> {
    requests.lookup(endpoint, id).filter(|&it| requests[it].awaited() == awaited).ok_or(UNEXPECTED)
}

/// Takes the end of a synchronous send, a rendezvous, a get or a fetching atomic. The caller drops
/// the reference that the reply had.
pub(crate) fn on_done(
    requests: &mut Requests,
    endpoint: Endpoint,
    id: WireRequestId,
    outcome: Result<u64, Error>,
) -> Result<(RequestId, Awaited), Error> {
    let request = requests.lookup(endpoint, id).ok_or(UNEXPECTED)?;
    let entry = &mut requests[request];
    match entry.awaited() {
        Awaited::Match | Awaited::Receiver => {}
        Awaited::Word => entry.set_fetched(outcome.unwrap_or(0)),
        Awaited::Data if outcome.is_err() || entry.remaining().is_empty() => {}
        Awaited::Data | Awaited::Nothing => return Err(UNEXPECTED),
    }
    entry.note(outcome.map(drop));
    Ok((request, entry.end_wait()))
}

/// The receive or get that the next `len` bytes of data are for.
pub(crate) fn lookup_destination(
    requests: &Requests,
    endpoint: Endpoint,
    id: WireRequestId,
    len: usize,
) -> Result<RequestId, Error> {
    let request = lookup_request(requests, endpoint, id, Awaited::Data)?;
    if len <= requests[request].remaining().len() { Ok(request) } else { Err(TOO_LONG) }
}

/// Where the transport may put the next `len` bytes of a request's data.
pub(crate) fn destination(request: &RequestEntry, len: usize) -> Result<NonNull<[u8]>, Error> {
    let range = request.data().writable(request.remaining().start, len);
    range.ok_or(Error::Protocol("data came in too large a piece"))
}

/// Notes that `len` more bytes are in place. After the last, the caller drops the reply's reference.
#[must_use]
pub(crate) fn note_data(request: &mut RequestEntry, len: usize) -> bool {
    request.advance(len);
    let is_last = request.remaining().is_empty();
    if is_last {
        request.end_wait();
    }
    is_last
}

/// The memory that the transport is filling with the body of a long frame.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Filling {
    Request {
        request: RequestId,
        len: usize,
    },
    /// It is pinned meanwhile.
    Region(RegionId),
}
