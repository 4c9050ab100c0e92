//! Which seeds a test runs, and how it reports those that fail.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use crate::{random, world};

const USUAL: Range<u64> = 0..1000;

pub fn chosen() -> Range<u64> {
    let Ok(text) = std::env::var("SPINWIRE_SEEDS") else { return USUAL };
    let number = |text: &str| text.parse().expect("SPINWIRE_SEEDS is a number, or FIRST..END");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// A single seed runs with a trace. `test` is a filter that selects the calling test.
pub fn check_each(test: &str, seeds: Range<u64>, mut check: impl FnMut(u64)) {
    random::LOGS.set(chosen().count() == 1);
    let failed = seeds.filter(|&seed| {
        let has_failed = catch_unwind(AssertUnwindSafe(|| check(seed))).is_err();
        if has_failed {
            world::abandon();
            eprintln!(
                "replay: SPINWIRE_SEEDS={seed} cargo test -p spinwire-core --test simulator {test}"
            );
        }
        has_failed
    });
    let failed: Vec<u64> = failed.take(10).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}
