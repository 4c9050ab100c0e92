//! Closing an endpoint without losing what it has reported as sent.

use std::time::{Duration, Instant};

use spinwire::{EndpointState, Error, Posted};

use super::{Port, Ports};
use crate::abi::FI_RECV;
use crate::status::report;

/// How long a close waits for peers.
const LINGER: Duration = Duration::from_secs(5);
/// How much longer it waits for a peer that is in the middle of writing a receive's buffer.
const GRACE: Duration = Duration::from_secs(5);

impl Port {
    /// Drives `siblings` meanwhile, since a peer in the same domain has no other thread to answer.
    pub(super) fn close(&mut self, siblings: &Ports) {
        if std::env::var("FI_SPINWIRE_STATS").is_ok_and(|value| !matches!(&*value, "" | "0")) {
            self.report_counters();
        }
        self.books.closing = true;
        self.books.untagged = Default::default();
        for &(request, operation) in self.books.pending.iter() {
            if operation.flags & FI_RECV != 0 {
                // One that has matched ends with its connection.
                let _ = self.worker.cancel(request);
            }
        }
        let start = Instant::now();
        loop {
            // A peer may connect at any time, and deserves a close too.
            self.close_connections(LINGER.saturating_sub(start.elapsed()));
            if self.books.pending.is_empty() || start.elapsed() > LINGER + GRACE {
                return;
            }
            siblings.progress();
            if self.progress() == 0 {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
    }

    fn close_connections(&mut self, timeout: Duration) {
        for peer in self.worker.endpoints().collect::<Vec<_>>() {
            let closed = match self.worker.endpoint_info(peer).map(|info| (info.state, info.queued))
            {
                Ok((EndpointState::Closing, _)) => continue,
                // Only a receive asked for this connection, so there is nothing to wait for.
                Ok((EndpointState::Connecting, 0)) => Err(Error::NotConnected),
                _ => self.worker.close(peer, timeout),
            };
            match closed {
                Ok(posted @ Posted::Pending(_)) => {
                    let operation = super::books::Operation::new(std::ptr::null_mut(), 0);
                    self.books.track(&mut self.worker, operation, posted);
                }
                Ok(Posted::Done(_)) => {}
                Err(_) => _ = self.worker.release(peer),
            }
        }
    }

    fn report_counters(&self) {
        let peers = &self.books.connections;
        let peers: String =
            peers.iter().map(|(name, count)| format!(" {name}_peers={count}")).collect();
        let traffic = self.worker.stats().traffic;
        report(format_args!(
            "messages_sent={} bytes_sent={} messages_received={} bytes_received={}{peers}",
            traffic.messages_sent,
            traffic.bytes_sent,
            traffic.messages_received,
            traffic.bytes_received,
        ));
    }
}
