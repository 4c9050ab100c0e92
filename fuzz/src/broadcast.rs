//! The simulator's rings and network for topics.

#[path = "../../core/tests/simulator/broadcast/network.rs"]
pub mod network;
#[path = "../../core/tests/simulator/broadcast/parts.rs"]
pub mod parts;
