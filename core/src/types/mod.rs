//! The values that pass between a program, the core and a transport. They hold no worker's state.

mod access;
mod address;
mod buffer;
mod connect;
mod error;
mod events;
mod handles;
mod host;
mod key;
mod labels;
mod limits;
pub(crate) mod link;
mod outcome;
mod pack;
mod stats;
mod trace;
mod unwind;

pub use access::{Access, Atomic, Word};
pub(crate) use access::{RemoteAddress, SizedAtomic};
pub use address::{Address, WorkerId};
pub use buffer::{Buffer, Release};
pub use connect::{Connect, PrivateData};
pub use error::{Error, MemoryLimit, Resource};
pub use events::{ConnectRequest, Event, EventKind, Message, Verdict};
pub use handles::{Endpoint, Handle, Listener, Region, Request, Stored};
pub use host::{Host, Memory};
pub use key::Key;
pub use labels::{Active, Match, Tag};
pub(crate) use labels::{MessageHeader, SendOptions};
pub(crate) use limits::{BLOCK_BYTES, INLINE_BYTES, MAX_ENTRIES};
pub use limits::{Config, Limits};
pub use link::*;
pub use outcome::{Completion, Envelope, Posted, Refused};
pub use pack::{Pack, Slices, Unpack};
pub use stats::{
    Blocker, EndpointInfo, EndpointState, LaneInfo, PassedOver, Sample, Stats, Traffic, Usage,
};
pub use trace::{Trace, TracedFrame};
pub(crate) use unwind::no_unwind;
