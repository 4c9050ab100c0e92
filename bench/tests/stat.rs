//! `spinwire-stat`, pointed at this process and at children of it.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use spinwire::topic::{Publisher, Subscribe, Subscriber};
use spinwire::{Builder, Connect, Error, Handler, Name, PrivateData, Worker};

const STAT: &str = env!("CARGO_BIN_EXE_spinwire-stat");
const AWKWARD: &[u8] = b"\x1b[2J\"desk\"\n\\";

struct Discard;

impl Handler for Discard {}

/// The tool sees all the workers of this process, so its tests take turns.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// The output, or else the one line of the error.
fn stat(arguments: &str) -> Result<String, String> {
    let output = Command::new(STAT).args(arguments.split_whitespace()).output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(error.lines().count(), usize::from(!output.status.success()), "{error}");
    if output.status.success() { Ok(out) } else { Err(error) }
}

fn stat_self(option: &str) -> Result<String, String> {
    stat(&format!("{} {option}", std::process::id()))
}

/// A feed and sixteen subscribers, the last of which has stopped reading.
fn market() -> (Worker, Vec<Worker>) {
    let mut feed = Builder::ignoring_environment().may_sleep(true).build().unwrap();
    let mut subscribers: Vec<_> = (0..16)
        .map(|number| {
            let name =
                if number == 15 { AWKWARD.into() } else { format!("desk {number}").into_bytes() };
            let mut worker = Builder::ignoring_environment().peers(1).build().unwrap();
            let connect = Connect::address(&feed.address());
            worker.connect_with(connect.private_data(PrivateData::new(&name).unwrap())).unwrap();
            worker
        })
        .collect();
    let (start, mut quotes) = (Instant::now(), 0);
    while quotes < 1500 {
        assert!(start.elapsed() < Duration::from_secs(120));
        let peers: Vec<_> = feed.endpoints().collect();
        let is_open = peers.len() == 16;
        for &peer in peers.iter().filter(|_| is_open) {
            assert!(matches!(feed.try_send(peer, 1, &[0; 64]), Ok(()) | Err(Error::Full)));
        }
        quotes += usize::from(is_open);
        for subscriber in &mut subscribers[..if is_open { 15 } else { 16 }] {
            subscriber.progress(&mut Discard);
        }
        feed.progress(&mut Discard);
    }
    while !feed.arm().unwrap() {
        feed.progress(&mut Discard);
    }
    (feed, subscribers)
}

