//! A small FIFO for the hot path.

/// `N` is a power of two, so each end is a free-running count and a mask, with no branch to wrap.
pub(crate) struct Ring<T, const N: usize> {
    head: u32,
    tail: u32,
    items: [T; N],
}

impl<T: Copy + Default, const N: usize> Default for Ring<T, N> {
    fn default() -> Self {
        const { assert!(N.is_power_of_two()) };
        Self { head: u32::MAX - 8, tail: u32::MAX - 8, items: [T::default(); N] }
    }
}

impl<T: Copy, const N: usize> Ring<T, N> {
    pub fn len(&self) -> usize {
        self.tail.wrapping_sub(self.head) as usize
    }

    pub fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    pub fn is_full(&self) -> bool {
        self.len() == N
    }

    /// Appends to a ring that is not full.
    #[inline]
    pub fn push(&mut self, item: T) {
        debug_assert!(!self.is_full());
        self.items[self.tail as usize % N] = item;
        self.tail = self.tail.wrapping_add(1);
    }

    /// Removes the oldest item, if it is `wanted`.
    #[inline]
    pub fn pop_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let oldest = &self.items[self.head as usize % N];
        if self.is_empty() || !wanted(oldest) {
            return None;
        }
        self.head = self.head.wrapping_add(1);
        Some(*oldest)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        self.pop_if(|_| true)
    }
}
