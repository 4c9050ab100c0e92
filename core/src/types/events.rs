//! What a worker tells its program.

use super::{Endpoint, Error, Listener, MessageHeader, PeerOrigin, PrivateData, WorkerId};

/// An active message, lent to a handler for one call.
#[derive(Debug)]
pub struct Message<'call> {
    pub(crate) worker: WorkerId,
    pub(crate) endpoint: Endpoint,
    pub(crate) user_data: u64,
    pub(crate) envelope: MessageHeader,
    pub(crate) header: &'call [u8],
    pub(crate) data: Option<&'call [u8]>,
    pub(crate) len: usize,
}

impl<'call> Message<'call> {
    /// The id that the sender chose.
    #[inline]
    pub fn id(&self) -> u16 {
        self.envelope.active.unwrap_or_default().0
    }

    /// The sender.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// What `set_endpoint_data` attached to the sender, or zero.
    pub fn user_data(&self) -> u64 {
        self.user_data
    }

    /// The header, which may be empty.
    pub fn header(&self) -> &'call [u8] {
        self.header
    }

    /// The data, 8-byte aligned; `None` if it is longer than the `lent_bytes` limit. Such data is
    /// still with the sender: `keep` the message and `fetch` it, or return to decline it.
    pub fn data(&self) -> Option<&'call [u8]> {
        self.data
    }

    /// The length of the data, lent or not.
    pub fn data_len(&self) -> usize {
        self.len
    }
}

/// Something that has happened to an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Which.
    pub endpoint: Endpoint,
    /// What `set_endpoint_data` attached to it, or zero.
    pub user_data: u64,
    /// What.
    pub kind: EventKind,
}

/// What has happened to an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// Wireup has finished. This comes before the peer's active messages, but a tagged one may
    /// have been received already.
    Connected,
    /// An immediate operation was refused for lack of room, and is worth trying again.
    Writable,
    /// The peer cannot send until we receive or discard some of its messages.
    Stalled,
    /// The peer closed gracefully, and everything that it sent has arrived. Release the endpoint.
    Closed,
    /// Wireup failed, or the peer was lost. Release the endpoint.
    Failed(Error),
    /// The peer has made no progress for the `heartbeat_timeout`. The endpoint goes on, unless the
    /// program ends it.
    Silent,
    /// A peer that was silent has been heard again.
    Responsive,
    /// The peer is about to close. New sends fail; earlier ones are delivered, and may be answered.
    Draining,
}

/// A request that reached a listener.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ConnectRequest {
    /// The endpoint that it becomes if it is accepted. Sends on it wait for the end of wireup.
    pub endpoint: Endpoint,
    /// The listener that it came to.
    pub listener: Listener,
    /// The identity that the peer claims.
    pub peer: WorkerId,
    /// What the peer sent along.
    pub private_data: PrivateData,
    /// Who is calling, according to the kernel.
    pub origin: PeerOrigin,
}

/// The answer to a [`ConnectRequest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Finish the wireup.
    Accept,
    /// Turn the peer away; it sees [`Error::Rejected`].
    Reject,
}
