//! What a worker can say about itself and its endpoints.

use core::fmt;

use crate::{
    progress::Context,
    state::endpoint::{EndpointEntry, State},
    transport::Transport,
    types::{BLOCK_BYTES, Endpoint, EndpointInfo, EndpointState, Error, Limits, Stats, Usage},
};

impl<T: Transport> Context<T> {
    /// Whether this is a forked child's copy of the worker, which it may only drop.
    pub fn is_forked_copy(&self) -> bool {
        self.environment.host().is_forked_copy()
    }

    /// The worker's limits.
    pub fn limits(&self) -> &Limits {
        &self.config.limits
    }

    /// The transport, for what it can say about itself.
    pub fn transport(&self) -> &T {
        &self.transport
    }

    /// The transport, for services of its own that need it exclusively.
    ///
    /// # Safety
    ///
    /// The caller does not replace it, and calls none of its [`Transport`] methods that take `&mut`.
    #[allow(unsafe_code)]
    pub unsafe fn transport_mut(&mut self) -> &mut T {
        &mut self.transport
    }

    /// The worker's counters. It takes time in proportion to the `peers` limit.
    pub fn stats(&self) -> Stats {
        Stats {
            traffic: self.counters.total(self.endpoints.iter().map(EndpointEntry::index)),
            unknown_messages: self.counters.unknown_messages(),
            queued: self.endpoints.iter().map(EndpointEntry::queued_operations).sum(),
            posted_receives: self.receives.count(),
            unexpected_messages: self.store.unexpected_count(),
            endpoints: self.endpoints.usage(),
            links: self.links.usage(),
            requests: self.requests.usage(),
            regions: self.regions.usage(),
            stored_messages: self.store.record_usage(),
            stored_bytes: self.store.byte_usage(),
        }
    }

    /// The endpoints that the program has not released.
    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.endpoints.iter().filter(|entry| entry.is_visible()).map(EndpointEntry::handle)
    }

    /// An endpoint's state, transport, thresholds and counters.
    pub fn endpoint_info(&self, peer: Endpoint) -> Result<EndpointInfo<'_>, Error> {
        let entry = self.endpoints.get(peer)?;
        let (wireup, thresholds) =
            (&self.protocols[peer.index() as usize].wireup, entry.thresholds());
        let (held, share) = (entry.receive_credit().held(), entry.receive_credit().share());
        let available = entry.send_credit().available();
        let bytes = |blocks: u32| (blocks as usize).saturating_mul(BLOCK_BYTES);
        Ok(EndpointInfo {
            state: match entry.state() {
                State::Ended(Error::Closed) => EndpointState::Closed,
                State::Ended(error) => EndpointState::Failed(error),
                _ if entry.is_closing() => EndpointState::Closing,
                State::Open => EndpointState::Connected,
                _ => EndpointState::Connecting,
            },
            peer: entry.peer_id(),
            private_data: wireup.peer_data(),
            listener: wireup.listener(),
            transport: Some(thresholds.link.name).filter(|name| !name.is_empty()),
            delivers_on_send: thresholds.link.delivers_on_commit,
            passed_over: wireup.passed_over(),
            immediate_limit: thresholds.immediate,
            eager_limit: thresholds.eager_tagged,
            lent_limit: thresholds.eager_active,
            direct_from: Some(thresholds.link.expose_from)
                .filter(|&from| from != usize::MAX)
                .map(|from| from.max(thresholds.eager_tagged + 1)),
            traffic: self.counters.traffic(peer.index()),
            queued: entry.queued_operations(),
            send_credit: available.messages as usize,
            send_credit_bytes: bytes(available.blocks),
            stored_messages: Usage {
                used: held.messages as usize,
                capacity: share.messages as usize,
            },
            stored_bytes: Usage { used: bytes(held.blocks), capacity: bytes(share.blocks) },
        })
    }
}

impl<T: Transport> fmt::Debug for Context<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("id", &self.config.worker_id())
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
