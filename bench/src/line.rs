//! `line-lat`: one cache line each way between two threads, the floor under any shared memory.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use crate::failure::{Failure, Result};
use crate::measure::{Subject, Timing, measure};
use crate::placement::Placement;
use crate::plan::{Plan, Wait};

/// A side writes this when it leaves, which ends any wait.
const GONE: u64 = u64::MAX;

/// On a page of its own, where no prefetcher brings the other line along.
#[derive(Default)]
#[repr(align(4096))]
struct Line(AtomicU64);

struct End<'a> {
    outgoing: &'a Line,
    incoming: &'a Line,
    number: u64,
    spins: bool,
}

impl End<'_> {
    // The number is the whole message, so nothing needs ordering.
    fn send(&self) {
        self.outgoing.0.store(self.number, Ordering::Relaxed);
    }

    /// Whether the present number came, before the other side left.
    fn receive(&self) -> bool {
        loop {
            match self.incoming.0.load(Ordering::Relaxed) {
                seen if seen >= self.number => return seen != GONE,
                _ if self.spins => {}
                _ => thread::yield_now(),
            }
        }
    }
}

impl Drop for End<'_> {
    fn drop(&mut self) {
        self.outgoing.0.store(GONE, Ordering::Relaxed);
    }
}

impl Subject for End<'_> {
    fn announce(&mut self, _passes: &[u64]) -> Result {
        Ok(())
    }

    fn run(&mut self, count: u64) -> Result {
        for _ in 0..count {
            self.number += 1;
            self.send();
            if !self.receive() {
                return Err(Failure::new("the second thread has ended"));
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result {
        Ok(())
    }
}

pub fn run(plan: &Plan, placement: &Placement) -> Result<Timing> {
    let [ping, pong] = &*Box::<[Line; 2]>::default();
    let spins = placement.wait(plan) == Wait::Spin;
    thread::scope(|scope| {
        let echo = scope.spawn(|| {
            let mut end = End { outgoing: pong, incoming: ping, number: 1, spins };
            placement.pin(1)?;
            while end.receive() {
                end.send();
                end.number += 1;
            }
            Ok(())
        });
        let mut end = End { outgoing: ping, incoming: pong, number: 0, spins };
        let timing = placement.pin(0).and_then(|()| measure(&mut end, plan));
        drop(end);
        echo.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(timing)
    })
}
