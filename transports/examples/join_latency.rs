//! Measures the longest pass of a spinning worker while a peer on this host joins, and while it is
//! killed. The quiet time between them shows what the machine's interrupts cost. The worker runs on
//! CPU 0, and its peers on CPU 1.

use std::error::Error;
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_setaffinity};
use spinwire::{Context, Event, EventKind, Handler, Hold, Worker};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const PEERS: usize = 21;
/// Long enough for a process to start, and for the work that follows an event to end.
const SETTLING: Duration = Duration::from_millis(25);
const PATIENCE: Duration = Duration::from_secs(10);

/// Notes when the last event came.
struct Events(Option<Instant>);

impl Handler for Events {
    fn on_event(&mut self, cx: &mut Context, event: Event) {
        self.0 = Some(Instant::now());
        if event.kind != EventKind::Connected {
            cx.release(event.endpoint).expect("the endpoint has ended");
        }
    }
}

/// The longest pass until there has been an event, and for a while after it.
fn longest_pass(worker: &mut Worker, mut events: Events) -> Result<Duration> {
    let (mut longest, start) = (Duration::ZERO, Instant::now());
    while events.0.is_none_or(|event| event.elapsed() < SETTLING) {
        let before = Instant::now();
        worker.progress(&mut events);
        longest = longest.max(before.elapsed());
        if before > start + PATIENCE {
            return Err("the peer's event did not come".into());
        }
    }
    Ok(longest)
}

fn pin(cpu: usize) -> Result {
    let mut cpus = CpuSet::new();
    cpus.set(cpu);
    Ok(sched_setaffinity(None, &cpus)?)
}

/// Connects when it reads a byte, and then waits to be killed.
fn peer(address: &str) -> Result {
    pin(1)?;
    let mut worker = Worker::new()?;
    std::io::stdin().read_exact(&mut [0])?;
    worker.connect(&address.parse()?)?;
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        worker.progress(&mut Hold);
    }
    Ok(())
}

fn main() -> Result {
    if let Some(address) = std::env::args().nth(1) {
        return peer(&address);
    }
    pin(0)?;
    let mut worker = Worker::new()?;
    let (mut joins, mut quiet, mut deaths) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..PEERS {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child = command.arg(worker.address().to_string()).stdin(Stdio::piped()).spawn()?;
        std::thread::sleep(SETTLING);
        worker.progress(&mut Hold);
        child.stdin.take().ok_or("the peer has no input")?.write_all(&[0])?;
        joins.push(longest_pass(&mut worker, Events(None))?);
        quiet.push(longest_pass(&mut worker, Events(Some(Instant::now())))?);
        child.kill()?;
        deaths.push(longest_pass(&mut worker, Events(None))?);
        child.wait()?;
    }
    for (name, mut passes) in [("join", joins), ("death", deaths), ("quiet", quiet)] {
        passes.sort();
        println!("{name:<5} {:5} µs, the median of {PEERS}", passes[PEERS / 2].as_micros());
    }
    Ok(())
}
