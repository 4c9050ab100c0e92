//! The eager protocol: a message brings its data along, in one frame or in fragments.

use super::{Blocked, Connection, Outcome, Step};
use crate::state::{Awaited, EndpointEntry, RecordId, RequestEntry, RequestId, Requests, Store};
use crate::transport::Transport;
use crate::types::{Error, MessageHeader};
use crate::wire::{Credit, Frame};

/// Sends the whole message, or else announces the fragments that are to follow.
pub(crate) fn start<T: Transport>(
    connection: &mut Connection<T>,
    request: &mut RequestEntry,
    message: MessageHeader,
    synchronous: bool,
) -> Result<Option<Fragments>, Blocked> {
    let (len, id) = (request.len(), synchronous.then(|| request.id()));
    let is_whole = len <= connection.endpoint.thresholds().link.max_body;
    if is_whole {
        connection.send_part(request, message.frame_header(id), true)?;
    } else {
        connection
            .send_frame(Frame::BeginFragments { message, len: len as u64, request: id }, true)?;
        request.mark_started();
    }
    connection.endpoint.note_sent(Credit::of(len), len);
    if synchronous {
        request.await_reply(Awaited::Match);
    }
    Ok((!is_whole).then_some(Fragments::Sending))
}

/// The sender of a message in fragments.
#[derive(Clone, Copy)]
pub(crate) enum Fragments {
    Sending,
    /// The data failed to pack, and the peer must hear that the rest will not come.
    Aborting,
}

impl Fragments {
    pub fn step<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        request: &mut RequestEntry,
    ) -> Outcome {
        if let Self::Aborting = self {
            connection.send_frame(Frame::AbortFragments, true)?;
            request.cancel_wait();
            return Ok(Step::Finished);
        }
        let short = !connection.endpoint.thresholds().link.splits;
        match connection.send_part(request, Frame::Fragment.header(), short) {
            Err(Blocked::Failed(error)) => {
                request.note(Err(error));
                *self = Self::Aborting;
                Ok(Step::Again)
            }
            sent => sent.map(|()| Step::after_moving(request)),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sending => "fragments",
            Self::Aborting => "abort",
        }
    }
}

/// An incoming message, and the receive that its first frame matched, if one did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Incoming {
    pub record: RecordId,
    pub receive: Option<RequestId>,
}

impl Incoming {
    /// Takes the next part of the data, into the receive or else the store. Says if it was the last.
    pub fn append(self, store: &mut Store, requests: &mut Requests, part: &[u8]) -> bool {
        let offset = store[self.record].arrived;
        store.append(self.record, part);
        if let Some(receive) = self.receive {
            requests[receive].receive(offset, part);
        }
        offset + part.len() == store[self.record].len
    }
}

/// The receiver of a message in fragments. An endpoint has one at a time.
#[derive(Default)]
pub(crate) struct Assembly(Option<Incoming>);

impl Assembly {
    pub fn begin(&mut self, endpoint: &mut EndpointEntry, incoming: Incoming) {
        self.0 = Some(incoming);
        endpoint.set_assembling(true);
    }

    /// Takes a fragment, and returns its message if that is now whole.
    pub fn on_fragment(
        &mut self,
        endpoint: &mut EndpointEntry,
        store: &mut Store,
        requests: &mut Requests,
        fragment: &[u8],
    ) -> Result<Option<Incoming>, Error> {
        let fits =
            |it: &Incoming| fragment.len() <= store[it.record].len - store[it.record].arrived;
        let incoming =
            self.0.filter(fits).ok_or(Error::Protocol("a fragment belongs to no message"))?;
        Ok(incoming.append(store, requests, fragment).then(|| self.end(endpoint)).flatten())
    }

    /// Ends a message whose sender has given up, and fails its receive.
    pub fn on_abort(
        &mut self,
        endpoint: &mut EndpointEntry,
        store: &mut Store,
        requests: &mut Requests,
    ) -> Result<Incoming, Error> {
        let incoming = self.end(endpoint).ok_or(Error::Protocol("it aborted no message"))?;
        store.cancel_reply(incoming.record);
        if let Some(receive) = incoming.receive {
            requests[receive].note(Err(Error::Packing));
        }
        Ok(incoming)
    }

    fn end(&mut self, endpoint: &mut EndpointEntry) -> Option<Incoming> {
        endpoint.set_assembling(false);
        self.0.take()
    }
}
