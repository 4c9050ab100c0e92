//! The unused ranges of a segment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Ranges that are not empty and do not touch. The smallest that fits is used.
pub(super) struct FreeList {
    /// Each range's end, by its start.
    by_start: BTreeMap<usize, usize>,
    /// Each range's length and start.
    by_length: BTreeSet<(usize, usize)>,
    total_bytes: usize,
}

impl FreeList {
    pub(super) fn new(total_bytes: usize) -> Self {
        let mut list = Self { by_start: BTreeMap::new(), by_length: BTreeSet::new(), total_bytes };
        list.insert(0..total_bytes);
        list
    }

    pub(super) fn take(&mut self, len: usize, alignment: usize) -> Option<usize> {
        let smallest = |len| self.by_length.range((len, 0)..).next().map(|&(len, at)| at..at + len);
        let fits =
            |range: &Range<usize>| range.start.next_multiple_of(alignment) + len <= range.end;
        // The second search asks for so much that any start will do.
        let range = smallest(len).filter(fits).or_else(|| smallest(len + alignment - 1))?;
        let start = range.start.next_multiple_of(alignment);
        self.remove(range.clone());
        self.insert(range.start..start);
        self.insert(start + len..range.end);
        Some(start)
    }

    pub(super) fn give(&mut self, mut range: Range<usize>) {
        if let Some(&end) = self.by_start.get(&range.end) {
            self.remove(range.end..end);
            range.end = end;
        }
        if let Some((&start, &end)) = self.by_start.range(..range.start).next_back()
            && end == range.start
        {
            self.remove(start..end);
            range.start = start;
        }
        self.insert(range);
    }

    pub(super) fn is_whole(&self) -> bool {
        self.by_start.get(&0) == Some(&self.total_bytes)
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.by_start.insert(range.start, range.end);
            self.by_length.insert((range.len(), range.start));
        }
    }

    fn remove(&mut self, range: Range<usize>) {
        self.by_start.remove(&range.start);
        self.by_length.remove(&(range.len(), range.start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_never_overlap_and_join_again_in_any_order() {
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let mut list = FreeList::new(100);
            let taken = [(10, 1), (50, 32), (22, 1)]
                .map(|(len, alignment)| list.take(len, alignment).map(|at| at..at + len).unwrap());
            assert_eq!(taken, [0..10, 32..82, 10..32]);
            assert_eq!(list.take(19, 1), None);
            for index in order {
                assert!(!list.is_whole());
                list.give(taken[index].clone());
            }
            assert!(list.is_whole());
        }
    }

    /// A search through the gaps that alignment leaves would take 10^10 steps.
    #[test]
    fn gaps_that_are_too_small_do_not_slow_allocation() {
        const COUNT: usize = 150_000;
        let mut list = FreeList::new(COUNT * 8192);
        for number in 0..COUNT {
            assert_eq!(list.take(5120, 4096), Some(number * 8192));
        }
    }
}
