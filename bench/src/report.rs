//! The result of a run, for people and for programs.

use std::fmt;

use serde_json::{Value, json};

use crate::measure::Timing;
use crate::plan::{Plan, Test};

pub const ONE_CPU: &str = "both sides share one CPU and take turns, so the figures mean little";
/// Each percentile's key in JSON and CSV, its label, and its quantile.
pub const PERCENTILES: [(&str, &str, f64); 5] = [
    ("p50_ns", "p50", 0.5),
    ("p99_ns", "p99", 0.99),
    ("p999_ns", "p99.9", 0.999),
    ("p9999_ns", "p99.99", 0.9999),
    ("max_ns", "max", 1.0),
];

pub struct Report {
    pub test: Test,
    pub transport: &'static str,
    pub size: usize,
    pub iters: u64,
    pub mean_ns: f64,
    pub messages_per_s: f64,
    pub percentiles_ns: Option<[f64; PERCENTILES.len()]>,
    pub one_cpu: bool,
    rate: Option<u64>,
}

impl Report {
    pub fn new(plan: &Plan, transport: &'static str, timing: Timing, one_cpu: bool) -> Self {
        let is_round_trip =
            !plan.test.is_stream() && plan.test != Test::AddLatency && !plan.is_loopback();
        // Only the first leg of a paced round trip can start late, so halving would hide half of that.
        let legs = if is_round_trip && plan.rate.is_none() { 2.0 } else { 1.0 };
        let iteration_ns = timing.elapsed.as_nanos() as f64 / timing.iters as f64;
        let paced = timing.each_ns.as_ref().filter(|_| plan.rate.is_some());
        Self {
            test: plan.test,
            transport,
            size: plan.size,
            iters: timing.iters,
            mean_ns: paced.map_or(iteration_ns / legs, |each| each.mean()),
            messages_per_s: 1e9 / iteration_ns,
            percentiles_ns: timing.each_ns.map(|each| {
                PERCENTILES.map(|(.., quantile)| each.value_at_quantile(quantile) as f64 / legs)
            }),
            one_cpu,
            rate: plan.rate,
        }
    }

    pub fn bytes_per_s(&self) -> f64 {
        self.messages_per_s * self.size as f64
    }

    pub fn to_json(&self) -> Value {
        let rounded = |value: f64| (value * 100.0).round() / 100.0;
        let mut object = json!({
            "test": self.test.name(),
            "transport": self.transport,
            "size": self.size,
            "iters": self.iters,
            "mean_ns": rounded(self.mean_ns),
            "msgs_per_s": rounded(self.messages_per_s),
            "bytes_per_s": rounded(self.bytes_per_s()),
        });
        for ((key, ..), value) in PERCENTILES.iter().zip(self.percentiles_ns.iter().flatten()) {
            object[key] = json!(value);
        }
        if let Some(rate) = self.rate {
            object["rate"] = json!(rate);
        }
        if self.one_cpu {
            object["warning"] = json!(ONE_CPU);
        }
        object
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { transport, iters, .. } = self;
        let (test, size) = (self.test.name(), size(self.size as u64));
        write!(f, "{test}, transport {transport}, {size}, {iters} iterations")?;
        if let Some(rate) = self.rate {
            write!(f, " at {rate} a second, each timed whole from when it was due")?;
        }
        write!(f, "\n  mean       {}", time(self.mean_ns))?;
        for ((_, label, _), &value) in PERCENTILES.iter().zip(self.percentiles_ns.iter().flatten())
        {
            write!(f, "\n  {label:10} {}", time(value))?;
        }
        if self.test.is_stream() {
            write!(f, "\n  rate       {}", per_second(self.messages_per_s, ""))?;
            write!(f, "\n  bandwidth  {}", per_second(self.bytes_per_s(), "B"))?;
        }
        if self.one_cpu {
            write!(f, "\nNote: {ONE_CPU}.")?;
        }
        Ok(())
    }
}

/// To three digits, in the largest of `units`, which rise by thousands, that keeps it above one.
fn scaled(mut value: f64, units: [&str; 4]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {}", units[unit])
}

pub fn time(ns: f64) -> String {
    scaled(ns, ["ns", "µs", "ms", "s"])
}

pub fn per_second(value: f64, unit: &str) -> String {
    format!("{}{unit}/s", scaled(value, ["", "k", "M", "G"]))
}

/// Exactly, in the largest unit that divides it.
pub fn size(bytes: u64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB"];
    let step = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(4) };
    format!("{} {}", bytes >> (10 * step), units[step])
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_a_ping_pong_between_two_workers_is_halved() {
        let mean_ns = |plan: &Plan| {
            let timing = Timing { iters: 10, elapsed: Duration::from_micros(1), each_ns: None };
            Report::new(plan, "shm", timing, false).mean_ns
        };
        assert_eq!(mean_ns(&Plan::new(Test::TagLatency)), 50.0);
        assert_eq!(mean_ns(&Plan::new(Test::TagBandwidth)), 100.0);
        assert_eq!(mean_ns(&Plan::new(Test::AddLatency)), 100.0);
        let transport = Some(spinwire::TransportKind::Loopback);
        assert_eq!(mean_ns(&Plan { transport, ..Plan::new(Test::TagLatency) }), 100.0);
    }

    #[test]
    fn figures_have_three_digits_and_sizes_are_exact() {
        assert_eq!([time(62.04), time(999.7), time(5812.0)], ["62.0 ns", "1.00 µs", "5.81 µs"]);
        assert_eq!(per_second(16.2e9, "B"), "16.2 GB/s");
        assert_eq!([size(0), size(1025), size(65_536)], ["0 B", "1025 B", "64 KiB"]);
    }
}
