//! What this process holds, and limits on it.

#![allow(unsafe_code)]

use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// How many memory files are mapped.
pub fn shared_mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:").count()
}

/// A number from the kernel's account of this process. Sizes are in KiB.
pub fn status(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    line.unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// Sets a soft limit. `None` raises it as far as it goes.
pub fn limit(resource: Resource, value: Option<u64>) {
    let maximum = getrlimit(resource).maximum;
    setrlimit(resource, Rlimit { current: value.or(maximum), maximum }).unwrap();
}

/// The memory in use, shared or not, without what the allocator merely keeps for later.
pub fn memory_kib() -> u64 {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only gives free memory back to the kernel.
    unsafe {
        libc::malloc_trim(0)
    };
    status("RssAnon") + status("RssShmem")
}
