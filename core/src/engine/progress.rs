//! The progress loop.

use super::Context;
use crate::{Handler, callbacks::Pollers, transport::Transport};

/// The most frames in a pass, and the most link events. Each transport yields fewer.
const BUDGET: usize = 256;

impl<T: Transport> Context<T> {
    /// One bounded pass over everything. Returns the amount of work done.
    #[inline]
    pub(crate) fn pass(&mut self, handler: &mut (impl Handler<T> + ?Sized)) -> usize {
        self.keep_time();
        self.transport.poll(self.clock.now_ns);
        let mut work = handler.on_pass(self);
        while work < BUDGET {
            // Asked while no frame is taken, so that a panic in it leaves nothing half done.
            let holds = handler.holds();
            let Some(arrival) = self.transport.receive() else { break };
            self.take_frame(arrival, holds, handler);
            work += 1;
        }
        while work < 2 * BUDGET
            && let Some(event) = self.transport.event()
        {
            self.take_event(event);
            work += 1;
        }
        if self.pollers.intersects(Pollers::OWN) {
            work += self.run_own_pollers();
        }
        if !handler.holds() && self.pollers.contains(Pollers::COMPLETIONS) {
            work += self.show_completions(handler);
        }
        if !handler.holds() && self.pollers.contains(Pollers::NOTICES) {
            work += self.show_notices(handler);
        }
        work
    }

    /// Replies go first, so that they pass queued data.
    #[inline(never)]
    fn run_own_pollers(&mut self) -> usize {
        let mut work = 0;
        self.stopped = Pollers::empty();
        if self.pollers.contains(Pollers::REPLIES) {
            work += self.dispatch_replies();
        }
        if self.pollers.contains(Pollers::SENDS) {
            work += self.dispatch_sends();
        }
        if self.pollers.contains(Pollers::SLOW_PATH) {
            work += self.run_slow_path();
        }
        self.transport.push();
        work
    }
}
