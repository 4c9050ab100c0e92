//! What a worker tells its program.

use crate::{
    Completion, Context, Endpoint, Error, Listener, PrivateData, WorkerId, transport::Transport,
    wire::Label,
};

/// Sees messages, completions and events during `progress`.
///
/// Its context can send, post and close, but cannot make progress. If a method panics, what it was
/// shown counts as delivered, and the worker stays usable.
pub trait Handler<T: Transport> {
    /// An active message has arrived. By default its id counts as unknown.
    #[inline]
    fn on_message(&mut self, cx: &mut Context<T>, message: Message<'_>) {
        cx.drop_unknown(message);
    }

    /// A request has ended.
    #[inline]
    fn on_completion(&mut self, _cx: &mut Context<T>, _completion: Completion) {}

    /// Something has happened to an endpoint.
    #[inline]
    fn on_event(&mut self, _cx: &mut Context<T>, _event: Event) {}

    /// Someone asks a listener for a connection. By default it is accepted.
    #[inline]
    fn on_request(&mut self, _cx: &mut Context<T>, _request: &ConnectRequest) -> Verdict {
        Verdict::Accept
    }

    /// A pass is about to read frames. Returns how much work of the program's own it did.
    #[inline]
    fn on_pass(&mut self, _cx: &mut Context<T>) -> usize {
        0
    }

    /// A wait is about to sleep. `false` says that the program has work of its own, and makes
    /// another pass follow at once.
    #[inline]
    fn may_sleep(&mut self) -> bool {
        true
    }

    /// Whether to behave as [`Hold`], and see nothing in this pass.
    #[inline]
    fn holds(&self) -> bool {
        false
    }
}

/// The null handler. Messages, events and requests to connect are held in order for the next real
/// handler, and completions wait for it or for `test`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hold;

impl<T: Transport> Handler<T> for Hold {
    #[inline]
    fn holds(&self) -> bool {
        true
    }
}

/// An active message, lent to a handler for one call.
#[derive(Debug)]
pub struct Message<'call> {
    pub(crate) worker: WorkerId,
    pub(crate) endpoint: Endpoint,
    pub(crate) user_data: u64,
    pub(crate) label: Label,
    pub(crate) header: &'call [u8],
    pub(crate) data: Option<&'call [u8]>,
    pub(crate) len: usize,
}

impl<'call> Message<'call> {
    /// The id that the sender chose.
    #[inline]
    pub fn id(&self) -> u16 {
        self.label.active.unwrap_or_default().0
    }

    /// The sender.
    #[inline]
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// What `set_endpoint_data` attached to the sender, or zero.
    #[inline]
    pub fn user_data(&self) -> u64 {
        self.user_data
    }

    /// The header, which may be empty.
    #[inline]
    pub fn header(&self) -> &'call [u8] {
        self.header
    }

    /// The data, 8-byte aligned; `None` if it is longer than the `lent_bytes` limit. Such data is
    /// still with the sender: `keep` the message and `fetch` it, or return to decline it.
    #[inline]
    pub fn data(&self) -> Option<&'call [u8]> {
        self.data
    }

    /// The length of the data, lent or not.
    #[inline]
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
