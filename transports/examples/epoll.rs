//! A worker as one descriptor among others in an ordinary epoll loop.
//!
//! The loop also watches a timer. At each tick it asks a server for a square, and it sleeps in
//! `epoll_wait` until the answer or the next tick comes.

use std::error::Error;
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use spinwire::{Buffer, Context, Event, EventKind, Handler, HeapBuffer, Message, Worker};
use zerocopy::FromBytes;

const QUESTIONS: u64 = 5;
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
const NUMBER: u16 = 1;

// What the loop's own epoll set calls its members.
const WORKER: u64 = 0;
const TIMER: u64 = 1;

fn number_in(message: &Message) -> u64 {
    message.data().and_then(|data| u64::read_from_bytes(data).ok()).expect("a number has 8 bytes")
}

#[derive(Default)]
struct Client {
    squares: Vec<u64>,
}

impl Handler for Client {
    fn on_message(&mut self, _cx: &mut Context, message: Message) {
        self.squares.push(number_in(&message));
    }
}

/// Runs the loop until every question has its answer.
pub fn main() -> Result<(), Box<dyn Error>> {
    let server = Worker::builder().may_sleep(true).build()?;
    let mut worker = Worker::builder().may_sleep(true).build()?;
    let peer = worker.connect(&server.address())?;
    let server = std::thread::spawn(|| serve(server));

    let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    let ticks = Itimerspec { it_interval: TICK, it_value: TICK };
    time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &ticks)?;

    let set = epoll::create(CreateFlags::CLOEXEC)?;
    epoll::add(&set, worker.descriptor()?, EventData::new_u64(WORKER), EventFlags::IN)?;
    epoll::add(&set, &timer, EventData::new_u64(TIMER), EventFlags::IN)?;

    let (mut client, mut asked) = (Client::default(), 0);
    let mut ready = Vec::with_capacity(2);
    while client.squares.len() < QUESTIONS as usize {
        // An armed worker's descriptor becomes readable when it has work. Arming fails if it has
        // some already, and then the loop only glances at its other descriptors.
        let timeout = if worker.arm()? { None } else { Some(Timespec::default()) };
        ready.clear();
        epoll::wait(&set, rustix::buffer::spare_capacity(&mut ready), timeout.as_ref())?;

        if ready.iter().any(|event| event.data.u64() == TIMER) {
            rustix::io::read(&timer, &mut [0; 8])?;
            if asked < QUESTIONS {
                asked += 1;
                let _ = worker.send(peer, NUMBER, Buffer::copy_of(&asked))?;
            }
        }
        worker.progress(&mut client);
    }
    println!("squares: {:?}", client.squares);

    let closing = worker.close(peer, Duration::from_secs(10))?;
    worker.wait_for(&mut client, closing, Duration::MAX)?.checked()?;
    server.join().expect("the server does not panic");
    Ok(())
}

struct Server {
    client_left: bool,
}

impl Handler for Server {
    fn on_message(&mut self, cx: &mut Context, message: Message) {
        let square = Buffer::copy_of(&number_in(&message).pow(2));
        if let Err(refused) = cx.send(message.endpoint(), NUMBER, square) {
            eprintln!("cannot answer: {refused}");
        }
    }

    fn on_event(&mut self, _cx: &mut Context, event: Event) {
        self.client_left |= matches!(event.kind, EventKind::Closed | EventKind::Failed(_));
    }
}

/// A program without a loop of its own lets `wait` do the arming and sleeping.
fn serve(mut worker: Worker) {
    let mut server = Server { client_left: false };
    while !server.client_left {
        worker.wait(&mut server, Duration::MAX);
    }
}
