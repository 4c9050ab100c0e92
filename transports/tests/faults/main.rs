//! What happens when peers are killed, stopped or starved, with real processes on every transport.
//!
//! Each test runs in a process of its own, so that it can count and limit what a process has. The
//! ignored ones need root, much memory or an RDMA device: `.ci/faults` and `.ci/rdma` run them.

#[macro_use]
mod support;

mod closing;
mod copies;
mod crashes;
mod crowds;
mod descriptors;
mod examples;
mod forks;
mod huge;
mod namespaces;
mod quiet;
mod restarts;
mod shortage;
mod sleeping;
mod soak;
mod steps;
mod surroundings;
mod topics;
