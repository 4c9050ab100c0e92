//! The feed handler publishes quotes to whoever connects.

use std::time::{Duration, Instant};

use spinwire::{Context, Endpoint, Error, Event, EventKind, Handler, Name, Worker};
use zerocopy::IntoBytes;

use super::messages::{QUOTE, Quote};

const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Feed {
    subscribers: Vec<Endpoint>,
}

impl Handler for Feed {
    fn on_event(&mut self, cx: &mut Context, event: Event) {
        match event.kind {
            EventKind::Connected => self.subscribers.push(event.endpoint),
            EventKind::Closed | EventKind::Failed(_) => {
                self.subscribers.retain(|&subscriber| subscriber != event.endpoint);
                cx.release(event.endpoint).expect("an endpoint ends once");
            }
            _ => return,
        }
        println!("subscribers: {}", self.subscribers.len());
    }
}

pub fn run(mut worker: Worker, quotes: Name) -> Result<(), Error> {
    worker.listen(&quotes)?;
    println!("publishing on {quotes}");
    let mut feed = Feed::default();
    // The price climbs and falls by a cent at a time.
    for price_cents in (9_990..10_010).chain((9_991..=10_010).rev()).cycle() {
        for &subscriber in &feed.subscribers {
            // A slow subscriber misses this quote and delays nobody. A dead one gives an event.
            let _ = worker.try_send(subscriber, QUOTE, Quote { price_cents }.as_bytes());
        }
        let next_tick = Instant::now() + TICK;
        while let Some(left) = next_tick.checked_duration_since(Instant::now()) {
            worker.wait(&mut feed, left);
        }
    }
    Ok(())
}
