//! The C API. `include/spinwire.h` is generated from this crate, and documents it.
//!
//! Every `unsafe` function here has the contract that the header opens with: each pointer is null
//! or valid for its stated use, memory lent to an operation stays until it completes, and one thread
//! at a time uses a worker.

#![allow(unsafe_code)]

mod arguments;
mod connections;
mod handler;
mod handles;
mod messages;
mod remote;
mod requests;
mod slots;
mod stats;
mod status;
mod topics;
mod worker;

// Only C uses these.
pub use messages::SPINWIRE_EXACT;
pub use worker::{SPINWIRE_FOREVER, SPINWIRE_TEXT_CAPACITY};
