//! A send that has a request, active or tagged: the choice between eager and rendezvous.

use super::{Blocked, Connection, Outcome, Step, credit, eager, rendezvous};
use crate::state::RequestEntry;
use crate::transport::Transport;
use crate::types::{MessageHeader, Properties};
use crate::wire::Credit;

#[derive(Clone, Copy)]
pub(crate) enum Send {
    /// Nothing of it has left.
    Queued {
        message: MessageHeader,
        synchronous: bool,
    },
    Eager(eager::Fragments),
    Rendezvous(rendezvous::Sender),
}

enum Choice {
    Eager,
    Rendezvous,
    /// Wait one pass, in which a grant of credit may be read.
    Pause,
}

impl Send {
    pub fn step<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        request: &mut RequestEntry,
    ) -> Outcome {
        match *self {
            Self::Queued { message, synchronous } => {
                let memory = request.data().readable(0, request.len());
                *self = match choose_protocol(connection, message, request.len(), memory)? {
                    Choice::Pause => return Ok(Step::Pause),
                    Choice::Eager => match eager::start(connection, request, message, synchronous)?
                    {
                        Some(fragments) => Self::Eager(fragments),
                        None => return Ok(Step::Finished),
                    },
                    Choice::Rendezvous => {
                        Self::Rendezvous(rendezvous::Sender::start(connection, request, message)?)
                    }
                };
                Ok(if let Self::Eager(_) = self { Step::Again } else { Step::Finished })
            }
            Self::Eager(ref mut fragments) => fragments.step(connection, request),
            Self::Rendezvous(ref mut sender) => sender.step(connection, request),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Queued { .. } => "message",
            Self::Eager(fragments) => fragments.name(),
            Self::Rendezvous(sender) => sender.name(),
        }
    }
}

/// Chooses by the message's length, and by the credit that there is now.
fn choose_protocol<T: Transport>(
    connection: &mut Connection<T>,
    message: MessageHeader,
    len: usize,
    memory: Option<core::ptr::NonNull<[u8]>>,
) -> Result<Choice, Blocked> {
    let endpoint = &mut *connection.endpoint;
    let (thresholds, is_active) = (endpoint.thresholds(), message.active.is_some());
    let is_short = len <= if is_active { thresholds.eager_active } else { thresholds.eager_tagged };
    // One plain copy by the receiver beats two through the link.
    let is_mappable = !is_active
        && len >= thresholds.link.expose_from
        && memory.is_some_and(|it| connection.transport.peer_can_map(endpoint.link(), it));
    let is_short = is_short && !is_mappable;
    if is_short && endpoint.has_credit(Credit::of(len)) {
        return Ok(Choice::Eager);
    }
    // A short message waits for credit if its handler is promised the data, or if the peer's store
    // grows and so will have room.
    let must_be_eager = is_short && (is_active || thresholds.peer_grows);
    if must_be_eager || !endpoint.has_credit(Credit::HEADER) {
        return Err(credit::request(connection));
    }
    if !is_short {
        return Ok(Choice::Rendezvous);
    }
    // A receiver that is only behind grants more soon, and rendezvous would put it further behind.
    let Properties { credit_wait_ns, delivers_on_commit, .. } = thresholds.link;
    let credit = endpoint.send_credit_mut();
    if credit_wait_ns != 0 && credit.note_timed_wait(connection.now_ns, credit_wait_ns) {
        return Err(connection.wait_for("grant"));
    }
    // Where a rendezvous costs system calls and a round trip, first see whether a grant is waiting
    // to be read: a program whose sends all end at once makes no progress.
    Ok(if !delivers_on_commit && credit.note_wait() { Choice::Pause } else { Choice::Rendezvous })
}
