//! The types that a program uses, and the calls that belong to no single protocol.

pub(crate) mod connect;
pub(crate) mod handler;
pub(crate) mod handles;
pub(crate) mod inspect;
pub(crate) mod key;
pub(crate) mod labels;
pub(crate) mod outcome;
mod requests;
pub(crate) mod scope;
pub(crate) mod trace;
pub(crate) mod worker;
