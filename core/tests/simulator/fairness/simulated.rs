//! Fairness on the simulated links, with small limits.

use std::ops::Range;

use spinwire_core::{Config, Context, Limits, Worker, datagram};

use super::{
    Cluster, WORKERS,
    program::{Lengths, Program},
};
use crate::{
    machine::{
        adapter::Adapter,
        links::{self, Kind},
    },
    random::{self, US, bits, elapse, log, percent, pick},
    seeds, world,
};

struct Simulated(Vec<Worker<Adapter>>);

impl Simulated {
    fn new(lanes: usize) -> Self {
        let (kind, has_datagrams) = (Kind::random(), percent(20));
        log!("datagrams: {has_datagrams}, or else {kind:#?}");
        world::prepare_machines(WORKERS, vec![kind], 0);
        let workers = (0..WORKERS).map(|node| {
            let mut limits = Limits::TINY;
            (limits.peers, limits.requests, limits.lent_bytes) = (WORKERS, 256, 256);
            limits.credit_messages = pick(&[1, 4, 12, 100]);
            limits.credit_bytes = pick(&[1024, 4096, 1 << 16]);
            limits.lanes = lanes;
            limits.reply_slots = pick(&[1, 2, 4]);
            let datagrams = has_datagrams.then(|| {
                let mut config = datagram::Config::new("datagrams", limits.links(), 1472, bits());
                (config.shared_packets, config.silence_timeout_ns) = (pick(&[4, 16]), None);
                config
            });
            world::new_worker(node, Config::new(limits, [bits(), bits(), bits()]), datagrams)
        });
        Self(workers.collect())
    }
}

impl Cluster for Simulated {
    type Transport = Adapter;
    const LENGTHS: Lengths = Lengths { immediate: 16, eager: 200, long: 1000 };
    const MAX_ROUNDS: usize = 10_000;

    fn context(&mut self, node: usize) -> &mut Context<Adapter> {
        &mut self.0[node]
    }

    fn progress(&mut self, node: usize, program: &mut Program) -> usize {
        elapse(10 * US);
        self.0[node].progress(program)
    }

    fn start_faults(&mut self) {
        links::with(|links| links.refusal_percent = pick(&[0, 0, 3]));
    }
}

#[test]
fn no_endless_stream_starves_anything_else() {
    check_with(1, seeds::chosen());
}

#[test]
fn no_endless_stream_starves_anything_else_over_lanes() {
    let Range { start, end } = seeds::chosen();
    check_with(2, start..start + (end - start).div_ceil(4));
}

/// On links with room for one frame, grants or flush acknowledgements once took every turn: from
/// another control frame, or from an immediate send.
#[test]
fn endless_control_frames_starve_nothing() {
    for seed in [2284, 2700, 5851, 7442, 7900] {
        check_with(1, seed..seed + 1);
    }
}

/// A mapped put, or a credit request that a grant had made needless, once cost a queue its place.
#[test]
fn sender_that_gives_up_starves_nothing() {
    for seed in [46987, 85230, 94171] {
        check_with(1, seed..seed + 1);
    }
}

fn check_with(lanes: usize, seeds: Range<u64>) {
    let mut longest = 0;
    seeds::check_each("fairness::simulated", seeds, |seed| {
        random::reset(seed);
        longest = longest.max(super::check(Simulated::new(lanes)));
    });
    println!("the longest wait was {longest} rounds");
}
