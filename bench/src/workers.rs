//! Workers with the default settings, except for what a plan needs.

use spinwire::{Builder, Limits, TransportKind, Worker};
use spinwire_linux::{Shortage, raise_descriptor_limit};

use crate::failure::{Failure, Result};
use crate::plan::{Plan, Wait};

pub const LOOPBACK: &str = "127.0.0.1";
/// More than any window and its bookkeeping take.
const SPARE_REQUESTS: usize = 256;

/// `interface` is where the measured peer reaches this worker, if it is the one that is called.
pub fn build(plan: &Plan, interface: Option<&str>) -> Result<Worker> {
    check_memory(plan)?;
    let mut wanted: Vec<_> = plan.transport.into_iter().collect();
    let usual = [TransportKind::Shm, TransportKind::Tcp];
    let mut enabled = if wanted.is_empty() { usual.to_vec() } else { wanted.clone() };
    let mut called_on = if interface.is_some() { enabled.clone() } else { Vec::new() };
    let mut builder = Worker::builder();
    if plan.idle_peers > 0 {
        let kind = plan.idle_transport();
        [&mut wanted, &mut enabled, &mut called_on].into_iter().for_each(|kinds| kinds.push(kind));
        raise_descriptor_limit().map_err(Failure::system)?;
        builder = builder.peers(Limits::DEFAULT.peers.max(plan.idle_peers + 1));
        // Idle peers make no progress, so they answer no probe.
        builder = builder.silence_timeout(None);
    }
    if plan.depth + SPARE_REQUESTS > Limits::DEFAULT.requests {
        builder = builder.requests(plan.depth + SPARE_REQUESTS);
    }
    if plan.wait == Wait::Sleep {
        builder = builder.may_sleep(true);
    }
    let worker = open_port(builder, &called_on, interface.unwrap_or(LOOPBACK));
    let worker = worker.transports(enabled).build()?;
    for info in worker.transport().list().filter(|info| wanted.contains(&info.kind)) {
        info.status.map_err(Failure::cannot(format!("use {}", info.kind)))?;
    }
    Ok(worker)
}

fn open_port(mut builder: Builder, called_on: &[TransportKind], interface: &str) -> Builder {
    use TransportKind::{Rc, Tcp, Ud, Udp};
    let uses = |kinds: &[TransportKind]| called_on.iter().any(|kind| kinds.contains(kind));
    if uses(&[Tcp, Udp, Rc, Ud]) && (interface == LOOPBACK || !is_set("SPINWIRE_PORT")) {
        builder = builder.port(Some(0));
    }
    // An RDMA device has no loopback address, and need not be on the control channel's network.
    // Lanes need the other interfaces too.
    let has_lanes = interface != LOOPBACK && is_set("SPINWIRE_LANES");
    if uses(&[Tcp, Udp]) && !uses(&[Rc, Ud]) && !has_lanes {
        builder = builder.interfaces([interface]);
    }
    builder
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some()
}

/// Refuses what would otherwise end with the kernel killing something.
fn check_memory(plan: &Plan) -> Result {
    // Each side has at most two windows' worth, and both may be on this host.
    let wanted = 4 * plan.size as u64 * plan.window() as u64;
    let limits = [Shortage::Available, Shortage::AddressSpace].map(Shortage::limit);
    match limits.into_iter().flatten().min() {
        Some(limit) if wanted > limit => Err(Failure::new(format_args!(
            "this size needs up to {} MiB of buffers, and only {} MiB can be had",
            wanted >> 20,
            limit >> 20
        ))),
        _ => Ok(()),
    }
}
