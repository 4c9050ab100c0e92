//! The native part of the Python package, over `spinwire::futures`.
//!
//! Each method builds a future, and gives it to its worker's [`engine::Engine`]. A blocking worker
//! waits for it there. A worker of `spinwire.asyncio` gets an `Operation` back, which its event loop
//! awaits. So each operation, and the rules for giving one up, are written once.

mod arguments;
mod blocking;
mod engine;
mod errors;
mod event_loop;
mod export;
mod fork;
mod listener;
mod memory;
mod messages;
mod peer;
mod region;
mod topics;
mod worker;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::{
        arguments::Target,
        event_loop::{Operation, Reactor},
        listener::Listener,
        messages::{ActiveMessage, Envelope},
        peer::Peer,
        region::Region,
        topics::{Publisher, Subscriber, SubscriberInfo, TopicMessage},
        worker::Worker,
    };

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::fork::register_hooks(module)
    }
}
