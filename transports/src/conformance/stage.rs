//! Gives each party of a case its worker and its place, and runs it.

use std::sync::mpsc;
use std::thread;

use super::deadline::{Deadline, Watchdog};
use super::party::{Handoff, Party, new_node};
use super::process::{self, Channel, Child};
use super::{Fixture, Placement};
use crate::transport::Transport;
use crate::{Buffer, Builder, Endpoint, Worker};

/// A fixture without its type, so that cases are compiled once for each transport.
pub(super) trait Supplier<T: Transport>: Sync {
    fn worker(&self, builder: Builder) -> Worker<T>;
    fn name(&self, unique: u64) -> String;
    fn memory(&self, worker: &mut Worker<T>, len: usize) -> Option<Buffer>;
}

impl<F: Fixture> Supplier<F::Transport> for F {
    fn worker(&self, builder: Builder) -> Worker<F::Transport> {
        self.build(builder).unwrap_or_else(|error| panic!("cannot build a worker: {error}"))
    }

    fn name(&self, unique: u64) -> String {
        self.listener_name(unique)
    }

    fn memory(&self, worker: &mut Worker<F::Transport>, len: usize) -> Option<Buffer> {
        F::allocate(worker, len)
    }
}

/// What the suite asks of a transport's type.
pub trait Tested: Transport + Send + 'static {}
impl<T: Transport + Send + 'static> Tested for T {}

type Script<'a, T> = &'a (dyn Fn(&mut Party<T>) + Sync);
type ConnectedScript<'a, T> = &'a (dyn Fn(&mut Party<T>, Endpoint) + Sync);

/// What a case is given.
pub struct Stage<T: Transport> {
    pub(super) supplier: Box<dyn Supplier<T>>,
    pub(super) large_bytes: usize,
    placement: Placement,
    options: fn(Builder) -> Builder,
}

impl<T: Tested> Stage<T> {
    /// A stage with a new fixture.
    pub fn of<F: Fixture<Transport = T>>() -> Self {
        Self {
            supplier: Box::new(F::default()),
            large_bytes: F::LARGE_BYTES.max(128 << 10),
            placement: F::PLACEMENT,
            options: |builder| builder,
        }
    }

    pub(super) fn options(self, options: fn(Builder) -> Builder) -> Self {
        Self { options, ..self }
    }

    pub(super) fn builder(&self) -> Builder {
        (self.options)(Builder::ignoring_environment().peers(8))
    }

    /// Runs two connected parties. Each is given its endpoint.
    pub(super) fn pair(
        self,
        first: impl Fn(&mut Party<T>, Endpoint) + Sync,
        second: impl Fn(&mut Party<T>, Endpoint) + Sync,
    ) {
        self.star(&[&first, &second]);
    }

    /// Runs parties that are each connected to the first, which is given its endpoint to the second.
    pub(super) fn star(self, scripts: &[ConnectedScript<T>]) {
        self.run(scripts.len(), &|party| {
            party.connect_star();
            let peer = party.peer();
            scripts[party.rank](party, peer);
        });
    }

    /// Runs two parties that are not connected.
    pub(super) fn apart(self, first: Script<T>, second: Script<T>) {
        self.run(2, &|party| [first, second][party.rank](party));
    }

    fn run(&self, parties: usize, script: Script<T>) {
        let _watchdog = Watchdog::after(Deadline::USUAL * 3);
        let play = |rank, channels, handoff: Option<Handoff<T>>| {
            let node = (rank == 0 || handoff.is_none())
                .then(|| new_node(self.supplier.worker(self.builder())));
            let mut party = Party::new(self, rank, channels, node, handoff);
            script(&mut party);
            party.leave();
        };
        match self.placement {
            Placement::Processes => {
                if let Some((rank, parent)) = process::role() {
                    return play(rank.parse().expect("a role is a rank"), vec![parent], None);
                }
                let mut children: Vec<_> =
                    (1..parties).map(|rank| Child::rerun(&rank.to_string())).collect();
                play(0, children.iter().map(|child| child.duplicate()).collect(), None);
                children.iter_mut().for_each(Child::join);
            }
            Placement::Threads => thread::scope(|scope| {
                let spawn = |rank| {
                    let (near, far) = Channel::pair();
                    scope.spawn(move || play(rank, vec![far], None));
                    near
                };
                play(0, (1..parties).map(spawn).collect(), None);
            }),
            Placement::OneWorker => thread::scope(|scope| {
                assert_eq!(parties, 2, "this case needs separate workers");
                let (near, far) = Channel::pair();
                let (there, back) = (mpsc::channel(), mpsc::channel());
                scope.spawn(move || play(1, vec![far], Some((back.0, there.1))));
                play(0, vec![near], Some((there.0, back.1)));
            }),
        }
    }
}
