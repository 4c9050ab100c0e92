//! The clock, housekeeping, timers and sleep.

use core::time::Duration;

use super::{Context, Handler};
use crate::state::{EndpointId, EndpointTask, Task, nanoseconds};
use crate::transport::Transport;
use crate::types::Error;

/// The most tasks in a pass.
const TASK_BUDGET: usize = 64;
/// How often a wait does the housekeeping, if the program has taken that upon itself.
const WAIT_HOUSEKEEPING_NS: u64 = 1_000_000;

impl<T: Transport> Context<T> {
    /// The last reading of the host's clock, for what runs in [`Handler::on_pass`].
    #[doc(hidden)]
    pub fn clock_ns(&self) -> u64 {
        self.clock.now_ns()
    }

    #[inline]
    pub(super) fn keep_time(&mut self) {
        if self.clock.count_pass() && self.clock.is_stale(self.environment.host_mut().coarse_time())
        {
            self.read_clock(false);
        }
    }

    #[cold]
    pub(crate) fn read_clock(&mut self, must_housekeep: bool) {
        let now_ns = self.environment.host_mut().now_ns();
        self.clock.set(now_ns);
        let has_slept = self.clock.disarm();
        if has_slept {
            self.transport.disarm();
            self.environment.host_mut().disarm();
        }
        let is_due = |every| self.clock.since_housekeeping_ns() >= nanoseconds(every);
        if must_housekeep || has_slept || self.config.housekeeping.is_some_and(is_due) {
            self.clock.note_housekeeping();
            self.transport.housekeep(now_ns);
            self.publish(false);
        }
        self.timers.advance(now_ns);
    }

    pub(super) fn run_after(&mut self, task: Task, delay_ns: u64) {
        self.timers.run_at(task, self.environment.now_ns().saturating_add(delay_ns));
    }

    pub(super) fn run_tasks(&mut self) -> usize {
        self.timers.begin_pass();
        let mut work = 0;
        while work < TASK_BUDGET
            && let Some(task) = self.timers.next()
        {
            match task {
                Task::Endpoint(endpoint, task) => self.run_endpoint_task(endpoint, task),
                Task::Link(link) => self.run_link_task(link),
            }
            work += 1;
        }
        work
    }

    fn run_endpoint_task(&mut self, endpoint: EndpointId, task: EndpointTask) {
        match task {
            EndpointTask::Connect => self.connect_link(endpoint),
            EndpointTask::WireupDeadline | EndpointTask::CloseDeadline => {
                self.fail(endpoint, Error::Timeout)
            }
            EndpointTask::RetrySends => {
                self.endpoints[endpoint].retry_turns(self.clock.now_ns());
                self.settle(endpoint);
            }
            EndpointTask::Close => self.step_close(endpoint),
            EndpointTask::Drain => self.step_drain(endpoint),
            EndpointTask::AnswerDrain => self.answer_drain(endpoint),
            EndpointTask::CheckPeer => self.check_peer(endpoint),
            EndpointTask::SendHeartbeat => self.send_heartbeat(endpoint),
            EndpointTask::Lanes => self.run_lanes(endpoint),
        }
    }

    /// Prepares to sleep, unless there is work. What only a handler can take counts if `has_handler`.
    pub(crate) fn prepare_sleep(&mut self, has_handler: bool) -> bool {
        // A handler's panic may have ended the last pass just after a full transport had found room.
        if self.queues.is_stopped() && self.run_queues_and_tasks() != 0 {
            return false;
        }
        let for_handler = self.requests.has_completions() || self.endpoints.any_awaits_handler();
        if self.queues.can_advance() || self.timers.has_ready() || (has_handler && for_handler) {
            return false;
        }
        self.clock.arm();
        if !self.transport.arm() {
            return false;
        }
        self.publish(true);
        let deadlines = [self.timers.deadline_ns(), self.transport.deadline_ns()];
        let (alarm_ns, host) = (deadlines.into_iter().flatten().min(), self.environment.host_mut());
        alarm_ns.is_none_or(|alarm_ns| alarm_ns > host.now_ns()) && host.arm(alarm_ns)
    }

    /// Whether a signal has come since the program last heard of one.
    pub(crate) fn take_signal(&mut self) -> bool {
        self.clock.take_signal() | self.environment.host_mut().take_signal()
    }

    pub(crate) fn deadline_after(&mut self, timeout: Duration) -> u64 {
        self.environment.host_mut().now_ns().saturating_add(nanoseconds(timeout))
    }

    /// Makes progress until `ready`, which is told the work of the last pass, has an answer.
    pub(crate) fn block_on<R>(
        &mut self,
        handler: &mut (impl Handler<T> + ?Sized),
        deadline_ns: u64,
        mut ready: impl FnMut(&mut Self, usize) -> Option<R>,
    ) -> Result<R, Error> {
        loop {
            let work = self.pass(handler);
            if let Some(answer) = ready(self, work) {
                return Ok(answer);
            }
            if self.clock.now_ns() >= deadline_ns {
                return Err(Error::Timeout);
            }
            if work == 0 && self.config.may_sleep && handler.may_sleep() {
                self.sleep(!handler.holds(), deadline_ns);
            } else if self.config.housekeeping.is_none()
                && self.clock.since_housekeeping_ns() >= WAIT_HOUSEKEEPING_NS
            {
                self.read_clock(true);
            }
        }
    }

    #[inline(never)]
    fn sleep(&mut self, has_handler: bool, deadline_ns: u64) {
        let is_armed = self.prepare_sleep(has_handler);
        let host = self.environment.host_mut();
        if is_armed {
            let timeout_ns = deadline_ns.saturating_sub(host.now_ns());
            host.sleep(timeout_ns);
        }
        if host.take_signal() {
            self.clock.note_signal();
        }
    }
}
