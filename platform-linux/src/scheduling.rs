//! Where and for how long this process runs, and what it may open.

use rustix::io::Errno;
use rustix::process::{
    Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit,
};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{Error, Result};

/// The CPUs on which the calling thread may run, in rising order.
pub fn allowed_cpus() -> Result<Vec<usize>> {
    let set = sched_getaffinity(None).map_err(Error::during("read the CPU affinity"))?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// Confines the calling thread to `cpus`.
pub fn run_on_cpus(cpus: &[usize]) -> Result<()> {
    let failed = Error::during("set the CPU affinity");
    let mut set = CpuSet::new();
    for &cpu in cpus {
        if cpu >= CpuSet::MAX_CPU {
            return Err(failed(Errno::INVAL));
        }
        set.set(cpu);
    }
    sched_setaffinity(None, &set).map_err(failed)
}

/// Raises the limit on open descriptors as far as an ordinary user can.
pub fn raise_descriptor_limit() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .map_err(Error::during("raise the descriptor limit"))
}

/// Has the kernel kill this process when the thread that started it ends.
pub fn end_with_parent() -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL)).map_err(Error::during("follow the parent"))
}
