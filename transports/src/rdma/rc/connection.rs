//! One link's state.

use std::collections::VecDeque;
use std::ptr::NonNull;

use spinwire_core::Error;
use spinwire_core::transport::Token;
use spinwire_linux::verbs::{ConnectionId, QueuePair, Tuning};

use super::credit::Credit;
use super::handshake::GreetingFrame;
use super::regions::Registration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The address or the route is being resolved.
    Resolving,
    /// The core has yet to greet.
    Greeting,
    /// This side has sent its request.
    Requested,
    /// This side has consented. It cannot send yet: the peer's queue pair may not be ready.
    Accepted,
    Open,
    /// `Down` follows the frames that have arrived.
    Failed(Error),
    /// The core has been told, or is closing the link.
    Down,
}

/// What a request's slot holds when it completes.
#[derive(Clone, Copy, Default)]
pub(super) enum Fetch {
    #[default]
    Nothing,
    /// An atomic's earlier value.
    Word,
    /// The bytes for this destination.
    Bytes(NonNull<[u8]>),
}

/// What a request holds until it completes.
#[derive(Default)]
pub(super) struct InFlight {
    pub(super) slot: Option<u32>,
    pub(super) registration: Option<Registration>,
    pub(super) token: Option<Token>,
    pub(super) fetch: Fetch,
}

pub(super) struct Connection {
    pub(super) state: State,
    /// Made by the first greeting that is not a rejection.
    pub(super) pair: Option<QueuePair>,
    pub(super) id: ConnectionId,
    pub(super) tuning: Tuning,
    pub(super) credit: Credit,
    /// The peer's greeting, until the core takes it.
    pub(super) greeting: Option<GreetingFrame>,
    /// Frames that wait for the core.
    pub(super) arrivals: u32,
    /// Requests that are posted and not known to be complete.
    pub(super) outstanding: u32,
    /// Those among them since the last signalled one.
    pub(super) unsignalled: u32,
    /// One entry for each signalled request, with the number of requests that it completes.
    pub(super) signalled: VecDeque<(u32, InFlight)>,
    pub(super) slots_held: u32,
    pub(super) has_refused: bool,
    pub(super) has_pending_grant: bool,
    /// Whether anything has arrived since the last round of keepalives.
    pub(super) has_received: bool,
    /// Whether the queue pair's last-WQE event has come.
    pub(super) is_drained: bool,
}

impl Connection {
    pub(super) fn new(id: ConnectionId, state: State, tuning: Tuning) -> Self {
        Self {
            state,
            pair: None,
            id,
            tuning,
            credit: Credit::NEW,
            greeting: None,
            arrivals: 0,
            outstanding: 0,
            unsignalled: 0,
            signalled: VecDeque::new(),
            slots_held: 0,
            has_refused: false,
            has_pending_grant: false,
            has_received: true,
            is_drained: false,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.state, State::Failed(_) | State::Down)
    }

    /// Whether the send queue takes another request.
    pub(super) fn has_room(&self) -> bool {
        self.state == State::Open
            && self.pair.as_ref().is_some_and(|pair| self.outstanding < pair.capacity().depth)
    }

    pub(super) fn inline_bytes(&self) -> usize {
        self.pair.as_ref().map_or(0, |pair| pair.capacity().inline_bytes as usize)
    }
}
