//! The ready-made worker: the core, with Linux's memory, clock and sleep.

pub(crate) mod builder;
mod counters;
pub(crate) mod engine;
mod environment;
mod extras;
pub(crate) mod handler;
pub(crate) mod heap_buffer;
mod host;
mod ownership;
pub(crate) mod poster;
pub(crate) mod send_copy;
pub(crate) mod setup;
pub(crate) mod shared;
mod topics;
pub(crate) mod units;
pub(crate) mod waker;
