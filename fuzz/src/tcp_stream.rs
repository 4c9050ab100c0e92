//! A byte stream, cut anywhere, into a live worker's own listener on loopback.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use spinwire::transport::Header;
use spinwire::{Builder, Context, Event, EventKind, Handler, TransportKind, Worker};

use super::input::Input;

/// A hello for wire version 1, and a ready that grants some credit.
const WIREUP: [Header; 2] = [
    Header([1 | 0x5753 << 16 | 0x0101 << 32, 1, 0]),
    Header([4 | 1024 << 32, 0, 64 | 64 << 24 | 4 << 48]),
];

struct Server;

impl Handler for Server {
    fn on_event(&mut self, cx: &mut Context, event: Event) {
        if let EventKind::Closed | EventKind::Failed(_) = event.kind {
            cx.release(event.endpoint).unwrap();
        }
    }
}

fn listening() -> (Worker, SocketAddr) {
    let builder =
        Builder::ignoring_environment().transports([TransportKind::Tcp]).interfaces(["127.0.0.1"]);
    let mut worker = builder.peers(2).requests(8).credit_messages(16).build().unwrap();
    let listener = worker.listen(&"127.0.0.1:0".parse().unwrap()).unwrap();
    let address = worker.listener_name(listener).unwrap().socket_addr().unwrap();
    (worker, address)
}

fn frame(header: Header, stated_len: u32, body_len: usize) -> Vec<u8> {
    [
        &b"\xd1SW1"[..],
        &stated_len.to_le_bytes(),
        &header.to_bytes(),
        &vec![0xa5; body_len.next_multiple_of(8)],
    ]
    .concat()
}

fn next_bytes(step: u8, input: &mut Input) -> Vec<u8> {
    let header = Header([input.word(), input.byte().into(), input.byte().into()]);
    let len = if input.flag() { input.below(20_000) } else { input.below(64) };
    match step % 8 {
        0 => input.bytes(len).to_vec(),
        1 => frame(header, input.word() as u32, len),
        _ => frame(header, len as u32, len),
    }
}

/// Once the stream ends, the worker must hang up and hold nothing.
pub fn run(data: &[u8]) {
    thread_local! {
        static LISTENING: RefCell<(Worker, SocketAddr)> = RefCell::new(listening());
    }
    LISTENING.with_borrow_mut(|(worker, address)| {
        let (input, mut stream) = (&mut Input(data), TcpStream::connect(*address).unwrap());
        stream.set_nonblocking(true).and(stream.set_nodelay(true)).unwrap();
        let mut send = |bytes: &[u8]| {
            // The worker may have hung up, which is as good an outcome as any.
            _ = stream.write(bytes);
            for _ in 0..2 {
                worker.housekeep();
                worker.progress(&mut Server);
            }
        };
        WIREUP.into_iter().take(input.below(4)).for_each(|header| send(&frame(header, 0, 0)));
        while let Some(step) = input.step() {
            let bytes = next_bytes(step, input);
            let (first, second) = bytes.split_at(input.below(bytes.len() + 1));
            [first, second].into_iter().for_each(&mut send);
        }
        _ = stream.shutdown(Shutdown::Write);
        let (deadline, mut hung_up) = (Instant::now() + Duration::from_secs(30), false);
        while !hung_up || worker.stats().links.used + worker.stats().endpoints.used != 0 {
            assert!(Instant::now() < deadline, "the link is stuck: {worker:?}");
            worker.housekeep();
            worker.progress(&mut Server);
            hung_up |= stream.read(&mut [0; 4096]).map_or_else(
                |error| error.kind() != std::io::ErrorKind::WouldBlock,
                |len| len == 0,
            );
        }
        assert_eq!((worker.stats().stored_messages.used, worker.stats().stored_bytes.used), (0, 0));
    });
}
