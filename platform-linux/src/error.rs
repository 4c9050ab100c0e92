//! What a refused system call becomes.

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// Why the system refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// A system call failed.
    System {
        /// What was being done, such as "bind the listener".
        action: &'static str,
        /// The kernel's reason.
        errno: Errno,
    },
    /// Memory could not be had.
    Memory {
        /// The bytes asked for.
        wanted: u64,
        /// What stood in the way.
        kind: Shortage,
        /// That limit in bytes, or zero if it is unknown.
        limit: u64,
    },
}

/// The limit that an [`Error::Memory`] ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// The machine's memory.
    Available,
    /// The process's address space.
    AddressSpace,
    /// The memory that the process may lock.
    Locked,
    /// The size of a file.
    FileSize,
}

/// A result whose error is an [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// For `map_err`: says what was being done when a call failed.
    pub fn during(action: &'static str) -> impl Fn(Errno) -> Self {
        move |errno| Self::System { action, errno }
    }

    /// A shortage, with the limit that holds at present.
    pub fn shortage(wanted: usize, kind: Shortage) -> Self {
        Self::Memory { wanted: wanted as u64, kind, limit: kind.limit().unwrap_or(0) }
    }

    /// The kernel's reason.
    pub fn errno(self) -> Errno {
        match self {
            Self::System { errno, .. } => errno,
            Self::Memory { .. } => Errno::NOMEM,
        }
    }
}

impl Shortage {
    /// The limit in bytes, if there is one.
    pub fn limit(self) -> Option<u64> {
        match self {
            Self::Available => available_memory(),
            Self::AddressSpace => getrlimit(Resource::As).current,
            Self::Locked => getrlimit(Resource::Memlock).current,
            Self::FileSize => getrlimit(Resource::Fsize).current,
        }
    }
}

/// The kernel's estimate of what can be had without swapping.
fn available_memory() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    line.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
}

/// The reason why the last call through `libc` failed.
pub fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::INVAL)
}
