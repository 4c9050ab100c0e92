//! A busy-polling communication engine for trading loops and HPC runtimes.
//!
//! Build a [`Worker`], connect it to peers, and call [`Worker::progress`] in a loop. Nothing happens
//! between calls: there is no thread and no signal handler, and traffic allocates nothing.
//!
//! | To | See |
//! |---|---|
//! | Choose limits and transports | [`Builder`] |
//! | Connect | [`connect`](spinwire_core::Context::connect), [`listen`](spinwire_core::Context::listen) |
//! | Send to a [`Handler`] | [`try_send`](spinwire_core::Context::try_send), [`send`](spinwire_core::Context::send) |
//! | Match by tag | [`send_tagged`](spinwire_core::Context::send_tagged), [`recv_tagged`](spinwire_core::Context::recv_tagged) |
//! | Reach a peer's memory | [`register`](spinwire_core::Context::register), [`put`](spinwire_core::Context::put), [`flush`](spinwire_core::Context::flush) |
//! | Use borrowed memory | [`Worker::scope`] |
//! | Broadcast to many | [`topic`] |
//! | Sleep | [`Worker::wait`], [`Worker::arm`] |
//! | Work from other threads | [`Poster`], [`Waker`], [`SharedWorker`] |
//! | Use `async` and `await` | The module `futures`, with the feature `futures` or `tokio` |
//!
//! The repository's `docs/guide.md` walks through each.

mod common;
#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(feature = "futures")]
pub mod futures;
mod loopback;
mod mux;
mod net;
mod rdma;
mod shareable;
mod shm;
mod tcp;
pub mod topic;
mod udp;
mod worker;

pub use common::{Name, TransportKind};
pub use mux::{TransportInfo, Transports};
pub use rdma::{RdmaCounters, RdmaDevice, RdmaGid, RdmaPort, rdma_devices, rdma_lockable_bytes};
pub use spinwire_core::datagram::Counters as DatagramCounters;
pub use spinwire_core::{
    Access, Active, Address, Atomic, Blocker, Buffer, Completion, ConnectRequest, Endpoint,
    EndpointInfo, EndpointState, Envelope, Error, Event, EventKind, Hold, Key, LaneInfo, Limits,
    Listener, Match, MemoryLimit, Message, Pack, PassedOver, PeerOrigin, Posted, PrivateData,
    Refused, Region, Release, Request, Resource, Scoped, Sink, Slices, Source, Stats, Stored, Tag,
    Trace, TracedFrame, Traffic, Unpack, Usage, Verdict, Word, WorkerId, transport,
};
pub use worker::builder::Builder;
pub use worker::engine::Worker;
pub use worker::handler::Handler;
pub use worker::heap_buffer::HeapBuffer;
pub use worker::poster::{Poster, Unposted};
pub use worker::send_copy::SendCopy;
pub use worker::setup::{SetupError, TransportSetup};
pub use worker::shared::SharedWorker;
pub use worker::units::parse_size;
pub use worker::waker::Waker;

/// Everything that a [`Worker`] can do except make progress. A [`Handler`] is given one.
pub type Context<T = Transports> = spinwire_core::Context<T>;
/// Starts operations on borrowed memory. See [`Worker::scope`].
pub type Scope<'scope, 'data, T = Transports> = spinwire_core::Scope<'scope, 'data, T>;
/// Whom to connect to, and how.
pub type Connect<N = Name> = spinwire_core::Connect<N>;

/// On the built-in transports, every endpoint takes immediate sends and puts of this length.
pub const MIN_IMMEDIATE_BYTES: usize = 1024;

/// Makes the samples in the manual, and those that must not compile, part of the tests.
#[cfg(doctest)]
mod samples {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../../docs/monitoring.md")]
    struct Monitoring;
    #[doc = include_str!("../../docs/async.md")]
    struct Async;
    #[doc = include_str!("../../docs/topics.md")]
    struct Topics;
    #[doc = include_str!("../../docs/troubleshooting.md")]
    struct Troubleshooting;
    #[doc = include_str!("../tests/compile_fail.md")]
    struct CompileFail;
}
