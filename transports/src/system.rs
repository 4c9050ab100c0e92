//! The system's errors, in the core's terms.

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
