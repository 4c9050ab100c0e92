//! A run from start to end, as the leader and as the follower.

use std::time::Duration;

use spinwire::{Address, EndpointState, Hold, TransportKind, Worker};

use crate::control::Control;
use crate::failure::{Failure, Result};
use crate::loops::{self, Loop};
use crate::measure::{Subject, Timing, chunks, measure};
use crate::options::plan_from_arguments;
use crate::placement::Placement;
use crate::plan::{Plan, Test, Wait};
use crate::report::Report;
use crate::side::{Role, Side, Waiting};
use crate::{idle, line, workers};

pub fn run(plan: &Plan) -> Result<Report> {
    let placement = Placement::new(plan)?;
    let one_cpu = placement.is_one_cpu() && !plan.is_loopback() && plan.connect.is_none();
    if plan.test == Test::LineLatency {
        let timing = line::run(plan, &placement)?;
        return Ok(Report::new(plan, "none", timing, one_cpu));
    }
    let (mut side, _idle_peers) = connect(plan, &placement)?;
    let timing = lead(&mut side, plan).map_err(|failure| side.explain(failure))?;
    let transport = side.worker.endpoint_info(side.peer)?.transport.unwrap_or_default();
    Ok(Report::new(plan, transport, timing, one_cpu))
}

/// The sizes at which the plan's endpoint changes how it sends.
pub fn thresholds(plan: &Plan) -> Result<Vec<usize>> {
    let (side, _) = connect(plan, &Placement::new(plan)?)?;
    let info = side.worker.endpoint_info(side.peer)?;
    let below_direct = info.direct_from.map(|from| from.saturating_sub(1));
    Ok([info.immediate_limit, info.eager_limit, info.lent_limit]
        .into_iter()
        .chain(below_direct)
        .collect())
}

fn connect(plan: &Plan, placement: &Placement) -> Result<(Side, Option<Control>)> {
    let mut plan = plan.clone();
    let mut control = match plan.connect {
        _ if plan.is_loopback() => None,
        Some(server) => Some(Control::to_server(server)?),
        None => {
            plan.transport.get_or_insert(TransportKind::Shm);
            Some(Control::to_child(&["follow", workers::LOOPBACK])?)
        }
    };
    // Pinned first, so that the worker's memory is near its CPU.
    placement.pin(0)?;
    let mut worker = workers::build(&plan, None)?;
    let mut address = worker.address();
    if let Some(control) = &mut control {
        // Idle peers stay on this host.
        let idle_peers = if plan.connect.is_some() { 0 } else { plan.idle_peers };
        control.send("plan", Plan { idle_peers, ..plan.clone() }.to_arguments())?;
        address = control.expect("address", || false)?.parse()?;
    }
    let peer = worker.connect(&address)?;
    let role = if control.is_some() { Role::Leader } else { Role::Both };
    let wait = placement.wait(&plan);
    let mut side = Side { worker, peer, role, wait, control, handled: Vec::new() };
    let via = plan.transport.map(|kind| format!(" over {kind}")).unwrap_or_default();
    await_wireup(&mut side).map_err(Failure::cannot(format!("reach the peer{via}")))?;
    let other: Option<Address> =
        (role == Role::Leader && plan.connect.is_none()).then_some(address);
    let idle_peers = (plan.idle_peers > 0).then(|| idle::start(&plan, &mut side.worker, other));
    Ok((side, idle_peers.transpose()?))
}

fn await_wireup(side: &mut Side) -> Result {
    let (usual, mut waiting) = (std::mem::replace(&mut side.wait, Wait::Yield), Waiting::default());
    while side.worker.endpoint_info(side.peer)?.state == EndpointState::Connecting {
        side.poll(&mut Hold, &mut waiting)?;
    }
    side.wait = usual;
    side.check_peer()
}

struct Leader<'a> {
    side: &'a mut Side,
    body: Box<dyn Loop>,
}

impl Subject for Leader<'_> {
    fn announce(&mut self, passes: &[u64]) -> Result {
        let counts: Vec<_> = passes.iter().map(u64::to_string).collect();
        self.side.control.as_mut().map_or(Ok(()), |it| it.send("round", counts.join(" ")))
    }

    fn run(&mut self, count: u64) -> Result {
        self.body.run(self.side, count)
    }

    fn finish(&mut self) -> Result {
        self.body.finish(self.side)
    }

    fn take_own_time(&mut self) -> Option<Duration> {
        self.body.take_own_time()
    }

    fn idle(&mut self) {
        self.side.worker.progress(&mut Hold);
    }

    fn check(&mut self) -> Result {
        self.side.check_peer()
    }
}

fn lead(side: &mut Side, plan: &Plan) -> Result<Timing> {
    if let Some(control) = &mut side.control {
        control.send("start", side.worker.address().id().get())?;
    }
    let mut leader = Leader { body: loops::build(side, plan)?, side };
    let timing = measure(&mut leader, plan)?;
    leader.announce(&[])?;
    // The follower's last check counts too.
    if let Side { control: Some(control), worker, .. } = leader.side {
        control.expect("done", || worker.progress(&mut Hold) > 0)?;
    }
    Ok(timing)
}

/// Plays the other side of whatever the leader asks for.
pub fn follow(mut control: Control, interface: &str) -> Result {
    let plan = plan_from_arguments(&control.expect("plan", || false)?)?;
    let placement = Placement::new(&plan)?;
    placement.pin(1)?;
    let mut worker = workers::build(&plan, Some(interface))?;
    control.send("address", worker.address())?;
    let leader: u64 = control.expect("start", || serve(&mut worker))?.parse()?;
    let peer = loop {
        let is_leader = |&peer: &_| {
            let info = worker.endpoint_info(peer).ok();
            info.and_then(|info| info.peer).is_some_and(|id| id.get() == leader)
        };
        if let Some(peer) = worker.endpoints().find(is_leader) {
            break peer;
        }
        serve(&mut worker);
        control.listen(Duration::from_millis(1))?;
    };
    let (role, wait) = (Role::Follower, placement.wait(&plan));
    let mut side = Side { worker, peer, role, wait, control: Some(control), handled: Vec::new() };
    await_wireup(&mut side)?;
    let mut body = loops::build(&mut side, &plan)?;
    loop {
        let Side { control: Some(control), worker, .. } = &mut side else { return Ok(()) };
        let round = control.expect("round", || serve(worker))?;
        if round.is_empty() {
            return control.send("done", "");
        }
        for pass in round.split(' ') {
            chunks(&plan, pass.parse()?).try_for_each(|count| body.run(&mut side, count))?;
            body.finish(&mut side)?;
        }
    }
}

fn serve(worker: &mut Worker) -> bool {
    worker.housekeep();
    worker.progress(&mut Hold) > 0
}
