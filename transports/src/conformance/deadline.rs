//! Deadlines, and waiting without holding a processor.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, io, process, thread};

/// `duration` times `CONFORMANCE_SLOWDOWN`, which is for emulators and sanitizers.
pub fn scaled(duration: Duration) -> Duration {
    let factor = env::var("CONFORMANCE_SLOWDOWN")
        .map_or(1, |text| text.trim().parse().expect("CONFORMANCE_SLOWDOWN is a whole number"));
    duration * factor
}

/// Paces a polling loop, and fails the test if it runs for too long.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    end: Instant,
    idle_turns: u32,
}

impl Deadline {
    /// What a test may take, before scaling. Only a hang comes near it.
    pub const USUAL: Duration = Duration::from_secs(30);

    /// Ends after the [`scaled`] duration.
    pub fn after(duration: Duration) -> Self {
        Self { end: Instant::now() + scaled(duration), idle_turns: 0 }
    }

    /// The time that is left.
    pub fn remaining(&self) -> Duration {
        self.end.saturating_duration_since(Instant::now())
    }

    /// Whether no time is left.
    pub fn has_passed(&self) -> bool {
        Instant::now() >= self.end
    }

    /// Ends a turn of a loop that did `work`, and gives the processor away if that was none.
    #[track_caller]
    pub fn turn(&mut self, work: usize) {
        assert!(!self.has_passed(), "the test's deadline passed");
        self.idle_turns = if work == 0 { self.idle_turns.saturating_add(1) } else { 0 };
        // Beside busy processes, a yield costs a whole time slice, and a short sleep does not.
        if self.idle_turns > 16 {
            thread::sleep(Duration::from_micros(20));
        }
    }
}

impl Default for Deadline {
    fn default() -> Self {
        Self::after(Self::USUAL)
    }
}

/// Repeats `look`, at a pace that leaves the processor to others, until it has an answer.
#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let mut deadline = Deadline::after(Deadline::USUAL * 3);
    loop {
        match look() {
            Some(answer) => return answer,
            None => deadline.turn(0),
        }
    }
}

/// Aborts the process unless it is dropped in time: the last resort for a call that never returns.
#[derive(Debug)]
pub struct Watchdog {
    _alive: mpsc::Sender<()>,
}

impl Watchdog {
    /// Starts a thread that waits for the [`scaled`] duration.
    pub fn after(duration: Duration) -> Self {
        let (alive, dropped) = mpsc::channel();
        let test = thread::current();
        thread::spawn(move || {
            if dropped.recv_timeout(scaled(duration)) == Err(RecvTimeoutError::Timeout) {
                // `eprintln` would be captured, and lost with the process.
                let _ = writeln!(io::stderr(), "{} hangs", test.name().unwrap_or("a test"));
                process::abort();
            }
        });
        Self { _alive: alive }
    }
}
