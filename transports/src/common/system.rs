//! The system's errors and times, in the core's terms.

use spinwire_core::{Error, MemoryLimit};
use spinwire_linux::Shortage;

/// For `map_err`. Neither crate knows the other, so neither can implement `From`.
pub(crate) fn system(error: spinwire_linux::Error) -> Error {
    match error {
        spinwire_linux::Error::System { action, errno } => {
            Error::System { action, code: errno.raw_os_error() }
        }
        spinwire_linux::Error::Memory { wanted, kind, limit } => {
            let kind = match kind {
                Shortage::Available => MemoryLimit::Available,
                Shortage::AddressSpace => MemoryLimit::AddressSpace,
                Shortage::Locked => MemoryLimit::Locked,
                Shortage::FileSize => MemoryLimit::FileSize,
            };
            Error::OutOfMemory { wanted, kind, limit }
        }
    }
}

/// A duration on the core's clock, far enough from its end for sums not to overflow.
pub(crate) fn nanoseconds(duration: std::time::Duration) -> u64 {
    duration.as_nanos().min(1 << 60) as u64
}
