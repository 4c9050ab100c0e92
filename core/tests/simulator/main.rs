//! Runs real workers through seeded, faulty histories, and checks them against a plain model.
//!
//! `SPINWIRE_SEEDS=1000..101000` chooses other seeds. `SPINWIRE_SEEDS=7` replays one with a trace.

mod broadcast;
mod coverage;
mod dice;
mod ending;
mod machine;
mod model;
mod scale;
mod workload;
mod world;

use std::{ops::Range, panic::catch_unwind};

const USUAL_SEEDS: Range<u64> = 0..1000;

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SPINWIRE_SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.parse().expect("SPINWIRE_SEEDS is a number, or FIRST..END");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn every_history_keeps_the_rules() {
    let seeds = chosen_seeds();
    let count = seeds.end - seeds.start;
    dice::LOGS.set(count == 1);
    let failed = seeds.filter(|&seed| {
        let has_failed = catch_unwind(|| world::run(seed)).is_err();
        if has_failed {
            world::abandon();
            eprintln!("replay: SPINWIRE_SEEDS={seed} cargo test -p spinwire-core --test simulator");
        }
        has_failed
    });
    let failed: Vec<u64> = failed.take(10).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");

    let totals = coverage::take();
    totals
        .iter()
        .for_each(|((subject, detail), count)| println!("{count:>10} {subject}: {detail}"));
    let missing = coverage::missing(&totals, count);
    assert!(missing.is_empty(), "no run reaches {missing:?}");
}
