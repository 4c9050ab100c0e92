//! Work that must not run in the current call stack, or not yet.

use super::EndpointId;
use crate::memory::{Arena, Links, List, TimerTree, footprint};
use crate::types::{Limits, LinkId};

/// What an endpoint can have to do later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndpointTask {
    Connect,
    WireupDeadline,
    /// Wakes the senders that no event of the link will wake.
    RetrySends,
    /// Takes the next step of a graceful close.
    Close,
    CloseDeadline,
    Drain,
    AnswerDrain,
    CheckPeer,
    SendHeartbeat,
    Lanes,
}

impl EndpointTask {
    const ALL: [Self; 10] = [
        Self::Connect,
        Self::WireupDeadline,
        Self::RetrySends,
        Self::Close,
        Self::CloseDeadline,
        Self::Drain,
        Self::AnswerDrain,
        Self::CheckPeer,
        Self::SendHeartbeat,
        Self::Lanes,
    ];

    pub fn of(self, endpoint: EndpointId) -> Task {
        Task::Endpoint(endpoint, self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Task {
    Endpoint(EndpointId, EndpointTask),
    /// Whatever a link without an endpoint waits for.
    Link(LinkId),
}

/// Every task that can exist has a numbered entry, so adding one never fails, and adding it twice
/// runs it once.
pub(crate) struct Timers {
    ready: List,
    /// For each ready entry, the pass during or after which it was added.
    ready_since: &'static mut [Option<u32>],
    links: &'static mut [Links],
    tree: TimerTree<&'static mut [u64]>,
    first_link_entry: u32,
    pass: u32,
}

const fn entries(limits: &Limits) -> usize {
    limits.peers * EndpointTask::ALL.len() + limits.links()
}

impl Timers {
    pub const fn bytes(limits: &Limits) -> usize {
        let entries = entries(limits);
        footprint::<Option<u32>>(entries)
            + footprint::<Links>(entries)
            + footprint::<u64>(2 * entries)
    }

    pub fn new(arena: &mut Arena, limits: &Limits) -> Self {
        let entries = entries(limits);
        Self {
            ready: List::default(),
            ready_since: arena.take(entries, || None),
            links: arena.take(entries, Links::default),
            tree: TimerTree::new(arena.take(2 * entries, || 0)),
            first_link_entry: (entries - limits.links()) as u32,
            pass: u32::MAX - 16,
        }
    }

    fn entry(&self, task: Task) -> u32 {
        match task {
            Task::Endpoint(endpoint, task) => {
                endpoint * EndpointTask::ALL.len() as u32 + task as u32
            }
            Task::Link(link) => self.first_link_entry + link.0,
        }
    }

    fn task(&self, entry: u32) -> Task {
        let kinds = EndpointTask::ALL.len() as u32;
        match entry.checked_sub(self.first_link_entry) {
            Some(link) => Task::Link(LinkId(link)),
            None => Task::Endpoint(entry / kinds, EndpointTask::ALL[(entry % kinds) as usize]),
        }
    }

    /// Runs a task in the next pass that begins.
    pub fn run_soon(&mut self, task: Task) {
        let entry = self.entry(task);
        if self.ready_since[entry as usize].is_none() {
            self.tree.clear(entry as usize);
            self.ready_since[entry as usize] = Some(self.pass);
            self.ready.push(self.links, entry);
        }
    }

    /// Runs a task at `due_ns`, instead of any earlier arrangement.
    pub fn run_at(&mut self, task: Task, due_ns: u64) {
        self.cancel(task);
        self.tree.set(self.entry(task) as usize, due_ns);
    }

    /// Runs a task at `due_ns`, unless it is due sooner.
    pub fn run_by(&mut self, task: Task, due_ns: u64) {
        let entry = self.entry(task) as usize;
        if self.ready_since[entry].is_none() {
            self.tree.set_if_sooner(entry, due_ns);
        }
    }

    pub fn cancel(&mut self, task: Task) {
        let entry = self.entry(task);
        match self.ready_since[entry as usize].take() {
            Some(_) => self.ready.remove(self.links, entry),
            None => self.tree.clear(entry as usize),
        }
    }

    pub fn cancel_all(&mut self, endpoint: EndpointId) {
        for task in EndpointTask::ALL {
            self.cancel(Task::Endpoint(endpoint, task));
        }
    }

    /// Makes ready the tasks that are due.
    pub fn advance(&mut self, now_ns: u64) {
        while let Some((entry, _)) = self.tree.pop(now_ns) {
            self.run_soon(self.task(entry as u32));
        }
    }

    /// When the first timed task is due.
    pub fn deadline_ns(&self) -> Option<u64> {
        self.tree.earliest_ns()
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn begin_pass(&mut self) {
        self.pass = self.pass.wrapping_add(1);
    }

    /// The oldest task that was ready before this pass began.
    pub fn next(&mut self) -> Option<Task> {
        let entry = self.ready.first()?;
        let task = self.task(entry);
        (self.ready_since[entry as usize] != Some(self.pass)).then(|| self.cancel(task))?;
        Some(task)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timers() -> Timers {
        Timers::new(&mut Arena::leaked(Timers::bytes(&Limits::TINY)), &Limits::TINY)
    }

    fn link(number: u32) -> Task {
        Task::Link(LinkId(number))
    }

    fn pass(timers: &mut Timers) -> Vec<Task> {
        timers.begin_pass();
        core::iter::from_fn(|| timers.next()).collect()
    }

    #[test]
    fn tasks_run_once_in_order_unless_cancelled() {
        let (mut timers, close) = (timers(), Task::Endpoint(0, EndpointTask::Close));
        for task in [link(3), close, link(3), link(2), link(0)] {
            timers.run_soon(task);
        }
        timers.cancel(link(2));
        assert_eq!(pass(&mut timers), [link(3), close, link(0)]);
        assert_eq!(pass(&mut timers), []);
    }

    #[test]
    fn task_added_during_a_pass_waits_for_the_next() {
        let mut timers = timers();
        timers.run_soon(link(1));
        for _ in 0..40 {
            timers.begin_pass();
            assert_eq!(timers.next(), Some(link(1)));
            timers.run_soon(link(1));
            assert_eq!(timers.next(), None);
        }
    }

    #[test]
    fn timed_task_waits_for_its_time() {
        let mut timers = timers();
        for (number, due_ns) in [(1, 30), (2, 20), (3, 10)] {
            timers.run_at(link(number), due_ns);
        }
        timers.cancel(link(3));
        assert_eq!(timers.deadline_ns(), Some(20));
        for (now_ns, expected) in [(19, vec![]), (20, vec![link(2)]), (99, vec![link(1)])] {
            timers.advance(now_ns);
            assert_eq!(pass(&mut timers), expected);
        }
        assert_eq!(timers.deadline_ns(), None);
    }
}
