//! A risk service on tokio, and a trading loop that spins and asks it about each order.
//!
//! The service gives each client a task, which waits for an order or for a timer, whichever is first.

use std::error::Error;
use std::time::Duration;

use spinwire::futures::{AsyncWorker, Peer};
use spinwire::{Buffer, Connect, HeapBuffer, Hold, Name, Worker};
use zerocopy::FromBytes;

const ORDER: u64 = 1;
const VERDICT: u64 = 2;
const POSITION_LIMIT: i64 = 500;
const PATIENCE: Duration = Duration::from_secs(60);

/// Serves one client until it has closed.
#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<(), Box<dyn Error>> {
    let (worker, driver) = AsyncWorker::new(Worker::builder().may_sleep(true).build()?);
    tokio::spawn(driver.run_on_tokio()?);
    let listener = worker.listen(&format!("risk-{}", std::process::id()).parse()?)?;

    let name = listener.name();
    let trader = std::thread::spawn(move || trade(name));
    let position = tokio::spawn(check_orders(listener.accept().await?)).await??;

    let verdicts = trader.join().expect("the trader does not panic")?;
    println!("verdicts: {verdicts:?}, position: {position}");
    Ok(())
}

/// Answers a client's orders, and returns its last position.
async fn check_orders(client: Peer) -> Result<i64, spinwire::Error> {
    let (mut position, mut audit) = (0i64, tokio::time::interval(Duration::from_millis(100)));
    loop {
        // When the timer wins, the receive is dropped, which loses no order.
        let order = tokio::select! {
            order = client.recv_tagged(ORDER, Buffer::zeroed(8)) => order,
            _ = audit.tick() => {
                assert!(position.abs() <= POSITION_LIMIT);
                continue;
            }
        };
        let quantity = match order {
            Ok(order) => i64::read_from_bytes(order.data()).unwrap_or(i64::MAX),
            Err(failed) if failed.error == spinwire::Error::Closed => return Ok(position),
            Err(failed) => return Err(failed.error),
        };
        let allowed =
            position.checked_add(quantity).filter(|it| it.unsigned_abs() <= POSITION_LIMIT as u64);
        position = allowed.unwrap_or(position);
        client.send_tagged(VERDICT, Buffer::copy_of(&allowed.is_some())).await?;
    }
}

/// A plain worker, which knows nothing of tokio.
fn trade(service: Name) -> Result<Vec<bool>, spinwire::Error> {
    let mut worker = Worker::new()?;
    let risk = worker.connect_with(Connect::listener(service).retry_for(PATIENCE))?;
    let mut verdicts = Vec::new();
    for quantity in [300i64, 300, -100, 300] {
        let sending = worker.send_tagged(risk, ORDER, Buffer::copy_of(&quantity))?;
        worker.wait_for(&mut Hold, sending, PATIENCE)?.checked()?;
        let receiving = worker.recv_tagged(VERDICT, Buffer::zeroed(1))?;
        verdicts.push(worker.wait_for(&mut Hold, receiving, PATIENCE)?.checked()?.data() == [1]);
    }
    let closing = worker.close(risk, PATIENCE)?;
    worker.wait_for(&mut Hold, closing, PATIENCE)?.checked().map(|_| verdicts)
}
