//! The examples do what they say.

use crate::support::*;

#[path = "../../examples/epoll.rs"]
mod epoll;
#[path = "../../examples/halo.rs"]
mod halo;
#[path = "../../examples/trading/main.rs"]
#[expect(dead_code, reason = "its `main` only reads the arguments")]
mod trading;

tests!([shm]
    halo_exchange_agrees_with_the_serial_result,
    worker_in_an_epoll_loop_gets_its_answers,
    trading_processes_start_in_any_order,
    trading_processes_survive_each_others_restart,
);

fn halo_exchange_agrees_with_the_serial_result(kind: TransportKind) {
    let mut example = Child::spawn(kind, |_, _| halo::main().unwrap());
    assert!(example.hear::<String>().ends_with("4 ranks agree with the serial result"));
    example.join();
}

fn worker_in_an_epoll_loop_gets_its_answers(kind: TransportKind) {
    let mut example = Child::spawn(kind, |_, _| epoll::main().unwrap());
    assert_eq!(example.hear::<String>(), "squares: [1, 4, 9, 16, 25]");
    example.join();
}

const ROLES: [&str; 3] = ["feed", "strategy", "gateway"];
const STRATEGY: usize = 1;

fn start(role: usize) -> Child {
    let child = Child::spawn(Shm, |_, parent| {
        trading::run(&parent.hear::<String>(), &parent.hear::<String>()).unwrap();
    });
    child.tell(ROLES[role]);
    child.tell(format!("faults-{}", std::process::id()));
    child.await_cue();
    child
}

#[track_caller]
fn await_line(child: &Child, start: &str) {
    while !child.hear::<String>().starts_with(start) {}
}

fn trading_processes_start_in_any_order(_: TransportKind) {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let mut started = order.map(|role| (role, start(role)));
        started.sort_by_key(|(role, _)| *role);
        await_line(&started[STRATEGY].1, "filled");
    }
}

fn trading_processes_survive_each_others_restart(_: TransportKind) {
    let mut processes = [0, 1, 2].map(start);
    await_line(&processes[STRATEGY], "filled");
    for role in [0, 2, 1, 2, 0] {
        processes[role].kill();
        processes[role] = start(role);
        if role != STRATEGY {
            await_line(&processes[STRATEGY], "lost");
        }
        await_line(&processes[STRATEGY], "connected");
        await_line(&processes[STRATEGY], "filled");
    }
    processes.iter_mut().for_each(Child::kill);
}
