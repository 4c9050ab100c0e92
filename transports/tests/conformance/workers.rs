//! Workers for the tests that need no second process.

use spinwire::conformance::deadline::Deadline;
use spinwire::{Buffer, Builder, Completion, Endpoint, HeapBuffer, Hold, Posted, Worker};

pub fn builder() -> Builder {
    Builder::ignoring_environment().peers(4)
}

/// A worker, and its endpoint to itself.
pub fn looped(builder: Builder) -> (Worker, Endpoint) {
    let mut worker = builder.build().unwrap();
    let address = worker.address();
    let own = worker.connect(&address).unwrap();
    let flush = worker.flush(own).unwrap();
    finish(&mut worker, flush);
    (worker, own)
}

/// Makes progress on all of `workers` until `holds`.
#[track_caller]
pub fn until(workers: &mut [&mut Worker], mut holds: impl FnMut(&mut Worker) -> bool) {
    let mut deadline = Deadline::default();
    while !holds(workers[0]) {
        deadline.turn(workers.iter_mut().map(|worker| worker.progress(&mut Hold)).sum());
    }
}

#[track_caller]
pub fn finish(worker: &mut Worker, posted: Posted) -> Completion {
    worker.wait_for(&mut Hold, posted, Deadline::USUAL).unwrap().checked().unwrap()
}

#[track_caller]
pub fn assert_goes_on(worker: &mut Worker, own: Endpoint) {
    worker.try_send_tagged(own, 77, b"alive").unwrap();
    let receive = worker.recv_tagged(77, Buffer::zeroed(8)).unwrap();
    assert_eq!(finish(worker, receive).data(), b"alive");
}
