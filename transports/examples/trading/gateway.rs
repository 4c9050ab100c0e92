//! The order gateway stands for an exchange that fills every order.

use std::time::Duration;

use spinwire::{
    ConnectRequest, Context, Error, Event, EventKind, Handler, Message, Name, PeerOrigin, SendCopy,
    Verdict, Worker,
};
use zerocopy::IntoBytes;

use super::messages::{FILL, ORDER, Order, read};

/// A session ends after so many orders, and its strategy has to log in again.
const SESSION_ORDERS: u64 = 1000;

struct Gateway;

impl Handler for Gateway {
    fn on_request(&mut self, _: &mut Context, request: &ConnectRequest) -> Verdict {
        // A caller can claim anything in its private data, but this comes from the kernel.
        let PeerOrigin::Process { pid, uid } = request.origin else { return Verdict::Reject };
        println!("login of user {uid}, process {}", pid.unwrap_or(0));
        Verdict::Accept
    }

    fn on_message(&mut self, cx: &mut Context, message: Message) {
        let Some(order) = read::<Order>(&message, ORDER) else { return cx.drop_unknown(message) };
        println!("order {}: {:+} at {}", order.number, order.shares, order.price_cents);
        // Unlike a quote, a fill must not be dropped, so it queues if the link is full.
        if let Err(refused) = cx.send_copy(message.endpoint(), FILL, order.as_bytes()) {
            println!("cannot report the fill of order {}: {refused}", order.number);
        }
        // A plain close would drop the orders that are on their way. These still get their fills.
        if order.number.is_multiple_of(SESSION_ORDERS) {
            let _ = cx.drain(message.endpoint(), Duration::from_secs(5));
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
