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

/// Peers beyond those that the address vector expects.
const SPARE_PEERS: usize = 256;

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
    let peers = expected_peers.saturating_add(SPARE_PEERS).to_string();
    let defaults =
        [("transports", "self,shm,rc,tcp"), ("port", "any"), ("grows", "yes"), ("peers", &peers)];
    for (name, value) in defaults {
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
