//! The bodies of the fuzz targets. Each `run` panics on a finding. `cargo test` in the main
//! workspace includes this tree, and replays `seeds/` through it.

pub mod arbiter;
mod broadcast;
pub mod datagrams;
pub mod frames;
mod input;
pub mod lanes;
pub mod matching;
pub mod mpsc;
pub mod ring;
mod scratch;
pub mod spsc;
pub mod tcp_stream;
pub mod text;
pub mod topic_repair;
pub mod topic_ring;
mod workload;
