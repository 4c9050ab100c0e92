//! The provider's environment variables, and the options of an endpoint's worker.

use std::ffi::CStr;

use spinwire::{Builder, SetupError, Worker};

use crate::abi::{FI_PARAM_BOOL, FI_PARAM_STRING};

/// Each `FI_SPINWIRE_*` variable, its type and its help. All but the first are a worker's settings.
pub const VARIABLES: [(&CStr, u32, &CStr); 5] = [
    (c"stats", FI_PARAM_BOOL, c"Print each endpoint's counters as it closes (default: no)"),
    (
        c"transports",
        FI_PARAM_STRING,
        c"The transports that may be used (default: SPINWIRE_TRANSPORTS, or self,shm,rc,tcp)",
    ),
    (
        c"interfaces",
        FI_PARAM_STRING,
        c"The interfaces on which an endpoint listens (default: SPINWIRE_INTERFACES, or all)",
    ),
    (
        c"port",
        FI_PARAM_STRING,
        c"The port or range of ports on which it listens (default: SPINWIRE_PORT, or any)",
    ),
    (
        c"peers",
        FI_PARAM_STRING,
        c"The most peers that it can have at once (default: SPINWIRE_PEERS, or ample)",
    ),
];

/// Where launchers say how many processes a job has.
const JOB_SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"];
/// Peers beyond the expected ones, if a launcher has said how many those are, and if none has.
const SPARE_PEERS: (usize, usize) = (128, 4096);
/// With more expected peers than this, each gets smaller buffers than a plain worker gives it.
const FEW_PEERS: usize = 8;
const SMALL_BUFFERS: [(&str, &str); 4] = [
    ("credit_messages", "64"),
    ("credit_bytes", "32k"),
    ("ring_slots", "128"),
    ("ring_bytes", "32k"),
];

fn variable(prefix: &str, name: &str) -> Option<String> {
    let value = std::env::var(format!("{prefix}{}", name.to_uppercase())).ok();
    value.filter(|value| !value.trim().is_empty())
}

pub fn prints_statistics() -> bool {
    variable("FI_SPINWIRE_", "stats").is_some_and(|value| {
        !["0", "no", "false", "off"].iter().any(|off| value.trim().eq_ignore_ascii_case(off))
    })
}

/// A builder with the provider's defaults, as `SPINWIRE_*` and then `FI_SPINWIRE_*` change them.
pub fn builder(expected_peers: usize) -> Result<Builder, SetupError> {
    let mut builder = Worker::builder();
    let job_size =
        JOB_SIZE_VARIABLES.iter().find_map(|name| variable("", name)?.trim().parse().ok());
    let expected_peers = expected_peers.max(job_size.unwrap_or(0));
    let spare = if job_size.is_some() { SPARE_PEERS.0 } else { SPARE_PEERS.1 };
    let peers = expected_peers.saturating_add(spare).min(1 << 20).to_string();
    // Requests and regions grow, so they start few.
    let defaults = [
        ("transports", "self,shm,rc,tcp"),
        ("port", "any"),
        ("grows", "yes"),
        ("peers", &peers),
        ("requests", "256"),
        ("regions", "16"),
    ];
    let buffers = if expected_peers > FEW_PEERS { &SMALL_BUFFERS[..] } else { &[] };
    for &(name, value) in defaults.iter().chain(buffers) {
        if variable("SPINWIRE_", name).is_none() {
            builder.set(name, value)?;
        }
    }
    for (name, ..) in &VARIABLES[1..] {
        let name = name.to_string_lossy();
        if let Some(value) = variable("FI_SPINWIRE_", &name) {
            builder.set(&name, &value)?;
        }
    }
    Ok(builder)
}
