//! The protocols, one to a file.
//!
//! A protocol is a set of functions over the parts of the worker that it borrows. It sends frames
//! through a [`Connection`], and answers with an outcome, on which
//! `progress` acts. What must happen later it marks on the endpoint: a pending control frame, an
//! event for the handler, or a sender to wake.

pub(crate) mod accept;
pub(crate) mod active;
pub(crate) mod admission;
pub(crate) mod close;
pub(crate) mod connection;
pub(crate) mod credit;
pub(crate) mod eager;
pub(crate) mod flush;
pub(crate) mod heartbeat;
pub(crate) mod lanes;
mod outcome;
pub(crate) mod rendezvous;
pub(crate) mod reply;
pub(crate) mod rma;
pub(crate) mod send;
pub(crate) mod tag;
#[cfg(test)]
mod tests;
pub(crate) mod wireup;

pub(crate) use connection::{Connection, Direction, Owner};
pub(crate) use outcome::{Blocked, Outcome, Step};

use crate::state::RecordId;

/// What a protocol knows of one active request.
#[derive(Default)]
pub(crate) enum RequestState {
    /// It takes no steps, and only waits.
    #[default]
    Passive,
    Send(send::Send),
    /// It has matched the message of this record, whose fragments are arriving.
    EagerReceive(RecordId),
    RendezvousReceive(rendezvous::Receiver),
    Rma(rma::Operation),
    Fence,
    Flush(flush::Flush),
}

impl RequestState {
    /// The message that a receive has matched, and must answer when it ends.
    pub fn record(&self) -> Option<RecordId> {
        match self {
            Self::EagerReceive(record) => Some(*record),
            Self::RendezvousReceive(receiver) => receiver.record(),
            _ => None,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Passive | Self::EagerReceive(_) => "passive",
            Self::Send(send) => send.name(),
            Self::RendezvousReceive(receiver) => receiver.name(),
            Self::Rma(operation) => operation.name(),
            Self::Fence => "fence",
            Self::Flush(_) => "flush",
        }
    }
}

/// Each protocol's part of one endpoint.
pub(crate) struct EndpointProtocols<Name> {
    pub wireup: wireup::Wireup<Name>,
    pub close: Option<close::Close>,
    pub flushes: flush::Flushes,
    pub heartbeats: heartbeat::Heartbeats,
    pub assembly: eager::Assembly,
    pub copy_balance: rendezvous::CopyBalance,
    pub filling: Option<reply::Filling>,
    pub attachments: rma::Attachments,
    /// Only a worker with several lanes has the memory for them.
    pub lanes: Option<&'static mut lanes::Lanes>,
}

impl<Name> EndpointProtocols<Name> {
    /// Makes them those of a new endpoint.
    pub fn reset(&mut self) {
        *self = Self { lanes: self.lanes.take(), ..Self::default() };
        if let Some(lanes) = &mut self.lanes {
            lanes.reset();
        }
    }
}

impl<Name> Default for EndpointProtocols<Name> {
    fn default() -> Self {
        Self {
            wireup: Default::default(),
            close: None,
            flushes: Default::default(),
            heartbeats: Default::default(),
            assembly: Default::default(),
            copy_balance: Default::default(),
            filling: None,
            attachments: Default::default(),
            lanes: None,
        }
    }
}
