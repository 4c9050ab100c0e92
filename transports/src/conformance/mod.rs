//! The tests that every transport must pass.
//!
//! Implement [`Fixture`], and name it in [`conformance!`](crate::conformance!) in an integration
//! test. Each case has a deadline, which `CONFORMANCE_SLOWDOWN=10` makes ten times as long.

// The macro and this workspace's own tests reach these. They are not part of the API.
#[doc(hidden)]
pub mod cases;
#[doc(hidden)]
pub mod deadline;
#[doc(hidden)]
pub mod log;
#[doc(hidden)]
pub mod node;
#[doc(hidden)]
pub mod process;

mod list;
mod party;
mod pattern;
mod stage;
mod steps;

// Tests that were written for release 0.1 use this name.
#[doc(hidden)]
pub use deadline as patience;
#[doc(hidden)]
pub use stage::Stage;

use crate::transport::Transport;
use crate::{Buffer, Builder, SetupError, Worker};

/// Builds workers over the transport that is tested.
///
/// Each case makes one fixture in each of its processes, so the workers of one process can meet
/// through something that the fixture holds.
pub trait Fixture: Default + Sync + 'static {
    /// What is tested.
    type Transport: Transport + Send + 'static;

    /// Where the parties of a case run.
    const PLACEMENT: Placement = Placement::Processes;

    /// The length of the longest message, put and get. Below 128 KiB it has no effect.
    const LARGE_BYTES: usize = (3 << 20) + 5;

    /// Adds the transport to a builder that has the case's options.
    fn build(&self, builder: Builder) -> Result<Worker<Self::Transport>, SetupError>;

    /// The text of a name to listen on. `unique` differs among all names in use on this host.
    fn listener_name(&self, unique: u64) -> String {
        unique.to_string()
    }

    /// Zeroed memory that the transport treats specially. Cases use it beside heap memory.
    fn allocate(_worker: &mut Worker<Self::Transport>, _len: usize) -> Option<Buffer> {
        None
    }
}

/// Where the parties of a case run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// Each in a process of its own, which is the test program started again.
    Processes,
    /// Each on a thread of its own.
    Threads,
    /// All on one worker that is connected to itself. Only the group `basics` can run so.
    OneWorker,
}
