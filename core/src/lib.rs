//! The core of Spinwire: every protocol and the progress loop, without I/O or allocation.

#![cfg_attr(not(test), no_std)]

mod access;
mod address;
pub mod arbiter;
mod buffer;
#[doc(hidden)]
pub mod datagram;
mod error;
pub mod fifo;
#[doc(hidden)]
pub mod matching;
#[doc(hidden)]
pub mod memory;
pub mod transport;

pub use access::{Access, Atomic};
pub use address::{Address, WorkerId};
pub use buffer::{Buffer, Release};
pub use error::{Error, MemoryLimit, Resource};
