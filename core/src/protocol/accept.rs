//! Wireup, from the side that is called: by its address, or through a listener.

use super::wireup::Wireup;
use crate::state::{EndpointEntry, EndpointId, Endpoints, PendingControl, PendingEvents, State};
use crate::types::{Config, Error, LinkId, Listener, WorkerId};
use crate::wire::{Rejection, VERSIONS};

/// A hello that has passed its checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Caller {
    id: WorkerId,
    version: u8,
    listener: Option<Listener>,
}

/// What a hello means when both sides connect at once. They keep the link of the worker with the
/// greater identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Crossing {
    None,
    KeepOurs,
    /// This endpoint drops its link for the caller's.
    TakeTheirs(EndpointId),
}

impl Caller {
    /// Agrees on a version, and checks the secret of a caller that came to the worker's address.
    pub fn check(
        config: &Config,
        listener: Option<Listener>,
        (oldest, newest): (u8, u8),
        id: WorkerId,
        secret: u64,
    ) -> Result<Self, Rejection> {
        let version = newest.min(VERSIONS.1);
        if version < oldest.max(VERSIONS.0) {
            Err(Rejection::Error(Error::Version { oldest: VERSIONS.0, newest: VERSIONS.1 }))
        } else if listener.is_none() && secret != config.secret() {
            Err(Rejection::Error(Error::WrongWorker))
        } else {
            Ok(Self { id, version, listener })
        }
    }

    /// `may_be_crossed` says, once for an endpoint, that a hello may be one that crossed its own.
    pub fn crossing(
        &self,
        own_id: WorkerId,
        endpoints: &Endpoints,
        mut may_be_crossed: impl FnMut(EndpointId) -> bool,
    ) -> Crossing {
        if self.listener.is_some() || self.id == own_id {
            return Crossing::None;
        }
        let is_connecting =
            |it: &&EndpointEntry| matches!(it.state(), State::Connecting | State::AwaitingWelcome);
        if let Some(ours) = endpoints.with_peer_id(self.id).find(is_connecting) {
            let keeps = ours.state() == State::AwaitingWelcome && own_id > self.id;
            return if keeps { Crossing::KeepOurs } else { Crossing::TakeTheirs(ours.index()) };
        }
        // The hello of a link that the caller has given up for ours can arrive after its welcome.
        // If it is a new connection after all, the caller tries again, and is then let in.
        if own_id > self.id && endpoints.with_peer_id(self.id).any(|it| may_be_crossed(it.index()))
        {
            Crossing::KeepOurs
        } else {
            Crossing::None
        }
    }

    /// Makes the caller's link that of `endpoint`, and welcomes it unless the program must be asked.
    pub fn adopt<Name: Copy>(
        &self,
        wireup: &mut Wireup<Name>,
        endpoints: &mut Endpoints,
        endpoint: EndpointId,
        link: LinkId,
        private_data: &[u8],
    ) -> Result<(), Error> {
        endpoints[endpoint].set_link(link);
        endpoints[endpoint].set_state(State::AwaitingVerdict);
        wireup.note_incoming(self.listener);
        wireup.note_peer(endpoints, endpoint, self.id, self.version, private_data)?;
        match self.listener {
            Some(_) => endpoints[endpoint].raise_event(PendingEvents::CONNECT_REQUEST),
            None => welcome(&mut endpoints[endpoint]),
        }
        Ok(())
    }
}

pub(crate) fn welcome(endpoint: &mut EndpointEntry) {
    endpoint.set_state(State::AwaitingReady);
    endpoint.raise_control(PendingControl::WELCOME);
}
