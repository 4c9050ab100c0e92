//! A signal from any thread to one that may be asleep.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::{Atomics, Native, Shared};

const RAISED: u32 = 1;
const ARMED: u32 = 2;

/// Signals coalesce and are never lost, and only the first one in a sleep costs a system call.
///
/// Each change is a read-modify-write of one word, so the sleeper and a signaller always agree on
/// which of them came first.
#[derive(Debug, Default)]
pub struct Signal<A: Atomics = Native>(A::Word);

impl<A: Atomics> Signal<A> {
    /// Raises the signal. `true` means that the caller must wake the owner.
    #[inline]
    #[must_use]
    pub fn raise(&self) -> bool {
        // Release: pairs with `take`, after which the owner looks for what it was signalled about.
        self.0.fetch_or(RAISED, AcqRel) == ARMED
    }

    /// Lowers the signal, and says whether it was raised.
    pub fn take(&self) -> bool {
        self.0.load(Relaxed) & RAISED != 0 && self.0.fetch_and(!RAISED, Acquire) & RAISED != 0
    }

    /// Prepares to sleep. `false` means that the signal is raised, and nobody will wake the owner.
    #[must_use]
    pub fn arm(&self) -> bool {
        self.0.fetch_or(ARMED, Acquire) & RAISED == 0
    }

    /// Ends what `arm` began, whatever it answered.
    pub fn disarm(&self) {
        self.0.fetch_and(!ARMED, Relaxed);
    }
}
