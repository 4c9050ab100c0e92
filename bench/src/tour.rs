//! The tour: a few seconds of latency, rate and bandwidth, in one table.

use std::io::Write;
use std::time::Duration;

use spinwire::TransportKind::{self, Shm, Tcp};

use crate::failure::{Failure, Result};
use crate::plan::{Memory, Plan, Test};
use crate::report::{ONE_CPU, Report, per_second, size, time};
use crate::session;

fn stops() -> [(&'static str, Plan); 16] {
    let base = |test| Plan { duration: Duration::from_millis(80), ..Plan::new(test) };
    let on = |kind: TransportKind, test, size| Plan { transport: Some(kind), size, ..base(test) };
    let plain = |kind, test, size| Plan { plain: true, ..on(kind, test, size) };
    let shared = |plan| Plan { memory: Memory::Shared, ..plan };
    [
        ("bare cache line", base(Test::LineLatency)),
        ("tagged message", plain(Shm, Test::TagLatency, 8)),
        ("tagged message", plain(Shm, Test::TagLatency, 4 << 10)),
        ("behind 1,000 receives", plain(Shm, Test::TagDepth, 8)),
        ("active message", on(Shm, Test::ActiveLatency, 8)),
        ("put, shared memory", shared(on(Shm, Test::PutLatency, 8))),
        ("tagged stream", plain(Shm, Test::TagBandwidth, 8)),
        ("the same, by a handler", on(Shm, Test::TagBandwidth, 8)),
        ("tagged stream", plain(Shm, Test::TagBandwidth, 64 << 10)),
        ("tagged stream", plain(Shm, Test::TagBandwidth, 1 << 20)),
        ("puts, shared memory", shared(on(Shm, Test::PutBandwidth, 1 << 20))),
        ("topic", on(Shm, Test::PublishLatency, 128)),
        ("topic, 16 subscribers", Plan { readers: 16, ..on(Shm, Test::PublishFanOut, 128) }),
        ("tagged message", plain(Tcp, Test::TagLatency, 8)),
        ("tagged stream, batched", Plan { batch: true, ..on(Tcp, Test::TagBandwidth, 8) }),
        ("tagged stream", plain(Tcp, Test::TagBandwidth, 1 << 20)),
    ]
}

pub fn run(out: &mut impl Write) -> Result {
    writeln!(out, "Spinwire {} between two processes on this host\n", env!("CARGO_PKG_VERSION"))?;
    let mut row = |[what, test, via, size, mean, p99, rate, bandwidth]: [&str; 8]| {
        let line = format!(
            "{what:23} {test:9} {via:4} {size:>6} {mean:>8} {p99:>8} {rate:>9} {bandwidth:>10}"
        );
        writeln!(out, "{}", line.trim_end())
    };
    row(["", "test", "via", "size", "latency", "p99", "rate", "bandwidth"])?;
    let (mut one_cpu, mut first_failure) = (false, None);
    for (what, plan) in stops() {
        let via = plan.transport.map_or("", TransportKind::name);
        let figures = match session::run(&plan) {
            Ok(report) => {
                one_cpu |= report.one_cpu;
                figures(&report)
            }
            Err(failure) => {
                first_failure.get_or_insert(Failure::cannot(format!("measure {via}"))(failure));
                ["failed", "", "", ""].map(String::from)
            }
        };
        let [mean, p99, rate, bandwidth] = &figures;
        row([what, plan.test.name(), via, &size(plan.size as u64), mean, p99, rate, bandwidth])?;
    }
    writeln!(out, "\nLatency is half a round trip. `spinwire-perf run --help` lists every test.")?;
    writeln!(
        out,
        "Tagged rows are `--plain` loops, which write and read each payload, unless they say otherwise."
    )?;
    if one_cpu {
        writeln!(out, "Note: {ONE_CPU}.")?;
    }
    if cfg!(debug_assertions) {
        writeln!(out, "Note: this is a debug build; measure with `cargo run --release`.")?;
    }
    first_failure.map_or(Ok(()), Err)
}

fn figures(report: &Report) -> [String; 4] {
    let none = String::new;
    match report.percentiles_ns {
        Some([_, p99, ..]) => [time(report.mean_ns), time(p99), none(), none()],
        None => {
            let bandwidth = per_second(report.bytes_per_s(), "B");
            [none(), none(), per_second(report.messages_per_s, ""), bandwidth]
        }
    }
}
