//! Notices `fork` without a system call, by counters that the C library's fork handlers advance.

#![allow(unsafe_code)]

use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

static FORKS: AtomicU32 = AtomicU32::new(0);
static DEPTH: AtomicU32 = AtomicU32::new(0);

/// Starts to count forks. `posix_spawn` and `vfork` copy no memory, and do not count.
pub fn watch_forks() {
    extern "C" fn in_parent() {
        FORKS.fetch_add(1, Relaxed);
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        DEPTH.fetch_add(1, Relaxed);
    }
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        // SAFETY: the handlers only add to atomics, which a forked child may do.
        unsafe { libc::pthread_atfork(None, Some(in_parent), Some(in_child)) };
    });
}

/// A number that changes in both processes with each fork after [`watch_forks`].
#[inline]
pub fn fork_count() -> u32 {
    FORKS.load(Relaxed)
}

/// A number that changes only in the child. So whoever noted it can tell that it is now a copy.
#[inline]
pub fn fork_depth() -> u32 {
    DEPTH.load(Relaxed)
}
