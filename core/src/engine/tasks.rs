//! What the slow path's entries stand for.

use super::{Context, peer::Owed};
use crate::{
    Error, Limits,
    callbacks::Pollers,
    data::no_unwind,
    transport::{LinkId, Transport},
};

/// The most tasks in a pass.
const BUDGET: usize = 64;

/// A task of one peer. Each link has one more, after those of all peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Task {
    Dial,
    WireupDeadline,
    /// Sends the control frames that a full transport refused.
    Control,
    /// Tells the peer, after the flush of a graceful close.
    Close,
    CloseDeadline,
    Destroy,
}

impl Task {
    pub const ALL: [Self; 6] = [
        Self::Dial,
        Self::WireupDeadline,
        Self::Control,
        Self::Close,
        Self::CloseDeadline,
        Self::Destroy,
    ];

    /// This task's entry for `peer`.
    pub fn of(self, peer: u32) -> u32 {
        peer * Self::ALL.len() as u32 + self as u32
    }
}

pub(super) const fn entries(limits: &Limits) -> usize {
    limits.peers * Task::ALL.len() + limits.links()
}

impl<T: Transport> Context<T> {
    pub(crate) fn link_task(&self, link: LinkId) -> u32 {
        (self.config.limits.peers * Task::ALL.len()) as u32 + link.0
    }

    pub(crate) fn defer(&mut self, entry: u32) {
        self.slow_path.add(entry);
        self.pollers |= Pollers::SLOW_PATH;
    }

    pub(crate) fn defer_for(&mut self, entry: u32, delay_ns: u64) {
        let now_ns = no_unwind(|| self.host.now_ns());
        self.slow_path.add_at(entry, now_ns.saturating_add(delay_ns));
    }

    pub(super) fn run_slow_path(&mut self) -> usize {
        self.slow_path.begin_pass();
        let mut work = 0;
        while work < BUDGET
            && let Some(entry) = self.slow_path.next()
        {
            self.run_task(entry);
            work += 1;
        }
        self.pollers.set(Pollers::SLOW_PATH, self.slow_path.has_ready());
        work
    }

    fn run_task(&mut self, entry: u32) {
        if let Some(link) = entry.checked_sub(self.link_task(LinkId(0))) {
            return self.tend_link(LinkId(link));
        }
        let peer = entry / Task::ALL.len() as u32;
        match Task::ALL[entry as usize % Task::ALL.len()] {
            Task::Dial => self.dial(peer),
            Task::WireupDeadline | Task::CloseDeadline => self.fail(peer, Error::Timeout),
            Task::Control => self.owe(peer, Owed::empty()),
            Task::Close => self.step_close(peer),
            Task::Destroy => self.peers.free(peer),
        }
    }
}
