//! A hook for each frame and each rare step. Without the `trace` feature it compiles to nothing.

use crate::{
    Context, Endpoint,
    data::no_unwind,
    engine::link::Role,
    transport::{Header, LinkId, Transport},
    wire::kind_name,
};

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

impl<T: Transport> Context<T> {
    #[inline(always)]
    pub(crate) fn trace_sent(&mut self, link: LinkId, header: Header, len: usize) {
        self.trace(|cx| Trace::Sent(cx.traced(link, header, len)));
    }

    #[inline(always)]
    pub(crate) fn trace_received(&mut self, link: LinkId, header: Header, len: usize) {
        self.trace(|cx| Trace::Received(cx.traced(link, header, len)));
    }

    #[inline(always)]
    pub(crate) fn trace_step(&mut self, subject: &'static str, detail: &'static str) {
        self.trace(|_| Trace::Step { subject, detail });
    }

    #[inline(always)]
    fn trace(&mut self, describe: impl FnOnce(&Self) -> Trace) {
        if cfg!(feature = "trace") {
            let trace = describe(self);
            no_unwind(|| self.host.trace(&trace));
        }
    }

    fn traced(&self, link: LinkId, header: Header, len: usize) -> TracedFrame {
        let endpoint =
            if let Role::Owned(endpoint) = self.links[link.0].role { Some(endpoint) } else { None };
        TracedFrame { endpoint, kind: kind_name(header), len }
    }
}
