//! A run's only sources of chance and time, and its log.

use std::cell::Cell;

pub const US: u64 = 1_000;
pub const MS: u64 = 1_000_000;

thread_local! {
    static STATE: Cell<u64> = const { Cell::new(0) };
    static NOW_NS: Cell<u64> = const { Cell::new(0) };
    pub static LOGS: Cell<bool> = const { Cell::new(false) };
}

/// Prints a line with the simulated time, if this run is a replay.
macro_rules! log {
    ($($argument:tt)*) => {
        if crate::random::LOGS.get() {
            println!("{:>9} {}", crate::random::now_ns() / 1000, format_args!($($argument)*));
        }
    };
}
pub(crate) use log;

pub fn reset(seed: u64) {
    STATE.set(seed);
    STATE.set(bits());
    NOW_NS.set(0);
}

pub fn now_ns() -> u64 {
    NOW_NS.get()
}

pub fn elapse(duration_ns: u64) {
    NOW_NS.set(now_ns() + duration_ns);
}

/// A time from now to `longest_ns` later.
pub fn soon(longest_ns: u64) -> u64 {
    now_ns() + bits() % (longest_ns + 1)
}

/// SplitMix64.
pub fn bits() -> u64 {
    STATE.set(STATE.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
    let mixed = (STATE.get() ^ STATE.get() >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}

pub fn below(bound: usize) -> usize {
    (((bits() >> 32) * bound as u64) >> 32) as usize
}

pub fn percent(chance: usize) -> bool {
    chance != 0 && below(100) < chance
}

pub fn pick<T: Copy>(choices: &[T]) -> T {
    choices[below(choices.len())]
}

pub fn pick_any<T: Copy>(choices: &[T]) -> Option<T> {
    (!choices.is_empty()).then(|| pick(choices))
}

/// Gives a type one instance for each thread, reached by `with`, since hosts, transports and
/// release functions have no place for a reference.
macro_rules! singleton {
    ($type:ty) => {
        thread_local!(static INSTANCE: std::cell::RefCell<$type> = Default::default());

        pub fn with<R>(visit: impl FnOnce(&mut $type) -> R) -> R {
            INSTANCE.with_borrow_mut(visit)
        }
    };
}
pub(crate) use singleton;
