//! Tag matching: an arrival takes the earliest receive that accepts it, and a receive the earliest
//! unexpected message.

use crate::matching::{Pattern, Receives, any_source_like, source_in};
use crate::state::{EndpointEntry, Endpoints, Record, RecordId, RequestId, Requests, Store};
use crate::types::{Endpoint, Envelope, Error, Match, MessageHeader};

#[inline]
pub(crate) fn pattern(Match { tag, mask, source, space }: Match) -> Pattern {
    let any = any_source_like(source_in(space, 0));
    Pattern { tag, mask, source: source.map_or(any, |source| source_in(space, source.index())) }
}

/// The earliest unexpected message that a receive accepts. It is an error if there is none, and
/// none can come because the source has ended.
#[inline]
pub(crate) fn find_message(
    endpoints: &Endpoints,
    store: &mut Store,
    wanted: Match,
) -> Result<Option<RecordId>, Error> {
    let source = wanted.source.map(|source| endpoints.get(source)).transpose()?;
    match store.find_unexpected(pattern(wanted)) {
        None => source.map_or(Ok(()), EndpointEntry::check_usable).map(|()| None),
        found => Ok(found),
    }
}

/// Whether a receive is sure to wait: no message at all is unexpected, and its source can still send.
#[inline]
pub(crate) fn must_wait(endpoints: &Endpoints, store: &Store, wanted: Match) -> bool {
    store.unexpected_count() == 0 && wanted.source.is_none_or(|it| endpoints.usable(it).is_ok())
}

/// Takes the earliest receive that accepts a message, if that is a tagged one.
pub(crate) fn take_receive(
    receives: &mut Receives,
    endpoint: &EndpointEntry,
    message: MessageHeader,
) -> Option<RequestId> {
    let source = source_in(message.space, endpoint.index());
    (message.active.is_none() && endpoint.is_receiving())
        .then(|| receives.take(message.tag(), source))?
}

pub(crate) fn envelope(endpoints: &Endpoints, record: &Record) -> Envelope {
    let [tag, extra] = record.message.words;
    Envelope { source: endpoints[record.endpoint].handle(), tag, extra, len: record.len }
}

/// Completes the earliest receive that accepts a whole message, if there is one.
#[inline(always)]
pub(crate) fn receive_whole(
    receives: &mut Receives,
    requests: &mut Requests,
    source: Endpoint,
    message: MessageHeader,
    body: &[u8],
) -> bool {
    let sender = source_in(message.space, source.index());
    let Some(receive) = receives.take(message.tag(), sender) else { return false };
    requests.complete_receive(receive, source, message, body);
    true
}
