//! Which CPU each side runs on.

use spinwire_linux::{allowed_cpus, run_on_cpus};

use crate::failure::{Failure, Result};
use crate::plan::{Plan, Wait};

/// The CPUs of a run's two sides. Dropping it frees the thread to run where it could before.
pub struct Placement {
    allowed: Vec<usize>,
    cpus: [usize; 2],
}

impl Placement {
    pub fn new(plan: &Plan) -> Result<Self> {
        let allowed = allowed_cpus().map_err(Failure::system)?;
        let usual = [allowed[0], *allowed.get(1).unwrap_or(&allowed[0])];
        Ok(Self { cpus: plan.cpus.unwrap_or(usual), allowed })
    }

    /// Pins the calling thread: as side 0, the leader, or as side 1.
    pub fn pin(&self, side: usize) -> Result {
        let cpu = self.cpus[side];
        run_on_cpus(&[cpu]).map_err(|_| {
            Failure::new(format_args!("cannot run on CPU {cpu}: it is absent or not allowed"))
        })
    }

    pub fn is_one_cpu(&self) -> bool {
        self.cpus[0] == self.cpus[1]
    }

    /// A side that spins on its peer's CPU would hold it up for a whole time slice.
    pub fn wait(&self, plan: &Plan) -> Wait {
        let crowded = self.is_one_cpu() && !plan.is_loopback();
        if crowded && plan.wait == Wait::Spin { Wait::Yield } else { plan.wait }
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        let _ = run_on_cpus(&self.allowed);
    }
}
