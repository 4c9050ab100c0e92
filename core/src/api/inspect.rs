//! What a worker can say about itself and its endpoints.

use core::fmt;

use crate::progress::Context;
use crate::state::EndpointEntry;
use crate::transport::Transport;
use crate::types::{Endpoint, EndpointInfo, Error, Limits, Stats};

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
        self.collect_stats()
    }

    /// The endpoints that the program has not released.
    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.endpoints.iter().filter(|entry| entry.is_visible()).map(EndpointEntry::handle)
    }

    /// An endpoint's state, transport, thresholds and counters.
    pub fn endpoint_info(&self, peer: Endpoint) -> Result<EndpointInfo<'_>, Error> {
        self.endpoints.get(peer)?;
        let protocols = &self.protocols[peer.index()];
        let passed_over = protocols.wireup.passed_over();
        let lanes = protocols.lanes.as_ref().map_or(&[][..], |lanes| lanes.infos());
        Ok(EndpointInfo { passed_over, lanes, ..self.describe(peer.index()) })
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
