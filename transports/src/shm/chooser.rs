//! Chooses between the two ways to copy from a peer's private memory, by what each costs now.
//!
//! Two processors that share a cache pass data through a ring faster than the kernel copies it.
//! Two that do not are about twice as fast by the kernel. A virtual machine hides which is the
//! case, and changes it, so the faster method is used and the other is tried now and then.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CopyMethod {
    Staged,
    Kernel,
}

/// One measurement covers this much.
const SAMPLE_BYTES: u64 = 2 << 20;
/// A trial renews both of a method's measurements.
const TRIAL_BYTES: u64 = 2 * SAMPLE_BYTES;
/// The faster method carries this many times as much as each trial of the slower one, and more
/// while it stays the faster.
const FIRST_SPACING: u64 = 16;
const MAX_SPACING: u64 = 64;

/// A method's last two measurements, in nanoseconds for each MiB. The lower counts, so that one
/// interruption changes nothing; a method that has not been measured looks free.
#[derive(Default)]
struct Cost {
    recent: [u64; 2],
    elapsed_ns: u64,
    bytes: u64,
}

impl Cost {
    fn lowest(&self) -> u64 {
        self.recent[0].min(self.recent[1])
    }
}

pub(super) struct Chooser {
    costs: [Cost; 2],
    faster: CopyMethod,
    on_trial: bool,
    /// The bytes started in the present phase: a trial, or the time between two.
    started_bytes: u64,
    quota_bytes: u64,
    spacing: u64,
}

impl Chooser {
    pub(super) fn new() -> Self {
        Self {
            costs: Default::default(),
            faster: CopyMethod::Staged,
            on_trial: false,
            started_bytes: 0,
            quota_bytes: FIRST_SPACING * TRIAL_BYTES,
            spacing: FIRST_SPACING,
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

    pub(super) fn record(&mut self, method: CopyMethod, elapsed_ns: u64, bytes: usize) {
        let cost = &mut self.costs[method as usize];
        cost.elapsed_ns += elapsed_ns;
        cost.bytes += bytes as u64;
        if cost.bytes < SAMPLE_BYTES {
            return;
        }
        let latest = cost.elapsed_ns.saturating_mul(1 << 20) / cost.bytes;
        *cost = Cost { recent: [cost.recent[1], latest], elapsed_ns: 0, bytes: 0 };
        let [staged, kernel] = self.costs.each_ref().map(Cost::lowest);
        let faster = if staged <= kernel { CopyMethod::Staged } else { CopyMethod::Kernel };
        if faster != self.faster {
            *self = Self { costs: std::mem::take(&mut self.costs), faster, ..Self::new() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends `count` messages of 1 MiB, and returns how many were staged.
    fn staged_of(chooser: &mut Chooser, count: usize, costs_ns: [u64; 2]) -> usize {
        let send = |_: &usize| {
            chooser.review();
            let method = chooser.method();
            chooser.start(1 << 20);
            chooser.record(method, costs_ns[method as usize], 1 << 20);
            method == CopyMethod::Staged
        };
        (0..count).filter(send).count()
    }

    #[test]
    fn faster_method_carries_nearly_everything_and_a_change_is_noticed() {
        let mut chooser = Chooser::new();
        assert!(staged_of(&mut chooser, 2000, [45_000, 60_000]) > 1900);
        assert!(staged_of(&mut chooser, 2000, [150_000, 80_000]) < 100);
        assert!(staged_of(&mut chooser, 2000, [45_000, 60_000]) > 1650);
    }

    #[test]
    fn one_interruption_does_not_change_the_method() {
        let mut chooser = Chooser::new();
        staged_of(&mut chooser, 100, [45_000, 60_000]);
        chooser.record(CopyMethod::Staged, 10_000_000, 2 << 20);
        assert_eq!(chooser.faster, CopyMethod::Staged);
    }
}
