//! Every public method of [`Context`](crate::Context) and of the worker. Each checks its arguments,
//! and leaves the rest to `progress`.

mod active;
mod connections;
mod flush;
mod inspect;
mod regions;
mod requests;
mod rma;
pub(crate) mod scope;
mod send;
mod stored;
mod tagged;
pub(crate) mod worker;
