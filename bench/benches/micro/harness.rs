//! Repeats an operation, and reports its time and its events.

use std::time::{Duration, Instant};

use spinwire_linux::{Counted, Counter};

const HARDWARE: &[(&str, Counted)] = &[
    ("cycles", Counted::Cycles),
    ("instructions", Counted::Instructions),
    ("cache misses", Counted::CacheMisses),
];
const SOFTWARE: &[(&str, Counted)] =
    &[("page faults", Counted::PageFaults), ("switches", Counted::ContextSwitches)];
const SAMPLES: usize = 15;
const SAMPLE_TIME: Duration = Duration::from_millis(5);

pub struct Harness {
    counters: Vec<(&'static str, Counter)>,
    /// Software events are rare, so they are shown as totals.
    shows_totals: bool,
    filters: Vec<String>,
}

fn open(&(name, counted): &(&'static str, Counted)) -> std::io::Result<(&'static str, Counter)> {
    let counter =
        Counter::open(counted).and_then(|counter| counter.read().map(|_| (name, counter)));
    counter.map_err(|error| error.errno().into())
}

impl Harness {
    pub fn new() -> Self {
        let hardware: std::io::Result<Vec<_>> = HARDWARE.iter().map(open).collect();
        let shows_totals = hardware.is_err();
        let counters = hardware.unwrap_or_else(|reason| {
            println!("This machine gives no hardware counters: perf_event_open: {reason}.");
            let software: Vec<_> = SOFTWARE.iter().flat_map(open).collect();
            match software.len() {
                0 => println!("It gives no software counters either, so there is only time.\n"),
                _ => println!("Time is for one operation; software counters are for all.\n"),
            }
            software
        });
        let heads: String = counters.iter().map(|(name, _)| format!(" {name:>12}")).collect();
        println!("{:52} {:>8}{heads}", "operation", "ns");
        let filters = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
        Self { counters, shows_totals, filters }
    }

    /// Prints the median time of `operation`, and the mean of its events.
    pub fn measure(&self, name: &str, mut operation: impl FnMut()) {
        if !self.filters.is_empty() && !self.filters.iter().any(|word| name.contains(word)) {
            return;
        }
        let mut count = 64;
        while sample(count, &mut operation) < SAMPLE_TIME {
            count *= 2;
        }
        let before = self.counts();
        let mut times = [(); SAMPLES].map(|()| sample(count, &mut operation));
        let events = self.counts().into_iter().zip(before).map(|(after, before)| after - before);
        let cell = |events: u64| match self.shows_totals {
            true => format!(" {events:12}"),
            false => format!(" {:12.2}", events as f64 / (count * SAMPLES) as f64),
        };
        times.sort();
        let ns = times[SAMPLES / 2].as_nanos() as f64 / count as f64;
        println!("{name:52} {ns:8.2}{}", events.map(cell).collect::<String>());
    }

    fn counts(&self) -> Vec<u64> {
        let read =
            |(_, counter): &(_, Counter)| counter.read().expect("the counter was taken away");
        self.counters.iter().map(read).collect()
    }
}

#[inline(never)]
fn sample(count: usize, operation: &mut impl FnMut()) -> Duration {
    let start = Instant::now();
    (0..count).for_each(|_| operation());
    start.elapsed()
}
