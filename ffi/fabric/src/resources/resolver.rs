//! Asks the endpoint behind a `node` and `service` for its address.
//!
//! The question comes from a worker of its own. The real connection is then made by address like any
//! other, so two endpoints that name each other's services still share one.

use std::net::SocketAddr;
use std::time::Duration;

use spinwire::{Address, Connect, Context, Error, Event, EventKind, Handler, Message, Worker};

use crate::{settings, wire};

/// How long a service may take to start and to answer.
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Resolver {
    worker: Box<Worker>,
}

struct Answer(Result<Option<Address>, Error>);

impl Handler for Answer {
    fn on_message(&mut self, _: &mut Context, message: Message<'_>) {
        if message.id() == wire::id::ADDRESS {
            self.0 = Address::from_bytes(message.data().unwrap_or_default()).map(Some);
        }
    }

    fn on_event(&mut self, _: &mut Context, event: Event) {
        if self.0 == Ok(None) && matches!(event.kind, EventKind::Failed(_) | EventKind::Closed) {
            self.0 = Err(Error::Unreachable);
        }
    }
}

impl Resolver {
    pub fn new(service: SocketAddr) -> Result<Self, Error> {
        let builder = settings::builder(0)?.port(None).peers(1).requests(1).credit_messages(4);
        let mut worker = Box::new(builder.build()?);
        worker.connect_with(Connect::listener(service.into()).retry_for(TIMEOUT))?;
        Ok(Self { worker })
    }

    pub fn poll(&mut self) -> Result<Option<Address>, Error> {
        let mut answer = Answer(Ok(None));
        self.worker.progress(&mut answer);
        answer.0
    }
}
