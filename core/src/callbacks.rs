//! The callback queue: what a pass does besides reading frames.

use crate::memory::{Arena, Links, List, footprint};

bitflags::bitflags! {
    /// Work that is registered while there is any. An idle pass only tests its bits.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Pollers: u8 {
        const REPLIES = 1;
        const SENDS = 2;
        const SLOW_PATH = 4;
        /// Those that need no handler.
        const OWN = 1 | 2 | 4;
        const COMPLETIONS = 8;
        const NOTICES = 16;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Entry {
    #[default]
    Idle,
    /// Added during this numbered pass, or after it.
    Ready(u32),
    /// Waiting for this time.
    Timed(u64),
}

/// Work that must not run in the current call stack, or not yet. Every task that can exist has a
/// numbered entry, so adding one never fails, and adding it twice runs it once.
pub(crate) struct SlowPath {
    entries: &'static mut [Entry],
    links: &'static mut [Links],
    ready: List,
    timed: List,
    /// No timed entry is due before this.
    earliest_ns: u64,
    pass: u32,
}

impl SlowPath {
    pub const fn bytes(entries: usize) -> usize {
        footprint::<Entry>(entries) + footprint::<Links>(entries)
    }

    pub fn new(arena: &mut Arena, entries: usize) -> Self {
        Self {
            entries: arena.take(entries, Entry::default),
            links: arena.take(entries, Links::default),
            ready: List::default(),
            timed: List::default(),
            earliest_ns: u64::MAX,
            pass: u32::MAX - 16,
        }
    }

    /// Runs the entry in the next pass that begins.
    pub fn add(&mut self, entry: u32) {
        if !matches!(self.entries[entry as usize], Entry::Ready(_)) {
            self.remove(entry);
            self.entries[entry as usize] = Entry::Ready(self.pass);
            self.ready.push(self.links, entry);
        }
    }

    /// Runs the entry at `due_ns`, instead of any earlier arrangement.
    pub fn add_at(&mut self, entry: u32, due_ns: u64) {
        self.remove(entry);
        self.entries[entry as usize] = Entry::Timed(due_ns);
        self.timed.push(self.links, entry);
        self.earliest_ns = self.earliest_ns.min(due_ns);
    }

    pub fn remove(&mut self, entry: u32) {
        match core::mem::take(&mut self.entries[entry as usize]) {
            Entry::Idle => {}
            Entry::Ready(_) => self.ready.remove(self.links, entry),
            Entry::Timed(_) => self.timed.remove(self.links, entry),
        }
    }

    /// Makes ready the timed entries that are due.
    pub fn advance(&mut self, now_ns: u64) {
        if now_ns < self.earliest_ns {
            return;
        }
        let mut next = self.timed.first();
        while let Some(entry) = next {
            next = self.timed.after(self.links, entry);
            if matches!(self.entries[entry as usize], Entry::Timed(due_ns) if due_ns <= now_ns) {
                self.add(entry);
            }
        }
        self.earliest_ns = self.deadline_ns().unwrap_or(u64::MAX);
    }

    /// When the first timed entry is due.
    pub fn deadline_ns(&self) -> Option<u64> {
        let due_ns = |entry: u32| match self.entries[entry as usize] {
            Entry::Timed(due_ns) => Some(due_ns),
            _ => None,
        };
        self.timed.iter(self.links).filter_map(due_ns).min()
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn begin_pass(&mut self) {
        self.pass = self.pass.wrapping_add(1);
    }

    /// The oldest entry that was added before this pass began.
    pub fn next(&mut self) -> Option<u32> {
        let entry = self
            .ready
            .first()
            .filter(|&entry| self.entries[entry as usize] != Entry::Ready(self.pass))?;
        self.remove(entry);
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slow_path() -> SlowPath {
        SlowPath::new(&mut Arena::leaked(SlowPath::bytes(8)), 8)
    }

    fn pass(slow: &mut SlowPath) -> Vec<u32> {
        slow.begin_pass();
        core::iter::from_fn(|| slow.next()).collect()
    }

    #[test]
    fn entries_run_once_in_order_unless_removed() {
        let mut slow = slow_path();
        [3, 1, 3, 2, 0].into_iter().for_each(|entry| slow.add(entry));
        slow.remove(2);
        assert_eq!(pass(&mut slow), [3, 1, 0]);
        assert_eq!(pass(&mut slow), []);
    }

    #[test]
    fn entry_added_during_a_pass_waits_for_the_next() {
        let mut slow = slow_path();
        slow.add(1);
        for _ in 0..40 {
            slow.begin_pass();
            assert_eq!(slow.next(), Some(1));
            slow.add(1);
            assert_eq!(slow.next(), None);
        }
    }

    #[test]
    fn timed_entry_waits_for_its_time() {
        let mut slow = slow_path();
        [(1, 30), (2, 20), (3, 10)]
            .into_iter()
            .for_each(|(entry, due_ns)| slow.add_at(entry, due_ns));
        slow.remove(3);
        assert_eq!(slow.deadline_ns(), Some(20));
        for (now_ns, expected) in [(19, vec![]), (20, vec![2]), (99, vec![1])] {
            slow.advance(now_ns);
            assert_eq!(pass(&mut slow), expected);
        }
        assert_eq!(slow.deadline_ns(), None);
    }
}
