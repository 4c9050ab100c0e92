//! What a worker knows of one link, which may come before its endpoint and outlast it.

use super::{
    Context,
    operation::{ROLL, Stage},
};
use crate::{
    Endpoint, Error, Listener,
    memory::List,
    protocol::remote::Loans,
    transport::{LinkId, Revocation, Transport},
    wire::Rejection,
};

/// How often a closed link that its peer can still write through is looked at.
const RELEASE_RETRY_NS: u64 = 5_000_000;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Role {
    Owned(Endpoint),
    /// It came in, to this listener or to the worker's address, and has not greeted yet.
    Stranger(Option<Listener>),
    /// It waits for room to be turned down.
    Rejecting(Rejection),
    #[default]
    Closed,
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Link {
    pub role: Role,
    /// Requests whose memory the peer was writing when the link was closed.
    pub held: List<ROLL>,
    pub loans: Loans,
}

impl<T: Transport> Context<T> {
    /// Takes a link's number. A stranger that has had the longest to greet makes room for the next.
    pub(crate) fn open_link(&mut self, role: Role) -> Option<LinkId> {
        let taken = self.links.take().map(|(handle, link)| {
            *link = Link { role, ..Link::default() };
            LinkId(handle.index())
        });
        if self.links.used() == self.links.capacity()
            && let Some(oldest) = self.strangers.first()
        {
            self.trace_step("wireup", "stranger evicted");
            self.close_link(LinkId(oldest));
        }
        taken
    }

    #[inline]
    pub(crate) fn owner(&self, link: LinkId) -> Option<u32> {
        match self.links[link.0].role {
            Role::Owned(endpoint) => Some(endpoint.0.index()),
            _ => None,
        }
    }

    pub(crate) fn set_role(&mut self, link: LinkId, role: Role) {
        if let Role::Stranger(_) | Role::Rejecting(_) =
            core::mem::replace(&mut self.links[link.0].role, role)
        {
            self.strangers.remove(&mut self.links, link.0);
            self.slow_path.remove(self.link_task(link));
        }
    }

    /// Closes a link now, and frees it from the slow path, when nothing of it is lent any more.
    pub(crate) fn close_link(&mut self, link: LinkId) {
        self.set_role(link, Role::Closed);
        self.transport.close(link);
        self.defer(self.link_task(link));
    }

    /// Closes a peer's link, if it has one, and returns it.
    pub(crate) fn unlink(&mut self, peer: u32) -> Option<LinkId> {
        let state = &mut self.peers[peer];
        state.owed = Default::default();
        let link = core::mem::take(&mut state.linked).then_some(state.link)?;
        self.detach_all(peer);
        self.close_link(link);
        Some(link)
    }

    /// A link has ended, or its peer has said something after which it must.
    #[cold]
    pub(crate) fn link_down(&mut self, link: LinkId, error: Error) {
        match self.links[link.0].role {
            Role::Owned(endpoint) if self.peers[endpoint.0.index()].is_open() => {
                self.fail(endpoint.0.index(), error)
            }
            Role::Owned(endpoint) => self.wireup_failed(endpoint.0.index(), error),
            Role::Stranger(_) | Role::Rejecting(_) => self.close_link(link),
            Role::Closed => {}
        }
    }

    /// A stranger's time is up, or a rejection or a release is due for another try.
    pub(super) fn tend_link(&mut self, link: LinkId) {
        let role = self.links[link.0].role;
        match role {
            Role::Owned(_) => {}
            Role::Stranger(_) => {
                self.trace_step("wireup", "stranger expired");
                self.close_link(link);
            }
            Role::Rejecting(_) => self.send_rejection(link),
            Role::Closed if self.release_link(link) => {}
            Role::Closed => self.defer_for(self.link_task(link), RELEASE_RETRY_NS),
        }
    }

    /// Frees a closed link, and what it held, unless its peer can still write our memory.
    pub(crate) fn release_link(&mut self, link: LinkId) -> bool {
        let mut next = self.links[link.0].held.first();
        while let Some(request) = next {
            next = self.links[link.0].held.after(&self.requests, request);
            if self.take_back(link, request) {
                self.links[link.0].held.remove(&mut self.requests, request);
                self.complete(request);
            }
        }
        let released = self.links[link.0].held.is_empty() && self.transport.release(link);
        if released {
            self.end_loans(link);
            self.links.free(link.0);
        }
        released
    }

    /// Revokes what a request has exposed on a closed link. If the peer is writing, it is held.
    pub(crate) fn take_back(&mut self, link: LinkId, request: u32) -> bool {
        let operation = &mut self.requests[request];
        let exposure = operation.work.exposure.map(|(exposure, _)| exposure);
        if exposure.is_none_or(|exposure| self.transport.revoke(link, exposure) != Revocation::Busy)
        {
            operation.work.exposure = None;
            return true;
        }
        if core::mem::replace(&mut operation.stage, Stage::Held) != Stage::Held {
            self.links[link.0].held.push(&mut self.requests, request);
            self.trace_step("failure", "peer is writing");
        }
        false
    }
}
