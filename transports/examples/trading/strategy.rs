//! The strategy buys low and sells high, whenever both the feed and the gateway are there.

use std::time::{Duration, Instant};

use spinwire::topic::{Delivery, Mode, Subscribe};
use spinwire::{Context, Error, Event, EventKind, Handler, Message, Name, Worker};
use zerocopy::{FromBytes, IntoBytes};

use super::messages::{FILL, INSTRUMENT, ORDER, Order, Quote, read};
use super::service::Service;

struct Strategy {
    quotes: Name,
    gateway: Service,
    position: i64,
    orders_sent: u64,
    awaiting_fill: bool,
}

impl Strategy {
    fn on_quote(&mut self, cx: &mut Context, Quote { price_cents }: Quote) {
        let wanted_position = if price_cents < 10_000 { 100 } else { 0 };
        if self.awaiting_fill || wanted_position == self.position {
            return;
        }
        let shares = wanted_position - self.position;
        let order = Order { number: self.orders_sent + 1, price_cents, shares };
        // An order leaves now or never: one that waited in a queue would trade on a stale price.
        if let Some(gateway) = self.gateway.usable()
            && cx.try_send(gateway, ORDER, order.as_bytes()).is_ok()
        {
            self.orders_sent += 1;
            self.awaiting_fill = true;
        }
    }

    fn on_fill(&mut self, order: Order) {
        self.position += order.shares;
        self.awaiting_fill = false;
        println!("filled order {}, position {}", order.number, self.position);
    }
}

impl Handler for Strategy {
    fn on_topic(&mut self, cx: &mut Context, _key: u64, delivery: Delivery) {
        match delivery {
            Delivery::Message(message) => {
                if let Ok(quote) = Quote::read_from_bytes(message.data()) {
                    self.on_quote(cx, quote);
                }
            }
            Delivery::Started { .. } => println!("connected to {}", self.quotes),
            Delivery::Closed => println!("{} has closed", self.quotes),
            Delivery::Failed(cause) => println!("lost {}: {cause}", self.quotes),
            _ => {}
        }
    }

    fn on_message(&mut self, cx: &mut Context, message: Message) {
        match read(&message, FILL) {
            Some(order) => self.on_fill(order),
            None => cx.drop_unknown(message),
        }
    }

    fn on_event(&mut self, cx: &mut Context, event: Event) {
        self.gateway.on_event(cx, event);
        // Every fill that the gateway sent came before its end, so no other will.
        let has_ended = matches!(event.kind, EventKind::Closed | EventKind::Failed(_));
        if has_ended && std::mem::take(&mut self.awaiting_fill) {
            println!("order {} went unanswered: check it by hand", self.orders_sent);
        }
    }
}

pub fn run(mut worker: Worker, quotes: Name, orders: Name) -> Result<(), Error> {
    // Only the newest price matters, from whichever feed is running.
    let topic = Subscribe::to(quotes).mode(Mode::Latest).filter(INSTRUMENT, u64::MAX).rejoin(true);
    let subscriber = worker.subscriber(topic)?;
    worker.attach(0, subscriber)?;
    let mut strategy = Strategy {
        quotes,
        gateway: Service::new(orders),
        position: 0,
        orders_sent: 0,
        awaiting_fill: false,
    };
    println!("waiting for {quotes} and {orders}");
    loop {
        let due = strategy.gateway.connect(&mut worker)?;
        let timeout = due.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
        worker.wait(&mut strategy, timeout);
    }
}
