//! Chooses between the two ways to copy from a peer's private memory, by what each costs now.
//!
//! That depends on the kind of processor, on whether the two share a cache, and on what the
//! programs do with the data. A virtual machine hides where its processors are, and moves them, so
//! the faster method is used and the other is tried now and then.

use std::mem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CopyMethod {
    Staged,
    Kernel,
}

/// One measurement covers this much.
const SAMPLE_BYTES: u64 = 4 << 20;
/// A trial warms up, and renews both of a method's measurements.
const TRIAL_BYTES: u64 = 3 * SAMPLE_BYTES;
/// Longer pauses are the programs' own.
const MAX_PAUSE_NS_PER_BYTE: u64 = 1;
/// The faster method carries this many times as much as each trial of the slower one, and more
/// while it stays the faster.
const FIRST_SPACING: u64 = 16;
const MAX_SPACING: u64 = 64;

/// A measurement that is under way.
#[derive(Clone, Copy)]
struct Sample {
    method: CopyMethod,
    /// The first one after a change of method is dropped: the buffers are still in the caches in
    /// which the other method left them.
    is_warm: bool,
    copying_ns: u64,
    paused_ns: u64,
    bytes: u64,
}

impl Sample {
    fn new(method: CopyMethod, is_warm: bool) -> Self {
        Self { method, is_warm, copying_ns: 0, paused_ns: 0, bytes: 0 }
    }

    /// In nanoseconds for each MiB. Pauses count up to a limit, since the method also decides how
    /// long the programs take to write and read their buffers.
    fn cost(&self) -> u64 {
        let paused_ns = self.paused_ns.min(self.bytes * MAX_PAUSE_NS_PER_BYTE);
        (self.copying_ns + paused_ns).saturating_mul(1 << 20) / self.bytes
    }
}

pub(super) struct Chooser {
    /// Each method's last two costs. The lower counts, so that one interruption changes nothing; a
    /// method that has not been measured looks free.
    costs: [[u64; 2]; 2],
    sample: Sample,
    faster: CopyMethod,
    on_trial: bool,
    /// The bytes started in the present phase: a trial, or the time between two.
    started_bytes: u64,
    quota_bytes: u64,
    spacing: u64,
    /// The time up to which costs have been recorded.
    recorded_until_ns: u64,
}

impl Chooser {
    pub(super) fn new() -> Self {
        Self {
            costs: [[0; 2]; 2],
            sample: Sample::new(CopyMethod::Staged, false),
            faster: CopyMethod::Staged,
            on_trial: false,
            started_bytes: 0,
            quota_bytes: FIRST_SPACING * TRIAL_BYTES,
            spacing: FIRST_SPACING,
            recorded_until_ns: 0,
        }
    }

    /// The method for the next message.
    pub(super) fn method(&self) -> CopyMethod {
        match (self.faster, self.on_trial) {
            (CopyMethod::Staged, false) | (CopyMethod::Kernel, true) => CopyMethod::Staged,
            (CopyMethod::Kernel, false) | (CopyMethod::Staged, true) => CopyMethod::Kernel,
        }
    }

    /// Counts bytes toward the start or the end of a trial.
    pub(super) fn start(&mut self, bytes: usize) {
        self.started_bytes += bytes as u64;
    }

    /// Starts or ends a trial, if that is due. A staged message must not be split by this.
    pub(super) fn review(&mut self) {
        if self.started_bytes >= self.quota_bytes {
            self.on_trial ^= true;
            self.quota_bytes = if self.on_trial {
                TRIAL_BYTES
            } else {
                self.spacing = (2 * self.spacing).min(MAX_SPACING);
                self.started_bytes.saturating_mul(self.spacing)
            };
            self.started_bytes = 0;
        }
    }

    /// Copying goes on after a pause.
    pub(super) fn resume(&mut self, now_ns: u64) {
        self.sample.paused_ns += self.elapsed_ns(now_ns);
    }

    /// Records the time since the last call, or since the last pause, as the cost of `bytes`.
    pub(super) fn record(&mut self, method: CopyMethod, now_ns: u64, bytes: usize) {
        if method != self.sample.method {
            self.sample = Sample::new(method, false);
        }
        self.sample.copying_ns += self.elapsed_ns(now_ns);
        self.sample.bytes += bytes as u64;
        if self.sample.bytes >= SAMPLE_BYTES {
            let sample = mem::replace(&mut self.sample, Sample::new(method, true));
            if sample.is_warm {
                self.compare(method, sample.cost());
            }
        }
    }

    fn elapsed_ns(&mut self, now_ns: u64) -> u64 {
        now_ns.saturating_sub(mem::replace(&mut self.recorded_until_ns, now_ns))
    }

    fn compare(&mut self, method: CopyMethod, latest: u64) {
        let recent = &mut self.costs[method as usize];
        *recent = [recent[1], latest];
        let [staged, kernel] = self.costs.map(|[older, newer]| older.min(newer));
        let faster = if staged <= kernel { CopyMethod::Staged } else { CopyMethod::Kernel };
        if faster != self.faster {
            let Self { costs, sample, recorded_until_ns, .. } = *self;
            *self = Self { costs, sample, recorded_until_ns, faster, ..Self::new() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends `count` messages of 1 MiB, and returns how many were staged. Each takes its method's
    /// time to copy, after its method's pause.
    fn staged_of(
        chooser: &mut Chooser,
        count: usize,
        copies_ns: [u64; 2],
        pauses_ns: [u64; 2],
    ) -> usize {
        let send = |_: &usize| {
            chooser.review();
            let method = chooser.method();
            let began_ns = chooser.recorded_until_ns + pauses_ns[method as usize];
            chooser.resume(began_ns);
            chooser.start(1 << 20);
            chooser.record(method, began_ns + copies_ns[method as usize], 1 << 20);
            method == CopyMethod::Staged
        };
        (0..count).filter(send).count()
    }

    #[test]
    fn faster_method_carries_nearly_everything_and_a_change_is_noticed() {
        let mut chooser = Chooser::new();
        assert!(staged_of(&mut chooser, 8000, [45_000, 60_000], [0; 2]) > 7600);
        assert!(staged_of(&mut chooser, 8000, [150_000, 80_000], [0; 2]) < 400);
        assert!(staged_of(&mut chooser, 8000, [45_000, 60_000], [0; 2]) > 6600);
    }

    #[test]
    fn short_pauses_count_as_a_cost_and_long_ones_do_not() {
        assert!(staged_of(&mut Chooser::new(), 2000, [60_000, 45_000], [0, 50_000]) > 1900);
        assert!(staged_of(&mut Chooser::new(), 2000, [60_000, 45_000], [2 << 20, 5 << 20]) < 100);
    }

    #[test]
    fn neither_an_interruption_nor_a_slow_start_changes_the_method() {
        let mut chooser = Chooser::new();
        staged_of(&mut chooser, 100, [45_000, 60_000], [0; 2]);
        staged_of(&mut chooser, 1, [10_000_000; 2], [0; 2]);
        assert_eq!(staged_of(&mut chooser, 12, [45_000, 60_000], [0; 2]), 12);
        for (method, elapsed_ns) in [(CopyMethod::Kernel, 1), (CopyMethod::Staged, 10_000_000)] {
            chooser.record(method, chooser.recorded_until_ns + elapsed_ns, SAMPLE_BYTES as usize);
            assert_eq!(chooser.faster, CopyMethod::Staged);
        }
    }
}
