//! The same checks on real transports, with the default limits.

use spinwire::{Builder, TransportKind, Transports, Worker};
use spinwire_core::{Completion, Context, Event, Handler, Message};

use super::{
    Cluster, WORKERS,
    program::{Lengths, Program},
};
use crate::{random, seeds};

/// A run on a real transport takes as long as so many simulated ones.
const COST: u64 = 50;

impl spinwire::Handler for Program {
    fn on_message(&mut self, cx: &mut spinwire::Context, message: Message<'_>) {
        Handler::on_message(self, cx, message);
    }

    fn on_completion(&mut self, cx: &mut spinwire::Context, completion: Completion) {
        Handler::on_completion(self, cx, completion);
    }

    fn on_event(&mut self, cx: &mut spinwire::Context, event: Event) {
        Handler::on_event(self, cx, event);
    }
}

impl Cluster for [Worker; WORKERS] {
    type Transport = Transports;
    const LENGTHS: Lengths = Lengths { immediate: 1024, eager: 12_000, long: 300_000 };
    const MAX_ROUNDS: usize = 20_000;

    fn context(&mut self, node: usize) -> &mut Context<Transports> {
        &mut self[node]
    }

    fn progress(&mut self, node: usize, program: &mut Program) -> usize {
        // Otherwise the rounds that a new connection waits would depend on the machine's speed.
        self[node].housekeep();
        self[node].progress(program)
    }
}

fn check_on(kind: TransportKind) {
    let (chosen, mut longest) = (seeds::chosen(), 0);
    let count = (chosen.end - chosen.start).div_ceil(COST).min(500);
    let test = format!("fairness::built_in::{kind}");
    seeds::check_each(&test, chosen.start..chosen.start + count, |seed| {
        random::reset(seed);
        let builder = || Builder::ignoring_environment().transports([kind]).silence_timeout(None);
        let port = (kind != TransportKind::Shm).then_some(0);
        let worker = |()| builder().peers(WORKERS).interfaces(["127.0.0.1"]).port(port).build();
        longest = longest.max(super::check([(); WORKERS].map(worker).map(Result::unwrap)));
    });
    println!("the longest wait was {longest} rounds");
}

#[test]
fn shm_lets_no_stream_starve_anything_else() {
    check_on(TransportKind::Shm);
}

#[test]
fn tcp_lets_no_stream_starve_anything_else() {
    check_on(TransportKind::Tcp);
}

#[test]
fn udp_lets_no_stream_starve_anything_else() {
    check_on(TransportKind::Udp);
}
