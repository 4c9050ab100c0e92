//! `sweep`: one test over a range of sizes, as CSV.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::RangeInclusive;

use serde_json::Value;

use crate::failure::Result;
use crate::plan::Plan;
use crate::report::{ONE_CPU, PERCENTILES};
use crate::session;

const COLUMNS: [&str; 7] =
    ["test", "transport", "size", "iters", "mean_ns", "msgs_per_s", "bytes_per_s"];

/// Powers of two, the sizes midway between them, and the last size before and the first after each
/// threshold.
pub fn sizes(plan: &Plan, range: RangeInclusive<usize>) -> Result<BTreeSet<usize>> {
    if let Some(size) = plan.test.fixed_size() {
        return Ok([size].into());
    }
    let grid = (0..40).flat_map(|power| [1 << power, (3 << power) / 2]);
    let edges = session::thresholds(plan)?.into_iter().flat_map(|last| [last, last + 1]);
    let ends = [*range.start(), *range.end()];
    Ok(grid.chain(edges).chain(ends).filter(|size| range.contains(size)).collect())
}

pub fn run(plan: &Plan, sizes: BTreeSet<usize>, out: &mut impl Write) -> Result {
    let percentiles = PERCENTILES.iter().filter(|_| plan.percentiles).map(|&(key, ..)| key);
    let columns: Vec<_> = COLUMNS.into_iter().chain(percentiles).collect();
    writeln!(out, "{}", columns.join(","))?;
    let mut one_cpu = false;
    for size in sizes {
        let report = session::run(&Plan { size, ..plan.clone() })?;
        let object = report.to_json();
        let cell = |key: &&str| match &object[key] {
            Value::String(text) => text.clone(),
            number => number.to_string(),
        };
        writeln!(out, "{}", columns.iter().map(cell).collect::<Vec<_>>().join(","))?;
        one_cpu |= report.one_cpu;
    }
    if one_cpu {
        eprintln!("Note: {ONE_CPU}.");
    }
    Ok(())
}
