//! Noticing a peer whose kernel has stopped answering.
//!
//! Keepalive covers an idle connection. With data under way the kernel would try for a quarter of
//! an hour, and `TCP_USER_TIMEOUT` would also end the connection to a peer that is only paused. So
//! links that were written to are checked until all their data is acknowledged.

use spinwire_core::transport::LinkId;

use super::Tcp;
use super::link::State;
use crate::common::nanoseconds;

const CHECKS_PER_TIMEOUT: u64 = 10;
const CHECKS_AT_ONCE: usize = 32;

impl Tcp {
    fn check_interval_ns(&self) -> u64 {
        nanoseconds(self.timeout) / CHECKS_PER_TIMEOUT
    }

    pub(super) fn check_later(&mut self, id: LinkId) {
        self.checks.push_back((id, self.now_ns + self.check_interval_ns()));
    }

    pub(super) fn check_health(&mut self) {
        let (now_ns, interval_ns) = (self.now_ns, self.check_interval_ns());
        for _ in 0..CHECKS_AT_ONCE {
            let Some((id, _)) = self.checks.pop_front_if(|(_, due_ns)| *due_ns <= now_ns) else {
                break;
            };
            let Some(link) = &mut self.links[id.index()] else { continue };
            let health = link.stream.health().ok().filter(|health| health.has_backlog);
            link.unanswered_since_ns = health.filter(|it| it.is_unanswered).map(|health| {
                let since_ns =
                    link.unanswered_since_ns.unwrap_or(now_ns.saturating_sub(interval_ns));
                since_ns.max(now_ns.saturating_sub(nanoseconds(health.silence)))
            });
            // The next check would be too late, and the first retransmission may have been missed.
            let limit_ns = (CHECKS_PER_TIMEOUT - 2) * interval_ns;
            let is_lost = link.unanswered_since_ns.is_some_and(|since| now_ns - since >= limit_ns);
            link.is_checked = health.is_some() && !is_lost;
            if link.is_checked {
                self.check_later(id);
            } else if is_lost {
                // Reading now yields what has arrived, and then the end.
                link.stream.shut_down();
                link.state = State::Draining;
                self.mark_readable(id);
            }
        }
    }
}
