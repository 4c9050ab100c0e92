//! Which links need attention, now or at some time.

use super::Storage;
use crate::{Error, transport::LinkId};

/// A FIFO in which a link stands at most once.
pub(super) struct Queue<S: Storage> {
    ring: S::Array<LinkId>,
    queued: S::Array<bool>,
    front: usize,
    len: usize,
}

impl<S: Storage> Queue<S> {
    pub fn new(storage: &mut S, links: usize) -> Result<Self, Error> {
        let (ring, queued) =
            (storage.array(links, |_| LinkId(0))?, storage.array(links, |_| false)?);
        Ok(Self { ring, queued, front: 0, len: 0 })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, link: LinkId) {
        if !core::mem::replace(&mut self.queued[link.index()], true) {
            let back = (self.front + self.len) % self.ring.len();
            self.ring[back] = link;
            self.len += 1;
        }
    }

    pub fn pop(&mut self) -> Option<LinkId> {
        self.len = self.len.checked_sub(1)?;
        let link = self.ring[self.front];
        self.front = (self.front + 1) % self.ring.len();
        self.queued[link.index()] = false;
        Some(link)
    }
}

/// One timer for each link, as a tournament: a node holds the earlier of its two children.
pub(super) struct Timers<S: Storage> {
    /// Node 1 is the root, and the second half are the links' own deadlines.
    nodes: S::Array<u64>,
}

impl<S: Storage> Timers<S> {
    pub const NEVER: u64 = u64::MAX;

    pub fn new(storage: &mut S, links: usize) -> Result<Self, Error> {
        Ok(Self { nodes: storage.array(2 * links, |_| Self::NEVER)? })
    }

    pub fn earliest_ns(&self) -> u64 {
        self.nodes[1]
    }

    pub fn set(&mut self, link: LinkId, deadline_ns: u64) {
        let mut node = self.nodes.len() / 2 + link.index();
        self.nodes[node] = deadline_ns;
        while node > 1 {
            self.nodes[node / 2] = self.nodes[node].min(self.nodes[node ^ 1]);
            node /= 2;
        }
    }

    /// Sets a timer unless it is due sooner. Busy links keep putting their deadlines off, and it
    /// is cheaper to find that out when the timer fires.
    pub fn hasten(&mut self, link: LinkId, deadline_ns: u64) {
        if deadline_ns < self.nodes[self.nodes.len() / 2 + link.index()] {
            self.set(link, deadline_ns);
        }
    }

    /// Clears a timer that is due, and returns its link and its deadline.
    pub fn pop(&mut self, now_ns: u64) -> Option<(LinkId, u64)> {
        let (deadline_ns, links) = (self.earliest_ns(), self.nodes.len() / 2);
        if deadline_ns > now_ns || deadline_ns == Self::NEVER {
            return None;
        }
        let mut node = 1;
        while node < links {
            node = 2 * node + usize::from(self.nodes[2 * node] != deadline_ns);
        }
        let link = LinkId((node - links) as u32);
        self.set(link, Self::NEVER);
        Some((link, deadline_ns))
    }
}
