//! A hook for each frame and each rare step. Without the `trace` feature it compiles to nothing.

use super::Endpoint;

/// Something that a worker did. The names are for people, and may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trace {
    /// A frame was handed to the transport.
    Sent(TracedFrame),
    /// A frame was taken from the transport.
    Received(TracedFrame),
    /// A protocol took one of its rarer turns.
    Step {
        /// Such as `"stall"`.
        subject: &'static str,
        /// Such as `"credit"`.
        detail: &'static str,
    },
}

/// A frame in a [`Trace`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TracedFrame {
    /// The peer, unless its link has no endpoint yet.
    pub endpoint: Option<Endpoint>,
    /// The frame's kind, such as `"tagged"`.
    pub kind: &'static str,
    /// The length of its body.
    pub len: usize,
}
