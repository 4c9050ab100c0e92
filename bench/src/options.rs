//! The command line.

use std::time::Duration;

use clap::builder::EnumValueParser;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueEnum};
use spinwire::{Name, TransportKind, parse_size};

use crate::failure::{Failure, Result};
use crate::plan::{Memory, Plan, Test, Wait};

const MAX_SIZE: usize = 1 << 40;

pub fn command() -> Command {
    let address = Arg::new("address").value_name("HOST:PORT").required(true);
    Command::new("spinwire-perf")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Measures Spinwire. Without a command, it gives a tour of a few seconds.")
        .subcommand(
            Command::new("info")
                .about("Lists transports and devices, their limits, and why any is unavailable")
                .arg(flag("json", "Print one JSON object")),
        )
        .subcommand(run_command())
        .subcommand(
            with_test_options(Command::new("sweep"))
                .about(
                    "Runs a test at powers of two, between them and around thresholds; prints CSV",
                )
                .arg(option("from", "N", "The smallest size [default: 1]").value_parser(size))
                .arg(option("to", "N", "The largest size [default: 64M]").value_parser(size))
                .arg(flag("list", "Only print the sizes")),
        )
        .subcommand(
            Command::new("serve")
                .about("Waits for clients, which choose the test; runs until interrupted")
                .arg(address.value_parser(host_and_port).help("Where to listen; port 0 for any")),
        )
        .subcommand(Command::new("follow").hide(true).arg(Arg::new("interface").required(true)))
        .subcommand(Command::new("idle").hide(true))
}

fn run_command() -> Command {
    with_test_options(Command::new("run"))
        .about("Runs one test, with a second process of its own unless --connect is given")
        .arg(option("size", "N", "Bytes in a message: 8, 64K, 1M [default: 8]").value_parser(size))
        .arg(flag("json", "Print one JSON object"))
}

fn with_test_options(command: Command) -> Command {
    let transport = |text: &str| text.parse::<TransportKind>();
    command.args([
        choice::<Test>(Arg::new("test").value_name("TEST").required(true)),
        option("transport", "NAME", "shm, self, tcp, udp, rc or ud [default: the best]")
            .value_parser(transport),
        option("connect", "HOST:PORT", "Use this server as the peer").value_parser(host_and_port),
        option("cpus", "A,B", "Pin this process to A and its peer to B [default: the first two]")
            .value_parser(cpus),
        option("iters", "N", "Timed iterations [default: as many as fill --seconds]")
            .value_parser(count(1, MAX_SIZE)),
        option("seconds", "S", "About how long to measure [default: 0.5]")
            .value_parser(seconds)
            .conflicts_with("iters"),
        option("rate", "N", "Start N iterations a second; time whole ones from when they were due")
            .value_parser(count(1, 1_000_000_000)),
        choice::<Wait>(option("wait", "HOW", "How to wait [default: spin; yield on one CPU]")),
        choice::<Memory>(option("memory", "KIND", "Where buffers live [default: heap]")),
        option("depth", "N", "Posted receives that never match [default: 1000 for tag-depth]")
            .value_parser(count(0, 1 << 20)),
        option("idle-peers", "N", "Peers that connect and stay silent")
            .value_parser(count(0, 10_000)),
        option("idle-transport", "NAME", "Their transport [default: the test's]")
            .value_parser(transport),
        option("readers", "N", "Reliable subscribers in pub-fan [default: 1]")
            .value_parser(count(0, 1024)),
        option("idle-readers", "N", "Lossy subscribers of a topic that sleep and never read")
            .value_parser(count(0, 10_000)),
        option("group", "ADDRESS:PORT", "Send a topic by multicast; implies --transport udp")
            .value_parser(host_and_port),
        flag("batch", "Let a stream's sender say that more follows, up to the end of each window"),
        flag("test-requests", "Let tag-bw's receiver test each request, in place of a handler"),
        flag("plain", "Run UCX's loop as a user would write it, and write and read each payload")
            .conflicts_with_all(["batch", "verify"]),
        flag("verify", "Give each message its own content, and check every byte"),
        flag("no-percentiles", "Skip the second pass, which times each iteration")
            .conflicts_with("rate"),
    ])
}

fn option(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value).help(help)
}

fn flag(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).action(ArgAction::SetTrue).help(help)
}

fn choice<V: ValueEnum + Send + Sync + 'static>(argument: Arg) -> Arg {
    argument.value_parser(EnumValueParser::<V>::new()).ignore_case(true)
}

type Parsed<V> = std::result::Result<V, String>;

fn count(least: usize, most: usize) -> impl Fn(&str) -> Parsed<usize> + Clone {
    move |text| match parse_size(text).map_err(|error| error.to_string())? {
        number if (least..=most).contains(&number) => Ok(number),
        _ => Err(format!("it must be from {least} to {most}")),
    }
}

fn size(text: &str) -> Parsed<usize> {
    count(0, MAX_SIZE)(text)
}

