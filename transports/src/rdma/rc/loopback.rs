//! Atomics on this worker's own regions, done by the device so that they are atomic with its own.

#![allow(unsafe_code)]

use std::sync::Arc;

use log::Level;
use spinwire_core::{Atomic, Error};
use spinwire_linux::monotonic_ns;
use spinwire_linux::verbs::{
    Capacity, CompletionQueue, Operation, QueuePair, Remote, Status, Work,
};

use super::links::Links;
use super::send::failure;
use super::transfer::native;
use crate::common::{report, system};
use crate::rdma::{Batch, Buffers, DEVICE_FAILED};

/// The longest that one atomic waits. A working device answers in microseconds.
const TIMEOUT_NS: u64 = 2_000_000_000;

/// A queue pair that is connected to itself.
pub(super) struct Loopback {
    /// `None` after a failure, so that a late completion cannot pass for the next one.
    pair: Option<QueuePair>,
    completions: Arc<CompletionQueue>,
    result: Buffers,
}

impl Loopback {
    /// Fills `place` if it is empty, and says whether it holds one that works.
    pub(super) fn ensure(place: &mut Option<Self>, links: &Links) -> bool {
        if place.is_none() {
            let made = Self::new(links);
            *place =
                made.map_err(|error| report!(Level::Warn, "atomics go by frames: {error}")).ok();
        }
        place.as_ref().is_some_and(|loopback| loopback.pair.is_some())
    }

    fn new(links: &Links) -> Result<Self, Error> {
        let (local, shared) = (&links.local, &links.shared);
        let completions = CompletionQueue::new(&local.device, 2).map_err(system)?;
        let capacity = Capacity { depth: 2, segments: 1, inline_bytes: 0 };
        let pair = QueuePair::reliable(&shared.receive_queue, [&completions; 2], capacity);
        let (pair, (lid, gid)) = (pair.map_err(system)?, local.own_destination());
        pair.connect_to_itself(&local.port, local.path_to(lid, gid), links.tuning())
            .map_err(system)?;
        Ok(Self { pair: Some(pair), completions, result: Buffers::new(&shared.domain, 1, 8)? })
    }

    /// Waits for the result. What the device lacks is made of compare-and-swaps.
    pub(super) fn apply(&mut self, at: Remote, operation: Atomic) -> Result<u64, Error> {
        let deadline_ns = monotonic_ns() + TIMEOUT_NS;
        if let Some(operation) = native(at, operation) {
            return self.run(operation);
        }
        let mut expected = 0;
        while monotonic_ns() < deadline_ns {
            let new = match operation {
                Atomic::And(operand) => expected & operand,
                Atomic::Or(operand) => expected | operand,
                Atomic::Xor(operand) => expected ^ operand,
                Atomic::Swap(operand) => operand,
                _ => return Err(Error::Invalid("the RDMA device cannot do this atomic")),
            };
            let found = self.run(Operation::CompareSwap(at, expected, new))?;
            if std::mem::replace(&mut expected, found) == found {
                return Ok(found);
            }
        }
        Err(Error::Timeout)
    }

    fn run(&mut self, operation: Operation<'_>) -> Result<u64, Error> {
        let pair = self.pair.take().ok_or(DEVICE_FAILED)?;
        let segments = &[self.result.segment(0, 8)];
        let work = Work { id: 0, operation, segments, signalled: true, inline: false };
        // SAFETY: before this function returns, the request completes or the pair is dropped.
        unsafe { pair.post(&work) }.map_err(system)?;
        let (mut batch, deadline_ns) = (Batch::new(), monotonic_ns() + TIMEOUT_NS);
        loop {
            // The clock is read first, so that a pause of this process is no timeout.
            let is_late = monotonic_ns() > deadline_ns;
            self.completions.poll(&mut batch).map_err(system)?;
            match batch.first().map(|completion| completion.status()) {
                Some(Status::Success) => break,
                Some(status) => return Err(failure(status)),
                None if is_late => return Err(Error::Timeout),
                None => std::hint::spin_loop(),
            }
        }
        self.pair = Some(pair);
        // SAFETY: the device has written the word.
        Ok(unsafe { self.result.bytes(0, 8).cast().read() })
    }
}
