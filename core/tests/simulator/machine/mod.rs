//! What a worker runs on: memory, a host, and links or a lossy network.

pub mod adapter;
pub mod carrier;
pub mod heap;
pub mod host;
pub mod links;
pub mod windows;
