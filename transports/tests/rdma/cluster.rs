//! Several workers that one thread drives in turn.

pub use spinwire::conformance::deadline::eventually;
use spinwire::conformance::node::PATIENCE;
use spinwire::{Builder, Completion, Endpoint, Hold, Posted, RdmaCounters, TransportKind, Worker};

/// A reachable worker with one transport.
pub fn builder(kind: TransportKind) -> Builder {
    Builder::ignoring_environment().transports([kind]).port(Some(0)).silence_timeout(Some(PATIENCE))
}

pub fn counters(worker: &Worker, kind: TransportKind) -> RdmaCounters {
    worker.transport().rdma_counters(kind).unwrap()
}

pub struct Cluster(pub Vec<Worker>);

impl Cluster {
    pub fn new(builders: impl IntoIterator<Item = Builder>) -> Self {
        Self(builders.into_iter().map(|builder| builder.build().unwrap()).collect())
    }

    pub fn progress(&mut self) {
        self.0.iter_mut().for_each(|worker| _ = worker.progress(&mut Hold));
    }

    /// Starts an operation on one worker, and drives all until it has succeeded.
    #[track_caller]
    pub fn finish(&mut self, at: usize, start: impl FnOnce(&mut Worker) -> Posted) -> Completion {
        let completion = match start(&mut self.0[at]) {
            Posted::Done(completion) => completion,
            Posted::Pending(request) => eventually(|| {
                self.progress();
                self.0[at].test(request).unwrap()
            }),
        };
        completion.checked().unwrap()
    }

    #[track_caller]
    pub fn connect(&mut self, from: usize, to: usize) -> Endpoint {
        let address = self.0[to].address();
        let peer = self.0[from].connect(&address).unwrap();
        self.finish(from, |worker| worker.flush(peer).unwrap());
        peer
    }
}
