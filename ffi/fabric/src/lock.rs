//! The lock around a domain.
//!
//! libfabric lets control calls (opening, closing, binding, inserting, registering) come from any
//! thread at any time, even where the program serializes its data calls. There the lock is biased: a
//! data call pays two plain stores and a load, and a control call pays for both with `membarrier`.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::thread::{MembarrierCommand, membarrier};

/// What the lock protects.
pub trait Protected {
    /// Runs as a call releases the mutex, since other threads may wait for what that call did.
    fn before_unlock(&mut self);
}

pub struct Lock<T> {
    /// A data call is running without the mutex.
    in_data_call: AtomicBool,
    /// Data calls must take the mutex: always, or in a biased lock while a control call runs.
    needs_mutex: AtomicBool,
    biased: bool,
    mutex: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: only a guard reaches the value, and there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T: Protected> Lock<T> {
    /// With `serialized`, the program promises that its data calls never overlap each other.
    pub fn new(value: T, serialized: bool) -> Self {
        let biased = serialized && membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
        Self {
            in_data_call: AtomicBool::new(false),
            needs_mutex: AtomicBool::new(!biased),
            biased,
            mutex: Mutex::new(()),
            value: UnsafeCell::new(value),
        }
    }

    /// # Safety
    ///
    /// If the lock is `serialized`, no other guard from this method exists until this one is dropped.
    #[inline(always)]
    pub unsafe fn for_data(&self) -> Guard<'_, T> {
        self.in_data_call.store(true, Ordering::Relaxed);
        // The `membarrier` of `for_control` makes this a full fence when it matters.
        compiler_fence(Ordering::SeqCst);
        // Acquire: pairs with the Release in `unlock`.
        if self.needs_mutex.load(Ordering::Acquire) {
            return Guard { lock: self, mutex: Some(self.lock_instead()) };
        }
        Guard { lock: self, mutex: None }
    }

    #[cold]
    #[inline(never)]
    fn lock_instead(&self) -> MutexGuard<'_, ()> {
        self.in_data_call.store(false, Ordering::Release);
        self.mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn for_control(&self) -> Guard<'_, T> {
        let mutex = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        if self.biased {
            self.needs_mutex.store(true, Ordering::Relaxed);
            // After this, a data call has either been seen to run, or will see `needs_mutex`.
            membarrier(MembarrierCommand::PrivateExpedited).expect("the process has registered");
            // Acquire: pairs with the Release in the guard's `drop`.
            while self.in_data_call.load(Ordering::Acquire) {
                std::thread::yield_now();
            }
        }
        Guard { lock: self, mutex: Some(mutex) }
    }

    #[cold]
    #[inline(never)]
    fn unlock(&self, _mutex: MutexGuard<'_, ()>) {
        // SAFETY: the guard that had the mutex is being dropped, and no other exists yet.
        unsafe { &mut *self.value.get() }.before_unlock();
        // Release: pairs with the Acquire in `for_data`.
        self.needs_mutex.store(!self.biased, Ordering::Release);
    }
}

pub struct Guard<'a, T: Protected> {
    lock: &'a Lock<T>,
    mutex: Option<MutexGuard<'a, ()>>,
}

impl<T: Protected> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: Protected> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and it is borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T: Protected> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.mutex.take() {
            // Release: pairs with the Acquire in `for_control`.
            None => self.lock.in_data_call.store(false, Ordering::Release),
            Some(mutex) => self.lock.unlock(mutex),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Protected for usize {
        fn before_unlock(&mut self) {}
    }

    #[test]
    fn control_calls_exclude_data_calls() {
        const CALLS: usize = 2000;
        let increment = |mut guard: Guard<usize>| {
            let before = *guard;
            (0..50).for_each(|_| std::hint::spin_loop());
            *std::hint::black_box(&mut *guard) = before + 1;
        };
        for serialized in [true, false] {
            let (lock, mut data_calls) = (Lock::new(0, serialized), 0);
            std::thread::scope(|scope| {
                let control = || (0..CALLS).for_each(|_| increment(lock.for_control()));
                let threads = [scope.spawn(control), scope.spawn(control)];
                while !threads.iter().all(|thread| thread.is_finished()) {
                    // SAFETY: only this thread makes data calls.
                    increment(unsafe { lock.for_data() });
                    data_calls += 1;
                }
            });
            assert_eq!(*lock.for_control(), 2 * CALLS + data_calls);
        }
    }
}
