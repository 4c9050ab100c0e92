//! The program's side of a pass.

use super::Context;
use crate::transport::Transport;
use crate::types::{Completion, ConnectRequest, Event, Message, Verdict};

/// Sees messages, completions and events during `progress`.
///
/// Its context can send, post and close, but cannot make progress. If a method panics, what it was
/// shown counts as delivered, and the worker stays usable.
pub trait Handler<T: Transport> {
    /// An active message has arrived. By default its id counts as unknown.
    fn on_message(&mut self, cx: &mut Context<T>, message: Message<'_>) {
        cx.drop_unknown(message);
    }

    /// A request has ended.
    fn on_completion(&mut self, _cx: &mut Context<T>, _completion: Completion) {}

    /// Something has happened to an endpoint.
    fn on_event(&mut self, _cx: &mut Context<T>, _event: Event) {}

    /// Someone asks a listener for a connection. By default it is accepted.
    fn on_request(&mut self, _cx: &mut Context<T>, _request: &ConnectRequest) -> Verdict {
        Verdict::Accept
    }

    /// A pass is about to read frames. Returns how much work of the program's own it did.
    fn on_pass(&mut self, _cx: &mut Context<T>) -> usize {
        0
    }

    /// A wait is about to sleep. `false` says that the program has work of its own, and makes
    /// another pass follow at once.
    fn may_sleep(&mut self) -> bool {
        true
    }

    /// Whether to behave as [`Hold`], and see nothing in this pass.
    fn holds(&self) -> bool {
        false
    }
}

/// The null handler. Messages, events and requests to connect are held in order for the next real
/// handler, and completions wait for it or for `test`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hold;

impl<T: Transport> Handler<T> for Hold {
    fn holds(&self) -> bool {
        true
    }
}
