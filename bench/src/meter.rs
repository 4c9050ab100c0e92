//! The progress of a long run, on a terminal.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

const WIDTH: usize = 30;
/// A shorter run ends before anyone wonders.
const DELAY: Duration = Duration::from_millis(1200);

/// Dropping it clears its line.
pub struct Meter {
    label: &'static str,
    total: u64,
    /// `None` if nobody is watching.
    start: Option<Instant>,
    is_shown: bool,
}

impl Meter {
    pub fn new(label: &'static str, total: u64) -> Self {
        Self { label, total, start: stderr().is_terminal().then(Instant::now), is_shown: false }
    }

    pub fn show(&mut self, done: u64) {
        let Some(elapsed) = self.start.map(|it| it.elapsed()).filter(|&it| it > DELAY) else {
            return;
        };
        let share = done as f64 / self.total as f64;
        let bar = "#".repeat((share * WIDTH as f64) as usize);
        let left = elapsed.as_secs_f64() * (1.0 - share) / share;
        let line = format!(
            "\r{} [{bar:WIDTH$}] {:3.0}%, {left:.0} s left\x1b[K",
            self.label,
            share * 100.0
        );
        self.is_shown = stderr().write_all(line.as_bytes()).is_ok();
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = stderr().write_all(b"\r\x1b[K");
        }
    }
}