#[test]
fn each_form_of_output_names_the_stopped_subscriber() {
    let _turn = turn();
    let (feed, _subscribers) = market();
    let screen = stat_self("").unwrap();
    println!("{screen}");
    assert!(screen.lines().all(|line| line.len() <= 80 && !line.contains(char::is_control)));
    let table = screen.split("\n\n").find(|part| part.contains("desk 3")).unwrap();
    let first = table.lines().nth(1).unwrap();
    assert!(first.starts_with(&format!("pid {} \\x1b[2J", std::process::id())), "{first}");
    assert!(first.contains("link full") || first.contains("no credit"), "{first}");

    let process: Value = stat_self("--json").unwrap().parse().unwrap();
    let is_feed = |worker: &&Value| worker["stats"]["endpoints"]["used"] == 16;
    let shown = process["workers"].as_array().unwrap().iter().find(is_feed).unwrap();
    let (stats, traffic) = (feed.stats(), &shown["stats"]["traffic"]);
    assert!(
        shown["is_asleep"] == true && shown["stats"]["links"]["capacity"] == stats.links.capacity
    );
    assert!(
        traffic["bytes_sent"] == stats.traffic.bytes_sent
            && traffic["refusals"] == stats.traffic.refusals
    );
    assert_eq!(shown["stats"]["stored_bytes"]["capacity"], stats.stored_bytes.capacity);
    for (peer, shown) in feed.endpoints().zip(shown["endpoints"].as_array().unwrap()) {
        let info = feed.endpoint_info(peer).unwrap();
        assert_eq!(shown["private_data"], info.private_data.escape_ascii().to_string());
        assert_eq!(shown["traffic"]["messages_sent"], info.traffic.messages_sent);
        assert_eq!(shown["unread_messages"], info.unread_messages);
        assert_eq!(shown["stored_bytes"]["capacity"], info.stored_bytes.capacity);
    }

    let metrics = stat_self("--prometheus").unwrap();
    let is_blocked =
        |line: &&str| line.starts_with("spinwire_endpoint_blocked") && line.ends_with(" 1");
    let blocked: Vec<_> =
        metrics.lines().filter(|line| line.contains("desk")).filter(is_blocked).collect();
    assert!(
        blocked.len() == 1 && blocked[0].contains(r#"="\\x1b[2J\\\"desk\\\"\\n\\\\"}"#),
        "{blocked:?}"
    );

    let pid = std::process::id().to_string();
    assert!(stat("").unwrap().lines().any(|line| line.split(' ').next() == Some(&pid)));
    let mut watch =
        Command::new(STAT).args([&pid, "--watch"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert!(lines.take(1000).any(|line| line.unwrap().contains("OUT/S")));
    assert!(watch.wait().unwrap().success(), "it ends when its reader has gone");
}

/// A topic with sixteen subscribers, the last of which has read none of its hundred messages.
fn topic() -> (Worker, Publisher, Vec<Subscriber>) {
    let name: Name = format!("stat-{}", std::process::id()).parse().unwrap();
    let mut worker = Builder::ignoring_environment().may_sleep(true).build().unwrap();
    let mut publisher = worker.publisher(name).unwrap();
    let data = |number| PrivateData::new(format!("desk {number}").as_bytes()).unwrap();
    let subscribe =
        |number| worker.subscriber(Subscribe::to(name).private_data(data(number))).unwrap();
    let (mut subscribers, start): (Vec<_>, _) = ((0..16).map(subscribe).collect(), Instant::now());
    let mut started = 0;
    while started < 16 {
        assert!(start.elapsed() < Duration::from_secs(120));
        worker.progress(&mut Discard);
        started += subscribers.iter_mut().map(|it| it.poll(1, |_| ())).sum::<usize>();
    }
    for _ in 0..100 {
        publisher.publish(0, b"quote").unwrap();
    }
    subscribers[..15].iter_mut().for_each(|it| while it.poll(100, |_| ()) != 0 {});
    std::thread::sleep(Duration::from_millis(60));
    worker.housekeep();
    (worker, publisher, subscribers)
}

#[test]
fn publisher_names_the_subscriber_that_lags() {
    let (_turn, _topic) = (turn(), topic());
    let screen = stat_self("").unwrap();
    let first = screen.lines().skip_while(|line| !line.starts_with("SUBSCRIBER")).nth(1).unwrap();
    assert!(first.split_whitespace().skip(2).eq(["desk", "15", "lossy", "100", "0"]), "{screen}");
    assert!(screen.contains("published 100,") && screen.contains("lag 100, missed 0"), "{screen}");
}

#[test]
#[ignore = "needs promtool; .ci/monitoring runs it"]
fn promtool_accepts_the_metrics() {
    let (_turn, _market, _topic) = (turn(), market(), topic());
    let mut promtool = Command::new("promtool");
    let mut promtool = promtool.args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool
        .stdin
        .take()
        .unwrap()
        .write_all(stat_self("--prometheus").unwrap().as_bytes())
        .unwrap();
    assert!(promtool.wait().unwrap().success());
}

#[test]
fn stopped_process_shows_since_when() {
    let _turn = turn();
    let mut perf = Command::new(env!("CARGO_BIN_EXE_spinwire-perf"));
    let arguments = "run tag-lat --transport self --wait yield --iters 1G".split(' ');
    let mut perf = perf.args(arguments).spawn().unwrap();
    let (pid, start) = (perf.id(), Instant::now());
    let until = |holds: fn(&Value) -> bool| loop {
        let process =
            stat(&format!("{pid} --json")).ok().map(|text| text.parse::<Value>().unwrap());
        if process.as_ref().is_some_and(holds) || start.elapsed() > Duration::from_secs(60) {
            return process.unwrap_or_default();
        }
        std::thread::sleep(Duration::from_millis(20));
    };
    until(|it| it["workers"][0]["stats"]["traffic"]["messages_sent"].as_u64() > Some(0));
    kill_process(Pid::from_child(&perf), Signal::STOP).unwrap();
    let stopped = until(|it| {
        it["workers"][0]["since_pass_s"].as_f64() > Some(0.2) && it["is_stopped"] == true
    });
    let screen = stat(&pid.to_string());
    perf.kill().unwrap();
    perf.wait().unwrap();
    assert!(stopped["workers"][0]["since_pass_s"].as_f64() < Some(start.elapsed().as_secs_f64()));
    let screen = screen.unwrap();
    assert!(
        screen.contains("(spinwire-perf), stopped") && screen.contains("last pass"),
        "{screen}"
    );
    assert_eq!(stat(&pid.to_string()), Err(format!("spinwire-stat: there is no process {pid}\n")));
}

#[test]
fn process_without_a_readable_block_gives_one_line() {
    let _turn = turn();
    assert!(stat_self("").unwrap_err().contains("it has no worker"));
    let block = |words: &[u64], len: usize| {
        let mut file = File::from(memfd_create("spinwire-counters", MemfdFlags::CLOEXEC).unwrap());
        let start = words.iter().flat_map(|word| word.to_ne_bytes());
        let garbage = (0..).map(|at: usize| (at * 37 + 1) as u8);
        file.write_all(&start.chain(garbage).take(len).collect::<Vec<_>>()).unwrap();
        stat_self("").unwrap_err()
    };
    let magic = u64::from_le_bytes(*b"spinwire");
    assert!(block(&[magic, 2], 512).contains("version 2"));
    for (words, len) in
        [(&[][..], 4096), (&[magic, 1], 20), (&[magic, 1, u64::MAX], 512), (&[magic, 1, 1], 512)]
    {
        assert!(block(words, len).contains("damaged"));
    }
}

#[test]
#[ignore = "needs root, to become another user; .ci/monitoring runs it"]
fn process_of_another_user_gives_one_line() {
    use std::os::unix::process::CommandExt;
    // Through its descriptor, since that user may not be able to reach the program's folder.
    let mut command = Command::new("/proc/self/fd/0");
    command.stdin(File::open(STAT).unwrap()).arg(std::process::id().to_string()).uid(65534);
    let error = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(error.lines().count() == 1 && error.contains("another user's"), "{error}");
}
