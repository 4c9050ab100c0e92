//! `rc` and `ud` through the public API. `.ci/rdma` runs what needs a device in a guest.

mod adapters;
mod cluster;
mod counters;
mod lanes;
mod setup;
mod sharing;
