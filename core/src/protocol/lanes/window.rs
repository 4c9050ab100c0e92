//! How many pieces a lane may have at once.
//!
//! Too few leave a long path idle. Too many queue up on a slow lane, and hold back the end of a
//! transfer that another lane could have finished. So the number follows the time that pieces take.

use super::DEPTH;

/// One piece moves while the next is asked for.
const LEAST: usize = 2;
/// Delay that a pass of either side can cause, and that therefore says nothing of the path.
const SLACK_NS: u64 = 1_000_000;

pub(super) struct Window {
    limit: usize,
    used: usize,
    /// What a piece takes if it does not queue. It is measured anew after each pause.
    unloaded_ns: u64,
}

impl Default for Window {
    fn default() -> Self {
        Self { limit: LEAST, used: 0, unloaded_ns: u64::MAX }
    }
}

impl Window {
    pub fn used(&self) -> usize {
        self.used
    }

    pub fn has_room(&self) -> bool {
        self.used < self.limit
    }

    pub fn add(&mut self) {
        if self.used == 0 {
            self.unloaded_ns = u64::MAX;
        }
        self.used += 1;
    }

    pub fn remove(&mut self, took_ns: u64) {
        self.unloaded_ns = self.unloaded_ns.min(took_ns);
        if took_ns.saturating_sub(SLACK_NS) / 2 > self.unloaded_ns {
            self.limit = LEAST.max(self.limit - 1);
        } else if !self.has_room() {
            self.limit = DEPTH.min(self.limit + 1);
        }
        self.used -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit after a while on a path that carries one piece each `gap_ns`.
    fn settled_limit(round_trip_ns: u64, gap_ns: u64) -> usize {
        let mut window = Window::default();
        let (mut now_ns, mut free_ns, mut under_way) = (0, 0, std::collections::VecDeque::new());
        for _ in 0..200 {
            while window.has_room() {
                window.add();
                free_ns = now_ns.max(free_ns) + gap_ns;
                under_way.push_back((now_ns, free_ns + round_trip_ns));
            }
            let started_ns;
            (started_ns, now_ns) = under_way.pop_front().unwrap();
            window.remove(now_ns - started_ns);
        }
        window.limit
    }

    #[test]
    fn slow_lane_gets_few_pieces_and_long_one_many() {
        assert!(settled_limit(50_000, 4_000_000) <= 3);
        assert_eq!(settled_limit(10_000_000, 100_000), DEPTH);
    }
}
