//! The process that holds a run's idle peers.

use std::thread;
use std::time::{Duration, Instant};

use spinwire::{Address, Builder, Endpoint, EndpointState, Hold, Posted, Worker};
use spinwire_linux::raise_descriptor_limit;

use crate::control::{Control, PATIENCE, check_patience};
use crate::failure::{Failure, Result};
use crate::options::plan_from_arguments;
use crate::plan::Plan;

/// Peers that connect at once: well within a listener's backlog.
const GROUP: usize = 32;

/// Connects the plan's idle peers to `worker` and to `other`. They stay until the result is dropped.
pub fn start(plan: &Plan, worker: &mut Worker, other: Option<Address>) -> Result<Control> {
    let mut control = Control::to_child(&["idle"])?;
    control.send("plan", plan.to_arguments())?;
    let addresses = other.into_iter().chain([worker.address()]).map(|it| it.to_string());
    control.send("addresses", addresses.collect::<Vec<_>>().join(" "))?;
    for _ in (0..plan.idle_peers).step_by(GROUP) {
        control.expect("connected", || worker.progress(&mut Hold) > 0)?;
    }
    Ok(control)
}

pub fn run(mut control: Control) -> Result {
    let plan = plan_from_arguments(&control.expect("plan", || false)?)?;
    let addresses = control.expect("addresses", || false)?;
    let addresses = addresses.split(' ').map(|text| Ok(text.parse()?));
    let addresses = addresses.collect::<Result<Vec<Address>>>()?;
    raise_descriptor_limit().map_err(Failure::system)?;
    let mut workers = Vec::new();
    for first in (0..plan.idle_peers).step_by(GROUP) {
        let count = GROUP.min(plan.idle_peers - first);
        let group = connect_group(&plan, count, &addresses);
        workers.extend(group.map_err(Failure::cannot("connect the idle peers"))?);
        control.send("connected", count)?;
    }
    loop {
        control.listen(PATIENCE)?;
    }
}

fn connect_group(plan: &Plan, count: usize, addresses: &[Address]) -> Result<Vec<Worker>> {
    let mut group = Vec::new();
    for _ in 0..count {
        let mut worker = minimal().transports([plan.idle_transport()]).build()?;
        let peers = addresses.iter().map(|address| Ok(worker.connect(address)?));
        let peers = peers.collect::<Result<Vec<Endpoint>>>()?;
        group.push((worker, peers));
    }
    let start = Instant::now();
    for (worker, peers) in &mut group {
        worker.progress(&mut Hold);
        for &peer in &*peers {
            // A flush ends once wireup has, on both sides.
            let Posted::Pending(request) = worker.flush(peer)? else { continue };
            while worker.test(request)?.is_none() {
                check_patience(start)?;
                worker.housekeep();
                if worker.progress(&mut Hold) == 0 {
                    thread::sleep(Duration::from_micros(100));
                }
            }
            if let EndpointState::Failed(error) = worker.endpoint_info(peer)?.state {
                return Err(error.into());
            }
        }
    }
    Ok(group.into_iter().map(|(worker, _)| worker).collect())
}

fn minimal() -> Builder {
    let builder = Builder::ignoring_environment().peers(2).ready_peers(0).requests(8).regions(1);
    builder.credit_messages(16).credit_bytes(8 << 10).ring_slots(32).ring_bytes(8 << 10)
}
