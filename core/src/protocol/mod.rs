//! The protocols, one to a file, each with the calls by which a program uses it.

mod accept;
mod active;
pub(crate) mod close;
mod control;
mod copy;
mod eager;
mod failure;
pub(crate) mod flush;
pub(crate) mod remote;
mod rendezvous;
mod stored;
mod tagged;
pub(crate) mod wireup;
