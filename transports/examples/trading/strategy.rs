//! The strategy buys low and sells high, whenever both the feed and the gateway are there.

use std::time::Duration;

use spinwire::{
    Connect, Context, Endpoint, Error, Event, EventKind, Handler, Message, Name, Worker,
};
use zerocopy::IntoBytes;

use super::messages::{FILL, ORDER, Order, QUOTE, Quote, read};

/// A connection to whichever process has a name, now or later.
struct Service {
    name: Name,
    endpoint: Endpoint,
}

impl Service {
    fn dial(cx: &mut Context, name: Name) -> Result<Self, Error> {
        let endpoint = cx.connect_with(Connect::listener(name).retry_for(Duration::MAX))?;
        Ok(Self { name, endpoint })
    }

    /// A restarted process is a new peer, with a new endpoint.
    fn redial(&mut self, cx: &mut Context) -> Result<(), Error> {
        cx.release(self.endpoint)?;
        *self = Self::dial(cx, self.name)?;
        Ok(())
    }
}

struct Strategy {
    feed: Service,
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
        if cx.try_send(self.gateway.endpoint, ORDER, order.as_bytes()).is_ok() {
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
    fn on_message(&mut self, cx: &mut Context, message: Message) {
        if let Some(quote) = read(&message, QUOTE) {
            self.on_quote(cx, quote);
        } else if let Some(order) = read(&message, FILL) {
            self.on_fill(order);
        } else {
            cx.drop_unknown(message);
        }
    }

    fn on_event(&mut self, cx: &mut Context, event: Event) {
        let is_gateway = event.endpoint == self.gateway.endpoint;
        let service = if is_gateway { &mut self.gateway } else { &mut self.feed };
        match event.kind {
            EventKind::Connected => println!("connected to {}", service.name),
            EventKind::Closed | EventKind::Failed(_) => {
                println!("lost {}", service.name);
                service.redial(cx).expect("the worker has an endpoint to spare");
                // Every fill that the gateway sent came before this event, so no other will.
                if is_gateway && std::mem::take(&mut self.awaiting_fill) {
                    println!("order {} went unanswered: check it by hand", self.orders_sent);
                }
            }
            _ => {}
        }
    }
}

pub fn run(mut worker: Worker, quotes: Name, orders: Name) -> Result<(), Error> {
    let mut strategy = Strategy {
        feed: Service::dial(&mut worker, quotes)?,
        gateway: Service::dial(&mut worker, orders)?,
        position: 0,
        orders_sent: 0,
        awaiting_fill: false,
    };
    println!("waiting for {quotes} and {orders}");
    loop {
        worker.wait(&mut strategy, Duration::MAX);
    }
}
