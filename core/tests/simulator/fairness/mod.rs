//! No endless stream starves anything else.
//!
//! A seed chooses up to three streams among three workers, how fast each worker is, and one
//! operation. That operation must end, and each stream advance, within a bounded number of rounds.

mod built_in;
mod operation;
mod program;
mod simulated;
mod stream;

use std::time::{Duration, Instant};

use spinwire_core::{Context, EndpointState, transport::Transport};

use self::{
    operation::Operation,
    program::{Lengths, Peer, Program},
    stream::{Sort, Stream},
};
use crate::random::{below, log, percent, pick};

/// The workers that are connected to each other. One more is there for a late connection.
const CONNECTED: usize = 3;
const WORKERS: usize = CONNECTED + 1;

/// Workers on some transport, all driven by this thread.
trait Cluster {
    type Transport: Transport;
    const LENGTHS: Lengths;
    /// Far more rounds than it takes to serve all that can be ahead of an operation.
    const MAX_ROUNDS: usize;

    fn context(&mut self, node: usize) -> &mut Context<Self::Transport>;
    fn progress(&mut self, node: usize, program: &mut Program) -> usize;
    /// The workers are connected, and the streams are about to start.
    fn start_faults(&mut self) {}
}

struct Run<C> {
    cluster: C,
    programs: [Program; WORKERS],
    passes_per_round: [usize; WORKERS],
    description: String,
}

impl<C: Cluster> Run<C> {
    fn round(&mut self) -> usize {
        let mut work = 0;
        for (node, program) in self.programs.iter_mut().enumerate() {
            for _ in 0..self.passes_per_round[node] {
                work += program.act(self.cluster.context(node));
                work += self.cluster.progress(node, program);
            }
        }
        work
    }

    /// Rounds in which all wait, as for a retransmission, do not count. Returns how many did.
    fn until(&mut self, goal: &str, mut holds: impl FnMut(&mut Self) -> bool) -> usize {
        let (mut rounds, start) = (0, Instant::now());
        while !holds(self) {
            rounds += usize::from(self.round() != 0);
            assert!(rounds < C::MAX_ROUNDS, "starved: {goal}, in {}", self.description);
            assert!(
                start.elapsed() < Duration::from_secs(60),
                "hung: {goal}, in {}",
                self.description
            );
        }
        rounds
    }

    fn connect(&mut self) {
        let keys: [_; CONNECTED] =
            std::array::from_fn(|node| program::register(self.cluster.context(node), C::LENGTHS).1);
        for (from, to) in (0..CONNECTED).flat_map(|from| others(from).map(move |to| (from, to))) {
            let address = self.cluster.context(to).address();
            let endpoint = self.cluster.context(from).connect(&address).unwrap();
            self.until("wireup", |run| {
                let state = run.cluster.context(from).endpoint_info(endpoint).unwrap().state;
                state == EndpointState::Connected
            });
            self.programs[from].peers[to] = Some(Peer { endpoint, key: keys[to] });
        }
    }

    fn add_stream(&mut self) {
        // Most are on the link of the operation, which is between workers 0 and 1.
        let (from, to) = pick(&[(0, 1), (0, 1), (1, 0), (1, 0), (0, 2), (2, 0), (1, 2), (2, 1)]);
        // An immediate stream takes room as soon as there is some, so it is the greediest.
        let sort = if percent(30) { Sort::ImmediateSends } else { pick(Sort::ALL) };
        let (len, window) = (sort.random_len(C::LENGTHS), pick(&[1, 3, 6]));
        self.description +=
            &format!("{sort:?} of {len} B, {window} at a time, from {from} to {to}; ");
        let tag = self.description.len() as u64;
        self.programs[from].streams.push(Stream::new(sort, to, tag, len, window));
        if sort.is_tagged() {
            self.programs[to].streams.push(Stream::new(Sort::Receives, from, tag, len, window));
        }
    }

    fn await_streams(&mut self) -> usize {
        self.programs.iter_mut().for_each(Program::forget_advances);
        self.until("a stream", |run| run.programs.iter().all(Program::has_advanced))
    }
}

fn others(node: usize) -> impl Iterator<Item = usize> {
    (0..CONNECTED).filter(move |&other| other != node)
}

/// Returns the most rounds that anything had to wait.
fn check<C: Cluster>(cluster: C) -> usize {
    let programs = std::array::from_fn(|_| Program::new(percent(50)));
    let mut run =
        Run { cluster, programs, passes_per_round: [1; WORKERS], description: String::new() };
    run.connect();
    run.cluster.start_faults();
    run.passes_per_round = [(); WORKERS].map(|()| pick(&[1, 1, 4]));
    run.description = format!("passes {:?}; ", run.passes_per_round);
    (0..pick(&[1, 1, 2, 3])).for_each(|_| run.add_stream());
    log!("{}", run.description);
    for _ in 0..20 + below(40) {
        run.round();
    }
    let mut longest = run.await_streams();

    let operation = loop {
        let operation = pick(Operation::ALL);
        // An immediate send cannot have the room that its own program has used.
        if operation != Operation::Immediate || run.programs[0].streams_to(1) == 0 {
            break operation;
        }
    };
    log!("{operation:?} starts");
    operation.start(&mut run.cluster, &mut run.programs);
    let goal = format!("{operation:?} from 0 to 1");
    longest = longest.max(run.until(&goal, |run| run.programs.iter().all(Program::is_done)));
    longest
}
