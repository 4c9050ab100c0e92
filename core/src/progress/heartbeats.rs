//! The timers of heartbeats.

use super::Context;
use crate::protocol::heartbeat;
use crate::state::{EndpointId, EndpointTask, PendingControl};
use crate::transport::Transport;

impl<T: Transport> Context<T> {
    /// Wireup has finished.
    pub(super) fn start_heartbeats(&mut self, endpoint: EndpointId) {
        let Some(period_ns) = heartbeat::period_ns(&self.config) else { return };
        if self.endpoints[endpoint].thresholds().peer_is_extended {
            self.endpoints[endpoint].raise_control(PendingControl::HEARTBEAT);
        }
        self.run_after(EndpointTask::CheckPeer.of(endpoint), period_ns);
    }

    pub(super) fn check_peer(&mut self, endpoint: EndpointId) {
        let (entry, protocols) = (&mut self.endpoints[endpoint], &mut self.protocols[endpoint]);
        protocols.heartbeats.check(entry, self.clock.now_ns());
        if !entry.thresholds().peer_is_extended {
            protocols.flushes.ping(entry);
        }
        if let Some(period_ns) = heartbeat::period_ns(&self.config) {
            self.run_after(EndpointTask::CheckPeer.of(endpoint), period_ns);
        }
        self.settle(endpoint);
    }

    pub(super) fn on_heartbeat(&mut self, endpoint: EndpointId, period_ns: u64) {
        if self.protocols[endpoint].heartbeats.on_heartbeat(period_ns) {
            self.timers.run_soon(EndpointTask::SendHeartbeat.of(endpoint));
        }
    }

    pub(super) fn send_heartbeat(&mut self, endpoint: EndpointId) {
        if let Some(period_ns) = self.protocols[endpoint].heartbeats.peer_period_ns() {
            self.endpoints[endpoint].raise_control(PendingControl::HEARTBEAT);
            self.run_after(EndpointTask::SendHeartbeat.of(endpoint), period_ns);
            self.settle(endpoint);
        }
    }
}
