//! Flow control. The receiver grants credit back in batches; a sender that runs out asks for it.

use super::{Blocked, Connection};
use crate::state::{EndpointEntry, PendingControl, PendingEvents, Senders, Store};
use crate::transport::Transport;
use crate::types::{Error, Refusal, Resource};
use crate::wire::{Credit, Frame};

/// The most that a peer's share grows by at once, which bounds the work of a pass.
const MAX_GROWTH: Credit = Credit { messages: 16 * 1024, blocks: 16 * 1024 };

/// Asks the peer for credit, once for each grant.
pub(crate) fn request<T: Transport>(connection: &mut Connection<T>) -> Blocked {
    if connection.endpoint.send_credit_mut().note_request() {
        connection.endpoint.traffic_mut().count_stall();
        connection.trace_step("stall", "credit");
        connection.endpoint.raise_control(PendingControl::CREDIT_REQUEST);
    }
    Blocked::Wait
}

pub(crate) fn send_request<T: Transport>(connection: &mut Connection<T>) -> Result<(), Refusal> {
    let seen = connection.endpoint.send_credit().granted();
    connection.send_frame(Frame::CreditRequest(seen), false)
}

pub(crate) fn on_grant(endpoint: &mut EndpointEntry, total: Credit) {
    endpoint.send_credit_mut().grant(total);
    endpoint.clear_control(PendingControl::CREDIT_REQUEST);
    endpoint.wake(Senders::PROGRAM);
}

pub(crate) fn send_grant<T: Transport>(connection: &mut Connection<T>) -> Result<(), Refusal> {
    // Unless the peer waits for it, it can leave with a reply, or in the next pass.
    let credit = *connection.endpoint.receive_credit();
    connection.send_frame(Frame::Grant(credit.total()), !credit.is_stalled())?;
    connection.endpoint.receive_credit_mut().note_grant();
    Ok(())
}

/// The peer has run out, although it has seen the grant with the total `seen`.
pub(crate) fn on_request<T: Transport>(
    connection: &mut Connection<T>,
    store: &mut Store,
    grows: bool,
    seen: Credit,
) {
    let credit = *connection.endpoint.receive_credit();
    if seen != credit.granted() {
        // A grant is on its way, after which the peer asks again if it must.
    } else if credit.has_freed() || (grows && enlarge_share(connection, store)) {
        connection.endpoint.raise_control(PendingControl::GRANT);
    } else if connection.endpoint.receive_credit_mut().stall() && connection.endpoint.is_receiving()
    {
        connection.endpoint.raise_event(PendingEvents::STALLED);
    }
}

/// Doubles the part of a peer's share that is mostly in use. A paused peer is meant to run out.
fn enlarge_share<T: Transport>(connection: &mut Connection<T>, store: &mut Store) -> bool {
    let credit = connection.endpoint.receive_credit();
    let (held, share) = (credit.held(), credit.share());
    let double = |held: u32, share: u32, most| if held >= share / 2 { share.min(most) } else { 0 };
    let extra = Credit {
        messages: double(held.messages, share.messages, MAX_GROWTH.messages),
        blocks: double(held.blocks, share.blocks, MAX_GROWTH.blocks),
    };
    let more_memory = |bytes| {
        connection.environment.memory_for_growth(bytes, Error::Exhausted(Resource::Message))
    };
    let grown =
        !connection.endpoint.is_held_by_pause() && store.reserve(extra, more_memory).is_ok();
    if grown {
        connection.endpoint.receive_credit_mut().enlarge(extra);
        connection.trace_step("stall", "store grew");
    }
    grown
}
