//! The core's handler, with the built-in transports as its default.

use spinwire_core::transport::Transport;
use spinwire_core::{Completion, ConnectRequest, Event, Hold, Message, Verdict};

use super::extras::Extras;
use crate::topic::{Delivery, Pass};
use crate::{Context, Transports};

/// Sees messages, completions and events while a worker makes progress.
///
/// Its context can send, post and close, but cannot make progress. If a method panics, what it was
/// shown counts as delivered, and the worker stays usable. [`Hold`] is the handler that sees nothing.
pub trait Handler<T: Transport = Transports> {
    /// An active message has arrived. By default its id counts as unknown.
    fn on_message(&mut self, cx: &mut Context<T>, message: Message<'_>) {
        cx.drop_unknown(message);
    }

    /// A request has ended. By default its completion and its buffer are dropped.
    fn on_completion(&mut self, _cx: &mut Context<T>, _completion: Completion) {}

    /// Something has happened to an endpoint. One that has ended stays until it is released.
    fn on_event(&mut self, _cx: &mut Context<T>, _event: Event) {}

    /// Someone asks a listener for a connection. By default it is accepted.
    fn on_request(&mut self, _cx: &mut Context<T>, _request: &ConnectRequest) -> Verdict {
        Verdict::Accept
    }

    /// The subscriber that was [attached](crate::Worker::attach) with `key` has a message, a gap, a
    /// start or an end. By default that is dropped.
    fn on_topic(&mut self, _cx: &mut Context<T>, _key: u64, _delivery: Delivery<'_>) {}

    /// Whether to behave as [`Hold`], and see nothing in this pass.
    fn holds(&self) -> bool {
        false
    }
}

impl<T: Transport> Handler<T> for Hold {
    fn holds(&self) -> bool {
        true
    }
}

/// Shows the core a program's handler, the work that other threads have posted, and topics.
pub(super) struct Adapter<'a, H: ?Sized, T: Transport> {
    pub handler: &'a mut H,
    pub extras: Option<&'a mut Extras<T>>,
    pub pass: Pass,
}

impl<H: Handler<T> + ?Sized, T: Transport> spinwire_core::Handler<T> for Adapter<'_, H, T> {
    #[inline(always)]
    fn on_message(&mut self, cx: &mut Context<T>, message: Message<'_>) {
        self.handler.on_message(cx, message);
    }

    #[inline(always)]
    fn on_completion(&mut self, cx: &mut Context<T>, completion: Completion) {
        self.handler.on_completion(cx, completion);
    }

    fn on_event(&mut self, cx: &mut Context<T>, event: Event) {
        self.handler.on_event(cx, event);
    }

    fn on_request(&mut self, cx: &mut Context<T>, request: &ConnectRequest) -> Verdict {
        self.handler.on_request(cx, request)
    }

    #[inline(always)]
    fn on_pass(&mut self, cx: &mut Context<T>) -> usize {
        self.extras.as_mut().map_or(0, |extras| extras.run(cx, self.handler, self.pass))
    }

    #[inline]
    fn may_sleep(&mut self) -> bool {
        self.extras
            .as_mut()
            .is_none_or(|extras| extras.arm_topics(self.pass, !self.handler.holds()))
    }

    #[inline(always)]
    fn holds(&self) -> bool {
        self.handler.holds()
    }
}
