//! Which process may use a worker that `fork` has copied.
//!
//! The copies share sockets, epoll sets and rings, so only one may go on. A worker that has
//! endpoints stays with its process. One that has none goes to the first child that uses it.

#![allow(unsafe_code)]

use std::process;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use spinwire_core::Error;
use spinwire_linux::{Mapping, fork_count, fork_depth, process_has_ended, watch_forks};

use crate::common::system;

/// What became of this process's copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Kept,
    /// This process is a child, and has just become the owner.
    TakenOver,
    Lost,
}

pub(super) struct Ownership {
    /// The [`fork_count`] at which no other process could take the worker any more.
    settled_at: u32,
    /// The owner's [`fork_depth`].
    depth: u32,
    /// One word that all copies share: a count of claims, above the last claimant's process number.
    last_claim: Mapping,
    /// That word, as this copy left it.
    own_claim: u64,
}

impl Ownership {
    pub(super) fn new() -> Result<Self, Error> {
        watch_forks();
        let last_claim = Mapping::inherited(size_of::<AtomicU64>()).map_err(system)?;
        Ok(Self { settled_at: fork_count(), depth: fork_depth(), last_claim, own_claim: 0 })
    }

    /// Whether `settle` would change nothing.
    #[inline]
    pub(super) fn is_settled(&self) -> bool {
        self.settled_at == fork_count()
    }

    /// Stops asking until the next fork.
    pub(super) fn ignore_fork(&mut self) {
        self.settled_at = fork_count();
    }

    /// Decides whether this process may use the worker now.
    pub(super) fn settle(&mut self, has_endpoints: bool) -> Outcome {
        let (forks, is_child) = (fork_count(), self.depth != fork_depth());
        // SAFETY: the mapping is a page that is only ever accessed as this atomic.
        let word = unsafe { self.last_claim.start().cast::<AtomicU64>().as_ref() };
        let found = word.load(Relaxed);
        let is_claimed = found != self.own_claim;
        if (is_child && has_endpoints) || (is_claimed && !process_has_ended(found as u32)) {
            return Outcome::Lost;
        }
        // A parent claims only with its first endpoint, so that a daemon's child need not race it.
        if is_child || is_claimed || has_endpoints {
            let claim = (found >> 32).wrapping_add(1) << 32 | u64::from(process::id());
            if word.compare_exchange(found, claim, Relaxed, Relaxed).is_err() {
                return Outcome::Lost;
            }
            (self.own_claim, self.depth, self.settled_at) = (claim, fork_depth(), forks);
        }
        if is_child { Outcome::TakenOver } else { Outcome::Kept }
    }
}
