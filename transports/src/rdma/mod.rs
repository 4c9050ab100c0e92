//! What `rc` and `ud` share: the choice of a port, registered buffers, and rdma_cm listeners.

mod buffers;
mod counters;
mod doors;
mod fabric;
mod listing;
pub(crate) mod rc;
mod site;
#[cfg(test)]
mod tests;
pub(crate) mod ud;

pub(crate) use buffers::Buffers;
pub use counters::RdmaCounters;
pub(crate) use doors::{Doors, Knock};
pub(crate) use fabric::{Batch, Fabric, Shape, Source};
pub use listing::{RdmaDevice, RdmaGid, RdmaPort, rdma_devices, rdma_lockable_bytes};
pub(crate) use site::Site;
use spinwire_core::Error;
use spinwire_linux::Errno;

pub(crate) const DEVICE_FAILED: Error =
    Error::Unavailable("the RDMA device has failed or was removed (see the kernel's log)");
pub(crate) const PORT_DOWN: Error = Error::Unavailable("the RDMA port has lost its link");
pub(crate) const REQUEST_FAILED: Error =
    Error::System { action: "complete an RDMA request", code: Errno::IO.raw_os_error() };
