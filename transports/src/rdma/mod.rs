//! What `rc` and `ud` share: the choice of a port, registered buffers, and rdma_cm listeners.

mod acceptor;
mod buffers;
mod counters;
mod listing;
mod port;
mod queues;
pub(crate) mod rc;
#[cfg(test)]
mod tests;
pub(crate) mod ud;

pub(crate) use acceptor::{Acceptor, ConnectRequest};
pub(crate) use buffers::Buffers;
pub use counters::RdmaCounters;
pub use listing::{RdmaDevice, RdmaGid, RdmaPort, rdma_devices, rdma_lockable_bytes};
pub(crate) use port::DevicePort;
pub(crate) use queues::{Batch, QueueSizes, SharedQueues, VerbsEvent};
use spinwire_core::Error;
use spinwire_linux::Errno;

pub(crate) const DEVICE_FAILED: Error =
    Error::Unavailable("the RDMA device has failed or was removed (see the kernel's log)");
pub(crate) const PORT_DOWN: Error = Error::Unavailable("the RDMA port has lost its link");
pub(crate) const REQUEST_FAILED: Error =
    Error::System { action: "complete an RDMA request", code: Errno::IO.raw_os_error() };
