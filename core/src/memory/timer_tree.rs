//! Numbered timers, of which the earliest is known at once.

use core::ops::DerefMut;

const NEVER: u64 = u64::MAX;

/// A tournament tree: each node holds the earlier deadline of its two children.
pub(crate) struct TimerTree<Nodes> {
    /// Node 1 is the root, and the second half are the timers' own deadlines.
    nodes: Nodes,
}

impl<Nodes: DerefMut<Target = [u64]>> TimerTree<Nodes> {
    /// Half as many timers as `nodes`, none of them set.
    pub fn new(mut nodes: Nodes) -> Self {
        nodes.fill(NEVER);
        Self { nodes }
    }

    pub fn earliest_ns(&self) -> Option<u64> {
        Some(self.nodes[1]).filter(|&deadline_ns| deadline_ns != NEVER)
    }

    pub fn set(&mut self, timer: usize, deadline_ns: u64) {
        let mut node = self.nodes.len() / 2 + timer;
        let mut earliest_ns = deadline_ns;
        while node > 0 && core::mem::replace(&mut self.nodes[node], earliest_ns) != earliest_ns {
            earliest_ns = earliest_ns.min(self.nodes[node ^ 1]);
            node /= 2;
        }
    }

    /// Sets a timer unless it is due sooner. Busy links keep putting their deadlines off, and it
    /// is cheaper to find that out when the timer fires.
    pub fn set_if_sooner(&mut self, timer: usize, deadline_ns: u64) {
        if deadline_ns < self.nodes[self.nodes.len() / 2 + timer] {
            self.set(timer, deadline_ns);
        }
    }

    pub fn clear(&mut self, timer: usize) {
        self.set(timer, NEVER);
    }

    /// Clears a timer that is due, and returns it with its deadline.
    pub fn pop(&mut self, now_ns: u64) -> Option<(usize, u64)> {
        let deadline_ns = self.earliest_ns().filter(|&deadline_ns| deadline_ns <= now_ns)?;
        let (mut node, timers) = (1, self.nodes.len() / 2);
        while node < timers {
            node = 2 * node + usize::from(self.nodes[2 * node] != deadline_ns);
        }
        self.clear(node - timers);
        Some((node - timers, deadline_ns))
    }
}
