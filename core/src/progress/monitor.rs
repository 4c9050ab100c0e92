//! Describes the worker and its endpoints: to the program, and to the host for other processes.

use super::Context;
use crate::state::{EndpointEntry, EndpointId, State};
use crate::transport::Transport;
use crate::types::{BLOCK_BYTES, EndpointInfo, EndpointState, Error, Sample, Stats, Usage};

/// The most endpoints that are sampled in one housekeeping, and before one sleep.
const ENDPOINTS_AWAKE: usize = 4;
const ENDPOINTS_BEFORE_SLEEP: usize = 32;

impl<T: Transport> Context<T> {
    pub(crate) fn collect_stats(&self) -> Stats {
        // Without the count, each walk would go on through all the free slots.
        let live = || self.endpoints.iter().take(self.endpoints.usage().used);
        Stats {
            traffic: self.counters.total(live().map(EndpointEntry::traffic)),
            unknown_messages: self.counters.unknown_messages(),
            queued: live().map(EndpointEntry::queued_operations).sum(),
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

    /// All but the lanes and the routes that were passed over, so that it borrows nothing.
    pub(crate) fn describe(&self, endpoint: EndpointId) -> EndpointInfo<'static> {
        let entry = &self.endpoints[endpoint];
        let heartbeats = &self.protocols[endpoint].heartbeats;
        let (wireup, thresholds) = (&self.protocols[endpoint].wireup, entry.thresholds());
        let (held, share) = (entry.receive_credit().held(), entry.receive_credit().share());
        let available = entry.send_credit().available();
        let bytes = |blocks: u32| (blocks as usize).saturating_mul(BLOCK_BYTES);
        EndpointInfo {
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
            passed_over: &[],
            immediate_limit: thresholds.immediate,
            eager_limit: thresholds.eager_tagged,
            lent_limit: thresholds.eager_active,
            direct_from: Some(thresholds.link.expose_from)
                .filter(|&from| from != usize::MAX)
                .map(|from| from.max(thresholds.eager_tagged + 1)),
            traffic: entry.traffic(),
            queued: entry.queued_operations(),
            send_credit: available.messages as usize,
            send_credit_bytes: bytes(available.blocks),
            stored_messages: Usage { used: held.messages as _, capacity: share.messages as _ },
            stored_bytes: Usage { used: bytes(held.blocks), capacity: bytes(share.blocks) },
            origin: wireup.origin(),
            unread_messages: self.unread_messages(entry),
            blocked_by: entry.blocker(),
            since_heard: heartbeats.since_heard(entry, self.clock.now_ns()),
            is_silent: heartbeats.is_silent(),
            lanes: &[],
        }
    }

    /// Credit comes back in batches, so the transport's own count is closer, where it has one.
    fn unread_messages(&self, entry: &EndpointEntry) -> usize {
        if !entry.is_open() {
            return 0;
        }
        let available = entry.send_credit().available().messages;
        let uncredited = entry.thresholds().peer_messages.saturating_sub(available) as usize;
        if self.transport.is_all_read(entry.link()) { 0 } else { uncredited }
    }

    /// Goes on with the round in which each endpoint is sampled once.
    pub(super) fn publish(&mut self, is_asleep: bool) {
        let (now_ns, count) = (self.clock.now_ns(), self.endpoints.usage().used);
        self.environment.publish(Sample::Pass { now_ns, is_asleep });
        if self.sampling.begin_round(now_ns, count, is_asleep.then_some(ENDPOINTS_BEFORE_SLEEP)) {
            self.environment.publish(Sample::Worker(&self.collect_stats()));
        }
        for _ in 0..if is_asleep { ENDPOINTS_BEFORE_SLEEP } else { ENDPOINTS_AWAKE } {
            let Some(index) = self.sampling.next(&self.endpoints) else { break };
            self.protocols[index].heartbeats.observe(&self.endpoints[index], now_ns);
            let info = Some(&self.describe(index));
            self.environment.publish(Sample::Endpoint { index, now_ns, info });
        }
    }
}
