//! The core of Spinwire: every protocol and the progress loop, without I/O or allocation.
//!
//! Programs on Linux use the `spinwire` crate, which supplies transports, memory and a clock. This
//! one is for bare metal, and for writing a [`Transport`](transport::Transport).
//!
//! A [`Worker`] is handed its [`Memory`], a [`Host`] and a transport, and does nothing between
//! calls. The operations are methods of its [`Context`].
//!
//! # Layers
//!
//! Each imports only from those below it.
//!
//! | Folder | Holds |
//! |---|---|
//! | `api` | The public methods, which check their arguments |
//! | `progress` | The loop. It hands frames and steps to the protocols, and acts on their answers |
//! | `protocol` | Wireup, credit, eager and rendezvous messages, matching, remote memory, lanes, flush, close |
//! | `state` | Requests, endpoints, links, the store, regions, queues, timers and counters |
//! | The others | Building blocks that know nothing of a worker |
//! | `types` | The public values |

#![cfg_attr(not(test), no_std)]

#[macro_use]
mod example;

mod api;
mod progress;
mod protocol;
mod state;
pub mod transport;
mod types;
mod wire;

// Shared with this workspace's transports, benchmarks and fuzz targets. They are not part of the
// API, and may change in any release.
#[doc(hidden)]
pub mod arbiter;
#[cfg(target_has_atomic = "64")]
#[doc(hidden)]
pub mod broadcast;
#[doc(hidden)]
pub mod datagram;
#[doc(hidden)]
pub mod fifo;
#[doc(hidden)]
pub mod matching;
#[doc(hidden)]
pub mod memory;

pub use api::{
    scope::{Scope, Scoped, Sink, Source},
    worker::Worker,
};
pub use progress::{Context, Handler, Hold};
#[doc(hidden)]
pub use types::Sample;
pub use types::{
    Access, Active, Address, Atomic, Blocker, Buffer, Completion, Config, Connect, ConnectRequest,
    Endpoint, EndpointInfo, EndpointState, Envelope, Error, Event, EventKind, Host, Key, LaneInfo,
    Limits, Listener, Match, Memory, MemoryLimit, Message, Pack, PassedOver, PeerOrigin, Posted,
    PrivateData, Refused, Region, Release, Request, Resource, Slices, Stats, Stored, Tag, Trace,
    TracedFrame, Traffic, Unpack, Usage, Verdict, Word, WorkerId,
};
