//! RDMA, through libibverbs and librdmacm, which are loaded when first needed.
//!
//! Each owner keeps alive what it was made from, so they can be dropped in any order. In a forked
//! child, dropping one leaves the parent's object alone.

mod completion;
mod connection_manager;
mod device;
mod handle;
#[cfg(test)]
mod layout;
mod library;
mod memory;
mod queue;
mod sys;
#[cfg(test)]
mod tests;
mod work;

pub use completion::{Completion, CompletionQueue, Status};
pub use connection_manager::{
    ConnectionEvent, ConnectionId, EventChannel, Happening, Offer, Parameters, Service,
};
pub use device::{AsyncEvent, Atomicity, Device, DeviceLimits, Gid, GidKind, Port};
pub use library::Missing;
pub use memory::{MemoryRegion, ProtectionDomain, Rights, Segment};
pub use queue::{
    AddressHandle, Capacity, GRH_BYTES, Path, QueuePair, SharedReceiveQueue, Tuning, UD_KEY,
};
pub use work::{Operation, Remote, Work};
