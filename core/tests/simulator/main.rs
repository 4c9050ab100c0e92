//! Runs real workers through seeded, faulty histories, and checks them against a plain model.
//!
//! `SPINWIRE_SEEDS=1000..101000` chooses other seeds. `SPINWIRE_SEEDS=7` replays one with a trace.

mod broadcast;
mod coverage;
mod ending;
mod fairness;
mod machine;
mod model;
mod random;
mod scale;
mod seeds;
mod workload;
mod world;

#[test]
fn every_history_keeps_the_rules() {
    let seeds = seeds::chosen();
    let count = seeds.end - seeds.start;
    seeds::check_each("every_history", seeds, world::run);

    let totals = coverage::take();
    totals
        .iter()
        .for_each(|((subject, detail), count)| println!("{count:>10} {subject}: {detail}"));
    let missing = coverage::missing(&totals, count);
    assert!(missing.is_empty(), "no run reaches {missing:?}");
}
