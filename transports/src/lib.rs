//! A busy-polling communication engine for trading loops and HPC runtimes.

// Until the worker uses the transports.
#![allow(dead_code)]

mod exposures;
mod heap;
mod loopback;
mod mux;
mod name;
mod net;
mod rc;
mod rdma;
mod regions;
mod settings;
mod shareable;
mod shm;
mod system;
mod tcp;
mod ud;
mod udp;

pub use mux::Transports;
pub use name::Name;
pub use rdma::{RdmaCounters, RdmaDevice, RdmaGid, RdmaPort, rdma_devices, rdma_lockable_bytes};
pub use settings::TransportKind;
