//! Noticing a peer whose kernel has stopped answering, or a path that drops our data.
//!
//! Keepalive covers an idle connection. With data under way the kernel would try for a quarter of
//! an hour, and `TCP_USER_TIMEOUT` would also end the connection to a peer that is only paused. So
//! links that were written to are checked until all their data is acknowledged.

use spinwire_core::transport::LinkId;
use spinwire_linux::net::TcpHealth;

use super::Tcp;
use super::link::State;
use crate::common::nanoseconds;

const CHECKS_PER_TIMEOUT: u64 = 10;
const CHECKS_AT_ONCE: usize = 32;

/// What the checks so far have shown of one link.
#[derive(Default)]
pub(super) struct Health {
    /// Since when the peer's kernel has owed an answer.
    unanswered_since_ns: Option<u64>,
    /// The acknowledged bytes after which data keeps timing out, and since when. The peer may answer
    /// all the while, if the path drops only long segments.
    stalled: Option<(u64, u64)>,
}

impl Health {
    /// Returns for how long the link has been stuck.
    fn update(&mut self, report: TcpHealth, now_ns: u64, interval_ns: u64) -> u64 {
        let last_check_ns = now_ns.saturating_sub(interval_ns);
        let last_answer_ns = now_ns.saturating_sub(nanoseconds(report.silence));
        let since_ns = self.unanswered_since_ns.unwrap_or(last_check_ns).max(last_answer_ns);
        self.unanswered_since_ns = report.is_unanswered.then_some(since_ns);
        self.stalled = report.retransmitting_after.map(|bytes| {
            self.stalled.filter(|&(before, _)| before == bytes).unwrap_or((bytes, last_check_ns))
        });
        let starts = [self.unanswered_since_ns, self.stalled.map(|(_, since_ns)| since_ns)];
        starts.into_iter().flatten().min().map_or(0, |since_ns| now_ns.saturating_sub(since_ns))
    }
}

impl Tcp {
    fn check_interval_ns(&self) -> u64 {
        nanoseconds(self.timeout) / CHECKS_PER_TIMEOUT
    }

    pub(super) fn schedule_health_check(&mut self, id: LinkId) {
        self.health_checks.push_back((id, self.now_ns.saturating_add(self.check_interval_ns())));
    }

    pub(super) fn check_health(&mut self) {
        let (now_ns, interval_ns) = (self.now_ns, self.check_interval_ns());
        // The next check would be too late, and the first retransmission may have been missed.
        let limit_ns = (CHECKS_PER_TIMEOUT - 2) * interval_ns;
        for _ in 0..CHECKS_AT_ONCE {
            let due = self.health_checks.pop_front_if(|(_, due_ns)| *due_ns <= now_ns);
            let Some((id, _)) = due else { break };
            let Some(link) = &mut self.links[id.index()] else { continue };
            match link.stream.health().ok().filter(|report| report.has_backlog) {
                Some(report) if link.health.update(report, now_ns, interval_ns) < limit_ns => {
                    self.schedule_health_check(id);
                }
                Some(_) => {
                    // Reading now yields what has arrived, and then the end.
                    link.stream.shut_down();
                    (link.state, link.has_health_check) = (State::Draining, false);
                    self.mark_readable(id);
                }
                None => (link.health, link.has_health_check) = Default::default(),
            }
        }
    }
}
