//! Closing a link: taking the caller's memory back from the device, and then the queue pair.
//!
//! A queue pair on a shared receive queue must be stopped, and destroyed only after its last-WQE
//! event. Sooner, it would take along any receive buffer that it had drawn and not yet completed.

use spinwire_core::transport::LinkId;
use spinwire_linux::monotonic_ns;
use spinwire_linux::verbs::QueuePair;

use super::connection::{Connection, State};
use super::links::Links;

/// How long `close` polls for a stopped send queue to be flushed. That takes microseconds.
const FLUSH_TIMEOUT_NS: u64 = 10_000_000;
/// How long a stopped queue pair waits for its last-WQE event, which some devices never send.
const LAST_WQE_TIMEOUT_NS: u64 = 1_000_000_000;

/// A closed link's queue pair, which uses no memory of the send side any more.
pub(super) struct Draining {
    pair: QueuePair,
    /// Unsignalled requests, each of which may still leave a completion.
    outstanding: u32,
    pub(super) until_ns: u64,
}

impl Links {
    pub(super) fn close(&mut self, link: LinkId) {
        let is_flushed = self.stop(link);
        let Some(connection) = self.connections[link.index()].take() else { return };
        let Connection { pair, signalled, outstanding, is_drained, id, .. } = *connection;
        drop(id);
        self.discard_arrivals(link);
        self.failed.retain(|&other| other != link);
        self.pending_grants.retain(|&other| other != link);
        self.events.purge(link);
        let Some(pair) = pair else { return };
        self.by_queue_pair.remove(&pair.number());
        let draining =
            Draining { pair, outstanding, until_ns: monotonic_ns() + LAST_WQE_TIMEOUT_NS };
        if is_flushed && !is_drained {
            return self.draining.push_back(draining);
        }
        // Only destroying a pair that does not flush keeps the device from the caller's memory.
        self.destroy(draining);
        self.free_slots.extend(signalled.iter().filter_map(|(_, in_flight)| in_flight.slot));
    }

    /// Stops a link's queue pair, and says whether every request that holds memory has completed.
    fn stop(&mut self, link: LinkId) -> bool {
        let Some(connection) = self.connection(link) else { return false };
        connection.state = State::Down;
        if connection.pair.as_ref().is_none_or(|pair| pair.stop().is_err()) {
            return false;
        }
        let deadline_ns = monotonic_ns() + FLUSH_TIMEOUT_NS;
        while self.connection(link).is_some_and(|connection| !connection.signalled.is_empty()) {
            // The clock is read first, so that a pause of this process is no timeout.
            let is_late = monotonic_ns() > deadline_ns;
            if self.poll_sends() == 0 && is_late {
                return false;
            }
        }
        true
    }

    /// A queue pair that fails by itself has this event before its link is closed.
    pub(super) fn on_last_wqe(&mut self, number: u32) {
        let place = self.draining.iter().position(|it| it.pair.number() == number);
        if let Some(draining) = place.and_then(|place| self.draining.remove(place)) {
            self.destroy(draining);
        } else if let Some(&link) = self.by_queue_pair.get(&number)
            && let Some(connection) = self.connection(link)
        {
            connection.is_drained = true;
        }
    }

    pub(super) fn expire_draining(&mut self, now_ns: u64) {
        if let Some(draining) = self.draining.pop_front_if(|it| it.until_ns <= now_ns) {
            self.destroy(draining);
        }
    }

    fn destroy(&mut self, Draining { pair, outstanding, .. }: Draining) {
        // Some providers remove a pair's completions with it, and others leave them behind.
        self.drain_completions();
        drop(pair);
        self.drain_completions();
        self.outstanding -= outstanding;
    }
}
