//! A worker's state. Each piece has one owner, whose fields are private.
//!
//! Entries refer to each other by index. Only the program and the wire use handles, which notice
//! reuse.

mod clock;
mod counters;
mod credit;
mod data;
mod endpoint;
mod endpoints;
mod environment;
mod links;
mod listeners;
mod regions;
mod requests;
mod sampling;
mod send_queues;
mod span;
mod store;
mod timers;
mod turns;

pub(crate) use clock::{Clock, nanoseconds};
pub(crate) use counters::Counters;
pub(crate) use credit::{ReceiveCredit, SendCredit};
pub(crate) use data::Data;
pub(crate) use endpoint::{EndpointEntry, PendingControl, PendingEvents, State};
pub(crate) use endpoints::Endpoints;
pub(crate) use environment::Environment;
pub(crate) use links::{Links, Role};
pub(crate) use listeners::Listeners;
pub(crate) use regions::Regions;
pub(crate) use requests::{
    Awaited, Delivery, RequestEntry, RequestList, Requests, SendQueue, Stage,
};
pub(crate) use sampling::Sampling;
pub(crate) use send_queues::{Arbiters, SendQueues};
pub(crate) use span::Span;
pub(crate) use store::{Content, GetReply, Place, Record, Store};
pub(crate) use timers::{EndpointTask, Task, Timers};
pub(crate) use turns::Senders;

/// An index in [`Endpoints`].
pub(crate) type EndpointId = u32;
/// An index in [`Requests`].
pub(crate) type RequestId = u32;
/// An index in [`Store`].
pub(crate) type RecordId = u32;
/// An index in [`Regions`].
pub(crate) type RegionId = u32;
