//! Connects to the listener that its argument names, and sends each message of tag 1 back with
//! tag 2, until an empty one comes. The tests of the Python package talk to it.

use std::time::Duration;

use spinwire::{Buffer, Connect, HeapBuffer, Hold, Worker};

fn main() -> Result<(), spinwire::Error> {
    let name = std::env::args().nth(1).unwrap_or_default().parse()?;
    let (mut worker, patience) =
        (Worker::builder().may_sleep(true).build()?, Duration::from_secs(60));
    let peer = worker.connect_with(Connect::listener(name))?;
    loop {
        let receiving = worker.recv_tagged(1, Buffer::zeroed(1 << 20))?;
        let received = worker.wait_for(&mut Hold, receiving, patience)?.checked()?;
        if received.len == 0 {
            return Ok(());
        }
        let sending = worker.send_tagged(peer, 2, Buffer::copy_of(received.data()))?;
        worker.wait_for(&mut Hold, sending, patience)?.checked()?;
    }
}
