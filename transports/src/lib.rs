//! A busy-polling communication engine for trading loops and HPC runtimes.

// Until the worker uses the transports.
#![allow(dead_code)]

mod heap;
mod mux;
mod name;
mod net;
mod settings;
mod system;
mod tcp;
mod udp;

pub use name::Name;
pub use settings::TransportKind;
