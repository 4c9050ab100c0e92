//! The libfabric provider `spinwire`.
//!
//! `abi` restates libfabric's headers, and `entry` turns each C call into a safe one. The rest is
//! safe code: an enabled endpoint is a `Port`, which owns one worker.

mod abi;
mod entry;
mod offer;
mod port;
mod queue;
mod status;
mod vector;
