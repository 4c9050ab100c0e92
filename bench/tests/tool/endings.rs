//! Runs that cannot start, or are cut short.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::support::{Tool, has_ended, json, kill, until};

const ENDLESS: &str = "--iters 100G --wait yield";

#[test]
fn wrong_option_is_status_2_and_names_the_cause() {
    for (arguments, cause) in [
        ("run", "TEST"),
        ("run tag-speed", "tag-lat"),
        ("run tag-lat --colour", "--colour"),
        ("run tag-lat --size 8Q", "64K"),
        ("run tag-lat --iters 0", "from 1"),
        ("run tag-lat --cpus 0", "0,1"),
        ("run tag-lat --transport pigeon", "shm"),
        ("run tag-lat --connect 127.0.0.1", "port"),
        ("run tag-lat --transport self --connect 127.0.0.1:0", "self"),
        ("run tag-bw --rate 10", "latency"),
        ("run put-lat --size 0", "at least 1"),
        ("run fadd-lat --size 16", "must be 8"),
        ("sweep tag-lat --from 2K --to 1K", "--from"),
        ("serve quotes", "port"),
    ] {
        let outcome = Tool::start(arguments).finish();
        assert!(
            outcome.status == Some(2) && outcome.stderr.contains(cause),
            "{arguments}: {outcome:?}"
        );
    }
}

#[test]
fn what_the_machine_lacks_is_one_line_and_status_1() {
    let cpu = spinwire_linux::allowed_cpus().unwrap()[0];
    for (arguments, cause) in [
        (format!("run tag-lat --cpus 99999,{cpu}"), "CPU 99999"),
        (format!("run tag-lat --cpus {cpu},99999"), "CPU 99999"),
        (format!("run line-lat --cpus {cpu},99999"), "CPU 99999"),
        ("run tag-bw --size 1024G".into(), "MiB of buffers"),
    ] {
        Tool::start(&arguments).finish().assert_failed_with(cause);
    }
}

#[test]
fn killed_peer_is_one_line_and_status_1() {
    for test in
        ["tag-lat", "am-bw --transport tcp", "tag-bw --transport udp", "put-bw --memory shared"]
    {
        let tool = Tool::start(&format!("run {test} {ENDLESS}"));
        tool.await_measuring();
        kill(tool.children()[0]);
        tool.finish().assert_failed_with("peer");
    }
}

#[test]
fn killed_run_leaves_no_process() {
    let tool = Tool::start(&format!("run tag-lat --idle-peers 2 {ENDLESS}"));
    let children = until("two processes", || Some(tool.children()).filter(|it| it.len() == 2));
    drop(tool);
    until("them to end", || children.iter().copied().all(has_ended).then_some(()));
}

#[test]
fn server_outlives_its_clients_however_they_end() {
    let (server, address) = Tool::server();
    let silent = TcpStream::connect(&address).unwrap();
    let (mut confused, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
    confused.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    confused.write_all(b"plan nonsense\n").unwrap();
    confused.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("error "), "{answer}");
    Tool::start(&format!("run tag-bw --connect {address} {ENDLESS}")).await_measuring();

    let run = format!("run tag-bw --connect {address} --iters 100 --verify --wait sleep");
    assert_eq!(json(&run)["transport"], "shm");
    for transport in ["shm", "tcp", "udp"] {
        assert_eq!(json(&format!("{run} --transport {transport}"))["transport"], transport);
    }
    drop(silent);
    until("the server to reap its processes", || server.children().is_empty().then_some(()));
    Tool::start(&format!("serve {address}")).finish().assert_failed_with("in use");
}

#[test]
fn client_of_a_killed_server_fails() {
    let (server, address) = Tool::server();
    let client = Tool::start(&format!("run tag-lat --connect {address} {ENDLESS}"));
    client.await_measuring();
    drop(server);
    client.finish().assert_failed_with("peer");
}
