//! The unused ranges of a segment.

use std::ops::Range;

/// Ranges in order, none empty and none touching another. The first that fits is used.
pub(super) struct FreeList {
    ranges: Vec<Range<usize>>,
    total_bytes: usize,
}

impl FreeList {
    pub(super) fn new(total_bytes: usize) -> Self {
        Self { ranges: std::iter::once(0..total_bytes).collect(), total_bytes }
    }

    pub(super) fn take(&mut self, len: usize, alignment: usize) -> Option<usize> {
        let aligned = |range: &Range<usize>| range.start.next_multiple_of(alignment);
        let index = self.ranges.iter().position(|range| aligned(range) + len <= range.end)?;
        let range = self.ranges[index].clone();
        let start = aligned(&range);
        let rest = [range.start..start, start + len..range.end];
        self.ranges.splice(index..=index, rest.into_iter().filter(|rest| !rest.is_empty()));
        Some(start)
    }

    pub(super) fn give(&mut self, mut range: Range<usize>) {
        let index = self.ranges.partition_point(|free| free.start < range.start);
        if self.ranges.get(index).is_some_and(|next| next.start == range.end) {
            range.end = self.ranges.remove(index).end;
        }
        match self.ranges[..index].last_mut() {
            Some(previous) if previous.end == range.start => previous.end = range.end,
            _ => self.ranges.insert(index, range),
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.ranges.first() == Some(&(0..self.total_bytes))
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
}
