//! One pass of the progress loop.

use super::{Context, Handler};
use crate::state::Arbiters;
use crate::transport::Transport;
use crate::types::LinkEvent;

/// The most frames in a pass, and the most link events. Each transport yields fewer.
const BUDGET: usize = 256;

impl<T: Transport> Context<T> {
    /// Does a bounded amount of everything. Returns the amount of work done.
    #[inline]
    pub(crate) fn pass(&mut self, handler: &mut (impl Handler<T> + ?Sized)) -> usize {
        self.keep_time();
        self.transport.poll(self.clock.now_ns());
        let own_work = handler.on_pass(self);

        let mut work = 0;
        while work < BUDGET {
            // Asked while no frame is taken, so that a panic in it leaves nothing half done.
            let holds = handler.holds();
            let Some(arrival) = self.transport.receive() else { break };
            work += self.take_frame(arrival, holds, handler);
        }
        if let Some(event) = self.transport.event() {
            work += self.take_link_events(event);
        }
        if self.queues.is_scheduled() || self.timers.has_ready() {
            work += self.run_queues_and_tasks();
        }
        if !handler.holds() && self.requests.has_completions() {
            work += self.deliver_completions(handler);
        }
        if !handler.holds() && self.endpoints.any_awaits_handler() {
            work += self.deliver_events(handler);
        }
        work + own_work
    }

    #[inline(never)]
    fn take_link_events(&mut self, first: LinkEvent) -> usize {
        self.take_link_event(first);
        let mut work = 1;
        while work < BUDGET
            && let Some(event) = self.transport.event()
        {
            self.take_link_event(event);
            work += 1;
        }
        work
    }

    #[inline(never)]
    pub(super) fn run_queues_and_tasks(&mut self) -> usize {
        let mut work = 0;
        for arbiter in self.queues.begin_pass() {
            work += match arbiter {
                Arbiters::REPLIES => self.dispatch_replies(),
                _ => self.dispatch_requests(),
            };
        }
        work += self.run_tasks();
        self.transport.push();
        work
    }
}
