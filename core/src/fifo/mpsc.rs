//! A bounded queue from many threads to one.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Atomics, Native, Shared, atomics::CachePadded};
use crate::Error;

// An entry's turn is a multiple of the capacity, which names the lap, plus one of these. Whoever
// swaps in `BUSY` owns the item, so memory safety rests on the entry alone, whatever holds it.
const VACANT: u32 = 0;
const BUSY: u32 = 1;
const FILLED: u32 = 2;
const STATE_BITS: u32 = 3;

/// Room for one item of an [`Mpsc`].
pub struct Entry<T, A: Atomics = Native> {
    turn: A::Word,
    item: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: one thread at a time owns the item, and items only move.
unsafe impl<T: Send, A: Atomics> Sync for Entry<T, A> {}

impl<T> Entry<T> {
    /// A vacant entry, for a static array.
    pub const fn new() -> Self {
        Self { turn: AtomicU32::new(VACANT), item: UnsafeCell::new(MaybeUninit::uninit()) }
    }
}

impl<T, A: Atomics> Default for Entry<T, A> {
    fn default() -> Self {
        Self { turn: A::Word::default(), item: UnsafeCell::new(MaybeUninit::uninit()) }
    }
}

impl<T, A: Atomics> Drop for Entry<T, A> {
    fn drop(&mut self) {
        if self.turn.load(Acquire) & STATE_BITS == FILLED {
            // SAFETY: a filled entry holds an item.
            unsafe { self.item.get_mut().assume_init_drop() };
        }
    }
}

/// A bounded queue into which any thread can push. Items leave in the order of their pushes.
///
/// `S` holds the entries: an array, a boxed slice, or a reference to a static.
///
/// ```
/// use spinwire_core::fifo::{Entry, Mpsc};
///
/// let queue = Mpsc::new([const { Entry::new() }; 4])?;
/// std::thread::scope(|scope| drop(scope.spawn(|| queue.push("order"))));
/// assert_eq!(queue.pop(), Some("order"));
/// # Ok::<(), spinwire_core::Error>(())
/// ```
pub struct Mpsc<T, S, A: Atomics = Native> {
    entries: S,
    capacity: u32,
    tail: CachePadded<A::Word>,
    head: CachePadded<A::Word>,
    items: PhantomData<fn(T) -> T>,
}

impl<T, S: AsRef<[Entry<T, A>]>, A: Atomics> Mpsc<T, S, A> {
    /// A queue in new entries, whose number is a power of two and at least 4.
    pub fn new(entries: S) -> Result<Self, Error> {
        let capacity = entries.as_ref().len();
        if !capacity.is_power_of_two() || !(4..=1 << 30).contains(&capacity) {
            return Err(Error::Invalid("a queue's capacity must be a power of two, at least 4"));
        }
        let (tail, head) = (CachePadded::<A::Word>::default(), CachePadded::<A::Word>::default());
        // One lap below the wrap, so that every queue soon crosses it.
        let capacity = capacity as u32;
        tail.0.store(capacity.wrapping_neg(), Relaxed);
        head.0.store(capacity.wrapping_neg(), Relaxed);
        Ok(Self { entries, capacity, tail, head, items: PhantomData })
    }

    /// A position's entry, and its turn while it is vacant for that position.
    fn entry(&self, position: u32) -> (&Entry<T, A>, u32) {
        let mask = self.capacity - 1;
        let lap = position.wrapping_add(self.capacity) & !mask;
        (&self.entries.as_ref()[(position & mask) as usize], lap)
    }

    /// Adds an item, or hands it back if the queue is full.
    pub fn push(&self, item: T) -> Result<(), T> {
        let mut position = self.tail.0.load(Relaxed);
        let (entry, lap) = loop {
            let (entry, lap) = self.entry(position);
            if (entry.turn.load(Relaxed).wrapping_sub(lap) as i32) < 0 {
                return Err(item);
            }
            match self.tail.0.compare_swap(position, position.wrapping_add(1), Relaxed) {
                Ok(_) => break (entry, lap),
                Err(current) => position = current,
            }
        };
        // Acquire: pairs with the Release in `pop`, which has read the last lap's item.
        if entry.turn.compare_swap(lap | VACANT, lap | BUSY, Acquire).is_err() {
            return Err(item);
        }
        // SAFETY: this thread made the entry busy.
        unsafe { (*entry.item.get()).write(item) };
        // Release: pairs with the Acquire in `pop`.
        entry.turn.store(lap | FILLED, Release);
        Ok(())
    }

    /// Whether `pop` would find nothing. An item waits for earlier pushes that are under way.
    pub fn is_empty(&self) -> bool {
        let (entry, lap) = self.entry(self.head.0.load(Relaxed));
        entry.turn.load(Relaxed) != lap | FILLED
    }

    /// Removes the oldest item. Of threads that pop at once, all but one may find nothing.
    pub fn pop(&self) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        let position = self.head.0.load(Relaxed);
        let (entry, lap) = self.entry(position);
        entry.turn.compare_swap(lap | FILLED, lap | BUSY, Acquire).ok()?;
        // SAFETY: the entry was filled, and this thread made it busy.
        let item = unsafe { (*entry.item.get()).assume_init_read() };
        self.head.0.store(position.wrapping_add(1), Relaxed);
        entry.turn.store(lap.wrapping_add(self.capacity) | VACANT, Release);
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::thread;

    use super::*;

    #[test]
    fn full_queue_hands_the_item_back_and_drops_the_rest() {
        let item = Arc::new(());
        let queue = Mpsc::new([const { Entry::new() }; 4]).unwrap();
        (0..4).for_each(|_| queue.push(item.clone()).unwrap());
        for _ in 0..10 {
            assert!(queue.push(item.clone()).is_err());
            queue.push(queue.pop().unwrap()).unwrap();
        }
        drop(queue);
        assert_eq!(Arc::strong_count(&item), 1);
    }

    #[test]
    fn each_thread_s_items_arrive_once_and_in_order() {
        let queue = &Mpsc::new([const { Entry::new() }; 64]).unwrap();
        let mut received = [const { Vec::new() }; 3];
        thread::scope(|scope| {
            for sender in 0..3 {
                scope.spawn(move || {
                    for number in 0..1000 {
                        while queue.push((sender, number)).is_err() {
                            thread::yield_now();
                        }
                    }
                });
            }
            while received.iter().map(Vec::len).sum::<usize>() < 3000 {
                match queue.pop() {
                    Some((sender, number)) => received[sender].push(number),
                    None => thread::yield_now(),
                }
            }
        });
        assert!(received.into_iter().all(|numbers| numbers.into_iter().eq(0..1000)));
    }
}
