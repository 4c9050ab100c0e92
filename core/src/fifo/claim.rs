//! The word by which an owner and its peer agree on who may touch some exposed memory.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{Atomics, Native, Shared};
use crate::types::Revocation;

// The word is a generation, with one of these in its low bits.
const REVOKED: u32 = 0;
const READABLE: u32 = 1;
const WRITABLE: u32 = 2;
const CLAIMED: u32 = 3;
const STATE_BITS: u32 = 3;

/// Names one exposure: the value that its [`Claim`] has while the memory is exposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExposureKey(pub u32);

impl ExposureKey {
    /// What a new [`Claim`] is opened after: one generation below the wrap.
    pub const BEFORE_FIRST: Self = Self(!STATE_BITS << 1);

    /// Whether the peer may write.
    pub fn is_writable(self) -> bool {
        self.0 & STATE_BITS == WRITABLE
    }

    fn with_state(self, state: u32) -> u32 {
        self.0 & !STATE_BITS | state
    }
}

/// Guards memory that a peer copies from or to while the owner may want it back.
///
/// A reader checks before and after its copy. A writer claims the word for each copy, and the owner
/// cannot revoke meanwhile.
#[derive(Debug, Default)]
#[repr(C, align(16))]
pub struct Claim<A: Atomics = Native> {
    state: A::Word,
    /// The low and high halves of the count of bytes written. The holder of the word owns them.
    written: [A::Word; 2],
}

impl<A: Atomics> Claim<A> {
    /// For the owner: starts the exposure after `previous`, which was revoked.
    pub fn open(&self, previous: ExposureKey, writable: bool) -> ExposureKey {
        let generation = ExposureKey(previous.0.wrapping_add(STATE_BITS + 1));
        let exposure_key =
            ExposureKey(generation.with_state(if writable { WRITABLE } else { READABLE }));
        self.set_written(0);
        // Release: pairs with `read` and `write`.
        self.state.store(exposure_key.0, Release);
        exposure_key
    }

    /// For the owner: takes the memory back, unless the peer is writing it.
    pub fn revoke(&self, exposure_key: ExposureKey) -> Revocation {
        // Acquire: pairs with the end of `write`.
        let before =
            self.state.compare_swap(exposure_key.0, exposure_key.with_state(REVOKED), AcqRel);
        // Release: a reader that sees what the owner writes next must also see the revocation.
        A::fence(Release);
        match before {
            Ok(_) => Revocation::Done { written: self.written().try_into().unwrap_or(usize::MAX) },
            Err(state)
                if exposure_key.is_writable() && state == exposure_key.with_state(CLAIMED) =>
            {
                Revocation::Busy
            }
            // The peer has overwritten the word, which can then match no key.
            Err(_) => Revocation::Done { written: 0 },
        }
    }

    /// For the peer: runs `copy`, and says whether it succeeded and the memory was exposed
    /// throughout. If not, what was copied means nothing.
    pub fn read(&self, exposure_key: ExposureKey, copy: impl FnOnce() -> bool) -> bool {
        let open = matches!(exposure_key.0 & STATE_BITS, READABLE | WRITABLE);
        if !(open && self.state.load(Acquire) == exposure_key.0 && copy()) {
            return false;
        }
        // Acquire: pairs with the fence in `revoke`.
        A::fence(Acquire);
        self.state.load(Relaxed) == exposure_key.0
    }

    /// For the peer: runs `copy` for the `len` bytes at `offset`, if the memory is still exposed
    /// and all before them are written. Says whether it ran and succeeded.
    pub fn write(
        &self,
        exposure_key: ExposureKey,
        offset: u64,
        len: u64,
        copy: impl FnOnce() -> bool,
    ) -> bool {
        let claimed = exposure_key.with_state(CLAIMED);
        if !exposure_key.is_writable()
            || self.state.compare_swap(exposure_key.0, claimed, Acquire).is_err()
        {
            return false;
        }
        let copied = self.written() == offset && copy();
        if copied {
            self.set_written(offset.wrapping_add(len));
        }
        // Release: pairs with `revoke`.
        self.state.store(exposure_key.0, Release);
        copied
    }

    fn written(&self) -> u64 {
        u64::from(self.written[0].load(Relaxed)) | u64::from(self.written[1].load(Relaxed)) << 32
    }

    fn set_written(&self, bytes: u64) {
        self.written[0].store(bytes as u32, Relaxed);
        self.written[1].store((bytes >> 32) as u32, Relaxed);
    }
}
