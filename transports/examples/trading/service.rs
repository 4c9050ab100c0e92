//! A connection to whichever process has a name, now or later.

use std::time::{Duration, Instant};

use spinwire::{Connect, Context, Endpoint, Error, Event, EventKind, Name, TransportKind};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Service {
    name: Name,
    endpoint: Option<Endpoint>,
    is_responsive: bool,
    next_attempt: Instant,
    /// It doubles with each attempt that fails, so that a service that rejects us is not flooded.
    pause: Duration,
}

impl Service {
    pub fn new(name: Name) -> Self {
        let next_attempt = Instant::now();
        Self { name, endpoint: None, is_responsive: false, next_attempt, pause: FIRST_PAUSE }
    }

    /// The endpoint, while the process behind it is answering.
    pub fn usable(&self) -> Option<Endpoint> {
        self.endpoint.filter(|_| self.is_responsive)
    }

    /// Connects if that is due. Returns when it will be, if there is no endpoint meanwhile.
    pub fn connect(&mut self, cx: &mut Context) -> Result<Option<Instant>, Error> {
        if self.endpoint.is_none() && Instant::now() >= self.next_attempt {
            // The strategy counts on the latency of shared memory, so nothing else will do.
            let connect = Connect::listener(self.name).transport(TransportKind::Shm);
            self.endpoint = Some(cx.connect_with(connect.retry_for(Duration::MAX))?);
        }
        Ok(self.endpoint.is_none().then_some(self.next_attempt))
    }

    pub fn on_event(&mut self, cx: &mut Context, event: Event) {
        match event.kind {
            EventKind::Connected | EventKind::Responsive => {
                println!("connected to {}", self.name);
                (self.is_responsive, self.pause) = (true, FIRST_PAUSE);
            }
            EventKind::Silent => {
                println!("{} is silent", self.name);
                self.is_responsive = false;
            }
            // A restarted process is a new peer, with a new endpoint.
            EventKind::Closed | EventKind::Failed(_) => {
                println!("lost {}; trying again in {:?}", self.name, self.pause);
                cx.release(event.endpoint).expect("an endpoint ends once");
                (self.endpoint, self.is_responsive) = (None, false);
                self.next_attempt = Instant::now() + self.pause;
                self.pause = LONGEST_PAUSE.min(2 * self.pause);
            }
            _ => {}
        }
    }
}
