//! The order gateway stands for an exchange that fills every order.

use std::time::Duration;

use spinwire::{
    Buffer, Context, Error, Event, EventKind, Handler, HeapBuffer, Message, Name, Worker,
};

use super::messages::{FILL, ORDER, Order, read};

struct Gateway;

impl Handler for Gateway {
    fn on_message(&mut self, cx: &mut Context, message: Message) {
        let Some(order) = read::<Order>(&message, ORDER) else { return cx.drop_unknown(message) };
        println!("order {}: {:+} at {}", order.number, order.shares, order.price_cents);
        // Unlike a quote, a fill must not be dropped, so it queues if the link is full.
        if let Err(refused) = cx.send(message.endpoint(), FILL, Buffer::copy_of(&order)) {
            println!("cannot report the fill of order {}: {refused}", order.number);
        }
    }

    fn on_event(&mut self, cx: &mut Context, event: Event) {
        if let EventKind::Closed | EventKind::Failed(_) = event.kind {
            println!("a strategy has left");
            cx.release(event.endpoint).expect("an endpoint ends once");
        }
    }
}

pub fn run(mut worker: Worker, orders: Name) -> Result<(), Error> {
    worker.listen(&orders)?;
    println!("taking orders on {orders}");
    loop {
        worker.wait(&mut Gateway, Duration::MAX);
    }
}
