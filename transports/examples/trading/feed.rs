//! The feed handler publishes quotes on a topic, to however many strategies there are.

use std::time::{Duration, Instant};

use spinwire::topic::Publish;
use spinwire::{Error, Hold, Name, Worker};
use zerocopy::IntoBytes;

use super::messages::{INSTRUMENT, Quote};

const TICK: Duration = Duration::from_millis(10);

pub fn run(mut worker: Worker, quotes: Name) -> Result<(), Error> {
    // No strategy may hold up the feed, so publishing never finds the ring full.
    let mut publisher = worker.publisher(Publish::at(quotes).allow_reliable(false))?;
    println!("publishing on {quotes}");
    let mut subscribers = 0;
    // The price climbs and falls by a cent at a time.
    for price_cents in (9_990..10_010).chain((9_991..=10_010).rev()).cycle() {
        publisher.publish(INSTRUMENT, Quote { price_cents }.as_bytes())?;
        // Progress lets strategies in, and wakes those that sleep.
        let next_tick = Instant::now() + TICK;
        while let Some(left) = next_tick.checked_duration_since(Instant::now()) {
            worker.wait(&mut Hold, left);
        }
        if subscribers != publisher.stats().subscribers {
            subscribers = publisher.stats().subscribers;
            println!("subscribers: {subscribers}");
        }
    }
    Ok(())
}
