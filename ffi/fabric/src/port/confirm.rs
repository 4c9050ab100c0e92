//! Sends that complete only on the peer's word.
//!
//! A flush would not do: it also waits until every earlier long message has been received.

use std::collections::BTreeMap;

use spinwire::{Active, Buffer, Context, Endpoint, Error, Posted};

use super::books::{Books, Operation};
use super::id;
use crate::abi::*;

#[derive(Default)]
pub struct Unconfirmed {
    sends: BTreeMap<(Endpoint, u64), Waiting>,
    last_token: u64,
}

/// A send's own end and its confirmation may come in either order.
enum Waiting {
    ForBoth,
    ForConfirmation(Operation),
}

impl Unconfirmed {
    /// A token, which is never zero, that `peer` will send back.
    pub fn expect(&mut self, peer: Endpoint) -> u64 {
        self.last_token += 1;
        self.sends.insert((peer, self.last_token), Waiting::ForBoth);
        self.last_token
    }

    pub fn abandon(&mut self, peer: Endpoint, token: u64) {
        self.sends.remove(&(peer, token));
    }
}

/// An active message whose header is two words.
pub fn headed(id: u16, words: [u64; 2]) -> Result<Active, Error> {
    Active::new(id).header(words.map(u64::to_le_bytes).as_flattened())
}

fn send_token(cx: &mut Context, peer: Endpoint, id: u16, token: u64) -> Result<(), Error> {
    match cx.send(peer, headed(id, [token, 0])?, Buffer::empty())? {
        Posted::Done(completion) => completion.status,
        Posted::Pending(request) => cx.forget(request),
    }
}

pub fn answer(cx: &mut Context, peer: Endpoint, token: u64) {
    // This fails if the peer has ended, and then nobody waits, or if no memory is left for a request.
    if let Err(error @ Error::OutOfMemory { .. }) = send_token(cx, peer, id::CONFIRMED, token) {
        crate::status::report(format_args!("cannot confirm a message: {error}"));
    }
}

impl Books {
    /// The worker is done with a send's buffer.
    pub fn finish_send(
        &mut self,
        cx: &mut Context,
        operation: Operation,
        peer: Option<Endpoint>,
        status: Result<(), Error>,
    ) {
        // To its sender, a message that the receiver chose to discard was delivered.
        let status = if matches!(status, Err(Error::Declined)) { Ok(()) } else { status };
        match peer {
            Some(peer) if operation.flags & crate::offer::LATE_COMPLETION != 0 => {
                self.finish_late(cx, operation, peer, status)
            }
            _ => self.report_send(operation, status),
        }
    }

    fn finish_late(
        &mut self,
        cx: &mut Context,
        mut operation: Operation,
        peer: Endpoint,
        mut status: Result<(), Error>,
    ) {
        // On these, what has left is in the peer's memory.
        let local = || {
            matches!(cx.endpoint_info(peer).map(|info| info.transport), Ok(Some("self" | "shm")))
        };
        let reached = operation.flags & FI_MATCH_COMPLETE != 0
            || operation.flags & FI_DELIVERY_COMPLETE == 0 && local();
        if status.is_ok() && !reached {
            operation.token = self.unconfirmed.expect(peer);
            status = send_token(cx, peer, id::CONFIRM, operation.token);
            if let Err(error) = status {
                self.unconfirmed.abandon(peer, operation.token);
                status = verdict(error);
            }
        }
        match self.unconfirmed.sends.get_mut(&(peer, operation.token)) {
            Some(waiting) if status.is_ok() => *waiting = Waiting::ForConfirmation(operation),
            _ => {
                self.unconfirmed.abandon(peer, operation.token);
                self.report_send(operation, status);
            }
        }
    }

    pub fn on_confirmed(&mut self, peer: Endpoint, token: u64) {
        if let Some(Waiting::ForConfirmation(operation)) =
            self.unconfirmed.sends.remove(&(peer, token))
        {
            self.report_send(operation, Ok(()));
        }
    }

    pub fn end_unconfirmed(&mut self, peer: Endpoint, error: Error) {
        let ended: Vec<_> =
            self.unconfirmed.sends.extract_if((peer, 0)..=(peer, u64::MAX), |_, _| true).collect();
        for (_, waiting) in ended {
            if let Waiting::ForConfirmation(operation) = waiting {
                self.report_send(operation, verdict(error));
            }
        }
    }
}

/// A peer that closes has received or discarded all that it wanted, and need not say which.
fn verdict(end: Error) -> Result<(), Error> {
    if end == Error::Closed { Ok(()) } else { Err(end) }
}
