//! A transport that takes every liberty that the trait allows, written on the public API alone.
//!
//! Its frames are 64 bytes. It refuses at random, fills destinations in parts, finishes sends late,
//! and reorders its native operations. It also asserts that the core keeps its side of the contract.
//! `CONFORMANCE_SEED` changes its choices.

#![allow(unsafe_code)]

mod link;
mod network;
mod transport;

use std::sync::{Arc, Mutex};

use spinwire::conformance::{Fixture, Placement};
use spinwire::{Builder, SetupError, Worker};

/// With an alignment of 1, a rendezvous reads its data natively too.
#[derive(Default)]
pub struct Reads<const ALIGNMENT: usize>(Arc<Mutex<network::Network>>);

impl<const ALIGNMENT: usize> Fixture for Reads<ALIGNMENT> {
    type Transport = transport::Awkward;

    const PLACEMENT: Placement = Placement::Threads;
    const LARGE_BYTES: usize = 140_005;

    fn build(&self, builder: Builder) -> Result<Worker<Self::Transport>, SetupError> {
        let seed = std::env::var("CONFORMANCE_SEED").map_or(1, |text| text.parse().unwrap());
        builder.build_with(|setup| transport::Awkward::open(&self.0, setup, ALIGNMENT, seed))
    }
}
