//! The core of Spinwire: every protocol and the progress loop, without I/O or allocation.
//!
//! Programs on Linux use the `spinwire` crate, which supplies transports, memory and a clock. This
//! one is for bare metal, and for writing a [`Transport`](transport::Transport).
//!
//! A [`Worker`] is handed its [`Memory`], a [`Host`] and a transport, and does nothing between
//! calls. The operations are methods of its [`Context`].

#![cfg_attr(not(test), no_std)]

#[macro_use]
mod example;

mod access;
mod address;
mod api;
mod buffer;
mod callbacks;
mod credit;
mod data;
mod engine;
mod error;
mod host;
mod limits;
mod pack;
mod protocol;
mod store;
pub mod transport;
mod wire;

// Shared with this workspace's transports, benchmarks and fuzz targets. They are not part of the
// API, and may change in any release.
#[doc(hidden)]
pub mod arbiter;
#[doc(hidden)]
pub mod datagram;
#[doc(hidden)]
pub mod fifo;
#[doc(hidden)]
pub mod matching;
#[doc(hidden)]
pub mod memory;

pub use access::{Access, Atomic, Word};
pub use address::{Address, WorkerId};
pub use api::{
    connect::{Connect, PrivateData},
    handler::{ConnectRequest, Event, EventKind, Handler, Hold, Message, Verdict},
    handles::{Endpoint, Listener, Region, Request, Stored},
    inspect::{EndpointInfo, EndpointState, PassedOver, Stats, Traffic, Usage},
    key::Key,
    labels::{Active, Match, Tag},
    outcome::{Completion, Envelope, Posted, Refused},
    scope::{Scope, Scoped, Sink, Source},
    trace::{Trace, TracedFrame},
    worker::Worker,
};
pub use buffer::{Buffer, Release};
pub use engine::Context;
pub use error::{Error, MemoryLimit, Resource};
pub use host::Host;
pub use limits::{Config, Limits};
pub use memory::Memory;
pub use pack::{Pack, Slices, Unpack};
