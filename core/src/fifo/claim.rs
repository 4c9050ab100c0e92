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

/// Names one exposure: the value that its [`Claim`] has while the memory is on offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u32);

impl Ticket {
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
    pub fn open(&self, previous: Ticket, writable: bool) -> Ticket {
        let generation = Ticket(previous.0.wrapping_add(STATE_BITS + 1));
        let ticket = Ticket(generation.with_state(if writable { WRITABLE } else { READABLE }));
        self.set_written(0);
        // Release: pairs with `read` and `write`.
        self.state.store(ticket.0, Release);
        ticket
    }

    /// For the owner: takes the memory back, unless the peer is writing it.
    pub fn revoke(&self, ticket: Ticket) -> Revocation {
        // Acquire: pairs with the end of `write`.
        let before = self.state.compare_swap(ticket.0, ticket.with_state(REVOKED), AcqRel);
        // Release: a reader that sees what the owner writes next must also see the revocation.
        A::fence(Release);
        match before {
            Ok(_) => Revocation::Done { written: self.written().try_into().unwrap_or(usize::MAX) },
            Err(state) if ticket.is_writable() && state == ticket.with_state(CLAIMED) => {
                Revocation::Busy
            }
            // The peer has scribbled on the word, which can then match no ticket.
            Err(_) => Revocation::Done { written: 0 },
        }
    }

    /// For the peer: runs `copy`, and says whether it succeeded and the memory was on offer
    /// throughout. If not, what was copied means nothing.
    pub fn read(&self, ticket: Ticket, copy: impl FnOnce() -> bool) -> bool {
        let open = matches!(ticket.0 & STATE_BITS, READABLE | WRITABLE);
        if !(open && self.state.load(Acquire) == ticket.0 && copy()) {
            return false;
        }
        // Acquire: pairs with the fence in `revoke`.
        A::fence(Acquire);
        self.state.load(Relaxed) == ticket.0
    }

    /// For the peer: runs `copy` for the `len` bytes at `offset`, if the memory is still on offer
    /// and all before them are written. Says whether it ran and succeeded.
    pub fn write(
        &self,
        ticket: Ticket,
        offset: u64,
        len: u64,
        copy: impl FnOnce() -> bool,
    ) -> bool {
        let claimed = ticket.with_state(CLAIMED);
        if !ticket.is_writable() || self.state.compare_swap(ticket.0, claimed, Acquire).is_err() {
            return false;
        }
        let copied = self.written() == offset && copy();
        if copied {
            self.set_written(offset.wrapping_add(len));
        }
        // Release: pairs with `revoke`.
        self.state.store(ticket.0, Release);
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
