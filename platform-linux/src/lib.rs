//! Thin safe wrappers of what Linux offers Spinwire. No protocol logic lives here.
//!
//! Every descriptor made here is closed on `exec`, and none blocks.

mod clock;
mod epoll;
mod error;
mod event;
mod mapping;
mod memory_file;
pub mod net;
mod random;
pub mod verbs;

pub use clock::monotonic_ns;
pub use epoll::{Epoll, Interest, Ready, wait_readable};
pub use error::{Error, Result, Shortage, last_errno};
pub use event::{EventFd, TimerFd};
pub use mapping::Mapping;
pub use memory_file::MemoryFile;
pub use random::random_bytes;
pub use rustix::io::Errno;
