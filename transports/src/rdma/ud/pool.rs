//! Which link has which send queue.
//!
//! A link takes a queue when it has something to send, and gives it back once that has left. While
//! others wait, it may post only a quota, and then joins them at the back.

use spinwire_core::arbiter::{Answer, Arbiter, Group};
use spinwire_core::memory::Links;
use spinwire_core::transport::LinkId;

/// The datagrams that a link may post in one lease while others wait.
const QUOTA: u32 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum LinkState {
    None,
    Waiting,
    Holding(usize),
}

#[derive(Clone, Copy)]
struct Lease {
    link: LinkId,
    posted: u32,
    /// The passes for which the queue is kept although nothing was posted yet.
    grace_passes: usize,
}

pub(super) struct Pool {
    leases: Vec<Option<Lease>>,
    states: Vec<LinkState>,
    /// A waiting link is a group with itself as its only element.
    arbiter: Arbiter<0, Vec<Group>>,
    nodes: Vec<Links>,
    waiting: usize,
    pub(super) leases_given: u64,
    pub(super) waits: u64,
}

impl Pool {
    pub(super) fn new(queues: usize, links: usize) -> Self {
        Self {
            leases: vec![None; queues],
            states: vec![LinkState::None; links],
            arbiter: Arbiter::new(vec![Group::default(); links], 1),
            nodes: vec![Links::default(); links],
            waiting: 0,
            leases_given: 0,
            waits: 0,
        }
    }

    pub(super) fn held_by(&self, link: LinkId) -> Option<usize> {
        match self.states[link.index()] {
            LinkState::Holding(queue) => Some(queue),
            LinkState::None | LinkState::Waiting => None,
        }
    }

    /// The queue on which `link` may post one datagram now. Without one, it waits its turn.
    pub(super) fn request(&mut self, link: LinkId) -> Option<usize> {
        if self.states[link.index()] == LinkState::None {
            match self.free_queue().filter(|_| self.waiting == 0) {
                Some(queue) => self.assign(queue, link),
                None => {
                    self.states[link.index()] = LinkState::Waiting;
                    self.arbiter.push(&mut self.nodes[..], link.0, link.0);
                    self.arbiter.schedule(link.0);
                    self.waiting += 1;
                    self.waits += 1;
                }
            }
        }
        let queue = self.held_by(link)?;
        let lease =
            self.leases[queue].as_mut().filter(|it| it.posted < QUOTA || self.waiting == 0)?;
        (lease.posted, lease.grace_passes) = (lease.posted.saturating_add(1), 0);
        Some(queue)
    }

    /// Takes back the queues that are idle, and assigns them to the links that have waited longest.
    pub(super) fn rotate(&mut self, is_idle: impl Fn(usize) -> bool) {
        for (queue, place) in self.leases.iter_mut().enumerate() {
            match place {
                Some(lease) if lease.grace_passes > 0 => lease.grace_passes -= 1,
                Some(lease) if is_idle(queue) => {
                    self.states[lease.link.index()] = LinkState::None;
                    *place = None;
                }
                _ => {}
            }
        }
        let mut budget = self.arbiter.begin(self.leases.len() as u32);
        while let Some((turn, queue)) = self.arbiter.next(&mut budget).zip(self.free_queue()) {
            self.arbiter.answer(&mut self.nodes[..], &mut budget, turn, Answer::Remove);
            self.waiting -= 1;
            self.assign(queue, LinkId(turn.element));
        }
    }

    /// Forgets a link. What it has posted still leaves, ahead of the next link's datagrams.
    pub(super) fn leave(&mut self, link: LinkId) {
        match std::mem::replace(&mut self.states[link.index()], LinkState::None) {
            LinkState::None => {}
            LinkState::Holding(queue) => self.leases[queue] = None,
            LinkState::Waiting => {
                self.arbiter.remove(&mut self.nodes[..], link.0, link.0);
                self.waiting -= 1;
            }
        }
    }

    fn free_queue(&self) -> Option<usize> {
        self.leases.iter().position(Option::is_none)
    }

    fn assign(&mut self, queue: usize, link: LinkId) {
        // Refused links are tried again a few dozen in a pass, so this one's turn may take a
        // while. It may also never come, if its data was acknowledged meanwhile.
        let grace_passes = 2 + self.waiting / 16;
        self.leases[queue] = Some(Lease { link, posted: 0, grace_passes });
        self.states[link.index()] = LinkState::Holding(queue);
        self.leases_given += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_links_get_equal_shares() {
        let (mut pool, mut posted) = (Pool::new(4, 64), [0_u32; 64]);
        for _ in 0..160 {
            for link in 0..64 {
                let granted = (0..2 * QUOTA).map_while(|_| pool.request(LinkId(link)));
                posted[link as usize] += granted.count() as u32;
            }
            pool.rotate(|_| true);
        }
        let (least, most) = (posted.iter().min().unwrap(), posted.iter().max().unwrap());
        assert!(*least >= 9 * QUOTA && most - least <= 2 * QUOTA, "{posted:?}");
    }

    #[test]
    fn queue_stays_with_its_link_until_it_is_idle() {
        let mut pool = Pool::new(1, 2);
        assert_eq!((pool.request(LinkId(0)), pool.request(LinkId(1))), (Some(0), None));
        pool.rotate(|_| false);
        assert_eq!(pool.request(LinkId(1)), None);
        pool.rotate(|_| true);
        assert_eq!((pool.request(LinkId(0)), pool.request(LinkId(1))), (None, Some(0)));
    }

    #[test]
    fn link_that_leaves_or_loses_interest_blocks_nobody() {
        let mut pool = Pool::new(1, 4);
        (0..4).for_each(|link| _ = pool.request(LinkId(link)));
        pool.leave(LinkId(0));
        pool.leave(LinkId(1));
        (0..4).for_each(|_| pool.rotate(|_| true));
        assert_eq!(pool.request(LinkId(3)), Some(0));
    }
}