fn seconds(text: &str) -> Parsed<Duration> {
    let seconds = text.trim().parse().ok().filter(|seconds| (1e-6..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a positive number, such as 0.5".into())
}

fn cpus(text: &str) -> Parsed<[usize; 2]> {
    let read = |(first, second): (&str, &str)| {
        Some([first.trim().parse().ok()?, second.trim().parse().ok()?])
    };
    text.split_once(',').and_then(read).ok_or("expected two CPU numbers, such as 0,1".into())
}

fn host_and_port(text: &str) -> Parsed<std::net::SocketAddr> {
    let name = text.parse::<Name>().map_err(|error| error.to_string())?;
    name.socket_addr().ok_or("expected a host and a port, such as node7:9000".into())
}

/// The plan that `run` or `sweep` was given, or why its options do not go together.
pub fn plan(matches: &ArgMatches) -> Parsed<Plan> {
    fn value<V: Copy + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Option<V> {
        matches.try_get_one(name).ok().flatten().copied()
    }
    let number = |name| value::<usize>(matches, name);
    let usual = Plan::new(value(matches, "test").ok_or("a test is needed")?);
    let group = value(matches, "group");
    let plan = Plan {
        test: usual.test,
        transport: value(matches, "transport").or(group.map(|_| TransportKind::Udp)),
        connect: value(matches, "connect"),
        cpus: value(matches, "cpus"),
        size: number("size").unwrap_or(usual.size),
        iters: number("iters").map(|iters| iters as u64),
        duration: value(matches, "seconds").unwrap_or(usual.duration),
        rate: number("rate").map(|rate| rate as u64),
        wait: value(matches, "wait").unwrap_or(usual.wait),
        memory: value(matches, "memory").unwrap_or(usual.memory),
        depth: number("depth").unwrap_or(usual.depth),
        idle_peers: number("idle-peers").unwrap_or(0),
        idle_transport: value(matches, "idle-transport"),
        readers: number("readers").unwrap_or(usual.readers),
        idle_readers: number("idle-readers").unwrap_or(0),
        group,
        batch: matches.get_flag("batch"),
        test_requests: matches.get_flag("test-requests"),
        plain: matches.get_flag("plain"),
        verify: matches.get_flag("verify"),
        percentiles: usual.percentiles && !matches.get_flag("no-percentiles"),
    };
    conflict(&plan).map_or(Ok(plan), |reason| Err(reason.into()))
}

fn conflict(plan: &Plan) -> Option<&'static str> {
    let has_peers = plan.transport.is_some() || plan.connect.is_some() || plan.idle_peers > 0;
    Some(if plan.test.fixed_size().is_some_and(|size| size != plan.size) {
        "this test works on one word, so --size must be 8"
    } else if plan.test == Test::PutLatency && plan.size == 0 {
        "put-lat watches the bytes that arrive, so --size must be at least 1"
    } else if plan.test == Test::LineLatency && has_peers {
        "line-lat uses no worker, so it takes no --transport, --connect or --idle-peers"
    } else if plan.plain
        && !matches!(plan.test, Test::TagLatency | Test::TagDepth | Test::TagBandwidth)
    {
        "--plain needs tag-lat, tag-depth or tag-bw"
    } else if plan.rate.is_some() && plan.test.is_stream() {
        "--rate needs a latency test"
    } else if plan.is_loopback() && plan.connect.is_some() {
        "the self transport reaches no server, so it cannot go with --connect"
    } else if plan.idle_transport == Some(TransportKind::Loopback) {
        "idle peers are other workers, which the self transport does not reach"
    } else {
        return topic_conflict(plan);
    })
}

fn topic_conflict(plan: &Plan) -> Option<&'static str> {
    let is_udp = plan.transport == Some(TransportKind::Udp);
    let is_shm = plan.connect.is_none() && plan.transport.is_none_or(|it| it == TransportKind::Shm);
    Some(if plan.readers != 1 && plan.test != Test::PublishFanOut {
        "--readers needs pub-fan"
    } else if !plan.test.is_topic() {
        let has_options = plan.group.is_some() || plan.idle_readers > 0;
        return has_options.then_some("--group and --idle-readers need a test of topics");
    } else if !(8..=1 << 20).contains(&plan.size) {
        "a topic's message holds its number and fits a burst, so --size must be from 8 to 1M"
    } else if !(is_udp || (is_shm && plan.group.is_none())) {
        "a topic needs --transport udp, or else shm without --connect and --group"
    } else {
        return None;
    })
}

/// Reads what [`Plan::to_arguments`] wrote.
pub fn plan_from_arguments(text: &str) -> Result<Plan> {
    let matches = run_command().no_binary_name(true).try_get_matches_from(text.split_whitespace());
    plan(&matches.map_err(|error| Failure::cannot("read the plan")(error.kind()))?)
        .map_err(Failure::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peer_gets_every_option_that_shapes_its_loop() {
        let typed = "am-bw --transport udp --cpus 3,1 --size 64K --wait sleep --memory shared \
                     --depth 7 --idle-peers 2 --idle-transport tcp --batch --test-requests \
                     --verify";
        let plan = plan_from_arguments(typed).unwrap();
        assert_eq!((plan.size, plan.cpus, plan.window()), (65_536, Some([3, 1]), 64));
        assert_eq!(plan_from_arguments(&plan.to_arguments()).unwrap(), plan);
    }
}
