//! The table of links. A link may come before its endpoint, and outlast it.

use super::EndpointId;
use crate::memory::{Arena, FlatPool, List};
use crate::types::{Endpoint, LinkId, Listener, Usage};
use crate::wire::Rejection;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Role {
    Owned(Endpoint),
    /// It is a further lane of an endpoint, with this number.
    Lane(EndpointId, u8),
    /// It came in, to this listener or to the worker's address.
    AwaitingHello(Option<Listener>),
    /// It waits for room to send its rejection.
    Rejecting(Rejection),
    #[default]
    Closed,
}

impl Role {
    fn is_unaccepted(self) -> bool {
        matches!(self, Self::AwaitingHello(_) | Self::Rejecting(_))
    }

    pub fn endpoint(self) -> Option<Endpoint> {
        if let Self::Owned(endpoint) = self { Some(endpoint) } else { None }
    }
}

pub(crate) struct Links {
    roles: FlatPool<Role, 1>,
    /// Incoming links that have no endpoint, oldest first.
    unaccepted: List,
}

impl Links {
    pub const fn bytes(capacity: usize) -> usize {
        FlatPool::<Role, 1>::bytes(capacity)
    }

    pub fn new(arena: &mut Arena, capacity: usize) -> Self {
        Self { roles: FlatPool::new(arena, capacity, 0), unaccepted: List::default() }
    }

    pub fn usage(&self) -> Usage {
        self.roles.usage()
    }

    /// Takes a link's number. Its role is `Closed` until it is given another.
    pub fn open(&mut self) -> Option<LinkId> {
        self.roles.take().map(|(handle, _)| LinkId(handle.index()))
    }

    pub fn free(&mut self, link: LinkId) {
        self.set_role(link, Role::Closed);
        self.roles.free(link.0);
    }

    #[inline]
    pub fn role(&self, link: LinkId) -> Role {
        self.roles[link.0]
    }

    pub fn set_role(&mut self, link: LinkId, role: Role) {
        if core::mem::replace(&mut self.roles[link.0], role).is_unaccepted() {
            self.unaccepted.remove(&mut self.roles, link.0);
        }
        if role.is_unaccepted() {
            self.unaccepted.push(&mut self.roles, link.0);
        }
    }

    pub fn owner(&self, link: LinkId) -> Option<EndpointId> {
        self.role(link).endpoint().map(Endpoint::index)
    }

    /// The endpoint of which a link is a lane, first or further, and the lane's number.
    pub fn lane(&self, link: LinkId) -> Option<(EndpointId, usize)> {
        match self.role(link) {
            Role::Lane(endpoint, lane) => Some((endpoint, lane.into())),
            role => role.endpoint().map(|endpoint| (endpoint.index(), 0)),
        }
    }

    pub fn oldest_unaccepted(&self) -> Option<LinkId> {
        self.unaccepted.first().map(LinkId)
    }

    /// The first link in use from number `first` on.
    pub fn next_from(&self, first: u32) -> Option<LinkId> {
        self.roles.next_live(first).map(LinkId)
    }
}
