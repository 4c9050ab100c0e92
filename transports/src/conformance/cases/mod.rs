//! The cases. Each is named for the rule that it holds, and is listed in `list.rs`.
//!
//! When a case ends, the stage checks that no request, stored message or unexpected news is left.

#![allow(missing_docs)]

pub mod active;
pub mod atomics;
pub mod closing;
pub mod counters;
pub mod credit;
pub mod crowd;
pub mod data;
pub mod failure;
pub mod fairness;
pub mod frozen;
pub mod immediate;
pub mod listeners;
pub mod matching;
pub mod ordering;
pub mod pending;
pub mod remote;
pub mod requests;
pub mod scopes;
pub mod tagged;
pub mod wakeup;
pub mod wireup;

mod prelude {
    pub use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

    pub use super::super::log::REJECTED_DATA;
    pub use super::super::node::{Node, Wait};
    pub use super::super::party::Party;
    pub use super::super::pattern::{assert_pattern, fill, pattern};
    pub use super::super::stage::{Stage, Tested};
    pub use super::super::steps::*;
    pub use crate::*;

    /// For each kind of memory, whether it is the fixture's own and not the heap's.
    pub const MEMORIES: [bool; 2] = [false, true];

    /// Unwinds as a panic does, without printing.
    pub fn panic_quietly() -> ! {
        resume_unwind(Box::new(()))
    }
}
