//! Thin safe wrappers of what Linux offers Spinwire. No protocol logic lives here.
//!
//! Every descriptor made here is above 2 and is closed on `exec`, and none blocks.

mod clock;
mod counters;
mod credentials;
mod descriptor;
mod epoll;
mod error;
mod event;
mod fork;
mod gradual;
mod local;
mod mapping;
mod memory_file;
pub mod net;
mod process;
mod random;
mod scheduling;
pub mod verbs;

pub use clock::{coarse_time, monotonic_ns};
pub use counters::{Counted, Counter};
pub use credentials::Credentials;
pub use descriptor::{above_stdio, with_stdio_reserved};
pub use epoll::{Epoll, Interest, Ready, wait_readable};
pub use error::{Error, Result, Shortage, last_errno};
pub use event::{EventFd, TimerFd};
pub use fork::{fork_count, fork_depth, watch_forks};
pub use gradual::{GradualMapping, GradualPrivate, GradualRelease};
pub use local::{LocalAddress, LocalListener, LocalSocket, MAX_DESCRIPTORS, Received};
pub use mapping::Mapping;
pub use memory_file::MemoryFile;
pub use process::{RemoteMemory, guard_address, has_ended, own_pidfd, process_has_ended};
pub use random::random_bytes;
pub use rustix::io::Errno;
pub use scheduling::{allowed_cpus, end_with_parent, raise_descriptor_limit, run_on_cpus};
