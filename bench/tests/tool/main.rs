//! The tool as its users run it. Both sides yield or sleep, since other tests share the CPUs.

mod endings;
mod support;

use support::{Tool, json, succeed};

const LATENCY_TESTS: [&str; 6] =
    ["tag-lat", "sync-lat", "am-lat", "tag-depth", "put-lat", "fadd-lat"];
const STREAM_TESTS: [&str; 4] = ["tag-bw", "am-bw", "put-bw", "get-bw"];

fn every_test_verifies_on(transport: &str) {
    for test in LATENCY_TESTS.into_iter().chain(STREAM_TESTS) {
        // The first wraps a stream's window of 64, and the others its window of 13.
        for (size, iters, options) in [
            (5, 70, "--wait yield --batch"),
            (300_001, 15, "--wait sleep --test-requests"),
            (300_001, 15, "--wait yield --memory shared"),
        ] {
            let size = if test == "fadd-lat" { 8 } else { size };
            let iters = if STREAM_TESTS.contains(&test) { iters } else { 3 };
            let result = json(&format!(
                "run {test} --transport {transport} --size {size} --iters {iters} --verify {options}"
            ));
            assert!(result["test"] == test && result["transport"] == transport, "{result}");
            assert!(result["size"] == size && result["iters"] == iters, "{result}");
            for key in ["mean_ns", "msgs_per_s", "bytes_per_s"] {
                assert!(result[key].as_f64() > Some(0.0), "{result}");
            }
            let times = ["p50_ns", "p99_ns", "p999_ns", "max_ns"].map(|key| result[key].as_f64());
            assert!(
                times.is_sorted() && times[0].is_some() == LATENCY_TESTS.contains(&test),
                "{result}"
            );
        }
    }
}

#[test]
fn every_test_verifies_on_self() {
    every_test_verifies_on("self");
}

#[test]
fn every_test_verifies_on_shm() {
    every_test_verifies_on("shm");
}

#[test]
fn stream_that_bypasses_the_caches_verifies_on_shm() {
    let result = json("run tag-bw --size 9000001 --iters 6 --verify --wait yield");
    assert!(result["transport"] == "shm" && result["iters"] == 6, "{result}");
}

#[test]
fn plain_loops_run_with_short_and_long_messages() {
    for test in ["tag-lat", "tag-depth", "tag-bw"] {
        for (size, via) in [(0, "shm"), (8, "self"), (300_001, "shm")] {
            let options = format!("--size {size} --transport {via} --iters 70 --wait sleep");
            let result = json(&format!("run {test} --plain {options}"));
            assert!(result["iters"] == 70 && result["mean_ns"].as_f64() > Some(0.0), "{result}");
        }
    }
}

#[test]
fn every_test_verifies_on_tcp() {
    every_test_verifies_on("tcp");
}

#[test]
fn every_test_verifies_on_udp() {
    every_test_verifies_on("udp");
}

#[test]
fn topics_run_through_shared_memory_and_datagrams() {
    for transport in ["shm", "udp"] {
        for (test, options) in [
            ("pub-lat", "--iters 20 --wait sleep"),
            ("pub-bw", "--iters 3000 --size 1001 --wait yield"),
            ("pub-fan", "--iters 600 --readers 3 --idle-readers 2 --wait sleep"),
        ] {
            let result = json(&format!("run {test} --transport {transport} {options}"));
            assert!(result["test"] == test && result["mean_ns"].as_f64() > Some(0.0), "{result}");
        }
    }
}

#[test]
fn tour_on_one_cpu_finishes_and_says_that_its_figures_mean_little() {
    // The tool inherits the affinity of this test's thread.
    spinwire_linux::run_on_cpus(&spinwire_linux::allowed_cpus().unwrap()[..1]).unwrap();
    let tour = succeed("");
    for expected in ["tag-lat", "tag-bw", "shm", "tcp", "B/s", "mean little"] {
        assert!(tour.contains(expected), "{tour}");
    }
}

#[test]
fn idle_peers_of_each_transport_join_a_run() {
    for idle in ["shm", "tcp", "udp"] {
        let options = format!("--iters 10 --wait sleep --idle-peers 40 --idle-transport {idle}");
        assert_eq!(json(&format!("run tag-lat {options}"))["transport"], "shm");
    }
}

#[test]
fn paced_run_is_no_faster_than_its_rate() {
    for test in ["tag-lat", "line-lat"] {
        let result = json(&format!("run {test} --rate 1000 --seconds 0.02 --wait yield"));
        assert!(result["iters"] == 20 && result["p9999_ns"].is_number(), "{result}");
        assert!(result["msgs_per_s"].as_f64().unwrap() <= 1000.0, "{result}");
    }
}

#[test]
fn sweep_prints_a_row_for_each_size() {
    let csv = succeed("sweep tag-bw --from 2 --to 9 --iters 3 --wait sleep");
    let sizes: Vec<_> = csv.lines().map(|row| row.split(',').nth(2).unwrap()).collect();
    assert_eq!(sizes, ["size", "2", "3", "4", "6", "8", "9"]);
}

#[test]
fn sweep_goes_to_both_sides_of_a_threshold() {
    let eager_limit = json("info")["transports"][1]["eager_limit_bytes"].as_u64().unwrap();
    let listed = succeed("sweep tag-lat --list --transport shm");
    assert!(listed.contains(&format!("\n{eager_limit}\n{}\n", eager_limit + 1)), "{listed}");
}

#[test]
fn info_gives_each_transport_its_limits_or_the_reason_why_runs_on_it_fail() {
    let (info, text) = (json("info"), succeed("info"));
    let transports = info["transports"].as_array().unwrap();
    assert_eq!(transports.len(), spinwire::TransportKind::ALL.len());
    for transport in transports {
        match transport["reason"].as_str() {
            None => assert!(transport["max_frame_bytes"].as_u64() >= Some(1024), "{transport}"),
            Some(reason) => {
                assert!(text.contains(reason), "{text}");
                let name = transport["name"].as_str().unwrap();
                Tool::start(&format!("run tag-lat --transport {name}"))
                    .finish()
                    .assert_failed_with(reason);
            }
        }
    }
}
