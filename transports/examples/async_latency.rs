//! Measures an 8-byte tagged ping-pong between CPUs 0 and 1: in a plain loop, and on tokio.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_setaffinity};
use spinwire::futures::{AsyncWorker, Peer};
use spinwire::{Address, Buffer, Error, HeapBuffer, Hold, Worker};

const ROUND_TRIPS: u32 = 200_000;
const REPEATS: usize = 9;
const TAG: u64 = 7;
const PATIENCE: Duration = Duration::from_secs(60);

/// One side of a ping-pong, which returns the time of its round trips.
type Side = fn(Worker, Address, bool) -> Result<Duration, Error>;

fn main() {
    let sides: [(&str, Side); 3] =
        [("plain loop", plain), ("tokio, in a task", in_task), ("tokio, in main", in_main)];
    let runs =
        [(); REPEATS].map(|()| sides.map(|(name, side)| one_way_ns(side, name != sides[0].0)));
    for (column, (name, _)) in sides.iter().enumerate() {
        let time_ns = median(runs.map(|run| run[column]));
        let ratio = median(runs.map(|run| run[column] / run[0]));
        println!("{name:<17} {time_ns:5.0} ns  {ratio:.2} times the plain loop");
    }
}

fn median(mut values: [f64; REPEATS]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[REPEATS / 2]
}

fn one_way_ns(side: Side, may_sleep: bool) -> f64 {
    let ((to_first, from_second), (to_second, from_first)) = (mpsc::channel(), mpsc::channel());
    let threads =
        [(0, to_second, from_second), (1, to_first, from_first)].map(|(cpu, to, from)| {
            std::thread::spawn(move || {
                let mut cpus = CpuSet::new();
                cpus.set(cpu);
                sched_setaffinity(None, &cpus).expect("this needs CPUs 0 and 1");
                let worker = Worker::builder().may_sleep(may_sleep).build()?;
                to.send(worker.address()).expect("the other side runs");
                side(worker, from.recv().expect("the other side runs"), cpu == 0)
            })
        });
    let [time, _] = threads.map(|it| it.join().expect("no side panics").expect("no side fails"));
    time.as_nanos() as f64 / f64::from(2 * ROUND_TRIPS)
}

fn plain(mut worker: Worker, other: Address, is_first: bool) -> Result<Duration, Error> {
    let peer = worker.connect(&other)?;
    let connecting = worker.flush(peer)?;
    worker.wait_for(&mut Hold, connecting, PATIENCE)?.checked()?;
    let (mut buffer, start) = (Buffer::zeroed(8), Instant::now());
    for step in 0..2 * ROUND_TRIPS {
        if (step % 2 == 0) == is_first {
            worker.try_send_tagged(peer, TAG, &buffer)?;
        } else {
            let receiving = worker.recv_tagged(TAG, buffer)?;
            buffer = worker.wait_for(&mut Hold, receiving, PATIENCE)?.checked()?.buffer;
        }
    }
    Ok(start.elapsed())
}

async fn bounce(peer: Peer, is_first: bool) -> Result<Duration, Error> {
    let (mut buffer, start) = (Buffer::zeroed(8), Instant::now());
    for step in 0..2 * ROUND_TRIPS {
        buffer = if (step % 2 == 0) == is_first {
            peer.send_tagged(TAG, buffer).await?
        } else {
            peer.recv_tagged(TAG, buffer).await?.buffer
        };
    }
    Ok(start.elapsed())
}

async fn connect(worker: Worker, other: Address) -> Result<Peer, Error> {
    let (worker, driver) = AsyncWorker::new(worker);
    tokio::spawn(driver.run_on_tokio()?);
    worker.connect(&other).await
}

#[tokio::main(flavor = "current_thread")]
async fn in_task(worker: Worker, other: Address, is_first: bool) -> Result<Duration, Error> {
    let peer = connect(worker, other).await?;
    tokio::spawn(bounce(peer, is_first)).await.expect("the task does not panic")
}

#[tokio::main(flavor = "current_thread")]
async fn in_main(worker: Worker, other: Address, is_first: bool) -> Result<Duration, Error> {
    bounce(connect(worker, other).await?, is_first).await
}
