//! A worker's state. Each piece has one owner, whose fields are private.
//!
//! Entries refer to each other by index. Only the program and the wire use handles, which notice
//! reuse.

pub(crate) mod clock;
pub(crate) mod counters;
pub(crate) mod credit;
pub(crate) mod data;
pub(crate) mod endpoint;
pub(crate) mod endpoints;
pub(crate) mod environment;
pub(crate) mod links;
pub(crate) mod listeners;
pub(crate) mod regions;
pub(crate) mod requests;
pub(crate) mod sampling;
pub(crate) mod send_queues;
pub(crate) mod span;
pub(crate) mod store;
pub(crate) mod timers;
pub(crate) mod turns;

/// An index in [`endpoints::Endpoints`].
pub(crate) type EndpointId = u32;
/// An index in [`requests::Requests`].
pub(crate) type RequestId = u32;
/// An index in [`store::Store`].
pub(crate) type RecordId = u32;
/// An index in [`regions::Regions`].
pub(crate) type RegionId = u32;
