//! The one way into the store, for every message that cannot be delivered from its frame.

use crate::state::{Content, EndpointEntry, RecordId, Store};
use crate::types::{BLOCK_BYTES, Config, Error, MessageHeader, Window};
use crate::wire::WireRequestId;

/// The first frame of a message.
#[derive(Clone, Copy)]
pub(crate) struct Announcement {
    pub message: MessageHeader,
    pub len: u64,
    /// The sender's request, if that waits for a reply.
    pub reply_to: Option<WireRequestId>,
    pub data: DataPath,
}

/// How a message's data comes.
#[derive(Clone, Copy)]
pub(crate) enum DataPath {
    /// In this frame, or in those that follow.
    Eager,
    /// When a receive wants it. The sender may have exposed it.
    Rendezvous(Option<Window>),
}

/// Checks that a peer may send this message now, counts it, and takes a record, which is charged to
/// the peer's credit.
#[inline]
pub(crate) fn admit(
    endpoint: &mut EndpointEntry,
    store: &mut Store,
    config: &Config,
    Announcement { message, len, reply_to, data }: Announcement,
) -> Result<RecordId, Error> {
    if endpoint.is_assembling() {
        return Err(Error::Protocol("a message began inside another"));
    }
    let eager_limit = match message.active {
        Some(_) => config.limits.lent_bytes as u64,
        None => u64::from(endpoint.receive_credit().share().blocks) * BLOCK_BYTES as u64,
    };
    let content = match data {
        DataPath::Eager if len <= eager_limit => Content::room_for(len as usize),
        DataPath::Eager => return Err(Error::Protocol("a message is too long to be eager")),
        DataPath::Rendezvous(window) => Content::Rendezvous(window),
    };
    endpoint.traffic_mut().count_received(1, len);
    let len = usize::try_from(len).unwrap_or(usize::MAX);
    store.add_message(endpoint, message, len, reply_to, content)
}
