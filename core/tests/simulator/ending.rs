//! The end of a run: once faults stop, everything finishes, and every pool and credit is full again.

use std::time::Duration;

use spinwire_core::{Endpoint, Usage};

use crate::{
    machine::{carrier, host, links},
    model::{self, Kind, Operation, Outcome},
    random::{MS, US, elapse, log, now_ns},
    workload::Program,
    world::World,
};

/// Longer than every timeout, and still a hang.
const TIMEOUT_NS: u64 = 60_000 * MS;
const MOST_ROUNDS: usize = 50_000;

/// `Err` says what has yet to happen.
type Goal = Result<(), String>;

pub fn finish(world: &World) {
    log!("faults stop");
    links::with(|links| links.refusal_percent = 0);
    carrier::with(|network| network.fault_percent = 0);
    host::with(|hosts| hosts.shortage_percent = 0);
    model::with(|model| model.is_ending = true);
    for node in &world.nodes {
        let node = &mut *node.borrow_mut();
        if node.worker.is_none() {
            world.start(node);
        }
        node.act(|program| channels(program).for_each(|it| program.set_paused(it, false)));
    }
    settle(world, |_| {}, |program| has_finished(program, true));
    settle(world, cancel_and_flush, |program| {
        has_finished(program, false)?;
        let unflushed = channels(program).find(|&channel| !is_flushed(program, channel));
        unflushed.map_or(Ok(()), |channel| Err(format!("channel {channel} is not flushed")))
    });
    settle(world, |_| {}, has_full_credit(world));
    model::with(|model| model.is_calm = false);
    settle(world, close_all, is_empty);
    world.nodes.iter().for_each(|node| node.borrow_mut().worker = None);
    model::with(|model| model.audit());
}

/// Runs rounds until nothing moves and every node has reached `goal`. After each pass, a program
/// receives what has come and does its `chore`. A node that sleeps does neither, so one that misses
/// its wakeup hangs.
fn settle(world: &World, chore: fn(&mut Program), goal: impl Fn(&mut Program) -> Goal) {
    world.nodes.iter().for_each(|node| node.borrow_mut().is_asleep = false);
    let (deadline_ns, mut pause_ns) = (now_ns() + TIMEOUT_NS, 50 * US);
    for round in 0.. {
        let mut work = 0;
        for node in &world.nodes {
            let node = &mut *node.borrow_mut();
            let Some(done) = node.pass(false) else { continue };
            work += done + node.act(|program| tidy(program, chore));
            node.try_to_sleep();
        }
        let is_late = now_ns() > deadline_ns || round == MOST_ROUNDS;
        if is_late || (work == 0 && links::with(|links| links.is_quiet())) {
            let reached = world.nodes.iter().try_for_each(|node| {
                node.borrow_mut().inspect(|program| {
                    goal(program).map_err(|lack| format!("process {}: {lack}", program.process))
                })
            });
            match reached {
                Ok(()) if !is_late => return,
                _ => assert!(!is_late, "the run hangs: {reached:?}"),
            }
        }
        pause_ns = if work == 0 { (pause_ns * 2).min(100 * MS) } else { 50 * US };
        elapse(pause_ns);
    }
}

/// Returns how many operations that has begun.
fn tidy(program: &mut Program, chore: fn(&mut Program)) -> usize {
    let before = program.model.operations.len();
    program.drain(None);
    for channel in channels(program) {
        if program.model.channels[channel].ended {
            program.release(channel);
        }
    }
    chore(program);
    let begun = &program.model.operations[before..];
    begun.iter().filter(|operation| operation.outcome != Outcome::Void).count()
}

fn channels(program: &Program) -> impl Iterator<Item = usize> + use<> {
    program.model.processes[program.process].channels.clone().into_iter()
}

fn has_finished(program: &mut Program, but_receives: bool) -> Goal {
    let model = &*program.model;
    for &(_, number) in &model.processes[program.process].pending {
        if !(but_receives && matches!(model.operations[number].kind, Kind::Receive(_))) {
            return Err(format!("#{number} is pending"));
        }
    }
    let unsettled = channels(program).find(|&channel| !model.channels[channel].connected);
    unsettled.map_or(Ok(()), |channel| Err(format!("channel {channel} is connecting")))
}

/// Whether a channel's last operation is a flush that was accepted.
fn is_flushed(program: &Program, channel: usize) -> bool {
    let last = program.model.channels[channel].operations.last();
    last.is_some_and(|&number| {
        let Operation { kind, outcome, .. } = program.model.operations[number];
        matches!(kind, Kind::Flush) && outcome != Outcome::Void
    })
}

fn cancel_and_flush(program: &mut Program) {
    for (request, number) in program.model.processes[program.process].pending.clone() {
        if let Kind::Receive(_) = program.model.operations[number].kind {
            program.cancel(request, number);
        }
    }
    for channel in channels(program) {
        if !is_flushed(program, channel) && has_free_request(program) {
            program.flush(channel);
        }
    }
}

fn has_free_request(program: &Program) -> bool {
    let Usage { used, capacity, .. } = program.cx.stats().requests;
    used < capacity
}

/// Credit returns in batches of a quarter, so a sender lacks less than that, and never has more.
fn has_full_credit(world: &World) -> impl Fn(&mut Program) -> Goal {
    let shares = move |program: &Program, process: usize, endpoint: Endpoint| {
        let of = |cx: &model::Context| {
            let info = cx.endpoint_info(endpoint).ok()?;
            Some([info.stored_messages.capacity, info.stored_bytes.capacity / 256])
        };
        let node = program.model.nodes.iter().position(|&latest| latest == process)?;
        world.nodes[node].try_borrow().map_or_else(|_| of(program.cx), |it| of(it.worker.as_ref()?))
    };
    move |program| {
        let stats = program.cx.stats();
        if stats.stored_messages.used + stats.stored_bytes.used + stats.queued != 0 {
            return Err(format!("{stats:?}"));
        }
        for channel in channels(program) {
            let state = &program.model.channels[channel];
            let twin = state.twin.map(|twin| &program.model.channels[twin]);
            let info = program.cx.endpoint_info(state.endpoint).unwrap();
            let credit = [info.send_credit, info.send_credit_bytes / 256];
            let share = twin.and_then(|twin| shares(program, twin.process, twin.endpoint));
            let is_full = |(share, credit): (usize, usize)| {
                credit <= share && share - credit < share.div_ceil(4)
            };
            if !share.is_some_and(|share| share.into_iter().zip(credit).all(is_full)) {
                return Err(format!("channel {channel} has credit {credit:?} of {share:?}"));
            }
        }
        Ok(())
    }
}

fn close_all(program: &mut Program) {
    for area in program.model.processes[program.process].areas.clone() {
        if !program.model.areas[area].is_stale && has_free_request(program) {
            program.deregister(area);
        }
    }
    for channel in channels(program) {
        if has_free_request(program) {
            program.close(channel, Duration::from_nanos(2 * TIMEOUT_NS));
        }
    }
}

fn is_empty(program: &mut Program) -> Goal {
    has_finished(program, false)?;
    let stats = program.cx.stats();
    let pools = [stats.endpoints, stats.links, stats.regions, stats.stored_messages];
    let is_empty = pools.iter().all(|pool| pool.used == 0)
        && stats.requests.used == stats.posted_receives
        && stats.posted_receives <= program.model.processes[program.process].forgot_receive.into()
        && program.cx.endpoints().count() == 0;
    if is_empty { Ok(()) } else { Err(format!("{stats:?}")) }
}
