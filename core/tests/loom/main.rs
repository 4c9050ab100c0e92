//! Runs the real queues and wake protocols under every interleaving that loom can find.
//!
//! `.ci/loom` builds this with `--cfg loom`.

#![cfg(loom)]
#![allow(unsafe_code)]

mod broadcast;
mod claim;
mod model;
mod queues;
mod waking;
